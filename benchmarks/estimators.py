"""The bounds that do not saturate: beside Pyro's estimators, and on the paper's cohort.

python -m benchmarks.estimators [--parts=iidlp,pyro,cohort] [--seeds=N] [--workdir=DIR]

Each row is measured in a process of its own, on one and the same core, with nothing cached. Times
are CPU seconds for all of a test's designs, and for one design of the cohort.
"""

import concurrent.futures
import importlib
import multiprocessing
import os
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from absl import app, flags

from benchmarks import report, static_tasks

_ALL = ["iidlp", "pyro", "cohort"]
_PARTS = flags.DEFINE_list("parts", _ALL, "Which sides to run, and whether the paper's cohort.")
_SEEDS = flags.DEFINE_integer("seeds", 10, "For each estimator.", lower_bound=2)
_THEIRS = flags.DEFINE_integer("pyro_seeds", 0, "If Pyro is to run fewer.", lower_bound=0)
_DESIGNS = flags.DEFINE_integer("designs", 3, "Of the cohort.", lower_bound=1, upper_bound=10)
_WORKDIR = flags.DEFINE_string("workdir", None, "A new folder. By default one under runs/.")
flags.register_validator("parts", lambda names: set(names) <= set(_ALL), f"Choose from {_ALL}.")

_TRUTHS = {"ab_test": static_tasks.ab_test, "preference": static_tasks.preference}
_MODULES = {"iidlp": "our_estimators", "pyro": "pyro_estimators"}
_VARIATIONAL = ["posterior", "marginal", "vnmc"]
_ESTIMATORS = [
    *(("iidlp", name, "default") for name in ("posterior_eig", "marginal_eig", "eig_bounds")),
    *(("pyro", name, "published") for name in ("nmc", *_VARIATIONAL, "laplace")),
    *(("pyro", name, "tuned") for name in _VARIATIONAL),
]
Rows = list[dict[str, object]]


def _static(task: str, side: str, name: str, budget: str, seeds: int) -> Rows:
    module = importlib.import_module(f"benchmarks.sides.{_MODULES[side]}")
    call, seconds, errors = module.estimator(task, name, budget), [], []
    truth = _TRUTHS[task]()
    for seed in range(seeds):
        began = time.process_time()
        errors.append(call(seed) - truth)
        seconds.append(time.process_time() - began)
    row = {
        "test": task,
        "side": side,
        "estimator": name,
        "budget": budget,
        "seeds": seeds,
        "error": float(np.sqrt(np.mean(np.square(errors)))),
        "bias": float(np.mean(errors)),
        "first call": seconds[0],
        "later calls": float(np.median(seconds[1:] or seconds)),
    }
    print(row, flush=True)
    return [row]


def _cohort(designs: int) -> Rows:
    rows = []
    for row in importlib.import_module("benchmarks.sides.our_estimators").cohort(designs):
        print(row, flush=True)
        rows.append(row)
    return rows


def _alone(function: Callable[..., Rows], *arguments: object) -> Rows:
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main(argv: list[str]) -> None:
    """Saves after every row."""
    folder = Path(_WORKDIR.value or time.strftime("runs/estimators-%Y%m%d-%H%M%S"))
    os.environ["JAX_COMPILATION_CACHE_DIR"] = ""
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    tables: report.Tables = {"static tests": [], "cohort": []}
    for task in _TRUTHS:
        for side, name, budget in (one for one in _ESTIMATORS if one[0] in _PARTS.value):
            seeds = (side == "pyro" and _THEIRS.value) or _SEEDS.value
            tables["static tests"] += _alone(_static, task, side, name, budget, seeds)
            report.write(tables, folder)
    if "cohort" in _PARTS.value:
        tables["cohort"] = _alone(_cohort, _DESIGNS.value)
    print(report.write(tables, folder), f"The tables and their JSON are in {folder}", sep="\n")


if __name__ == "__main__":
    app.run(main)
