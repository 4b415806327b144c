"""The default prior's network: a smooth function of context that learns how complex to be."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from iidlp.base import rows, trees
from iidlp.base.types import Array, Tree
from iidlp.population.regression.base import OutputPrior

_ROUNDING = 0.05  # A unit is √(u² + this): |u| with a corner that leapfrog steps can follow.
_SHORT_KERNEL = (
    0.25  # A kernel is normalised by √(its squared length + this), so short ones stay so.
)
_UNIT_GAIN = 1.7  # A unit's non-linear part has a standard deviation of about one over this.
_SPARSE_SCALE = 0.1  # times sinh 2z is about 0.2 for a typical feature, and over 2 for one in 15
_NODES = -(3**0.5), 0, 3**0.5  # of Gauss-Hermite quadrature, with weights 1/6, 4/6 and 1/6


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
    """A one-hidden-layer network with a linear skip connection and a bounded output.

    Its units are smoothed absolute values. The prior learns how far each output bends and
    saturates, how unequal the features are in relevance, and whether the units lie along the
    outputs' own linear indices, along one further index, or each along its own direction,
    which a few features rule.

    The units have their mean and their linear trend removed, and the bound keeps an output's level
    and amplitude, both as if contexts were normal. So each well-measured property of an output has
    latents of its own, which lets a Markov chain take long steps. Below, z is standard normal.

    Attributes:
        width: H, the hidden units.
        inequality: Features' relevances are lognormal, and this is the median sd of their logs.
        inequality_scale: The standard deviation of the logarithm of that sd.
        own_direction: The weight of a unit's own direction, against 1 for each shared index.
        offset_scale: The standard deviation of a unit's bias.
        bend_scale: An output's non-linear part is `bend` exp(`bend_scale` z) times its linear part.
        steepness: The median standard deviation of the index that enters the bound x / √(1 + x²).
        steepness_scale: The standard deviation of its logarithm.
        centre_scale: The standard deviation of that index's mean.
        sparsity: The weight of a feature in an output's own index is z + `sparsity` (sinh 2z - 2z).
            That long tail lets one feature of many rule an output, even as a step.
        unit_sparsity: The weight of a feature in a unit's own direction is z at 0, sinh(2z) / 10
            at 1, and their mixture in between. With the long tail a unit is a curve in one feature
            or an interaction of two, which far fewer answers can find than a dense direction.
        bend: The median ratio of an output's non-linear part to its linear part.

    >>> model = iidlp.Model(prior=iidlp.Hierarchical(network=iidlp.IndexNetwork(width=32)))
    """

    width: int = 16
    inequality: float = 0.25
    inequality_scale: float = 1.0
    own_direction: float = 0.7
    offset_scale: float = 1.2
    bend_scale: float = 0.9
    steepness: float = 0.5
    steepness_scale: float = 0.7
    centre_scale: float = 0.7
    sparsity: float = 0.02
    unit_sparsity: float = 1.0
    bend: float = 0.7

    def __post_init__(self) -> None:
        trees.require_counts(self, "width")
        trees.require_scales(self, *vars(self))

    def shapes(self, outputs: int, features: int) -> Tree:
        """Zeros in the shapes of the latents."""
        return {
            "relevance": np.zeros(features + 1),
            "directions": np.zeros((outputs + 1 + self.width, features)),
            "shares": np.zeros(outputs + 2),
            "mixing": np.zeros((self.width, outputs + 1)),
            "offsets": np.zeros(self.width),
            "heads": np.zeros((outputs, self.width)),
            "outputs": np.zeros((5, outputs)),
        }

    def expand(self, latents: Tree, prior: OutputPrior) -> IndexWeights:
        """The weights that the latents stand for."""
        level, amplitude, bend, steepness, centre = latents["outputs"]
        inequality = self.inequality * jnp.exp(self.inequality_scale * latents["relevance"][0])
        relevance = _unit_length(jnp.exp(inequality * latents["relevance"][1:]))
        indices, own = jnp.split(latents["directions"], [len(level) + 1])
        tails = self.sparsity * (jnp.sinh(2 * indices[:-1]) - 2 * indices[:-1]) * relevance
        if self.unit_sparsity:
            own += self.unit_sparsity * (_SPARSE_SCALE * _sinh(2 * own) - own)
        indices, own = indices * relevance, own * relevance
        shares = jnp.exp(latents["shares"]) * np.r_[self.own_direction, np.ones(len(indices))]
        shares = _unit_length(shares)
        kernel = shares[0] * own + _combine(latents["mixing"] * shares[1:], indices)
        squares = jnp.sum(kernel**2, 1)
        kernel *= jax.lax.rsqrt(squares + _SHORT_KERNEL)[:, None]
        offsets = self.offset_scale * latents["offsets"]
        mean, trend = _absolute_moments(offsets, squares / (squares + _SHORT_KERNEL) + _ROUNDING)

        bend = self.bend * jnp.exp(self.bend_scale * bend)
        steepness = self.steepness * jnp.exp(self.steepness_scale * steepness)
        straight = steepness * jax.lax.rsqrt(1 + bend**2)
        heads = latents["heads"] * (straight * bend * _UNIT_GAIN / self.width**0.5)[:, None]
        slopes = straight[:, None] * (indices[:-1] + tails) - _combine(heads * trend, kernel)

        centre = self.centre_scale * centre
        low, middle, high = (_saturate(centre + steepness * node) for node in _NODES)
        gains = prior.amplitudes(amplitude) * (_NODES[2] - _NODES[0]) / (high - low)
        levels = prior.levels(level) - gains * (low + 4 * middle + high) / 6
        centres = centre - jnp.sum(heads * mean, 1)
        return IndexWeights(kernel, offsets, heads, slopes, centres, gains, levels)

    def apply(self, weights: IndexWeights, features: Array) -> Array:
        """The outputs [P, N], from standardised contexts [F, N]."""
        units = _smooth_absolute(weights.kernel @ features + weights.offsets[:, None])

        def output(heads: Array, slopes: Array, centre: Array, gain: Array, level: Array) -> Array:
            return level + gain * _saturate(heads @ units + slopes @ features + centre)

        return rows.map_rows(output, *weights[2:])


def _absolute_moments(mean: Array, variance: Array) -> tuple[Array, Array]:
    """E|u| and its derivative in the mean, for a normal u."""
    score = mean * jax.lax.rsqrt(2 * variance)
    trend = jax.lax.erf(score)
    return jnp.sqrt(2 / np.pi * variance) * jnp.exp(-(score**2)) + mean * trend, trend


@jax.custom_jvp
def _smooth_absolute(inputs: Array) -> Array:
    return jnp.sqrt(inputs**2 + _ROUNDING)


_smooth_absolute.defjvps(lambda change, output, inputs: change * (inputs / output))


def _sinh(inputs: Array) -> Array:
    """With its derivative this takes one exponential, where `jnp.sinh` takes four."""
    rising = jnp.exp(inputs)
    return (rising - 1 / rising) / 2


def _saturate(inputs: Array) -> Array:
    return inputs * jax.lax.rsqrt(1 + inputs**2)


def _unit_length(vector: Array) -> Array:
    return vector * jax.lax.rsqrt(jnp.sum(vector**2))


def _combine(coefficients: Array, rows: Array) -> Array:
    """`coefficients @ rows`, for matrices so small that a library call costs more than the sum."""
    return jnp.sum(coefficients[..., None] * rows, -2)
