"""Times each side in a process of its own, so that its compilation and memory are its alone."""

import concurrent.futures
import contextlib
import dataclasses
import importlib
import multiprocessing
import os
import resource
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.problem import Call

ROOT = Path(__file__).parent.parent
_BUDGET = 1.5  # seconds of calls
_MOST_CALLS = 200
_PROCESSES = resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN
_SPAWN = multiprocessing.get_context("spawn")


class Job(NamedTuple):
    """A call of `benchmarks.sides.<side>(**arguments)`, which compiles and returns what to time."""

    side: str
    arguments: Mapping[str, object]
    environment: Mapping[str, str] = {}
    calls: int = _MOST_CALLS  # the most to make


@dataclasses.dataclass(frozen=True)
class Measured:
    """What one side took and gave."""

    compile: float  # seconds
    steady: float  # the median seconds of a call
    peak: float  # GB of the largest process, its libraries included
    values: np.ndarray  # [calls, estimates]
    errors: np.ndarray  # [estimates], as the side reports them for one call, or NaN
    device_peak: float = 0.0  # GB of a GPU's memory that arrays took


def measure(
    side: str, environment: dict[str, str] | None = None, cores: int = 0, **arguments: object
) -> Measured:
    """Runs one `Job`, with the machine to itself."""
    print(f"Timing {side} {arguments}", file=sys.stderr)
    with on_cores(cores):
        return in_own_process(_here, Job(side, arguments, environment or {}))


def in_own_process[T](function: Callable[..., T], *arguments: object) -> T:
    """Calls `function` in a new process, so that this one starts no backend and holds no GPU."""
    with concurrent.futures.ProcessPoolExecutor(1, _SPAWN) as pool:
        return pool.submit(function, *arguments).result()


def whole_process(source: Path, folder: Path, arguments: Sequence[str]) -> tuple[float, str]:
    """The seconds and the output of a Python that has nothing cached, with iidlp from `source`."""
    with tempfile.TemporaryDirectory() as cache:
        unset = "JAX_COMPILATION_CACHE_DIR", "XLA_FLAGS"
        environment = {name: value for name, value in os.environ.items() if name not in unset}
        environment |= {"PYTHONPATH": str(source), "XDG_CACHE_HOME": cache}
        began, command = time.perf_counter(), [sys.executable, *arguments]
        printed = subprocess.check_output(command, cwd=folder, env=environment, text=True)
        return time.perf_counter() - began, printed


@contextlib.contextmanager
def on_cores(count: int) -> Iterator[None]:
    """Keeps this process, and those that it starts, to so many of its cores. 0 is all."""
    if not count:
        yield
        return
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(cores)[:count])
    try:
        yield
    finally:
        os.sched_setaffinity(0, cores)


def measure_together(jobs: Sequence[Job]) -> list[Measured | BaseException]:
    """Compiles side by side, then times one job after another. A failure spares the rest."""
    with (
        _SPAWN.Manager() as manager,
        concurrent.futures.ProcessPoolExecutor(len(jobs), _SPAWN) as pool,
    ):
        shared = manager.Barrier(len(jobs)), manager.Lock()
        futures = [pool.submit(_in_turn, job, *shared) for job in jobs]
        return [future.exception() or future.result() for future in futures]


def _in_turn(job: Job, everyone: threading.Barrier, turn: threading.Lock) -> Measured:
    with contextlib.ExitStack() as stack:
        stack.callback(everyone.wait)  # A process that ends takes the machine's attention too.
        try:
            prepared = _prepare(job)
        finally:
            everyone.wait()
        with turn:
            return _time(*prepared, job.calls)


def _here(job: Job) -> Measured:
    return _time(*_prepare(job), job.calls)


def _prepare(job: Job) -> tuple[Call, float]:
    os.environ.update({"JAX_COMPILATION_CACHE_DIR": "", **job.environment})
    module, _, name = job.side.rpartition(".")
    side: Callable[..., Call] = getattr(importlib.import_module(f"benchmarks.sides.{module}"), name)
    began = time.perf_counter()
    return side(**job.arguments), time.perf_counter() - began


def _time(call: Call, compile_seconds: float, most_calls: int) -> Measured:
    seconds, results = [], []
    while sum(seconds) < _BUDGET and len(seconds) < most_calls:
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
    steady = float(np.median(seconds))
    return Measured(compile_seconds, steady, peak, values, errors.mean(0), device_peak())


def device_peak() -> float:
    """The most GB that this process's arrays have taken on a GPU."""
    if torch := sys.modules.get("torch"):
        return torch.cuda.max_memory_allocated() / 1e9 if torch.cuda.is_initialized() else 0.0
    jax = sys.modules.get("jax")
    stats = jax and jax.local_devices()[0].memory_stats()
    return stats["peak_bytes_in_use"] / 1e9 if stats else 0.0


def disagreement(ours: Measured, peer: Measured) -> float:
    """The largest difference between two sides' estimates, in standard errors."""
    spread = ours.values.std(0, ddof=1) if len(ours.values) > 5 else ours.errors
    theirs = np.where(np.isnan(peer.errors), spread, peer.errors)
    error = np.sqrt(spread**2 / len(ours.values) + theirs**2 / len(peer.values))
    return float(np.max(abs(ours.values.mean(0) - peer.values.mean(0)) / error))
