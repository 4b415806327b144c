"""One batch of runs: collecting their histories, then scoring and saving each."""

import time
from collections.abc import Sequence
from pathlib import Path

import jax
import numpy as np
from numpy.typing import ArrayLike, NDArray

from iidlp.base import trees
from iidlp.base.status import Status, StatusError
from iidlp.base.types import Array, Key, Tree
from iidlp.design.loop import State
from iidlp.design.method import Method
from iidlp.design.proposal import Diagnostics
from iidlp.models.history import History
from iidlp.simulation import experiment, policy_bounds
from iidlp.simulation.evaluation import Metrics
from iidlp.simulation.world import World
from iidlp.sweep.plan import Run
from iidlp.sweep.run import devices, saved_runs

_CONTRASTIVE_STREAM = 2**20
"""Folded into a world's key for the rival truths, far from the numbers that the world uses."""


def run_batch(
    groups: Sequence[Sequence[Run]], size: int, workdir: Path
) -> list[tuple[Run, Exception]]:
    """Saves the runs that the folder lacks, and returns those that failed.

    The runs of one group share a history, and the groups differ only in their seeds and rates.
    """
    failures: list[tuple[Run, Exception]] = []
    keys = [jax.random.split(jax.random.key(group[0].label.seed)) for group in groups]
    worlds = [group[0].world(pair[0]) for group, pair in zip(groups, keys, strict=True)]
    members = [(k[1], g[0].method, w) for k, g, w in zip(keys, groups, worlds, strict=True)]
    key, method, world = devices.stack(members, size)
    state, steps, seconds = _collect(key, groups[0][0], method, world)
    histories, statuses = jax.device_get((state.history, state.status))
    for runs in zip(*groups, strict=True):
        metrics = None
        if not statuses.all():
            scored = key, devices.stack([run.evaluator for run in runs], size), state.history, world
            curve = devices.compiled(experiment.learning_curve, *scored, first=runs[0].first_scored)
            metrics = jax.device_get(curve(*scored))
        for lane, run in enumerate(runs):
            if saved_runs.path_of(workdir, run.label).exists():
                continue
            own = trees.take(metrics, lane)
            if status := int(statuses[lane] or np.bitwise_or.reduce(own.status)):
                failures.append((run, StatusError(Status(status))))
                continue
            history, (picks, diagnostics) = trees.take((histories, steps), lane)
            every = {
                "seconds": seconds / len(groups),
                "answers": np.reshape(history.mask, picks.shape).sum(1).cumsum(),
            }
            if run.contrastive:
                rival_key = jax.random.fold_in(keys[lane][0], _CONTRASTIVE_STREAM)
                bounds = policy_bounds.history_bounds(
                    rival_key, worlds[lane], history, run.contrastive
                )
                every |= {"spce": bounds.lower.value, "snmc": bounds.upper.value}
            periods = slice(run.first_scored - 1, None)
            columns = {"period": np.arange(1, len(picks) + 1)[periods]} | _metric_columns(own)
            columns |= trees.take(every, periods)
            columns |= _warning_columns(trees.take(diagnostics, periods), own)
            saved_runs.save(workdir, run.label, _saved_arrays(history, picks), columns)
    return failures


def _collect(
    key: Key, run: Run, method: Method, world: World
) -> tuple[State, Tree, NDArray[np.float64]]:
    """The last state, each period's picks and diagnostics, and the seconds spent by its end."""
    arguments, static = (key, run.model, method, world), {"questions": run.questions}
    state = devices.compiled(experiment.start, *arguments, **static)(*arguments)
    seconds, steps = [], []
    for number in range(world.periods):
        period = devices.stack([np.int32(number)], len(key))
        advance = devices.compiled(experiment.advance, key, state, world, period, **static)
        began = time.perf_counter()
        state, step = jax.block_until_ready(advance(key, state, world, period))
        seconds.append(time.perf_counter() - began)
        steps.append(step)
        if np.asarray(state.status).all():
            break
    return state, jax.tree.map(lambda *each: np.stack(each, 1), *steps), np.cumsum(seconds)


def _saved_arrays(history: History, picks: Array) -> dict[str, Tree]:
    """A run's rows under the names of the file format."""
    return {
        "person": history.person,
        "context": history.context,
        "design": history.design,
        "answer": history.answer,
        "mask": history.mask,
        "candidate": picks.ravel(),
    }


def _metric_columns(metrics: Metrics) -> dict[str, ArrayLike]:
    columns: dict[str, ArrayLike] = {"nll": metrics.nll, "excess_nll": metrics.excess_nll}
    by_parameter = {
        "mse": metrics.mse,
        "person_mse": metrics.person_mse,
        "coverage": metrics.coverage,
        "width": metrics.width,
    }
    for kind, values in by_parameter.items():
        columns |= {f"{kind}_{name}": value for name, value in (values or {}).items()}
    return columns


def _warning_columns(diagnostics: Diagnostics, metrics: Metrics) -> dict[str, ArrayLike]:
    """1 for each period in which an estimate saturated, or a chain failed its diagnostics."""
    unmixed = np.asarray(experiment.unmixed(diagnostics, metrics), int)
    saturated = diagnostics.estimate.saturated if diagnostics.estimate else 0 * unmixed
    return {"saturated": np.reshape(saturated, (len(unmixed), -1)).any(1) * 1, "unmixed": unmixed}
