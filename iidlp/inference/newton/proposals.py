"""Where each person's integral is evaluated: scrambled Sobol points under an adapted mixture.

A person's random effects are L z, for standard normal *scores* z. The mixture has two normals that
follow the posterior of z, one of them wide, and the prior, which bounds every importance weight
(Hesterberg, 1995). That matters for people who all but ignore an attribute, or all the others.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from iidlp.base.types import Array

INDEX_BITS = 20
"""A sequence has two to this power of points."""
_DIGITS = 23  # of each coordinate, which float32 holds with a half added
_PRIOR_SHARE, _WIDE_SHARE = 1 / 8, 2 / 8
_NARROW, _WIDE = 1.0, 1.45  # times the posterior's standard deviations
_VARIANCES = 0.05, 100.0  # of a person's weights, within which points follow their difficulty


class Proposal(NamedTuple):
    """What is known of each person's posterior. The leading axis holds people."""

    mean: Array  # [N, E], of the scores
    covariance: Array  # [N, E, E]
    roughness: Array  # [N, E, E], the covariance of the log-density's gradient beyond a normal's
    centre: Array  # [N, E], the person's outputs without effects, for which all this holds
    difficulty: Array  # [N], the coefficient of variation of the importance weights

    @classmethod
    def prior(cls, people: int, effects: int) -> "Proposal":
        """Before any answer is read."""
        zeros, eye = jnp.zeros((people, effects)), jnp.tile(jnp.eye(effects), (people, 1, 1))
        return cls(zeros, eye, 0 * eye, zeros, jnp.ones(people))

    def moved(self, centre: Array, old_root: Array, root: Array, inverse: Array) -> "Proposal":
        """To first order, under a population with another `centre` and `root` L of that `inverse`.

        A person who answered much keeps their outputs, and one who answered little their scores.
        """
        eye, back = jnp.eye(len(root)), inverse @ old_root
        shift, held = (centre - self.centre) @ inverse.T, eye - self.covariance
        flow = self.covariance + held @ back
        mean = apply(flow, self.mean) - apply(held, shift)
        shrunk = jnp.minimum(1 / abs(jnp.diagonal(back)), 1)
        roughness = self.roughness * jnp.outer(shrunk, shrunk)
        return Proposal(mean, flow @ self.covariance @ flow.mT, roughness, centre, self.difficulty)

    def adapted(
        self, moments: Array, rough: Array, precision: Array, effective: Array, points: Array
    ) -> "Proposal":
        """After a sample of so many `points`, whose weights leave an `effective` [N] number.

        `moments` [N, 1 + 2 E, 1 + 2 E] are its weighted sums of products of 1, z and the
        log-likelihood's gradient h in z. `rough` are the same under far more equal weights, and
        `precision` is the inverse of the present covariance.
        """
        count = self.mean.shape[1]
        eye, few = jnp.eye(count), (count + 1) / effective[:, None, None]
        mean, _, covariance, cross, pulls = _split(moments)
        # The log-density's gradient is h - z, of which a normal would explain -precision z.
        held = precision - eye
        roughness = pulls + cross @ held + held @ cross.mT + held @ covariance @ held
        # Few points with any weight say little about the covariance, so part of the old one stays.
        covariance = (covariance + self.covariance * (few + few / (count + 1) / 2)) / (1 + few)

        # They do not find a distant or narrow posterior either. A regression of h on z does.
        centre, pull, scatter, cross, _ = _split(rough)
        slopes = cross @ inverse_of(scatter)
        width = inverse_of(eye - (slopes + slopes.mT) / 2)
        centre += apply(width, pull - centre)
        usable = jnp.trace(width, axis1=1, axis2=2) < 2 * count
        share = jnp.where(usable[:, None, None], 1 / (1 + (2 * few) ** -2), 0)
        new = Proposal(
            mean=mean + jnp.where(share[:, 0] > 0, share[:, 0] * (centre - mean), 0),
            covariance=covariance + jnp.where(share > 0, share * (width - covariance), 0),
            roughness=(1 - share) * (self.roughness + roughness) / 2,
            centre=self.centre,
            difficulty=jnp.sqrt(jnp.clip(points / effective - 1, *_VARIANCES)),
        )
        sound = jnp.isfinite(jnp.sum(new.covariance + new.roughness, (1, 2)) + new.difficulty)
        return jax.tree.map(
            lambda a, b: jnp.where(jnp.expand_dims(sound, range(1, a.ndim)), a, b), new, self
        )


