"""The best design for any objective, inside bounds and constraints."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from iidlp.base import compiling, trees
from iidlp.base.status import Status, flag, raise_for_status
from iidlp.base.streams import Stream
from iidlp.base.types import Array, Design, Key
from iidlp.design.search import evolution
from iidlp.design.search.space import Space

_FIRST_STEP, _LAST_STEP = 0.15, 0.002  # as shares of each attribute's range
_ROUNDS, _POPULATION, _BATCH = 16, 64, 32  # of the evolutionary search for starting points
_TRIALS = 5  # random designs for each starting point, where there is no such search
_TINY = 1e-6


class Optimised(NamedTuple):
    """The best design that each restart found, the best first."""

    designs: Design  # [restarts, ...]
    values: Array  # [restarts]
    starts: Design  # [restarts, ...], where the gradient steps began
    status: Array  # []


class _Merit(NamedTuple):
    """How good a point of the unit cube is."""

    value: Array  # [], the objective if the design is allowed, and otherwise minus its violation
    allowed: Array  # []
    slope: Array  # [V], the gradient of `value`


class _Ascent(NamedTuple):
    point: Array  # [V]
    moments: optax.OptState
    best_point: Array  # [V]
    best_value: Array  # []


def optimise_design(
    key: Key,
    objective: Callable[[Design], Array],
    space: Space,
    *,
    restarts: int = 4,
    steps: int = 40,
) -> Optimised:
    """Maximises an objective over `space`: by evolutionary search, and then by gradient steps.

    The search scores 1,024 designs, and needs no gradient: it copes with whole numbers, plateaus
    and narrow peaks. Each later step is one of projected Adam (Kingma and Ba, 2015). It climbs the
    objective while the design is allowed and descends the worst violation while it is not, so no
    penalty needs tuning.

    The search compiles once for all objectives that do the same operations, whatever arrays they
    close over. A Python number in the objective is part of the program.

    Args:
        key: Seeds the starting designs.
        objective: Maps one design to one number.
        space: The designs that are allowed.
        restarts: From how many of the search's best designs to take gradient steps.
        steps: Gradient steps in each.

    Returns:
        The `designs` [restarts, ...] that were found, the best first, their `values`, the `starts`
        that they came from, and a `status`. Every design is allowed.

    Raises:
        StatusError: If no allowed design was found. In compiled code `status` says so instead.

    >>> space = iidlp.portfolio_space(mean=(1, 10), variance=(2, 9), risk=1.0)
    >>> found = iidlp.optimise_design(jax.random.key(0), lambda design: design[0, 0], space)
    >>> round(float(found.values[0]), 1)  # The highest mean whose square is at most 9.
    3.0
    """
    if min(restarts, steps) < 1:
        raise ValueError(f"restarts and steps must be positive, not {restarts} and {steps}")

    def merit(bounds: Space, point: Array) -> _Merit:
        return _merit(objective, bounds.replace(constraint=space.constraint), point)

    bounds = space.replace(constraint=None, random=None)
    snapshot = compiling.Snapshot.of(merit, bounds, np.zeros(space.size))
    found = _search_and_ascend(key, snapshot, bounds, restarts, steps)
    raise_for_status(found.status)
    return found


def maximise(
    key: Key, objective: Callable[[Design], Array], space: Space, restarts: int, steps: int
) -> Optimised:
    """Gradient steps from the best of a few designs, as a part of a larger compiled program."""
    merit = functools.partial(_merit, objective)
    points = jax.random.uniform(key, (_TRIALS * restarts, space.size))
    values, allowed, _ = jax.vmap(merit, (None, 0))(space, points)
    return _ascend(merit, space, points[jnp.lexsort((-values, ~allowed))[:restarts]], steps)


def _merit(objective: Callable[[Design], Array], space: Space, point: Array) -> _Merit:
    def value_at(point: Array) -> tuple[Array, Array]:
        design = space.design(point)
        violation = space.violation(design)
        if jnp.ndim(value := objective(design)):
            raise ValueError(f"the objective must give one number, not shape {value.shape}")
        return jnp.where(violation <= 0, value, -violation), violation <= 0

    (value, allowed), slope = jax.value_and_grad(value_at, has_aux=True)(point)
    return _Merit(value, allowed, slope)


def _ascend(
    merit: Callable[[Space, Array], _Merit], space: Space, points: Array, steps: int
) -> Optimised:
    adam = optax.scale_by_adam(b1=0.5, b2=0.9)

    def step(now: _Ascent, size: Array) -> tuple[_Ascent, None]:
        value, allowed, slope = merit(space, now.point)
        best = trees.select(
            allowed & (value > now.best_value), (now.point, value), (now.best_point, now.best_value)
        )
        outward = ((now.point <= 0) & (slope < 0)) | ((now.point >= 1) & (slope > 0))
        slope = jnp.where(outward, 0, slope)
        direction, moments = adam.update(slope / (jnp.linalg.norm(slope) + 1e-30), now.moments)
        return _Ascent(jnp.clip(now.point + size * direction, 0, 1), moments, *best), None

    def climb(point: Array) -> tuple[Array, Array]:
        start = _Ascent(point, adam.init(point), point, jnp.full((), -jnp.inf, float))
        end, _ = jax.lax.scan(step, start, jnp.geomspace(_FIRST_STEP, _LAST_STEP, steps))
        return end.best_point, end.best_value

    ends, values = jax.vmap(climb)(points)
    order = jnp.argsort(-values)
    order = jnp.where(jnp.isfinite(values[order]), order, order[0])
    allowed = jax.vmap(merit, (None, 0))(space, points).allowed
    starts = jnp.where(allowed[:, None], points, ends)[order]
    status = flag(~jnp.isfinite(values[order[0]]), Status.NO_DESIGN)
    designs = jax.vmap(space.design)
    return Optimised(designs(ends[order]), values[order], designs(starts), status)


@functools.partial(compiling.jit, static_argnames=("restarts", "steps"))
def _search_and_ascend(
    key: Key, merit: Callable[[Space, Array], _Merit], space: Space, restarts: int, steps: int
) -> Optimised:
    def score(number: Array, designs: Design) -> Array:
        points = jax.vmap(space.point)(trees.take(designs, (slice(None), 0)))
        found = jax.lax.map(functools.partial(merit, space), points, batch_size=_BATCH)
        # Any allowed design ranks above all others, and those rank by their violation.
        worst = found.value.min(where=found.allowed & jnp.isfinite(found.value), initial=0)
        return jnp.where(found.allowed, found.value, worst + found.value - _TINY)[:, None]

    nowhere, size = jnp.zeros((0, 1, space.size)), max(_POPULATION, 4 * restarts)
    rounds = evolution.evolve(
        Stream.of(key), score, space, nowhere, rounds=_ROUNDS, size=size, elites=restarts
    )
    return _ascend(merit, space, rounds.points[-1, :, 0], steps)
