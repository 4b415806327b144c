"""The same estimators in batched PyTorch, with the same savings.

The network runs once for all designs, an answer is handled through its log-odds, the shared
estimator's table is one matrix product, and work is done in place in blocks that fit the cache.
"""

import math

import torch
from torch.nn import functional

from benchmarks import problem
from benchmarks.problem import DRAWS, PEOPLE, Call

_MEAN, _CONTEXTS = torch.from_numpy(problem.flat_mean()), torch.from_numpy(problem.contexts())
_SCALE = _MEAN.abs() / 2
_BLOCK = 300


def terms(flat: torch.Tensor, contexts: torch.Tensor = _CONTEXTS) -> torch.Tensor:
    """λ and -λ r [2, S, N] under weights [S, W], so that log-odds are a product with a design."""
    weights, units = problem.unflatten(flat), contexts.expand(len(flat), -1, -1)
    for layer in ("hidden1", "hidden2", "head"):
        units = torch.baddbmm(weights[f"{layer}_bias"][:, None], units, weights[f"{layer}_kernel"])
        units = units if layer == "head" else units.relu_()
    return torch.stack([units[..., 0], -units[..., 0] * units[..., 1]])


def _draw(count: int) -> torch.Tensor:
    noise = torch.randn(count, problem.WEIGHTS).split(_BLOCK)
    return torch.cat([terms(block.mul_(_SCALE).add_(_MEAN)) for block in noise], 1)


def _odds(drawn: torch.Tensor, design: list[float]) -> torch.Tensor:
    return (drawn[0] * design[0]).add_(drawn[1], alpha=design[1])


def seeded(score: Call) -> Call:
    """`score`, with a seed for each call and its result on the host."""

    @torch.inference_mode()
    def call(seed: int) -> object:
        torch.manual_seed(seed)
        return score(seed).cpu().numpy()

    return call


def summed(designs: int) -> Call:
    """The summed EIG: the entropy of the mean minus the mean entropy."""
    offers = problem.portfolios(designs).tolist()

    def score(_: int) -> torch.Tensor:
        drawn, means, entropies = _draw(DRAWS), [], []
        for design in offers:
            odds = _odds(drawn, design)
            chances = odds.sigmoid()
            means.append(chances.mean(0))
            entropies.append(functional.softplus(odds).sum() - chances.ravel() @ odds.ravel())
        mean = torch.stack(means)
        marginal = torch.special.entr(mean) + torch.special.entr(1 - mean)
        return marginal.sum(1) - torch.stack(entropies) / DRAWS

    return seeded(score)


def simulate(odds: torch.Tensor, levels: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Answers, and their log-likelihood summed over the last axis."""
    answers = (levels < odds.sigmoid()).float()
    return answers, (answers * odds - functional.softplus(odds)).sum(-1)


def shared(designs: int) -> Call:
    """The joint EIG with shared inner draws."""
    offers = problem.portfolios(designs).tolist()

    def score(_: int) -> torch.Tensor:
        outer, inner, levels, gains = _draw(DRAWS), _draw(DRAWS), torch.rand(DRAWS, PEOPLE), []
        for design in offers:
            (answers, own), odds = simulate(_odds(outer, design), levels), _odds(inner, design)
            all_no, table = -functional.softplus(odds).sum(1), odds.T.contiguous()
            marginals = [torch.addmm(all_no, y, table).logsumexp(1) for y in answers.split(_BLOCK)]
            gains.append((own - torch.cat(marginals)).mean())
        return torch.stack(gains) + math.log(DRAWS)

    return seeded(score)


def fresh(designs: int) -> Call:
    """The joint EIG by Eq. (5)."""
    offers = problem.portfolios(designs).tolist()

    def score(_: int) -> torch.Tensor:
        total = torch.zeros(designs)
        for _ in range(DRAWS):
            drawn, levels = _draw(DRAWS + 1), torch.rand(PEOPLE)
            for number, design in enumerate(offers):
                odds = _odds(drawn, design)
                answers = (levels < odds[0].sigmoid()).float()
                logs = odds @ answers - functional.softplus(odds).sum(1)
                total[number] += logs[0] - logs[1:].logsumexp(0)
        return total / DRAWS + math.log(DRAWS)

    return seeded(score)
