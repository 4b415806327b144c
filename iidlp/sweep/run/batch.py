"""One batch of runs: collecting their histories, then scoring and saving each."""

import functools
import itertools
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
from numpy.typing import ArrayLike, NDArray

from iidlp.base import compiling, trees
from iidlp.base.status import Status, StatusError
from iidlp.base.types import Array, Key, Tree
from iidlp.design.loop import State
from iidlp.design.method import Method
from iidlp.design.proposal import Diagnostics
from iidlp.models.history import History
from iidlp.population.model import Model
from iidlp.simulation import experiment, policy_bounds
from iidlp.simulation.checkpoint import Checkpoint
from iidlp.simulation.evaluation import Metrics
from iidlp.simulation.world import World
from iidlp.sweep.plan import Run, Scoring
from iidlp.sweep.run import devices, own_metrics, saved_runs

_CONTRASTIVE_STREAM = 2**20
"""Folded into a world's key for the rival truths, far from the numbers that the world uses."""


class _Lanes(NamedTuple):
    """What runs start from. Every leaf has an axis over the batch."""

    key: Key
    model: Model
    method: Method
    world: World


class _Step(NamedTuple):
    state: State
    picks: Array
    diagnostics: Diagnostics
    seconds: float


class _Collected(NamedTuple):
    state: State  # the last
    picks: Array  # [runs, T, R]
    diagnostics: Diagnostics  # [runs, T, ...]
    seconds: NDArray[np.float64]  # [T], spent by each period's end
    measured: list[dict[str, Array]]  # for each scoring, its own metrics [runs, scored periods]


def twins(group: Sequence[Run]) -> list[list[Run]]:
    """The runs that share a history, in lists of those that share their whole result."""
    alike: dict[str, list[Run]] = {}
    for run in group:
        alike.setdefault(run.digest, []).append(run)
    return list(alike.values())


def run_batch(
    groups: Sequence[Sequence[Run]], size: int, workdir: Path
) -> list[tuple[Run, Exception]]:
    """Saves the runs that the folder lacks, and returns those that failed.

    The runs of one group share a history, and the groups differ only in their seeds and arrays.
    """
    leaders = [group[0] for group in groups]
    keys = [jax.random.split(jax.random.key(run.label.seed)) for run in leaders]
    members = [
        _Lanes(pair[1], run.model, run.method, run.world(pair[0]))
        for run, pair in zip(leaders, keys, strict=True)
    ]
    lanes = devices.stack(members, size)
    wanted = [  # for each way of scoring, each group's runs
        across
        for across in zip(*map(twins, groups), strict=True)
        if not all(saved_runs.has(workdir, run.label) for runs in across for run in runs)
    ]
    scorings = [devices.stack([runs[0].scoring for runs in across], size) for across in wanted]
    try:
        state = _prepare(lanes, leaders[0].questions, scorings)
    except Exception as error:
        if devices.smaller_batch(size, error):
            raise
        # A compiler sees no values, so its complaint is about every run.
        every_run = itertools.chain.from_iterable(groups)
        return [(run, error) for run in every_run if not saved_runs.has(workdir, run.label)]
    collected = _collect(lanes, state, leaders[0].questions, scorings)
    histories, statuses = jax.device_get((collected.state.history, collected.state.status))

    failures: list[tuple[Run, Exception]] = []
    for across, scoring, measured in zip(wanted, scorings, collected.measured, strict=True):
        metrics = None if statuses.all() else _evaluating(lanes, scoring, collected.state.history)()
        for lane, runs in enumerate(across):
            missing = [run for run in runs if not saved_runs.has(workdir, run.label)]
            own = trees.take(metrics, lane)
            if status := int(statuses[lane] or (own and np.bitwise_or.reduce(own.status)) or 0):
                failures += [(run, StatusError(Status(status))) for run in missing]
                continue
            history, picks, diagnostics = trees.take(
                (histories, collected.picks, collected.diagnostics), lane
            )
            every = {
                "seconds": collected.seconds / len(groups),
                "answers": np.reshape(history.mask, picks.shape).sum(1).cumsum(),
            }
            if scoring.contrastive and missing:
                rival_key = jax.random.fold_in(keys[lane][0], _CONTRASTIVE_STREAM)
                bounds = policy_bounds.history_bounds(
                    rival_key, members[lane].world, history, scoring.contrastive
                )
                every |= {"spce": bounds.lower.value, "snmc": bounds.upper.value}
            periods = slice(scoring.first - 1, None)
            columns = {"period": np.arange(1, len(picks) + 1)[periods]} | _metric_columns(own)
            columns |= trees.take(measured, lane) | trees.take(every, periods)
            columns |= _warning_columns(trees.take(diagnostics, periods), own)
            for run in missing:
                saved_runs.save(workdir, run, _saved_arrays(history, picks), columns)
    return failures


