"""A population whose function of context is expanded to first order in its weights."""

import jax

from iidlp.base.types import Array, Tree
from iidlp.population.base import Derived, Population


class Linearised(Derived):
    """Its weights are a point `at` and a `change` from there.

    A normal posterior is wide along curved ridges, and its draws would fall off them otherwise.
    """

    def outputs(self, weights: Tree, features: Array) -> Array:
        """[P, N]."""
        outputs, changes = jax.jvp(
            lambda at: self.base.outputs(at, features), (weights["at"],), (weights["change"],)
        )
        return outputs + changes

    def original(self, latents: Array) -> tuple[Population, Array]:
        """The population before the expansion."""
        return self.base, latents
