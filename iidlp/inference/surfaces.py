"""The posteriors of `Bayes` and `Newton`, and the standard normal coordinates that they fit in."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax.flatten_util import ravel_pytree

from iidlp.base.trees import static
from iidlp.base.types import Array, Hidden, Key, Weights
from iidlp.inference.fitting import Fit
from iidlp.inference.forms import hierarchy_of
from iidlp.inference.hierarchy import Rescaled
from iidlp.inference.posteriors import Individuals, Samples
from iidlp.inference.scaling import Scaling
from iidlp.models.history import History
from iidlp.models.model import Model, deviate


class Surface(struct.PyTreeNode):
    """One draw of the map from contexts to hidden parameters."""

    weights: Weights
    scaling: Scaling
    hierarchy: Any = static(None)

    def __call__(self, contexts: Array, deviation: Hidden | None = None) -> Hidden:
        """The hidden parameters [N] of people with `contexts` [N, F]."""
        return self.constrain(deviate(self.outputs(contexts), deviation))

    def outputs(self, contexts: Array) -> Hidden:
        """The same without units or constraints."""
        features = self.scaling.standardise(contexts).T
        return self.hierarchy.apply(self.weights, features, self.scaling)

    def constrain(self, outputs: Hidden) -> Hidden:
        """The hidden parameters that `outputs` stand for."""
        return self.scaling.constrain(outputs)


class Surfaces(Samples):
    """Stored draws that are each a `Surface`."""

    scaling: Scaling
    hierarchy: Any = static(None)

    def draw(self, key: Key, index: Array) -> Surface:
        """Stored draw number `index`."""
        return Surface(super().draw(key, index), self.scaling, self.hierarchy)


def population_of(fit: Fit) -> Surfaces:
    """The posterior of a fit by `Bayes` or `Newton`, without individual deviations."""
    return getattr(fit.posterior, "population", fit.posterior)


class Pilot(struct.PyTreeNode):
    """An earlier fit of the same model, as the prior of a later one: a normal over its latents.

    That carries levels, slopes and spreads over. A network's kinks are mostly learnt again.
    """

    scaling: Scaling
    mean: Array  # [W]
    factor: Array  # [W, W]

    @classmethod
    def of(cls, fit: Fit) -> "Pilot":
        """From a fit by `Bayes` or `Newton`."""
        if fit.latents is None:
            raise ValueError("only a fit by Bayes or Newton can be a pilot")
        count, size = fit.latents.shape
        mean, scale = fit.latents.mean(0), fit.latents.std(0, ddof=1) + 1e-9
        scores, doubt = (fit.latents - mean) / scale, size / (size + 4 * count)
        correlation = jnp.matmul(scores.T, scores, precision="highest") / (count - 1)
        root = jnp.linalg.cholesky((1 - doubt) * correlation + doubt * jnp.eye(size))
        return cls(population_of(fit).scaling, mean, scale[:, None] * root)

    def with_features(self, model: Model, places: Sequence[int]) -> "Pilot":
        """The pilot for contexts with more features, inserted at `places` as by `numpy.insert`.

        They were zero for the pilot's people, and their weights start from the prior.
        """
        if not places:
            return self
        if isinstance(hierarchy := hierarchy_of(model), Rescaled):
            raise ValueError("features cannot be added to the pilot of a network of your own")
        scaling, features = self.scaling.with_features(places), len(self.scaling.centre)
        old, new = (jax.tree.leaves(hierarchy.zeros(one)) for one in (self.scaling, scaling))
        *numbers, spreads = np.split(np.arange(len(self.mean)), np.cumsum([a.size for a in old]))

        def moved(numbers: np.ndarray, before: Array, after: Array) -> np.ndarray:
            if before.shape == after.shape:
                return numbers
            at = np.add(places, before.shape[-1] - features)  # Features end the last axis.
            return np.insert(numbers.reshape(before.shape), at, -1, axis=-1).ravel()

        source = np.concatenate([*map(moved, numbers, old, new), spreads])
        kept = source >= 0
        factor = jnp.where(np.outer(kept, kept), self.factor[source][:, source], np.diag(~kept))
        return Pilot(scaling, self.mean[source] * kept, factor)


class Coordinates(struct.PyTreeNode):
    """Maps W numbers with a standard normal prior to a model's weights and spreads."""

    model: Model
    scaling: Scaling
    pilot: Pilot | None = None

    @classmethod
    def of(cls, model: Model, history: History, pilot: Pilot | None) -> "Coordinates":
        """In the pilot's units, or else the history's."""
        own = cls(model, Scaling.of(model.behaviour, history))
        if pilot is None:
            return own
        if (len(pilot.mean), pilot.scaling.centre.shape) != (own.size, own.scaling.centre.shape):
            raise ValueError("the pilot is a fit of another model")
        return cls(model, pilot.scaling.covering(own.scaling), pilot)

    @property
    def size(self) -> int:
        """W."""
        zeros = hierarchy_of(self.model).zeros(self.scaling)
        count = len(self.model.individual)
        return ravel_pytree(zeros)[0].size + count * (count + 1) // 2

    def latents(self, position: Array) -> Array:
        """The hierarchy's latents [W], followed by those of the spreads."""
        return position if self.pilot is None else self.pilot.mean + self.pilot.factor @ position

    def expand(self, position: Array) -> tuple[Weights, Array]:
        """The weights and the spreads: each log σ of `centring`, then its β row by row."""
        hierarchy, names = hierarchy_of(self.model), self.model.individual
        flat, unravel = ravel_pytree(hierarchy.zeros(self.scaling))
        own, spreads = jnp.split(self.latents(position), [flat.size])
        rows, _ = np.tril_indices(len(names), -1)
        widths = np.r_[[1.8 if self.scaling.lacks_unit(n) else 1.0 for n in names], 0.7 / rows**0.5]
        centres = np.r_[np.full(len(names), -0.5), 0 * rows]
        return hierarchy.expand(unravel(own), self.scaling), centres + widths * spreads

    def outputs(self, weights: Weights, features: Array) -> Hidden:
        """Unit-free outputs [N] by name, from standardised contexts [F, N]."""
        return hierarchy_of(self.model).apply(weights, features, self.scaling)

    def fit(self, positions: Array) -> Fit:
        """The fit whose draws are `positions` [S, W]."""
        weights, spreads = jax.vmap(self.expand)(positions)
        population = Surfaces(weights, self.scaling, hierarchy_of(self.model))
        return self.fit_with(population, spreads, positions)

    def fit_with(self, population: Surfaces, spreads: Array, positions: Array) -> Fit:
        """The fit with these draws."""
        posterior: Surfaces | Individuals = population
        if size := len(names := self.model.individual):
            root = jnp.tile(jnp.eye(size), (len(spreads), 1, 1))
            root = root.at[:, *np.tril_indices(size, -1)].set(spreads[:, size:])
            lengths = jnp.linalg.norm(root, axis=2)
            spread = dict(zip(names, (jnp.exp(spreads[:, :size]) * lengths).T, strict=True))
            posterior = Individuals(population, spread, root / lengths[..., None])
        return Fit(posterior, latents=jax.vmap(self.latents)(positions))
