"""The default prior, which learns its own scales and follows the units of the data."""

import dataclasses
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np

from iidlp.base.trees import static
from iidlp.base.types import Array, Hidden, Tree
from iidlp.models.behaviour import Behaviour
from iidlp.population.base import Density, Examples, Population, Prior
from iidlp.population.effects.covariance import CovariancePrior, RandomEffects
from iidlp.population.networks.structure import Structure
from iidlp.population.regression.base import Levels, OutputPrior, Regression
from iidlp.population.regression.index_network import IndexNetwork
from iidlp.population.regression.rescaled import Rescaled, Tensors
from iidlp.population.regression.structured import Slopes, Structured
from iidlp.population.scaling import Scaling

if TYPE_CHECKING:
    from iidlp.population.model import Model


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Hierarchical(Prior):
    """The default prior: hierarchical Bayes on standardised contexts and unit-free outputs.

    docs/priors.md writes it out as a model. `prior_of` draws from it.

    Attributes:
        levels: Of each output's mean and variation over people.
        slopes: Of a `linear` parameter's slopes.
        network: The function of context, and its prior, of a model that is given no network, and of
            the `network` parameters of a `Structure`.
        tensors: Of the weights of a network of your own.
        effects: Of the covariance of random effects.

    >>> prior = iidlp.Hierarchical(effects=iidlp.RandomEffects(log_sd=0.0))
    >>> model = iidlp.Model(iidlp.posted_price, individual=["valuation"], prior=prior)
    """

    levels: Levels = Levels()
    slopes: Slopes = Slopes()
    network: IndexNetwork = IndexNetwork()
    tensors: Tensors = Tensors()
    effects: RandomEffects = RandomEffects()

    def population(self, model: "Model", examples: Examples) -> "HierarchicalPopulation":
        """The prior of `model`, in the units of `examples`."""
        return self.scaled(model, Scaling.of(model.behaviour, examples))

    def scaled(self, model: "Model", scaling: Scaling) -> "HierarchicalPopulation":
        """The prior of `model`, in the units of `scaling`."""
        effects = self.effects.on(scaling.declared, model.individual, scaling.unitless)
        regression = self._regression(model, len(scaling.centre))
        return HierarchicalPopulation(model.behaviour, scaling, self.levels, regression, effects)

    def weight_density(self, model: "Model") -> Density | None:
        """None if no setting was changed, since the paper's learners would ignore a change."""
        return None if self == Hierarchical() else super().weight_density(model)

    def _regression(self, model: "Model", features: int) -> Regression:
        network, declared = model.given_network, model.behaviour.declared
        if not features:
            network = Structure(**dict.fromkeys(declared.names, "shared"))
        if isinstance(network, Structure):
            return Structured.of(network, declared, self.slopes, self.network)
        return self.network if network is None else Rescaled(network, declared, self.tensors)


class HierarchicalPopulation(Population):
    """`Hierarchical` for one model, in the units of its data."""

    behaviour: Behaviour
    scaling: Scaling
    levels: Levels = static()
    regression: Regression = static()
    covariance: CovariancePrior = static()

    @property
    def shapes(self) -> Tree:
        """Zeros in the shapes of the function's latents. Features end an array's last axis."""
        return self.regression.shapes(self.scaling.declared.size, len(self.scaling.centre))

    @property
    def weight_count(self) -> int:
        """How many latents the function has."""
        return sum(leaf.size for leaf in jax.tree.leaves(self.shapes))

    @property
    def effects(self) -> CovariancePrior:
        """The prior of the random effects' covariance."""
        return self.covariance

    def weights(self, latents: Array) -> Tree:
        """The regression's weights."""
        leaves, structure = jax.tree.flatten(self.shapes)
        parts = jnp.split(latents, np.cumsum([leaf.size for leaf in leaves])[:-1])
        shaped = [part.reshape(leaf.shape) for part, leaf in zip(parts, leaves, strict=True)]
        prior = OutputPrior(self.levels, self.scaling, tuple(range(self.scaling.declared.size)))
        return self.regression.expand(jax.tree.unflatten(structure, shaped), prior)

    def features(self, contexts: Array) -> Array:
        """Standardised contexts [F, N]."""
        return self.scaling.standardise(contexts).T

    def outputs(self, weights: Tree, features: Array) -> Array:
        """[P, N], free of units."""
        return self.regression.apply(weights, features)

    def constrain(self, outputs: Array) -> Hidden:
        """The parameters, in their units."""
        return self.scaling.constrain(outputs)

    def covering(self, examples: Examples) -> "HierarchicalPopulation":
        """The same units, reaching as far as the examples do."""
        if examples.contexts.shape[1:] != self.scaling.centre.shape:
            raise ValueError(
                "the pilot is a fit of another model: its contexts have other features"
            )
        later = Scaling.of(self.behaviour, examples._replace(answers=None))
        return self.replace(scaling=self.scaling.covering(later))
