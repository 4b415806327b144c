"""An earlier fit as the prior of a later one."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from iidlp.base.types import Array
from iidlp.population.base import Coefficients, Derived, Examples, Population, Prior
from iidlp.population.hierarchical import HierarchicalPopulation

if TYPE_CHECKING:
    from iidlp.population.model import Model

_DRAWS_PER_LATENT = 0.25  # With so few, the estimated correlations are shrunk halfway to zero.


class _HasLatents(Protocol):
    def latent_draws(self) -> tuple[Population, Array]: ...


class _Fit(Protocol):
    @property
    def posterior(self) -> _HasLatents: ...


class Pilot(struct.PyTreeNode, Prior):
    """An earlier fit of the same model, as the prior of a later one: a normal over its latents.

    That carries levels, slopes and the random effects' covariance over. A network's hidden units
    are mostly learnt again. Build one with `Pilot.of`, and give it to `Model` as its `prior`, or to
    `Bayes` or `Newton` as their `pilot`.

    Attributes:
        base: The earlier fit's prior, whose units are kept.
        mean: [W].
        factor: [W, W], a root of the covariance.

    >>> model = iidlp.Model(iidlp.posted_price)
    >>> target = iidlp.Target.of(model, iidlp.make_history(None, [10.0], [1]))
    >>> earlier = iidlp.Fit(target.posterior(target.sample_prior(jax.random.key(0), 50)))
    >>> later = iidlp.Model(iidlp.posted_price, prior=iidlp.Pilot.of(earlier))
    """

    base: Population
    mean: Array
    factor: Array

    @classmethod
    def of(cls, fit: _Fit) -> "Pilot":
        """From a fit by `Bayes`, by `Newton` or by a learner that uses `Target.posterior`."""
        base, latents = fit.posterior.latent_draws()
        count, size = latents.shape
        mean, scale = latents.mean(0), latents.std(0, ddof=1) + 1e-9
        scores, doubt = (latents - mean) / scale, size / (size + count / _DRAWS_PER_LATENT)
        correlation = jnp.matmul(scores.T, scores, precision="highest") / (count - 1)
        root = jnp.linalg.cholesky((1 - doubt) * correlation + doubt * jnp.eye(size))
        return cls(base, mean, scale[:, None] * root)

    def population(self, model: "Model", examples: Examples) -> Population:
        """The earlier prior, in coordinates in which the earlier posterior is standard normal."""
        base = self.base.covering(examples)
        hidden = jax.eval_shape(lambda: base.draw(self.mean)(examples.contexts[:1]))
        given = {name: value.shape[1:] for name, value in hidden.items()}
        needed = {name: one.shape for name, one in model.behaviour.declared}
        if (given, base.effects.parameters.names) != (needed, model.individual):
            raise ValueError("the pilot is a fit of another model")
        return _Shifted(base, self.mean, self.factor)


class _Shifted(Derived):
    mean: Array
    factor: Array

    def expand(self, latents: Array) -> Coefficients:
        return self.base.expand(self._in_base(latents))

    def original(self, latents: Array) -> tuple[Population, Array]:
        return self.base, jax.vmap(self._in_base)(latents)

    def _in_base(self, latents: Array) -> Array:
        return self.mean + self.factor @ latents


def with_features(pilot: Pilot, places: Sequence[int]) -> Pilot:
    """The pilot of a `Structure` for contexts with more features, inserted as by `numpy.insert`.

    They were zero for the pilot's people, and their weights start from the prior.
    """
    if not places:
        return pilot
    old = pilot.base
    assert isinstance(old, HierarchicalPopulation)
    new, features = old.replace(scaling=old.scaling.with_features(places)), len(old.scaling.centre)
    before, after = jax.tree.leaves(old.shapes), jax.tree.leaves(new.shapes)
    *numbers, of_effects = np.split(np.arange(old.size), np.cumsum([a.size for a in before]))

    def moved(numbers: np.ndarray, before: np.ndarray, after: np.ndarray) -> np.ndarray:
        if before.shape == after.shape:
            return numbers
        at = np.add(places, before.shape[-1] - features)
        return np.insert(numbers.reshape(before.shape), at, -1, axis=-1).ravel()

    source = np.concatenate([*map(moved, numbers, before, after, strict=True), of_effects])
    kept = source >= 0
    factor = jnp.where(np.outer(kept, kept), pilot.factor[source][:, source], np.diag(~kept))
    return Pilot(new, pilot.mean[source] * kept, factor)
