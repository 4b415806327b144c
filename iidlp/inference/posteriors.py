"""Distributions over network weights. They serve as posteriors and as priors."""

from typing import Protocol

import distrax
import jax
import jax.numpy as jnp
from flax import struct
from jax.flatten_util import ravel_pytree

from iidlp.base import trees
from iidlp.base.types import Array, Hidden, Key, Weights
from iidlp.inference import noise
from iidlp.models.model import Stranger


class Posterior(Protocol):
    """A pytree from which weights can be drawn."""

    def draw(self, key: Key, index: Array, /) -> Weights:
        """Draw number `index` of the sequence that `key` names."""


class Density(Posterior, Protocol):
    """A posterior that also has a density."""

    def log_prob(self, weights: Weights, /) -> Array:
        """The log-density of one set of weights."""


class Point(struct.PyTreeNode):
    """One set of weights, such as a maximum-likelihood estimate."""

    weights: Weights

    def draw(self, key: Key, index: Array) -> Weights:
        """The weights, every time."""
        return self.weights


class Samples(struct.PyTreeNode):
    """A fixed set of draws, such as a Markov chain's. It has no fresh draws and no density."""

    weights: Weights  # [S, ...]

    @property
    def count(self) -> int:
        """S."""
        return trees.length(self.weights, "samples")

    def draw(self, key: Key, index: Array) -> Weights:
        """Stored draw number `index`."""
        return jax.tree.map(lambda leaf: jnp.asarray(leaf)[index], self.weights)


class Individuals(struct.PyTreeNode):
    """A population, and the spread of people's normal deviations from it.

    Its draws are those of strangers: each row gets a fresh deviation, so there can be more draws
    than the population stores. `draw_people` conditions on people's own answers.
    """

    population: Posterior
    spread: Hidden  # [S] beside stored draws, or []
    mixing: Array | None = None  # [S, P, P] or [P, P], a root of the correlations, by sorted name

    def draw(self, key: Key, index: Array) -> Stranger:
        """A draw of the population, and a key for the deviations."""
        population_key, deviation_key = jax.random.split(key)
        stored = index % self.population.count if isinstance(self.population, Samples) else index
        names = sorted(self.spread)
        spread = jnp.stack(jnp.broadcast_arrays(*(self.spread[name] for name in names)), -1)
        root = spread[..., None] * (jnp.eye(len(names)) if self.mixing is None else self.mixing)
        loadings = dict(zip(names, root[stored] if root.ndim == 3 else root, strict=True))
        weights = self.population.draw(population_key, stored)
        return Stranger(weights, loadings, jax.random.fold_in(deviation_key, index))


class MeanField(struct.PyTreeNode):
    """Independent normal weights: the paper's q(θ | φ), and its priors."""

    mean: Weights
    scale: Weights  # standard deviations

    @classmethod
    def around(cls, mean: Weights, scale: float | Array) -> "MeanField":
        """N(mean, scale² I)."""
        return cls(mean, jax.tree.map(lambda leaf: jnp.full_like(leaf, scale), mean))

    def draw(self, key: Key, index: Array) -> Weights:
        """An independent draw, differentiable in `mean` and `scale`."""
        _, unravel = ravel_pytree(self.mean)
        return self.shift(unravel(_standard_normal(key, index, self.mean)))

    def shift(self, scores: Weights) -> Weights:
        """The weights that standard normal `scores` stand for. They may have leading axes."""
        return jax.tree.map(lambda m, s, e: m + s * e, self.mean, self.scale, scores)

    def log_prob(self, weights: Weights) -> Array:
        """The log-density of one set of weights."""
        return self.flat().log_prob(ravel_pytree(weights)[0]).sum()

    def flat(self) -> distrax.Normal:
        """The W normal distributions, in the order of `ravel_pytree`."""
        return distrax.Normal(ravel_pytree(self.mean)[0], ravel_pytree(self.scale)[0])


class Gaussian(struct.PyTreeNode):
    """Correlated normal weights with covariance `factor @ factor.T`."""

    mean: Weights
    factor: Array  # [W, W], in the order of `ravel_pytree`

    def draw(self, key: Key, index: Array) -> Weights:
        """An independent draw."""
        mean, unravel = ravel_pytree(self.mean)
        return unravel(mean + self.factor @ _standard_normal(key, index, self.mean))

    def log_prob(self, weights: Weights) -> Array:
        """The log-density of one set of weights."""
        offset = ravel_pytree(weights)[0] - ravel_pytree(self.mean)[0]
        scores = jnp.linalg.solve(self.factor, offset)
        return distrax.Normal(0.0, 1.0).log_prob(scores).sum() - jnp.linalg.slogdet(self.factor)[1]


def _standard_normal(key: Key, index: Array, like: Weights) -> Array:
    flat, _ = ravel_pytree(like)
    return noise.normals(key, index, flat.size).astype(flat.dtype)
