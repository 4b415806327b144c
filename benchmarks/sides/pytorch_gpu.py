"""The estimators of `pytorch.py` for a GPU, where all designs and draws are one batch."""

import math

import torch
from torch.nn import functional

from benchmarks import problem
from benchmarks.problem import ANSWERS, BATCH, DRAWS, EPOCHS, PARTICLES, PEOPLE, Call
from benchmarks.sides.pytorch import seeded, simulate, terms

_GPU = "cuda"
_MEAN = torch.tensor(problem.flat_mean(), device=_GPU)
_CONTEXTS = torch.tensor(problem.contexts(), device=_GPU)
_SCALE = _MEAN.abs() / 2
_OUTER = 100  # outer draws at once, each with its own inner ones


def _odds(offers: torch.Tensor, count: int) -> torch.Tensor:
    """Log-odds [D, count, N] under fresh draws of the weights."""
    weights = torch.addcmul(_MEAN, torch.randn(count, problem.WEIGHTS, device=_GPU), _SCALE)
    return torch.tensordot(offers, terms(weights, _CONTEXTS), 1)


def _warmed(call: Call) -> Call:
    call(0)  # The first call loads the kernels.
    return call


def summed(designs: int) -> Call:
    """The summed EIG."""
    offers = torch.tensor(problem.portfolios(designs), device=_GPU)

    def score(_: int) -> torch.Tensor:
        odds = _odds(offers, DRAWS)
        chances = odds.sigmoid()
        own = functional.softplus(odds).addcmul_(chances, odds, value=-1).sum((1, 2))
        mean = chances.mean(1)
        return (torch.special.entr(mean) + torch.special.entr(1 - mean)).sum(1) - own / DRAWS

    return _warmed(seeded(score))


def shared(designs: int) -> Call:
    """The joint EIG with shared inner draws."""
    offers = torch.tensor(problem.portfolios(designs), device=_GPU)

    def score(_: int) -> torch.Tensor:
        outer, inner = _odds(offers, 2 * DRAWS).chunk(2, 1)
        answers, own = simulate(outer, torch.rand(DRAWS, PEOPLE, device=_GPU))
        all_no = -functional.softplus(inner).sum(2)
        marginals = torch.baddbmm(all_no[:, None], answers, inner.mT).logsumexp(2)
        return (own - marginals).mean(1) + math.log(DRAWS)

    return _warmed(seeded(score))


def fresh(designs: int) -> Call:
    """The joint EIG by Eq. (5)."""
    offers = torch.tensor(problem.portfolios(designs), device=_GPU)

    def block() -> torch.Tensor:
        odds = _odds(offers, _OUTER * (DRAWS + 1)).unflatten(1, (_OUTER, -1))
        answers = (torch.rand(_OUTER, PEOPLE, device=_GPU) < odds[:, :, 0].sigmoid()).float()
        logs = (odds @ answers[..., None])[..., 0] - functional.softplus(odds).sum(3)
        return (logs[..., 0] - logs[..., 1:].logsumexp(2)).sum(1)

    def score(_: int) -> torch.Tensor:
        return sum(block() for _ in range(DRAWS // _OUTER)) / DRAWS + math.log(DRAWS)

    return _warmed(seeded(score))


def variational() -> Call:
    """A fit of a fixed number of steps, with fused Adam. It gives the best epoch's loss."""
    people, offers, invested = (torch.tensor(x, device=_GPU).float() for x in problem.history())

    def loss(free: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
        mean, scale = free[0], functional.softplus(free[1])
        noise = torch.randn(PARTICLES, problem.WEIGHTS, device=_GPU)
        odds = (
            terms(torch.addcmul(mean, noise, scale), people[rows]) * offers[rows].T[:, None]
        ).sum(0)
        fit = functional.binary_cross_entropy_with_logits(odds, invested[rows].expand_as(odds))
        ratio, shift = scale / problem.PRIOR_SCALE, (mean - _MEAN) / problem.PRIOR_SCALE
        return fit + ((ratio**2 + shift**2 - 1) / 2 - ratio.log()).sum() / ANSWERS

    def call(seed: int) -> object:
        torch.manual_seed(seed)
        start = torch.full_like(_MEAN, math.log(math.expm1(problem.START_SCALE)))
        free, losses = torch.stack([_MEAN, start]).requires_grad_(), []
        adam = torch.optim.Adam([free], problem.LEARNING_RATE, fused=True)
        for _ in range(EPOCHS):
            for rows in torch.randperm(ANSWERS, device=_GPU).split(BATCH):
                adam.zero_grad()
                (value := loss(free, rows)).backward()
                adam.step()
                losses.append(value.detach())
        return torch.stack(losses).reshape(EPOCHS, -1).mean(1).min().cpu().numpy()

    return _warmed(call)