def _prepare(lanes: _Lanes, questions: int, scorings: Sequence[Scoring]) -> State:
    """The first state. The later programs compile side by side, and must fit in memory."""
    least = compiling.Effort.LEAST
    state = devices.compiled(experiment.start, *lanes, effort=least, questions=questions)(*lanes)
    with compiling.threads(1 + len(scorings)) as pool:
        programs = [pool.submit(_advancing, lanes, state, 0, questions)]
        programs += [pool.submit(_evaluating, lanes, one, state.history) for one in scorings]
    for program in programs:
        program.result()
    return state


def _advancing(lanes: _Lanes, state: State, period: int, questions: int) -> Callable[[], Tree]:
    given = lanes.key, state, lanes.world, devices.stack([np.int32(period)], len(lanes.key))
    program = devices.compiled(experiment.advance, *given, questions=questions)
    return functools.partial(program, *given)


def _evaluating(lanes: _Lanes, scoring: Scoring, history: History) -> Callable[[], Metrics | None]:
    if scoring.evaluator is None:
        return lambda: None
    given = lanes.key, scoring.evaluator, history, lanes.world
    program = devices.compiled(experiment.learning_curve, *given, first=scoring.first)
    return lambda: jax.device_get(program(*given))


def _collect(
    lanes: _Lanes, start: State, questions: int, scorings: Sequence[Scoring]
) -> _Collected:
    """Runs every period, and takes the user's metrics on the way."""
    steps, periods = _steps(lanes, start, questions), lanes.world.periods
    records: list[Tree] = []
    measured: list[list[dict[str, Array]]] = [[] for _ in scorings]
    refits = lanes.method.inference is not None and any(scoring.metrics for scoring in scorings)
    step = next(steps)
    for period in range(1, periods + 1):
        records.append((step.picks, step.diagnostics, np.array([step.seconds])))
        if np.asarray(step.state.status).all():
            break
        # A method fits a period's answers as it starts the next, so the last needs one more step.
        after = next(steps) if period < periods or refits else step
        state = step.state.replace(fit=after.state.fit)
        diagnostics = step.diagnostics.replace(fit=after.diagnostics.fit)
        for values, scoring in zip(measured, scorings, strict=True):
            if scoring.metrics and period >= scoring.first:
                number = devices.stack([np.int32(period)], len(lanes.key))
                given = lanes.key, scoring, Checkpoint(number, state, lanes.world, diagnostics)
                values.append(devices.compiled(own_metrics.measure_all, *given)(*given))
        step = after if period < periods else step
    picks, proposals, seconds = _by_period(records)
    own: list[dict[str, Array]] = [_by_period(values) if values else {} for values in measured]
    return _Collected(step.state, picks, proposals, seconds[0].cumsum(), own)


def _steps(lanes: _Lanes, state: State, questions: int) -> Iterator[_Step]:
    """Each period in turn, and then one beyond the world's last, of which only the fit is sound."""
    for period in range(lanes.world.periods + 1):
        advance = _advancing(lanes, state, period, questions)
        began = time.perf_counter()
        state, (picks, diagnostics) = jax.block_until_ready(advance())
        yield _Step(state, picks, diagnostics, time.perf_counter() - began)


def _by_period(values: Sequence[Tree]) -> Tree:
    return jax.tree.map(lambda *each: np.stack(each, 1), *values)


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


def _metric_columns(metrics: Metrics | None) -> dict[str, ArrayLike]:
    if metrics is None:
        return {}
    columns: dict[str, ArrayLike] = {"nll": metrics.nll, "excess_nll": metrics.excess_nll}
    outcomes = {"regret": metrics.regret, "earnings": metrics.earnings}
    columns |= {name: value for name, value in outcomes.items() if value is not None}
    by_parameter = {
        "mse": metrics.mse,
        "person_mse": metrics.person_mse,
        "coverage": metrics.coverage,
        "width": metrics.width,
    }
    for kind, values in by_parameter.items():
        columns |= {f"{kind}_{name}": value for name, value in (values or {}).items()}
    return columns


def _warning_columns(diagnostics: Diagnostics, metrics: Metrics | None) -> dict[str, ArrayLike]:
    """1 for each period in which an estimate saturated, or a chain failed its diagnostics."""
    unmixed = np.asarray(experiment.unmixed(diagnostics, metrics), int)
    saturated = diagnostics.estimate.saturated if diagnostics.estimate else 0 * unmixed
    return {"saturated": np.reshape(saturated, (len(unmixed), -1)).any(1) * 1, "unmixed": unmixed}
