"""Flax modules as networks. Only their parameters are weights: running statistics stay fixed."""

import dataclasses
import functools
from typing import TYPE_CHECKING, cast

import flax.errors
import flax.linen
import jax
import jax.numpy as jnp

from iidlp.base.types import Array, Hidden, Key, Tree, Weights
from iidlp.models.parameters import Parameters
from iidlp.population.networks.base import Network
from iidlp.population.networks.mlp import MLP
from iidlp.population.networks.structure import Structure

if TYPE_CHECKING:
    from flax import nnx


@functools.singledispatch
def as_network(given: object, declared: Parameters) -> Network:
    """What the user gave to `Model`, as a network with outputs for the `declared` parameters."""
    if isinstance(given, Network) and not isinstance(given, type):
        return given
    from flax import nnx  # It is slow to import, and most programs do without.

    if not isinstance(given, nnx.Module):
        raise ValueError(f"{given!r} is not a network: give a Flax module, or init and apply")
    return _Nnx(given)


@as_network.register
def _(given: MLP, declared: Parameters) -> Network:
    return cast(Network, given.clone(shapes=tuple(declared[n].raw_shape for n in given.outputs)))


@as_network.register
def _(given: Structure, declared: Parameters) -> Network:
    return given.shaped(declared)


@as_network.register
def _(given: flax.linen.Module, declared: Parameters) -> Network:
    return _Linen(given)


@functools.lru_cache(32)
def initial_weights(network: Network | flax.linen.Module, features: int) -> Tree:
    """What `init` gives under one fixed key, as NumPy arrays."""
    with jax.ensure_compile_time_eval():
        return jax.device_get(network.init(jax.random.key(0), jnp.zeros((1, features))))


@dataclasses.dataclass(frozen=True)
class _Linen:
    module: flax.linen.Module

    def init(self, key: Key, contexts: Array) -> Weights:
        return {"params": self.module.init(key, contexts)["params"]}

    def apply(self, weights: Weights, contexts: Array) -> Array | Hidden:
        fixed = initial_weights(self.module, contexts.shape[1])
        try:
            return self.module.apply({**fixed, **weights}, contexts)  # type: ignore[return-value]
        except (flax.errors.ModifyScopeVariableError, flax.errors.InvalidRngError) as error:
            raise ValueError(
                "a person's parameters must depend on their own context alone: give BatchNorm "
                "use_running_average=True, and Dropout deterministic=True"
            ) from error


class _Nnx:
    """A copy of the module in evaluation mode. Its weights are those that every fit starts from."""

    def __init__(self, module: "nnx.Module") -> None:
        from flax import nnx

        module = nnx.clone(module)
        module.eval()
        self._graph = nnx.graphdef(module)
        self._parameters = nnx.state(module, nnx.Param)
        self._fixed = nnx.state(module, nnx.Not(nnx.Param))

    def init(self, key: Key, contexts: Array) -> Weights:
        from flax import nnx

        return nnx.to_pure_dict(self._parameters)

    def apply(self, weights: Weights, contexts: Array) -> Array | Hidden:
        from flax import nnx

        parameters = jax.tree.map(lambda leaf: leaf, self._parameters)
        nnx.replace_by_pure_dict(parameters, weights)
        return nnx.merge(self._graph, parameters, self._fixed, copy=True)(contexts)
