"""A plain JAX implementation of the published recipe, which is not distributed with iidlp."""

import concurrent.futures
import runpy
from pathlib import Path

import jax
import numpy as np
from jax.flatten_util import ravel_pytree

from benchmarks import problem
from benchmarks.problem import Call
from benchmarks.sides.ours import compiled
from iidlp.host import machine


def summed(script: str, designs: int) -> Call:
    """Its `score_designs`, without the second result, which Eq. (12) needs and the EIG does not."""
    baseline = runpy.run_path(script)
    q = baseline["around"](ravel_pytree(problem.mean())[0])
    inputs = q, problem.contexts(), problem.portfolios(designs)
    return compiled(lambda *arguments: baseline["score_designs"](*arguments)[0], *inputs)


def sweep(script: str, data: str, method: str, seeds: int) -> Call:
    """Its loop on stream A, with a seed on every core. It evaluates only the last period."""
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    baseline, stream = runpy.run_path(script), dict(np.load(Path(data, "A.npz")))
    history = np.zeros((750, 16), "f"), np.ones((750, 2), "f"), np.zeros(750, "f")
    cohort = stream["contexts"][1], stream["candidates"][1, :, 0]
    baseline["choose"](jax.random.key(0), method, history, 50, *cohort)  # These two compile it all.
    baseline["run"](stream, "Random", 0)

    def call(_: int) -> object:
        with concurrent.futures.ThreadPoolExecutor(machine.cores()) as pool:
            final = list(pool.map(lambda seed: baseline["run"](stream, method, seed), range(seeds)))
        return np.mean(final), np.std(final, ddof=1) / seeds**0.5

    return call
