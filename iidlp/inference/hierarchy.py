"""The Bayesian learner's networks, with priors whose scales are learnt along with the weights.

Each prior is a map from independent standard normal latents to weights. In that non-centred form
a Markov chain moves freely wherever the answers say little. Contexts are standardised and outputs
are free of units, so the constants here describe shapes of functions and no particular range.
"""

import dataclasses
import functools
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from iidlp.base.types import Array, Hidden, Tree, Weights
from iidlp.inference.scaling import Scaling
from iidlp.models.behaviour import real
from iidlp.models.model import by_name
from iidlp.models.network import Network

_NINETY = 1.6449  # standard deviations hold 90% of a normal distribution
_ROUNDING = 0.05  # A unit is √(u² + this): |u| with a corner that leapfrog steps can follow.


class Hierarchy(Protocol):
    """A hashable network with its prior."""

    def zeros(self, scaling: Scaling, /) -> Tree:
        """Zeros in the shapes of the latents."""

    def expand(self, latents: Tree, scaling: Scaling, /) -> Weights:
        """The weights that the latents stand for."""

    def apply(self, weights: Weights, features: Array, scaling: Scaling, /) -> Hidden:
        """Unit-free outputs [N] by name, from standardised contexts [F, N]."""


class IndexWeights(NamedTuple):
    """An `IndexNetwork` with H units and P outputs."""

    kernel: Array  # [H, F]
    offsets: Array  # [H]
    heads: Array  # [P, H]
    slopes: Array  # [P, F]
    centres: Array  # [P]
    gains: Array  # [P]
    levels: Array  # [P]


@dataclasses.dataclass(frozen=True)
class IndexNetwork:
    """Each output is a soft saturation of a linear index plus a layer of kinks.

    The prior learns each output's level, its spread over people, how far it bends and how far it
    saturates; how unequal the features are in relevance; and whether the kinks lie along the
    outputs' own indices, along one further index, or each along its own.

    The kinks have their mean and their linear trend removed, and the saturation keeps an output's
    mean and spread, both as if contexts were normal. So each well-measured property of an output
    has latents of its own, which lets the chains take long steps.
    """

    width: int = 16

    def zeros(self, scaling: Scaling) -> Tree:
        """Zeros in the shapes of the latents."""
        outputs, features = len(scaling.behaviour.parameters), len(scaling.centre)
        return {
            "relevance": jnp.zeros(features + 1),
            "directions": jnp.zeros((outputs + 1 + self.width, features)),
            "shares": jnp.zeros(outputs + 2),
            "mixing": jnp.zeros((self.width, outputs + 1)),
            "offsets": jnp.zeros(self.width),
            "heads": jnp.zeros((outputs, self.width)),
            "outputs": jnp.zeros((5, outputs)),
        }

    def expand(self, latents: Tree, scaling: Scaling) -> IndexWeights:
        """The weights that the latents stand for."""
        level, size, bend, steepness, centre = latents["outputs"]
        inequality, relevance = latents["relevance"][0], latents["relevance"][1:]
        relevance = _unit_length(jnp.exp(0.25 * jnp.exp(0.7 * inequality) * relevance))
        indices, own = jnp.split(latents["directions"] * relevance, [len(level) + 1])
        shares = _unit_length(jnp.exp(latents["shares"]) * np.r_[0.7, np.ones(len(indices))])
        kernel = shares[0] * own + _combine(latents["mixing"] * shares[1:], indices)
        squares = jnp.sum(kernel**2, 1)
        kernel, variance = (
            kernel * jax.lax.rsqrt(squares + 0.25)[:, None],
            squares / (squares + 0.25),
        )
        offsets = 1.2 * latents["offsets"]
        mean, trend = _kink_moments(offsets, variance + _ROUNDING)

        bend, steepness = jnp.exp(0.6 * bend), 0.5 * jnp.exp(0.7 * steepness)
        straight = steepness * jax.lax.rsqrt(1 + bend**2)
        # A kink's non-linear part has a standard deviation of about 1 / 1.7.
        heads = latents["heads"] * (straight * bend * 1.7 / self.width**0.5)[:, None]
        slopes = straight[:, None] * indices[:-1] - _combine(heads * trend, kernel)

        centre = 0.7 * centre
        low, middle, high = (_saturate(centre + steepness * x) for x in (-(3**0.5), 0, 3**0.5))
        level, size = level_and_size(level, size, scaling)
        gains = size * 12**0.5 / (high - low)
        levels = level - gains * (low + 4 * middle + high) / 6  # by Gauss-Hermite quadrature
        centres = centre - jnp.sum(heads * mean, 1)
        return IndexWeights(kernel, offsets, heads, slopes, centres, gains, levels)

    def apply(self, weights: IndexWeights, features: Array, scaling: Scaling) -> Hidden:
        """Unit-free outputs [N] by name, from standardised contexts [F, N]."""
        kinks = _kink(weights.kernel @ features + weights.offsets[:, None])

        def output(k: int) -> Array:
            index = weights.heads[k] @ kinks + weights.slopes[k] @ features + weights.centres[k]
            return weights.levels[k] + weights.gains[k] * _saturate(index)

        return {name: output(k) for k, name in enumerate(scaling.behaviour.parameters)}


