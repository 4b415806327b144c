"""Priors for a `Structure`, and the choice of a hierarchy for any model."""

import dataclasses

import jax
import jax.numpy as jnp

from iidlp.base.types import Array, Hidden, Tree, Weights
from iidlp.inference.hierarchy import (
    Hierarchy,
    IndexNetwork,
    IndexWeights,
    Rescaled,
    level_and_size,
)
from iidlp.inference.scaling import Scaling
from iidlp.models.model import Model
from iidlp.models.structure import Structure, affine_outputs


def hierarchy_of(model: Model) -> Hierarchy:
    """The network and prior that `Bayes` and `Newton` fit for `model`."""
    if isinstance(model.network, Structure):
        return Structured(model.network)
    default = model.network == Model(model.behaviour).network
    return IndexNetwork() if default else Rescaled(model.network)


@dataclasses.dataclass(frozen=True)
class Structured:
    """Levels and slopes with independent priors, beside an `IndexNetwork` for the other outputs.

    A slope's prior is narrow with long tails: most covariates matter little, and any may matter
    much. Its width falls with their number, so that their joint effect does not grow with it.
    """

    structure: Structure

    def zeros(self, scaling: Scaling) -> Tree:
        """Zeros in the shapes of the latents."""
        having = self.structure.having
        latents = {
            "levels": jnp.zeros(len(having("shared", "linear"))),
            "slopes": jnp.zeros((len(having("linear")), len(scaling.centre))),
        }
        if names := having("network"):
            latents["network"] = IndexNetwork().zeros(scaling.restricted(names))
        return latents

    def expand(self, latents: Tree, scaling: Scaling) -> Weights:
        """The weights that the latents stand for, as nested dictionaries."""
        weights: Weights = {}
        if names := self.structure.having("shared", "linear"):
            own = latents["levels"]
            levels, _ = level_and_size(own, 0 * own, scaling.restricted(names))
            weights["levels"] = dict(zip(names, levels, strict=True))
        if names := self.structure.having("linear"):
            slopes = 0.25 * jnp.sinh(1.5 * latents["slopes"]) / max(len(scaling.centre), 1) ** 0.5
            weights["slopes"] = dict(zip(names, slopes, strict=True))
        if names := self.structure.having("network"):
            network = IndexNetwork().expand(latents["network"], scaling.restricted(names))
            weights["network"] = network._asdict()
        return weights

    def apply(self, weights: Weights, features: Array, scaling: Scaling) -> Hidden:
        """Unit-free outputs [N] by name, from standardised contexts [F, N]."""
        outputs = affine_outputs(weights, features)
        if names := self.structure.having("network"):
            network = IndexWeights(**weights["network"])
            outputs |= IndexNetwork().apply(network, features, scaling.restricted(names))
        return outputs


@dataclasses.dataclass(frozen=True)
class Linearised:
    """A network's first-order expansion. Its weights are a point `at` and a `change` from there.

    A normal posterior is wide along curved ridges, and its draws would fall off them otherwise.
    """

    hierarchy: Hierarchy

    def apply(self, weights: Weights, features: Array, scaling: Scaling) -> Hidden:
        """Unit-free outputs [N] by name, from standardised contexts [F, N]."""
        outputs, changes = jax.jvp(
            lambda at: self.hierarchy.apply(at, features, scaling),
            (weights["at"],),
            (weights["change"],),
        )
        return jax.tree.map(jnp.add, outputs, changes)
