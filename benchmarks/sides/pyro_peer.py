"""Pyro's `nmc_eig`, which shares inner draws across outer samples but not across designs."""

import pyro
import torch
from pyro import distributions
from pyro.contrib.oed.eig import nmc_eig

from benchmarks import problem
from benchmarks.problem import DRAWS, Call
from benchmarks.sides.pytorch import terms


def shared(designs: int, device: str = "cpu") -> Call:
    """On a CPU one design at a time, since each takes 450 MB for every temporary array."""
    pyro.enable_validation(False)
    given = problem.flat_mean(), problem.contexts(), problem.portfolios(designs)
    mean, contexts, offers = (torch.tensor(array, device=device) for array in given)

    def model(design: torch.Tensor) -> None:
        with pyro.plate_stack("batch", design.shape[:-1]):
            flat = pyro.sample("weights", distributions.Normal(mean, mean.abs() / 2).to_event(1))
            drawn = terms(flat.reshape(-1, problem.WEIGHTS), contexts)
            drawn = drawn.reshape(2, *design.shape[:-1], -1)
            odds = drawn[0] * design[..., :1] + drawn[1] * design[..., 1:]
            pyro.sample("answers", distributions.Bernoulli(logits=odds).to_event(1))

    @torch.inference_mode()
    def call(seed: int) -> object:
        pyro.set_rng_seed(seed)
        gains = [
            nmc_eig(model, batch, "answers", "weights", N=DRAWS, M=DRAWS)
            for batch in (offers if device == "cpu" else [offers])
        ]
        return torch.stack(gains).ravel().cpu().numpy()

    if device != "cpu":
        call(0)  # The first call loads the kernels.
    return call
