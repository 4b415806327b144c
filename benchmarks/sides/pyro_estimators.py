"""Pyro's estimators on the A/B and preference tests.

The guides, their starting values and the `published` budgets are those of the benchmark of Foster
et al. (2019). The `tuned` budgets suit a CPU better: larger batches, a learning rate that decays,
and many more samples for the final estimate.
"""

import contextlib
from collections.abc import Callable, Iterator

import numpy as np
import pyro
import torch
from pyro import distributions
from pyro.contrib.oed import eig
from pyro.contrib.oed.glmm.guides import LinearModelLaplaceGuide, LinearModelPosteriorGuide
from pyro.contrib.util import iter_plates_to_shape
from torch import Tensor, nn

from benchmarks import static_tasks as tasks

_SDS = torch.tensor(tasks.GROUP_SDS)
_DESIGNS = {
    "ab_test": torch.from_numpy(np.stack([tasks.IN_GROUP_A, 1 - tasks.IN_GROUP_A], -1)),
    "preference": torch.from_numpy(tasks.OFFERS)[:, None, None],
}
_PUBLISHED = {  # Steps and final samples, or for nested Monte Carlo outer and inner ones.
    "ab_test": {
        "nmc": (135**2, 135),
        "posterior": (2500, 500),
        "marginal": (1800, 500),
        "vnmc": (1400, (500, 1)),
        "laplace": (1000, 6),
    },
    "preference": {
        "nmc": (75**2, 75),
        "posterior": (450, 500),
        "marginal": (4500, 2000),
        "vnmc": (200, (100, 50)),
        "laplace": (500, 10),
    },
}
_TUNED = {"posterior": (1000, 50_000), "marginal": (1000, 50_000), "vnmc": (500, (20_000, 10))}
_TUNED_RATES = {  # The best of up to three that were tried, on another seed.
    "ab_test": {"posterior": 0.1, "marginal": 0.3, "vnmc": 0.3},
    "preference": {"posterior": 0.3, "marginal": 1.0, "vnmc": 1.0},
}


class _Censored(distributions.TorchDistribution):
    def __init__(self, loc: Tensor, scale: Tensor) -> None:
        self.normal = distributions.Normal(loc, scale)
        super().__init__(self.normal.batch_shape, validate_args=False)

    def sample(self, sample_shape: tuple[int, ...] = ()) -> Tensor:
        return self.normal.sample(sample_shape).clamp(-tasks.LIMIT, tasks.LIMIT)

    def log_prob(self, value: Tensor) -> Tensor:
        tail = torch.special.log_ndtr(value.sign() * (self.normal.loc - value) / self.normal.scale)
        return torch.where(value.abs() < tasks.LIMIT, self.normal.log_prob(value), tail)


@contextlib.contextmanager
def _plates(design: Tensor) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for plate in iter_plates_to_shape(design.shape[:-2]):
            stack.enter_context(plate)
        yield


def _ab_test(design: Tensor) -> None:
    with _plates(design):
        means = pyro.sample("w", distributions.Normal(0.0, _SDS).to_event(1))
        pyro.sample(
            "y", distributions.Normal((design * means[..., None, :]).sum(-1), 1).to_event(1)
        )


def _preference(design: Tensor) -> None:
    with _plates(design):
        offer = design[..., 0]
        level = pyro.sample("w", distributions.Normal(tasks.MEAN, tasks.SD).expand([1]).to_event(1))
        pyro.sample("y", _Censored(offer - level, tasks.noise(offer)).to_event(1))


class _NormalMarginal(nn.Module):
    def __init__(self, count: int) -> None:
        super().__init__()
        self.mean = nn.Parameter(torch.zeros(count, tasks.PEOPLE))
        self.root = nn.Parameter(3 * torch.eye(tasks.PEOPLE).repeat(count, 1, 1))

    def forward(self, *_: object) -> None:
        pyro.module("guide", self)
        pyro.sample("y", distributions.MultivariateNormal(self.mean, scale_tril=_lower(self.root)))


class _CensoredMarginal(nn.Module):
    def __init__(self, count: int) -> None:
        super().__init__()
        self.mean = nn.Parameter(torch.zeros(count, 1))
        self.scale = nn.Parameter(torch.full((count, 1), tasks.SD))

    def forward(self, *_: object) -> None:
        pyro.module("guide", self)
        pyro.sample("y", _Censored(self.mean, nn.functional.softplus(self.scale)).to_event(1))


