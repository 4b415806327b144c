"""The contract of a network, and the check of what one returns."""

from collections.abc import Mapping
from typing import Protocol, runtime_checkable

import jax
import jax.numpy as jnp

from iidlp.base.types import Array, Hidden, Key, Weights
from iidlp.models.parameters import Parameters


@runtime_checkable
class Network(Protocol):
    """A hashable function from contexts to unconstrained parameters, with trainable weights.

    A person's outputs must depend on their own context alone. `Model` also takes Flax modules.
    """

    def init(self, key: Key, contexts: Array, /) -> Weights:
        """Draws starting weights for contexts [N, F]."""

    def apply(self, weights: Weights, contexts: Array, /) -> Array | Hidden:
        """An array [N, ...] by parameter name, or one array [N, P] in the order declared."""

    def __hash__(self) -> int:
        """Equal networks share compiled programs."""


def outputs_by_name(
    network: Network, declared: Parameters, weights: Weights, contexts: Array
) -> Hidden:
    """The network's outputs, as an array [N, *raw_shape] for each parameter."""
    outputs, people = network.apply(weights, contexts), len(contexts)
    if not isinstance(outputs, Mapping) and outputs.shape == (people, declared.size):
        return declared.unstack(outputs.T)
    shapes = jax.tree.map(jnp.shape, outputs)
    needed = {name: (people, *one.raw_shape) for name, one in declared}
    if not isinstance(outputs, Mapping) or any(shapes.get(name) != needed[name] for name in needed):
        raise ValueError(
            f"the network must return one number per person for each output, in the shapes "
            f"{needed} or {(people, declared.size)}, but it returned {shapes}"
        )
    return {name: outputs[name] for name in needed}
