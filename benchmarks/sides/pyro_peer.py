"""Pyro's `nmc_eig`, which shares inner draws across outer samples but not across designs."""

import pyro
import torch
from pyro import distributions
from pyro.contrib.oed.eig import nmc_eig

from benchmarks import problem
from benchmarks.problem import DRAWS, Call
from benchmarks.sides.pytorch import terms

_MEAN = torch.from_numpy(problem.flat_mean())


def _model(design: torch.Tensor) -> None:
    with pyro.plate_stack("batch", design.shape[:-1]):
        flat = pyro.sample("weights", distributions.Normal(_MEAN, _MEAN.abs() / 2).to_event(1))
        drawn = terms(flat.reshape(-1, problem.WEIGHTS)).reshape(2, *design.shape[:-1], -1)
        odds = drawn[0] * design[..., :1] + drawn[1] * design[..., 1:]
        pyro.sample("answers", distributions.Bernoulli(logits=odds).to_event(1))


def shared(designs: int) -> Call:
    """One design at a time, since each takes 450 MB for every temporary array."""
    pyro.enable_validation(False)
    offers = torch.from_numpy(problem.portfolios(designs))

    @torch.inference_mode()
    def call(seed: int) -> object:
        pyro.set_rng_seed(seed)
        gains = [
            nmc_eig(_model, design, "answers", "weights", N=DRAWS, M=DRAWS) for design in offers
        ]
        return torch.stack(gains).numpy()

    return call
