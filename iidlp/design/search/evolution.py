"""Evolutionary search of a `Space`, which needs no gradient and no scale.

Each round scores the best points so far again, beside their mutations and some fresh points. Steps
range over three orders of magnitude, so a narrow peak is climbed as surely as a broad one. N
searches run side by side: points are [count, N, V], in the space's unit cube.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from iidlp.base.streams import Stream
from iidlp.base.types import Array, Design
from iidlp.design.search.space import Space

_SHORTEST, _LONGEST = 5e-4, 0.5  # steps, as shares of an attribute's range
_LOG_ODDS_STEP = 10.0  # times as long in the log-odds of that share, which refines near a bound
_FRESH_SHARE = 1 / 8  # of each round
_EDGE = 1e-4


class Ranked(NamedTuple):
    """Points from the best to the worst."""

    points: Array  # [count, N, V]
    values: Array  # [count, N], minus infinity for a design that is not allowed


def evolve(
    stream: Stream,
    score: Callable[[Array, Design], Array],
    space: Space,
    hints: Array,
    *,
    rounds: int,
    size: int,
    elites: int,
) -> Ranked:
    """Searches for the highest scores.

    Args:
        stream: Seeds the mutations.
        score: Maps a round's number and designs [size, N, ...] to their scores [size, N]. It may
            be noisy, since the designs of one round are compared only with each other.
        space: What may be shown.
        hints: Points [H, N, V] to try first, or NaN for none.
        rounds: How many.
        size: The designs that each scores.
        elites: How many of those are kept and mutated.

    Returns:
        The elites of each round, [rounds, elites, ...].
    """
    _, searches, width = hints.shape

    def fresh(number: Array | int) -> Array:
        return _evenly(stream.at(0).uniform(searches, width), number * size, size)

    def one(points: Array, number: Array) -> tuple[Array, Ranked]:
        designs = jax.vmap(jax.vmap(space.design))(points)
        violations = jnp.maximum(jax.vmap(jax.vmap(space.violation))(designs), 0)
        values = score(number, designs)
        values = jnp.where((violations == 0) & ~jnp.isnan(values), values, -jnp.inf)
        twins = jax.vmap(_repeated, 1, 1)(jax.vmap(jax.vmap(space.point))(designs))
        order = jnp.lexsort((-values, twins, violations), axis=0)[:elites]
        best = Ranked(
            jnp.take_along_axis(points, order[..., None], 0), jnp.take_along_axis(values, order, 0)
        )
        children = _mutated(stream.at(number + 1), best.points, space, size)
        # Where nothing scores better than anything else, there is nothing to climb yet.
        flat = (values.max(0) == values.min(0)) & (violations.max(0) == violations.min(0))
        renewed = flat | (np.arange(size) >= size * (1 - _FRESH_SHARE))[:, None]
        children = jnp.where(renewed[..., None], fresh(number + 1), children)
        return children.at[:elites].set(best.points), best

    first, hints = fresh(0), hints[: size // 2]
    first = first.at[: len(hints)].set(jnp.where(jnp.isnan(hints), first[: len(hints)], hints))
    return jax.lax.scan(one, first, jnp.arange(rounds))[1]


def _evenly(shift: Array, start: Array | int, count: int) -> Array:
    """A run of the additive sequence of the generalised golden ratio, which leaves no large gap."""
    width, ratio = shift.shape[-1], 2.0
    for _ in range(30):
        ratio = (1 + ratio) ** (1 / (width + 1))
    strides = ratio ** -np.arange(1.0, width + 1)
    return (shift + (start + jnp.arange(count))[:, None, None] * strides) % 1


def _repeated(points: Array) -> Array:
    """Whether each of `points` [count, V] equals an earlier one."""
    marks = points @ np.sqrt(np.arange(2.0, points.shape[1] + 2))
    return jnp.tril(marks[:, None] == marks, -1).any(1)


def _mutated(stream: Stream, elites: Array, space: Space, count: int) -> Array:
    """`count` children of the `elites`, of whom the first have the most."""
    _, searches, width = elites.shape

    def drawn(sampler: Callable[..., Array], *shape: int) -> Array:
        # A search's numbers are then the same however many searches follow it.
        return jnp.moveaxis(sampler(searches, *shape), 0, -2)

    kind, scale, density, *ranks = drawn(stream.at(0).uniform, 6, count, 1)
    parent, one, other = (
        jnp.take_along_axis(elites, (len(elites) * rank**power).astype(int), 0)
        for rank, power in zip(ranks, (2, 1, 1), strict=True)
    )
    chance, redrawn = drawn(stream.at(1).uniform, 2, count, width)
    changed = chance <= jnp.maximum(1.5 * density, chance.min(2, keepdims=True))
    step = jnp.maximum(_SHORTEST * (_LONGEST / _SHORTEST) ** scale, space.resolution / 2)
    step *= drawn(stream.at(2).normal, count, width) * changed
    log_odds = jax.scipy.special.logit(parent.clip(_EDGE, 1 - _EDGE))
    children = jnp.select(
        [kind < 0.45, kind < 0.75],
        [
            parent + step,
            jnp.where(changed, jax.nn.sigmoid(log_odds + _LOG_ODDS_STEP * step), parent),
        ],
        parent + 1.5 * scale * (one - other),  # which follows a ridge that the elites lie along
    )
    unordered = jnp.where(chance < 1 / (width + 1), redrawn, parent)
    return jnp.where(space.unordered, unordered, children.clip(0, 1))
