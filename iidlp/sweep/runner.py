"""Runs a plan on several threads, saving each run as it finishes."""

import collections
import concurrent.futures
import threading
import time
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from tqdm import tqdm

from iidlp.base import trees
from iidlp.base.status import raise_for_status
from iidlp.base.types import Key, Tree
from iidlp.design.choosing import Diagnostics
from iidlp.models.history import History
from iidlp.simulation import experiment, policy
from iidlp.simulation.evaluation import Metrics
from iidlp.simulation.world import World
from iidlp.sweep import store
from iidlp.sweep.plan import Run


class _Programs:
    """Compiles each function once per signature, so that timings can leave compilation out."""

    def __init__(self) -> None:
        self._locks: dict[Any, threading.Lock] = {}
        self._compiled: dict[Any, Any] = {}

    def get(self, function: Any, *arguments: Tree, **static: Any) -> Any:
        leaves, structure = jax.tree.flatten(arguments)
        signature = function, structure, tuple(map(jax.typeof, leaves)), tuple(static.items())
        with self._locks.setdefault(signature, threading.Lock()):
            if signature not in self._compiled:
                self._compiled[signature] = function.lower(*arguments, **static).compile()
            return self._compiled[signature]


def run_all(runs: Sequence[Run], workdir: Path, *, jobs: int = 1) -> list[str]:
    """Makes the runs that `workdir` lacks, and returns one line for each kind of failure.

    A failed run does not stop the others. Its traceback goes to `errors.log`.
    """
    pending = collections.defaultdict(list)
    failures: dict[str, list[str]] = collections.defaultdict(list)
    for run in runs:
        if not store.path_of(workdir, run.label).exists():
            pending[run.collection].append(run)
    programs, done = _Programs(), len(runs) - sum(map(len, pending.values()))
    progress = tqdm(total=len(runs), initial=done, unit="run", smoothing=0)
    with progress, concurrent.futures.ThreadPoolExecutor(jobs) as pool:
        groups = {pool.submit(_run, group, workdir, programs): group for group in pending.values()}
        try:
            for future in concurrent.futures.as_completed(groups):
                labels = [run.label for run in groups[future]]
                if error := future.exception():
                    lost = [str(one) for one in labels if not store.path_of(workdir, one).exists()]
                    kind = "" if isinstance(error, ValueError) else f"{type(error).__name__}: "
                    failures[kind + str(error).partition("\n")[0]] += lost
                    with (workdir / "errors.log").open("a", encoding="utf-8") as log:
                        print(*lost, *traceback.format_exception(error), sep="\n", file=log)
                progress.set_postfix_str(str(labels[0]), refresh=False)
                progress.update(len(labels))
        finally:
            pool.shutdown(cancel_futures=True)
    return [
        f"{len(names)} of {len(runs)} runs failed, such as {names[0]}: {reason}"
        for reason, names in failures.items()
    ]


def _run(group: Sequence[Run], workdir: Path, programs: _Programs) -> None:
    """Collects one history, then scores and saves it for each run that shares it."""
    world_key, key = jax.random.split(jax.random.key(group[0].label.seed))
    world = group[0].world(world_key)
    history, (picks, diagnostics), seconds = _collect(key, group[0], world, programs)
    rows = vars(history) | {"candidate": picks.ravel()}
    del rows["size"]
    for run in group:
        scored, periods = (key, run.evaluator, history, world), slice(run.first_scored - 1, None)
        metrics = programs.get(experiment.learning_curve, *scored, first=run.first_scored)(*scored)
        raise_for_status(metrics.status)
        every = {
            "seconds": seconds,
            "answers": np.reshape(history.mask, picks.shape).sum(1).cumsum(),
        }
        if run.contrastive:
            rival_key = jax.random.fold_in(world_key, 2**20)
            lower, upper = policy.history_bounds(rival_key, world, history, run.contrastive)
            every |= {"spce": lower.value, "snmc": upper.value}
        columns = {"period": np.arange(1, world.periods + 1)[periods]} | _metric_columns(metrics)
        columns |= trees.take(every, periods) | _warning_columns(
            trees.take(diagnostics, periods), metrics
        )
        store.save(workdir, run.label, rows, columns)


def _collect(key: Key, run: Run, world: World, programs: _Programs) -> tuple[History, Tree, Tree]:
    """The history, each period's picks and diagnostics, and the seconds spent by its end."""
    arguments, static = (key, run.model, run.method, world), {"questions": run.questions}
    state = programs.get(experiment.start, *arguments, **static)(*arguments)
    seconds, steps = [], []
    for period in np.arange(world.periods, dtype=np.int32):
        advance = programs.get(experiment.advance, key, state, world, period, **static)
        began = time.perf_counter()
        state, step = jax.block_until_ready(advance(key, state, world, period))
        seconds.append(time.perf_counter() - began)
        raise_for_status(state.status)
        steps.append(step)
    return state.history, jax.tree.map(lambda *each: np.stack(each), *steps), np.cumsum(seconds)


def _metric_columns(metrics: Metrics) -> dict[str, Any]:
    columns = {"nll": metrics.nll, "excess_nll": metrics.excess_nll}
    for kind in ("mse", "coverage", "width"):
        columns |= {f"{kind}_{name}": v for name, v in (getattr(metrics, kind) or {}).items()}
    return columns


def _warning_columns(diagnostics: Diagnostics, metrics: Metrics) -> dict[str, Any]:
    """1 for each period in which an EIG saturated, or a chain failed its diagnostics."""
    unmixed = np.asarray(experiment.unmixed(diagnostics, metrics), int)
    saturated = diagnostics.estimate.saturated if diagnostics.estimate else 0 * unmixed
    return {"saturated": np.reshape(saturated, (len(unmixed), -1)).any(1) * 1, "unmixed": unmixed}
