"""Distributions over a network's weights. They are posteriors, and `MeanField` a prior too."""

from typing import Self

import distrax
import jax
import jax.numpy as jnp
from flax import struct
from jax.flatten_util import ravel_pytree

from iidlp.base import trees
from iidlp.base.types import Array, Key, Scalar, Weights
from iidlp.inference.posteriors import Posterior
from iidlp.inference.weight_space import noise
from iidlp.population.base import Examples, Population, PopulationDraw, Prior
from iidlp.population.effects.covariance import RandomEffects
from iidlp.population.explicit import WeightPopulation
from iidlp.population.model import Model, NetworkAt


class OverWeights(Posterior):
    """A posterior over the weights of the model's network."""

    def draw(self, key: Key, index: Array) -> Weights:
        """The weights of draw number `index` of the sequence that `key` names."""
        raise NotImplementedError

    def population_draw(self, model: Model, key: Key, index: Array) -> PopulationDraw:
        """The network at those weights."""
        return NetworkAt(model, self.draw(key, index))

    def log_prob(self, weights: Weights) -> Array:
        """The log-density of one set of weights, if there is a density."""
        raise ValueError(f"this needs a density, and {type(self).__name__} has none")


class Point(OverWeights):
    """One set of weights, such as a maximum-likelihood estimate.

    Attributes:
        weights: As from `Model.init`.

    >>> iidlp.Point(iidlp.Model().init(jax.random.key(0), jnp.zeros((1, 3)))).count
    1
    """

    weights: Weights

    @property
    def count(self) -> int:
        """One."""
        return 1

    def draw(self, key: Key, index: Array) -> Weights:
        """The weights, every time."""
        return self.weights


class Samples(OverWeights):
    """Draws of a network's weights that you made yourself.

    Attributes:
        weights: Those of `Model.init`, each with a leading axis of S draws.

    >>> keys = jax.random.split(jax.random.key(0), 5)
    >>> iidlp.Samples(jax.vmap(iidlp.Model().init, (0, None))(keys, jnp.zeros((1, 3)))).count
    5
    """

    weights: Weights

    @property
    def count(self) -> int:
        """S."""
        return trees.length(self.weights, "samples")

    def draw(self, key: Key, index: Array) -> Weights:
        """Stored draw number `index`."""
        return jax.tree.map(lambda leaf: jnp.asarray(leaf)[index], self.weights)


class _Normal(OverWeights):
    """Normal weights around `mean`. Scoring designs takes their noise from a table of quantiles."""

    mean: Weights
    coarse: bool = struct.field(pytree_node=False, default=False, kw_only=True)

    def for_scoring(self) -> Self:
        """The same with noise of 16 bits, which is several times as fast to draw."""
        return self.replace(coarse=True)

    def _scores(self, key: Key, index: Array) -> Array:
        flat, _ = ravel_pytree(self.mean)
        if self.coarse:
            return noise.normals(key, index, flat.size).astype(flat.dtype)
        return jax.random.normal(jax.random.fold_in(key, index), flat.shape, flat.dtype)


class MeanField(_Normal, Prior):
    """Independent normal weights: the paper's q(θ | φ), and its priors. A `Model` takes one.

    Attributes:
        mean: In the shapes of the network's weights.
        scale: Their standard deviations, in the same shapes.

    >>> q = iidlp.MeanField.around({"kernel": jnp.zeros(2)}, 0.5)
    >>> q.draw(jax.random.key(0), 0)["kernel"].shape, round(float(q.log_prob(q.mean)), 3)
    ((2,), -0.452)
    """

    scale: Weights

    @classmethod
    def around(cls, mean: Weights, scale: Scalar) -> "MeanField":
        """N(mean, scale² I)."""
        return cls(mean, jax.tree.map(lambda leaf: jnp.full_like(leaf, scale), mean))

    def draw(self, key: Key, index: Array) -> Weights:
        """An independent draw, differentiable in `mean` and `scale`."""
        _, unravel = ravel_pytree(self.mean)
        return self.shift(unravel(self._scores(key, index)))

    def shift(self, scores: Weights) -> Weights:
        """The weights that standard normal `scores` stand for. They may have leading axes."""
        return jax.tree.map(lambda m, s, e: m + s * e, self.mean, self.scale, scores)

    def log_prob(self, weights: Weights) -> Array:
        """The log-density of one set of weights."""
        return self.flat().log_prob(ravel_pytree(weights)[0]).sum()

    def flat(self) -> distrax.Normal:
        """The W normal distributions, in the order of `ravel_pytree`."""
        return distrax.Normal(ravel_pytree(self.mean)[0], ravel_pytree(self.scale)[0])

    def population(self, model: Model, examples: Examples) -> Population:
        """As a prior: the model's network with these weights, on contexts as they are given."""
        declared = model.behaviour.declared
        effects = RandomEffects().on(declared, model.individual, lambda _: True)
        return WeightPopulation(self, model.network, declared, effects)

    def weight_density(self, model: Model) -> "MeanField":
        """Itself."""
        return self


class Gaussian(_Normal):
    """Correlated normal weights.

    Attributes:
        mean: In the shapes of the network's weights.
        factor: [W, W], in the order of `ravel_pytree`. The covariance is `factor @ factor.T`.

    >>> q = iidlp.Gaussian(jnp.zeros(2), jnp.array([[1.0, 0.0], [1.0, 0.0]]))
    >>> first, second = q.draw(jax.random.key(0), 0)
    >>> bool(first == second)
    True
    """

    factor: Array

    def draw(self, key: Key, index: Array) -> Weights:
        """An independent draw."""
        mean, unravel = ravel_pytree(self.mean)
        return unravel(mean + self.factor @ self._scores(key, index))

    def log_prob(self, weights: Weights) -> Array:
        """The log-density of one set of weights."""
        offset = ravel_pytree(weights)[0] - ravel_pytree(self.mean)[0]
        scores = jnp.linalg.solve(self.factor, offset)
        return distrax.Normal(0.0, 1.0).log_prob(scores).sum() - jnp.linalg.slogdet(self.factor)[1]
