"""A mixture of normal distributions fitted to particles, to propose moves and contrasts from.

Points are columns, [W, S]. Each round of the fit works in the last round's whitened coordinates,
so a ridge may be far thinner than single precision could show in a covariance.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from iidlp.base import blocks, rows
from iidlp.base.streams import Stream
from iidlp.base.types import Array

_MOST_COMPONENTS = 12
_POINTS_PER_DIMENSION = 16  # for each component
_FIRST_SCALE = 0.35  # of the scattered components, against all the points
_THINNEST = 1e-4  # One round shrinks a variance to no less than this share of itself.
_WIDE_SHARE, _WIDE_SCALE = 0.03, 1.5  # of the first component, which covers all the points


class Mixture(NamedTuple):
    """K normal components in W dimensions."""

    log_shares: Array  # [K]
    means: Array  # [K, W]
    roots: Array  # [K, W, W], of the covariances
    inverses: Array  # [K, W, W], of the roots
    log_volumes: Array  # [K], the roots' log-determinants

    def whitened(self, points: Array) -> Array:
        """The points' standard scores [K, W, S] under each component."""
        origin = self.means[0]  # It is near the points, which keeps the difference below precise.
        turned = _product(jax.lax.collapse(self.inverses, 0, 2), points - origin[:, None])
        offsets = _product(self.inverses, (self.means - origin)[..., None])
        return turned.reshape(*self.means.shape, -1) - offsets

    def assess(self, points: Array) -> tuple[Array, Array]:
        """The log-density [S] of `points`, and each component's share [K, S] in it."""
        return self._assess(self.whitened(points))

    def sample(self, stream: Stream, count: int) -> Array:
        """Independent points [W, count]."""
        shares = jnp.broadcast_to(jnp.exp(self.log_shares)[:, None], (len(self.means), count))
        return self.step(stream, jnp.zeros((self.means.shape[1], count)), shares, jnp.ones(count))

    def step(self, stream: Stream, points: Array, shares: Array, length: Array) -> Array:
        """A preconditioned Crank-Nicolson step of `length` [S] inside one component.

        That is drawn by `shares` [K, S]. If those are from `assess`, the step is reversible with
        respect to the mixture. A length of one gives a fresh draw of the component.
        """
        totals, numbers = _product(np.tri(len(shares)), shares), jnp.arange(len(shares))
        below = 1.0 * (totals < stream.at(0).uniform(len(length)) * totals[-1])
        chosen = 1.0 * (numbers[:, None] == blocks.sum_axis(below, 0))
        normal = blocks.computed_once(lambda: stream.at(1).normal(*points.shape))
        noises = jax.lax.collapse(chosen[:, None] * normal, 0, 2)
        noise = _product(jax.lax.collapse(self.roots.swapaxes(0, 1), 1, 3), noises)
        mean = _product(self.means.T, chosen)
        return mean + jnp.sqrt(1 - length**2) * (points - mean) + length * noise

    def with_tails(self, share: float, scale: float) -> "Mixture":
        """The mixture with a `share` of each component made `scale` times as wide."""
        wider = self._replace(log_shares=self.log_shares + math.log(share)).scaled(scale)
        rest = self._replace(log_shares=self.log_shares + math.log(1 - share))
        return jax.tree.map(lambda *both: jnp.concatenate(both), rest, wider)

    def scaled(self, scales: Array | float) -> "Mixture":
        """The mixture with each component so many times [K] as wide."""
        scale = jnp.asarray(scales)
        return self._replace(
            roots=self.roots * scale[..., None, None],
            inverses=self.inverses / scale[..., None, None],
            log_volumes=self.log_volumes + self.means.shape[1] * jnp.log(scale),
        )

    def _assess(self, scores: Array) -> tuple[Array, Array]:
        constants = self.log_shares - self.log_volumes - scores.shape[1] * math.log(2 * math.pi) / 2
        halves = np.eye(len(scores)).repeat(scores.shape[1], 1) / 2
        logs = constants[:, None] - _product(halves, jax.lax.collapse(scores, 0, 2) ** 2)
        top = logs.max(0)
        odds = jnp.exp(logs - top)
        total = blocks.sum_axis(odds, 0)
        return top + jnp.log(total), odds / total