@dataclasses.dataclass(frozen=True)
class Rescaled:
    """Any network, with a learnt scale for each weight tensor and for each output.

    A tensor's prior is centred on what the network's initialiser gives it.
    """

    network: Network

    def zeros(self, scaling: Scaling) -> Tree:
        """Zeros in the shapes of the latents."""
        initial = _initial_weights(self.network, len(scaling.centre))
        return {
            "weights": jax.tree.map(lambda leaf: jnp.zeros(leaf.shape), initial),
            "scales": jax.tree.map(lambda _: jnp.zeros(()), initial),
            "outputs": jnp.zeros((2, len(scaling.behaviour.parameters))),
        }

    def expand(self, latents: Tree, scaling: Scaling) -> Weights:
        """The network's weights, and each output's level and size."""

        def tensor(initial: np.ndarray, noise: Array, scale: Array) -> Array:
            spread = float(initial.std())
            centre = 0.0 if spread else float(initial.mean())
            return centre + (spread or 0.3) * jnp.exp(0.7 * scale) * noise

        initial = _initial_weights(self.network, len(scaling.centre))
        weights = jax.tree.map(tensor, initial, latents["weights"], latents["scales"])
        return weights, level_and_size(latents["outputs"][0], latents["outputs"][1], scaling)

    def apply(self, weights: Weights, features: Array, scaling: Scaling) -> Hidden:
        """Unit-free outputs [N] by name, from standardised contexts [F, N]."""
        weights, (levels, sizes) = weights
        outputs = by_name(
            self.network.apply(weights, features.T), scaling.behaviour, len(features.T)
        )
        return {name: levels[k] + sizes[k] * outputs[name] for k, name in enumerate(outputs)}


def level_and_size(level: Array, size: Array, scaling: Scaling) -> tuple[Array, Array]:
    """Each output's mean over people and its spread. An unknown unit widens their priors."""
    constraints = scaling.behaviour.constraints
    is_real = np.array([kind is real for _, kind in constraints])
    unknown = np.array([scaling.lacks_unit(name) for name, _ in constraints])
    wide = level * np.where(unknown, 2.0, 1.0)
    levels = jnp.where(is_real, jnp.sinh(wide), 1.5 * wide)
    for k, (name, _) in enumerate(constraints):
        if name in scaling.priors:
            low, high = scaling.priors[name]
            levels = levels.at[k].set((low + high + (high - low) * level[k] / _NINETY) / 2)
    # A spread of logarithms has a light tail. A heavy one lets a few answers be fitted by making
    # some people deterministic, in a narrow mode that a chain cannot leave.
    size = jnp.where(
        is_real,
        0.5 * jnp.exp(np.where(unknown, 1.8, 0.8) * size),
        np.where(unknown, 0.5, 0.28) * jax.nn.softplus(size),
    )
    return levels, size


def _kink_moments(mean: Array, variance: Array) -> tuple[Array, Array]:
    """E|u| and its derivative in the mean, for a normal u."""
    score = mean * jax.lax.rsqrt(2 * variance)
    trend = jax.lax.erf(score)
    return jnp.sqrt(2 / np.pi * variance) * jnp.exp(-(score**2)) + mean * trend, trend


@jax.custom_jvp
def _kink(inputs: Array) -> Array:
    return jnp.sqrt(inputs**2 + _ROUNDING)


_kink.defjvps(lambda change, output, inputs: change * (inputs / output))


def _saturate(inputs: Array) -> Array:
    return inputs * jax.lax.rsqrt(1 + inputs**2)


def _unit_length(vector: Array) -> Array:
    return vector * jax.lax.rsqrt(jnp.sum(vector**2))


def _combine(coefficients: Array, rows: Array) -> Array:
    """`coefficients @ rows`, for matrices so small that a library call costs more than the sum."""
    return jnp.sum(coefficients[..., None] * rows, -2)


@functools.cache
def _initial_weights(network: Network, features: int) -> Tree:
    with jax.ensure_compile_time_eval():
        return jax.device_get(network.init(jax.random.key(0), jnp.zeros((1, features))))
