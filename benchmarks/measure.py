"""Times one side in a process of its own, so that its compilation and memory are its alone."""

import concurrent.futures
import dataclasses
import importlib
import multiprocessing
import os
import resource
import sys
import time

import numpy as np

_BUDGET = 1.5  # seconds of calls
_MOST_CALLS = 200
_PROCESSES = resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN


@dataclasses.dataclass(frozen=True)
class Measured:
    """What one side took and gave."""

    compile: float  # seconds
    steady: float  # the median seconds of a call
    peak: float  # GB of the largest process, its libraries included
    values: np.ndarray  # [calls, estimates]
    errors: np.ndarray  # [estimates], as the side reports them for one call, or NaN


def measure(
    side: str, environment: dict[str, str] | None = None, cores: int = 0, **arguments: object
) -> Measured:
    """Runs `benchmarks.sides.<side>(**arguments)`, on at most `cores` of this process's cores."""
    print(f"Timing {side} {arguments}", file=sys.stderr)
    settings = {"JAX_COMPILATION_CACHE_DIR": ""} | (environment or {})
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_here, side, settings, cores, arguments).result()


def _here(
    side: str, environment: dict[str, str], cores: int, arguments: dict[str, object]
) -> Measured:
    os.environ.update(environment)
    if cores:
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])
    module, _, name = side.rpartition(".")
    prepare = getattr(importlib.import_module(f"benchmarks.sides.{module}"), name)
    began = time.perf_counter()
    call, seconds, results = prepare(**arguments), [], []
    compile_seconds = time.perf_counter() - began
    while sum(seconds) < _BUDGET and len(seconds) < _MOST_CALLS:
        began = time.perf_counter()
        result = call(len(seconds))
        seconds.append(time.perf_counter() - began)
        results.append(result if isinstance(result, tuple) else (result, np.nan * result))
    values, errors = np.array(results, float).reshape(len(results), 2, -1).swapaxes(0, 1)
    for worker in multiprocessing.active_children():
        worker.kill()
        worker.join()
    largest = max(resource.getrusage(who).ru_maxrss for who in _PROCESSES)
    peak = largest / (1e9 if sys.platform == "darwin" else 1e6)
    return Measured(compile_seconds, float(np.median(seconds)), peak, values, errors.mean(0))


def disagreement(ours: Measured, peer: Measured) -> float:
    """The largest difference between two sides' estimates, in standard errors."""
    spread = ours.values.std(0, ddof=1) if len(ours.values) > 5 else ours.errors
    theirs = np.where(np.isnan(peer.errors), spread, peer.errors)
    error = np.sqrt(spread**2 / len(ours.values) + theirs**2 / len(peer.values))
    return float(np.max(abs(ours.values.mean(0) - peer.values.mean(0)) / error))
