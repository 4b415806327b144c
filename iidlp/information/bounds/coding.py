"""A cohort's answers as V numbers that a density can be fitted to.

Each number may have atoms, which are values that recur: the options of a choice, small counts or
the ends of a censored reading. Its other values lie on a lattice or are continuous, and are
compressed if they have long tails. All of that is read from simulated answers.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from iidlp.base import blocks
from iidlp.base.types import Answer, Array
from iidlp.information.own import flatten

_INSPECTED, _LEAST_INSPECTED = 2**14, 2**12  # values in all, and of each number
_ATOMS, _FLAGGED = 6, 2  # The commonest atoms have an indicator among the features.
_RECURRENCES = 3  # An atom is seen more often than this.
_COARSE = 8  # A lattice is this many times coarser than rounding.
_LEAST_GAIN = 0.1  # nats, for which it is worth giving up the answers' linear relations
_STRAIGHT = 1e6  # A compression that starts this many spreads away changes nothing.
_UNBOUNDED = 1e4  # standard deviations
_FARTHEST = 10.0  # standard deviations, for a feature


class Warp(NamedTuple):
    """A map that is linear within `width` of `origin`, and logarithmic beyond."""

    origin: Array
    width: Array

    def __call__(self, points: Array) -> tuple[Array, Array]:
        """The warped points, and the logarithm of the slope at each."""
        offsets = points - self.origin
        logs = jnp.log1p(abs(offsets) / self.width)
        return jnp.sign(offsets) * logs, -logs - jnp.log(self.width)


class Rest(NamedTuple):
    """How to read the values that are not atoms. Each field is [V, 1]."""

    cell: Array  # the spacing of their lattice, or zero if they are continuous
    warp: Warp
    centre: Array  # of the warped values
    scale: Array
    low: Array  # the score of the least value if that is an atom, and otherwise one far below
    high: Array

    def scores(self, points: Array) -> tuple[Array, Array]:
        """Warped and standardised points [V, S], and the logarithm of the slope at each."""
        warped, log_slope = self.warp(points)
        return (warped - self.centre) / self.scale, log_slope - jnp.log(self.scale)


class Coding(NamedTuple):
    """The atoms [V, A, 1], commonest first and padded with NaN, and any other values."""

    atoms: Array
    rest: Rest | None

    @classmethod
    def of(cls, points: Array, options: int | None) -> "Coding":
        """From simulated `points` [V, S], which if `options` is given are choices among those."""
        if options:
            atoms = jnp.arange(options, dtype=points.dtype)[:, None]
            return cls(jnp.broadcast_to(atoms, (len(points), options, 1)), None)
        return jax.vmap(_read)(points[:, : max(_INSPECTED // len(points), _LEAST_INSPECTED)])

    def features(self, points: Array) -> Array:
        """A few numbers of order one [V, G, S] for each of `points` [V, S]."""
        if self.rest is None:
            return 2.0 * (points[:, None] == self.atoms[:, 1:]) - 1
        scores = jnp.clip(self.rest.scores(points)[0], -_FARTHEST, _FARTHEST)
        return jnp.hstack([scores[:, None], 2.0 * (points[:, None] == self.atoms[:, :_FLAGGED])])


def as_points(answers: Answer) -> Array:
    """Answers [S, N, ...] as points [V, S]."""
    return flatten(answers).T


def _read(values: Array) -> Coding:
    values, places = jnp.sort(values), jnp.arange(len(values))
    median, gaps = values[len(values) // 2], jnp.diff(values, append=jnp.inf)
    spread = jnp.exp(_mean(jnp.log(abs(values - median)), values != median))
    rounding = jnp.finfo(values.dtype).eps * abs(values)

    # The length of each run of equal values stands at its end.
    counts = places - jax.lax.cummax(jnp.where(jnp.roll(gaps, 1) > 0, places - 1, -1))
    by_chance = _COARSE * len(values) * rounding / spread
    counts = jnp.where((gaps > 0) & (counts > _RECURRENCES + by_chance), counts, 0)
    counts, ends = jax.lax.top_k(counts.astype(values.dtype), _ATOMS)
    atoms = jnp.where(counts > 0, values[ends], jnp.nan)[:, None]
    others = jnp.all(values != atoms, 0)

    cell = jnp.min(gaps, where=gaps > 0, initial=jnp.inf)
    recurring = (_mean(gaps == 0, others) > 0.5) & (cell > _COARSE * rounding.max())
    cell = jnp.where(recurring, cell, jnp.all(values == values.round()))

    # The candidates leave the values alone, compress both tails, and take logarithms.
    least = jnp.min(abs(values), where=values != 0, initial=spread)
    warps = Warp(jnp.array([median, median, 0]), jnp.array([_STRAIGHT * spread, spread, least]))
    warped, log_slopes = jax.vmap(Warp.__call__, (0, None))(warps, values)
    variances = _mean((warped - _mean(warped, others)[:, None]) ** 2, others)
    fits = _mean(log_slopes, others) - jnp.log(variances) / 2 + jnp.array([_LEAST_GAIN, 0, 0])
    best = jnp.where(jnp.all(variances > 0), fits.argmax(), 0)
    scale = warped[best].std()
    scale = jnp.where(scale > 0, scale, 1 / _STRAIGHT)
    warp, centre = Warp(warps.origin[best], warps.width[best]), warped[best].mean()
    low = jnp.where(others[0], -_UNBOUNDED, (warped[best, 0] - centre) / scale)
    high = jnp.where(others[-1], _UNBOUNDED, (warped[best, -1] - centre) / scale)
    rest = Rest(cell, warp, centre, scale, low, high)
    return Coding(atoms, jax.tree.map(lambda value: value[None], rest))


def _mean(values: Array, where: Array) -> Array:
    """Over the last axis, or zero if there is nothing to average."""
    kept = jnp.where(where, values, 0.0)
    return blocks.sum_axis(kept, kept.ndim - 1) / jnp.maximum(where.sum(), 1)
