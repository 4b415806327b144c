"""Steps up a noisy gradient: by Muon for kernels (Jordan et al., 2024), and by Adam for tables."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax

from iidlp.base import trees
from iidlp.base.types import Array, Scalar
from iidlp.design.trained.network import TABLES, Layers

_ADAM = optax.scale_by_adam(b2=0.99)
_MOMENTUM = 0.9
_QUINTIC, _ITERATIONS = (3.4445, -4.775, 2.0315), 5  # Muon's, which takes singular values near one
_KERNEL_STEP, _TABLE_STEP = 0.2, 3.0  # the size of an entry's step, as a multiple of the rate
_DECAY = 0.02  # of kernels, as a multiple of the rate
_TINY = 1e-20


class Ascent(NamedTuple):
    """The weights, with what the optimiser remembers of their gradients."""

    layers: Layers
    momentum: Layers  # of the kernels
    moments: optax.OptState  # of the tables

    @classmethod
    def at(cls, layers: Layers) -> "Ascent":
        """Before the first step."""
        kernels = {name: jnp.zeros_like(one) for name, one in layers.items() if name not in TABLES}
        return cls(layers, kernels, _ADAM.init(_tables(layers)))

    def step(self, slopes: Layers, rate: Scalar) -> "Ascent":
        """One step. Only the direction of `slopes` counts, and none is taken if it has none."""
        length = jnp.sqrt(sum(jnp.square(one).sum() for one in slopes.values()))
        slopes = {name: one / (length + _TINY) for name, one in slopes.items()}
        changes, moments = _ADAM.update(_tables(slopes), self.moments)
        changes = {name: _TABLE_STEP * one for name, one in changes.items()}
        momentum = {name: _MOMENTUM * old + slopes[name] for name, old in self.momentum.items()}
        for name, own in momentum.items():
            direction = _orthogonalised(slopes[name] + _MOMENTUM * own) * max(own.shape) ** 0.5
            changes[name] = _KERNEL_STEP * direction - _DECAY * self.layers[name]
        layers = {name: old + rate * changes[name] for name, old in self.layers.items()}
        return trees.select(jnp.isfinite(length), Ascent(layers, momentum, moments), self)


def _tables(layers: Layers) -> Layers:
    return {name: one for name, one in layers.items() if name in TABLES}


def _orthogonalised(matrix: Array) -> Array:
    """About the nearest matrix whose singular values are all one, by Newton-Schulz iteration."""
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonalised(matrix.T).T
    linear, cubic, quintic = _QUINTIC

    def iterate(_: Array, now: Array) -> Array:
        square = now @ now.T
        return linear * now + (cubic * square + quintic * square @ square) @ now

    return jax.lax.fori_loop(0, _ITERATIONS, iterate, matrix / (jnp.linalg.norm(matrix) + _TINY))
