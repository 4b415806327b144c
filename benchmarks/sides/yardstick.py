"""A plain JAX implementation of the published recipe, which is not distributed with iidlp."""

import functools
import runpy
import sys
from pathlib import Path

import jax
import joblib
import numpy as np
from jax.flatten_util import ravel_pytree

from benchmarks import problem
from benchmarks.problem import Call
from benchmarks.sides.ours import compiled
from iidlp.sweep.run import workers

_loaded = functools.cache(runpy.run_path)


def summed(script: str, designs: int) -> Call:
    """Its `score_designs`, without the second result, which Eq. (12) needs and the EIG does not."""
    baseline = _loaded(script)
    q = baseline["around"](ravel_pytree(problem.mean())[0])
    inputs = q, problem.contexts(), problem.portfolios(designs)
    return compiled(lambda *arguments: baseline["score_designs"](*arguments)[0], *inputs)


def sweep(script: str, data: str, method: str, seeds: int) -> Call:
    """Its loop on stream A, in a process for each core. It evaluates only the last period."""
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    pool = workers.start(joblib.cpu_count(), sys.maxsize)
    run = functools.partial(_run, script, data, method)
    list(pool.map(run, [None] * joblib.cpu_count()))

    def call(_: int) -> object:
        final = list(pool.map(run, range(seeds)))
        return np.mean(final), np.std(final, ddof=1) / seeds**0.5

    return call


def _run(script: str, data: str, method: str, seed: int | None) -> float:
    """One seed's final NLL. Without a seed it compiles everything."""
    baseline, stream = _loaded(script), dict(np.load(Path(data, "A.npz")))
    if seed is not None:
        return float(baseline["run"](stream, method, seed))
    history = np.zeros((750, 16), "f"), np.ones((750, 2), "f"), np.zeros(750, "f")
    cohort = stream["contexts"][1], stream["candidates"][1, :, 0]
    baseline["choose"](jax.random.key(0), method, history, 50, *cohort)
    return float(baseline["run"](stream, "Random", 0))
