"""The density of simulated answers at some of themselves, without their likelihood.

It is the nearest-neighbour estimate of Kozachenko and Leonenko (1987), pooled over a few parts of
the points, since their minima cost far less than a sort. As in Gao et al. (2017), a value that
recurs exactly is an atom, such as a censored reading, a small count or the choice in an answer with
several parts: neighbours must share it, and it adds no dimension.
"""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special

from iidlp.base import blocks, trees
from iidlp.base.types import Array

type Queries = slice | np.ndarray
"""Picks I of the points."""

_PARTS = 8
_POINTS_PER_PART = 16
_FOLDS = 8
_REACH = 80.0  # the largest exponent that single precision holds
_RECURRENCES = 3  # Large counts may be equal by chance, but seldom this often.
_THINNEST = 1e-6  # of the cloud in any direction, as a share of its width
_TINY = 1e-20  # a squared length, whose root still has a finite slope


def atoms(points: Array, queries: Queries) -> Array:
    """Whether each coordinate [I, V] of the I `queries` recurs among `points` [S, V]."""
    equal = points[queries][:, :, None] == points.T
    return blocks.sum_axis(equal.astype(points.dtype), 2) > _RECURRENCES


def log_density(
    points: Array, queries: Queries, fixed: Array, weight: Array
) -> tuple[Array, Array]:
    """The log-density [I] at the `queries`, and whether each has the neighbours to tell it.

    Args:
        points: Independent draws [S, V].
        queries: The I of those at which the density is wanted.
        fixed: Their `atoms` [I, V].
        weight: How much each query matters [I]. A normal density is used instead if it gives them
            a higher mean, since its entropy is an upper bound that holds in many dimensions too.
    """
    count, size = points.shape
    scaled, scale = standardise(points)
    whitening = whitener(scaled)
    white = jnp.matmul(scaled, whitening, precision="highest")

    gaps = jnp.sum((white[:, :, None] - white[queries].T) ** 2, 1)  # [S, I]
    unlike = jnp.any(fixed.T & (points[:, :, None] != points[queries].T), 1)
    numbers = jnp.arange(count)
    gaps = jnp.where(unlike | (numbers[:, None] == numbers[queries]), jnp.inf, gaps)
    parts, free = min(_PARTS, max(count // _POINTS_PER_PART, 1)), size - fixed.sum(1)
    radii = _least_of_each_part(gaps, parts)
    usable = jnp.isfinite(radii) & (radii > 0)
    pooled = blocks.sum_axis(1.0 * usable, 0).astype(int)
    found = (2 * pooled > parts) & (free > 0)
    # In units of the mean, so that many dimensions do not overflow.
    logs = jnp.log(jnp.where(usable, radii, 1)) * free / 2
    unit = jax.lax.stop_gradient(blocks.sum_axis(logs, 0) / jnp.maximum(pooled, 1))
    reach = blocks.sum_axis(jnp.exp(jnp.where(usable, logs - unit, -jnp.inf).clip(max=_REACH)), 0)
    log_reach = unit + jnp.log(jnp.where(found, reach, 1))

    halves = np.arange(size + 1) / 2
    ball = trees.as_float(halves * math.log(math.pi) - special.gammaln(halves + 1))[free]
    stretch = jnp.sum(jnp.where(fixed, 0, jnp.log(scale)), 1) - _log_volumes(whitening, fixed)
    # Each ball holds an exponential share of its part, so their sum has a gamma distribution.
    shares = special.digamma(np.arange(1, parts + 1)) - math.log((count - 1) / parts + 1)
    nearby = trees.as_float(shares)[pooled - 1] - ball - log_reach - stretch
    normal = -(jnp.sum(white[queries] ** 2, 1) + size * math.log(2 * math.pi)) / 2 - stretch
    # A fitted normal flatters its own points, by half a nat in all for each of its parameters.
    normal -= size * (size + 3) / 4 / count
    better = ~fixed.any() & (jnp.sum(weight * found * (normal - nearby)) > 0)
    return jnp.where(better, normal, nearby), found


def _least_of_each_part(gaps: Array, parts: int) -> Array:
    """The minima [parts, I] of `gaps` [S, I]. Folding them first uses a CPU's vector units."""
    padded = jnp.pad(gaps, [(0, -len(gaps) % (_FOLDS * parts)), (0, 0)], constant_values=jnp.inf)
    folded = functools.reduce(jnp.minimum, jnp.split(padded, _FOLDS))
    return blocks.computed_once(lambda: folded.reshape(-1, parts, gaps.shape[1]).min(0))


def standardise(points: Array) -> tuple[Array, Array]:
    """Points [S, V] with zero mean and unit variance, and their scales, which are 1 if constant."""
    offsets = points - points[0]  # A constant column then has no rounding error to be scaled up.
    centred = offsets - offsets.mean(0)
    variance = jnp.mean(centred**2, 0)
    scale = jnp.sqrt(jnp.where(variance > 0, variance, 1))
    return centred / scale, scale


def whitener(scaled: Array, thinnest: float = _THINNEST) -> Array:
    """The matrix [V, V] that gives standardised points [S, V] unit covariance.

    It magnifies no direction by more than 1 / `thinnest`.
    """
    count, size = scaled.shape
    if size == 1:
        return jnp.ones((1, 1))
    # The covariance itself would round away a direction that is a thousand times thinner.
    return _orthonormalise(jnp.vstack([scaled / count**0.5, thinnest * jnp.eye(size)]))[0]


def log_volume(columns: Array) -> Array:
    """The logarithm of the volume that `columns` [M, V] span: log |det| if they are square."""
    return jnp.log(_orthonormalise(columns)[1]).sum()


def _orthonormalise(columns: Array) -> tuple[Array, Array]:
    """R⁻¹ and the diagonal of R, where `columns` [M, V] are QR, by modified Gram-Schmidt.

    On a CPU two batches of LAPACK calls can each wait for the other's thread, and hang for ever.
    """
    count, size = columns.shape

    def step(both: Array, place: Array) -> tuple[Array, Array]:
        length = jnp.sqrt(jnp.maximum(jnp.sum(both[:count, place] ** 2), _TINY))
        unit = both[:, place] / length
        overlaps = jnp.matmul(unit[:count], both[:count], precision="highest")
        both -= jnp.outer(unit, jnp.where(jnp.arange(size) > place, overlaps, 0))
        return both.at[:, place].set(unit), length

    both, lengths = jax.lax.scan(step, jnp.vstack([columns, jnp.eye(size)]), jnp.arange(size))
    return both[count:], lengths


def _log_volumes(whitening: Array, fixed: Array) -> Array:
    """How much `whitening` magnifies the coordinates that are not `fixed` [I, V], in logarithms."""
    if len(whitening) == 1:
        return jnp.zeros(len(fixed))

    def of(fixed: Array) -> Array:
        columns = jnp.vstack([whitening.T * ~fixed, jnp.diag(fixed.astype(whitening.dtype))])
        return log_volume(columns)

    return jax.vmap(of)(fixed)