class Mixture(NamedTuple):
    """A `Proposal`, ready to draw from."""

    mean: Array  # [n, E]
    root: Array  # [n, E, E]
    inverse: Array  # [n, E, E], of the root

    @classmethod
    def of(cls, proposal: Proposal) -> "Mixture":
        """Factorises the covariances."""
        return cls(proposal.mean, *root_and_inverse(proposal.covariance))

    def points(self, shifts: Array, batch: Array, size: int) -> tuple[Array, Array]:
        """Scores [n, E, size], and the log of the prior's density over the mixture's [n, size].

        They are batch number `batch` of each person's sequence, whose digits have random `shifts`
        [n, E + 1].
        """
        count, bits = self.mean.shape[1], size.bit_length() - 1
        directions = _directions(count + 1)
        first = _combine(directions[:bits], jnp.arange(size)).T
        digits = first ^ (shifts ^ _combine(directions[bits:], batch))[..., None]
        uniform = ((digits >> 32 - _DIGITS).astype(float) + 0.5) / 2**_DIGITS
        choice, noise = uniform[:, :1], 2**0.5 * jax.lax.erf_inv(2 * uniform[:, 1:] - 1)
        width = jnp.where(choice < _PRIOR_SHARE + _WIDE_SHARE, _WIDE, _NARROW)
        mean = self.mean[..., None]
        scores = jnp.where(choice < _PRIOR_SHARE, noise, mean + width * (self.root @ noise))
        distance, length = _squares(self.inverse @ (scores - mean)), _squares(scores)
        height = jnp.log(jnp.diagonal(self.inverse, axis1=1, axis2=2)).sum(1)[:, None] + length / 2
        narrow, wide = (
            np.log(share / sd**count) + height - distance / (2 * sd**2)
            for share, sd in ((1 - _PRIOR_SHARE - _WIDE_SHARE, _NARROW), (_WIDE_SHARE, _WIDE))
        )
        top = jnp.maximum(jnp.maximum(narrow, wide), 0)
        total = jnp.exp(narrow - top) + jnp.exp(wide - top) + _PRIOR_SHARE * jnp.exp(-top)
        return scores, -top - jnp.log(total)


def apply(matrices: Array, vectors: Array) -> Array:
    """The products [n, A] of `matrices` [n, A, B] and `vectors` [n, B]."""
    return jnp.sum(matrices * vectors[:, None], 2)


def root_and_inverse(matrices: Array) -> tuple[Array, Array]:
    """The Cholesky factors of `matrices` [n, E, E], just off singular, and their inverses."""
    eye = jnp.broadcast_to(jnp.eye(matrices.shape[1]), matrices.shape)
    root = jax.lax.linalg.cholesky(matrices * (1 + 1e-5 * eye) + 1e-9 * eye, symmetrize_input=False)
    return root, jax.lax.linalg.triangular_solve(root, eye, left_side=True, lower=True)


def inverse_of(matrices: Array) -> Array:
    """The inverses of `matrices` [n, E, E], or NaN for those that are not positive definite."""
    inverse = root_and_inverse(matrices)[1]
    return inverse.mT @ inverse


def _split(moments: Array) -> tuple[Array, Array, Array, Array, Array]:
    """The means of z and of h, and the covariances of z, of h with z, and of h."""
    moments, count = moments / moments[:, :1, :1], moments.shape[1] // 2
    mean = moments[:, 1:, 0]
    upper, lower = jnp.split(moments[:, 1:, 1:] - mean[..., None] * mean[:, None], 2, 1)
    return (
        mean[:, :count],
        mean[:, count:],
        upper[..., :count],
        lower[..., :count],
        lower[..., count:],
    )


def _squares(vectors: Array) -> Array:
    return (jnp.ones((len(vectors), 1, vectors.shape[1])) @ vectors**2)[:, 0]


@functools.cache
def _directions(dimensions: int) -> np.ndarray:
    """A basis [INDEX_BITS, dimensions] of a linearly scrambled Sobol sequence, under XOR."""
    from scipy.stats import qmc

    sobol, rows = qmc.Sobol(dimensions, bits=32, seed=0), []
    for index in (0, *2 ** np.arange(INDEX_BITS)):
        if skipped := int(index - sobol.num_generated):
            sobol.fast_forward(skipped)
        rows.append((sobol.random(1)[0] * 2**32).astype(np.uint32))
    return np.array(rows[1:]) ^ rows[0]


def _combine(directions: np.ndarray, index: Array) -> Array:
    """The XOR of the `directions` that the bits of `index` [...] pick."""
    picked = (index[..., None] >> np.arange(len(directions)) & 1).astype(np.uint32)
    return jax.lax.reduce_xor(picked[..., None] * directions, [index.ndim])