class _CensoredPosterior(nn.Module):
    """A normal that is linear in the answer, with an offset and a scale of its own at each end."""

    def __init__(self, count: int) -> None:
        super().__init__()
        self.slope = nn.Parameter(torch.zeros(count, 1))
        self.offsets = nn.Parameter(torch.zeros(count, 2))
        self.scales = nn.Parameter(torch.full((count, 3), tasks.SD))

    def forward(self, answers: dict[str, Tensor], design: Tensor, *_: object) -> None:
        pyro.module("guide", self)
        answer = answers["y"]
        kinds = torch.cat([answer <= -tasks.LIMIT, answer >= tasks.LIMIT], -1)
        mean = tasks.MEAN + self.slope * (design[..., 0] - answer - tasks.MEAN)
        mean = mean + (kinds * self.offsets).sum(-1, keepdim=True)
        kinds = torch.cat([kinds, ~kinds.any(-1, keepdim=True)], -1)
        scale = (kinds * self.scales.abs()).sum(-1, keepdim=True)
        pyro.sample("w", distributions.Normal(mean, scale).to_event(1))


def _lower(matrices: Tensor) -> Tensor:
    """A Cholesky factor, whose diagonal a step of Adam could otherwise make negative."""
    return matrices.tril(-1) + torch.diag_embed(matrices.diagonal(dim1=-2, dim2=-1).abs())


class _LinearPosterior(LinearModelPosteriorGuide):
    def __init__(self, count: int) -> None:
        super().__init__(count, {"w": 2}, {"y": tasks.PEOPLE}, -3.0, torch.diag(_SDS))

    def get_params(self, *arguments: object) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        means, roots = super().get_params(*arguments)
        return means, {"w": _lower(roots["w"])}


def estimator(task: str, name: str, budget: str) -> Callable[[int], np.ndarray]:
    """From a seed to the EIG of every design."""
    pyro.enable_validation(False)
    torch.set_num_threads(1)
    linear, design, tuned = task == "ab_test", _DESIGNS[task], budget == "tuned"
    model, count = _ab_test if linear else _preference, len(design)
    steps, final = (_TUNED if tuned else _PUBLISHED[task])[name]
    given, batch = (model, design, "y", "w"), 100 if tuned else 10

    def optimiser() -> pyro.optim.PyroOptim:
        if not tuned:
            return pyro.optim.Adam({"lr": 0.1 if name == "laplace" and not linear else 0.05})
        rate = {"lr": _TUNED_RATES[task][name]}
        decay = {"optimizer": torch.optim.Adam, "optim_args": rate, "gamma": 0.003 ** (1 / steps)}
        return pyro.optim.ExponentialLR(decay)

    def posterior() -> nn.Module:
        return (_LinearPosterior if linear else _CensoredPosterior)(count)

    def run() -> Tensor:
        match name:
            case "nmc":  # One design at a time, which is faster and needs less memory.
                each = (eig.nmc_eig(model, one, "y", "w", steps, final) for one in design)
                return torch.stack(list(each))
            case "posterior":
                guide = posterior()
                return eig.posterior_eig(
                    *given, batch, steps, guide, optimiser(), False, None, final
                )
            case "marginal":
                guide = (_NormalMarginal if linear else _CensoredMarginal)(count)
                return eig.marginal_eig(
                    *given, batch, steps, guide, optimiser(), False, None, final
                )
            case "vnmc":
                guide, sizes = posterior(), (batch, 1)
                return eig.vnmc_eig(*given, sizes, steps, guide, optimiser(), False, None, final)
        sizes, start = ({"w": 2}, 0.1) if linear else ({"w": 1}, tasks.MEAN)
        guide = LinearModelLaplaceGuide(count, sizes, init_value=start)
        loss = pyro.infer.Trace_ELBO().differentiable_loss
        return eig.laplace_eig(*given, guide, loss, optimiser(), steps, final)

    def call(seed: int) -> np.ndarray:
        pyro.clear_param_store()
        pyro.set_rng_seed(seed)
        return run().detach().numpy()

    return call
