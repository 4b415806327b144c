"""The user's metrics in a sweep: taking them, and checking them before anything runs."""

import collections
import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp

from iidlp.base.types import Array, Key
from iidlp.simulation import experiment
from iidlp.simulation.checkpoint import Checkpoint, UndefinedError, measure
from iidlp.simulation.world import World
from iidlp.sweep import arguments, columns
from iidlp.sweep.plan import Run, Scoring, signature

_STREAM = 2**20
"""Folded into a run's key for its metrics, far from the numbers that the experiment uses."""


def measure_all(key: Key, scoring: Scoring, checkpoint: Checkpoint) -> dict[str, Array]:
    """The numbers by column of those metrics that are defined in this run."""
    found: dict[str, Array] = collections.OrderedDict()  # JAX would sort a plain dictionary.
    for name in scoring.metrics:
        found.update(_measure(name, key, scoring, checkpoint) or {})
    return found


def checked_columns(runs: Sequence[Run]) -> list[str]:
    """The columns that the metrics give, from tracing them once for each kind of run."""
    kinds = {(run.program, signature(run.scoring)): run for run in runs if run.scoring.metrics}
    owners: dict[str, str] = {}
    for run in kinds.values():
        key, place = jax.random.key(0), f"{run.label.method} in {run.label.setting}"
        after_one = functools.partial(_first_checkpoint, run)
        checkpoint = arguments.call(place, jax.eval_shape, after_one, key, run.world(key))
        for name in run.scoring.metrics:
            given = functools.partial(_measure, name), key, run.scoring, checkpoint
            for column in arguments.call(f"{name}, for {place},", jax.eval_shape, *given) or {}:
                if owners.setdefault(column, name) != name or _is_taken(column, run):
                    raise ValueError(f"{name} gives the column {column!r}, whose name is taken")
    for name in runs[0].scoring.metrics:
        if name not in owners.values():
            raise ValueError(f"{name} gives no number in any run: does it need a fit or a truth?")
    return list(owners)


def _measure(
    name: str, key: Key, scoring: Scoring, checkpoint: Checkpoint
) -> dict[str, Array] | None:
    key = jax.random.fold_in(jax.random.fold_in(key, _STREAM), checkpoint.period)
    # The history may be shared with a run of another model, which the method does not read.
    checkpoint = checkpoint.replace(state=checkpoint.state.replace(model=scoring.model))
    try:
        values = measure(key, name.partition(":")[2], scoring.metrics[name], checkpoint)
    except UndefinedError:
        return None
    spelt = collections.OrderedDict((columns.spelt(str(k)), v) for k, v in values.items())
    if len(spelt) < len(values) or not all(map(str.isidentifier, spelt)):
        raise ValueError(f"columns need different names of letters, digits and _, not {[*values]}")
    return spelt


def _first_checkpoint(run: Run, key: Key, world: World) -> Checkpoint:
    state = experiment.start(key, run.model, run.method, world, run.questions)
    state, (_, diagnostics) = experiment.advance(key, state, world, jnp.int32(0), run.questions)
    return Checkpoint(jnp.int32(1), state, world, diagnostics)


def _is_taken(column: str, run: Run) -> bool:
    if match := columns.BY_PARAMETER.fullmatch(column):
        parameters = map(columns.spelt, run.model.behaviour.parameters)
        return run.scoring.evaluator is not None and match[2] in parameters
    reserved = *columns.REQUIRED, *run.scoring.outcomes, "label"  # A report adds the last.
    return column in reserved or columns.is_built_in(column) or columns.is_field(column)