def fit(stream: Stream, points: Array, weights: Array, centres: Array, rounds: int = 3) -> Mixture:
    """Fits a mixture by expectation maximisation.

    Args:
        stream: Picks the components' first centres.
        points: [W, S].
        weights: [S], which sum to one.
        centres: Indices [S] of points, drawn by their weights.
        rounds: How many times the components are fitted to their points.
    """
    size, count = points.shape
    number = 1 + min(count // (_POINTS_PER_DIMENSION * (size + 1)), _MOST_COMPONENTS - 1)
    identity = jnp.broadcast_to(jnp.eye(size), (number, size, size))
    places = (jnp.arange(number) + stream.uniform(number)) * (count / number)
    firsts = points[:, centres[jnp.minimum(places.astype(int), count - 1)]].T
    first = jnp.arange(number) == 0

    def improve(stage: Array, now: Mixture) -> Mixture:
        # Stage zero fits every component to all the points, and scatters all but the first.
        scores = now.whitened(points)
        shares = jnp.where(first[:, None] | (stage == 0), 1, now._assess(scores)[1])
        fitted = _refitted(now, scores, shares * weights)
        scale = jnp.where(first, _WIDE_SCALE, jnp.where(stage == 0, _FIRST_SCALE, 1))
        own = jnp.where(stage == 0, 1, jnp.exp(fitted.log_shares)) * ~first + 1e-6
        return fitted.scaled(scale)._replace(
            log_shares=jnp.log(jnp.where(first, _WIDE_SHARE, (1 - _WIDE_SHARE) * own / own.sum())),
            means=jnp.where((stage == 0) & ~first[:, None], firsts, fitted.means),
        )

    mean, zeros = jnp.broadcast_to(_product(points, weights), firsts.shape), jnp.zeros(number)
    start = Mixture(zeros, mean, identity, identity, zeros)
    if number == 1:
        return _refitted(start, start.whitened(points), weights[None])
    return jax.lax.fori_loop(0, rounds + 1, improve, start)


def _refitted(now: Mixture, scores: Array, weights: Array) -> Mixture:
    """Each component at the moments of its `scores` [K, W, S] under `weights` [K, S]."""
    size, mass = scores.shape[1], blocks.sum_axis(weights, 1) + 1e-30
    weights /= mass[:, None]
    shift = blocks.sum_axis(scores * weights[:, None], 2)[..., None]
    centred = scores - shift
    if size > rows.FEW:
        covariance = _product(centred * weights[:, None], centred.mT)
    else:  # Such small matrix products are slow.
        covariance = blocks.sum_axis((centred * weights[:, None])[:, None] * centred[:, :, None], 3)
    effective = 1 / (blocks.sum_axis(weights**2, 1)[:, None, None] + 1e-30)
    # Few points give too thin a covariance. With too few for any, the component stays as it is.
    doubt = jnp.minimum(2 * size / effective, 1)
    variance = jnp.trace(covariance, axis1=1, axis2=2)[:, None, None] / size
    covariance = (1 + doubt) * covariance + (doubt**4 + _THINNEST * variance + 1e-8) * jnp.eye(size)
    usable = jnp.isfinite(covariance).all((1, 2)) & (mass > 1e-20)
    covariance = jnp.where(usable[:, None, None], covariance, jnp.eye(size))
    inverse, log_volumes = rows.inverse_root(jnp.moveaxis(covariance, 0, -1))
    inverse = jnp.moveaxis(inverse, -1, 0)
    return Mixture(
        jnp.log(mass),
        now.means + jnp.where(usable[:, None], _product(now.roots, shift)[..., 0], 0),
        _product(now.roots, _product(covariance, inverse)),
        _product(inverse.mT, now.inverses),
        now.log_volumes - log_volumes,
    )


def _product(left: Array | np.ndarray, right: Array) -> Array:
    return jnp.matmul(left, right, precision="highest")
