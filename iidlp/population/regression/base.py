"""What the default prior's functions of context share: their contract and their outputs' priors.

Each prior is a map from independent standard normal latents to weights. In that non-centred form a
Markov chain moves freely wherever the answers say little. Contexts are standardised and outputs are
free of units, so the settings describe shapes of functions and no particular range.
"""

import dataclasses
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from iidlp.base import rows, trees
from iidlp.base.types import Array, Tree
from iidlp.models.constraints import Constraint
from iidlp.population.scaling import Scaling

_NINETY = 1.6449  # standard deviations hold 90% of a normal distribution


@dataclasses.dataclass(frozen=True)
class Levels:
    """The prior of each output's *level*, its mean over people, and *amplitude*, its variation.

    Below, z is standard normal. A real parameter's output is the parameter in its unit, and any
    other's is its logarithm, its log-odds or the like. Each pair holds the value for a parameter
    whose magnitude is known, then that for a `real`, `positive` or `negative` one without units.

    Attributes:
        real_scale: A real parameter's level is sinh(`real_scale` z).
        scale: Any other's is `scale` z.
        real_amplitude: The median of a real parameter's amplitude, which is lognormal.
        real_amplitude_scale: The standard deviation of its logarithm.
        amplitude: Any other's amplitude is this times softplus(z). A heavier tail would let a few
            answers be fitted by making some people deterministic, in a mode that traps a chain.

    >>> wide = iidlp.Hierarchical(levels=iidlp.Levels(scale=(3.0, 6.0)))
    >>> model = iidlp.Model(iidlp.posted_price, prior=wide)
    """

    real_scale: tuple[float, float] = (1.0, 2.0)
    scale: tuple[float, float] = (1.5, 3.0)
    real_amplitude: float = 0.5
    real_amplitude_scale: tuple[float, float] = (0.8, 1.8)
    amplitude: tuple[float, float] = (0.28, 0.5)

    def __post_init__(self) -> None:
        trees.require_scales(self, *vars(self))


class OutputPrior(NamedTuple):
    """`Levels` for some of a model's outputs."""

    settings: Levels
    scaling: Scaling
    outputs: tuple[int, ...]

    def only(self, outputs: Sequence[int]) -> "OutputPrior":
        """The prior of these of the model's outputs."""
        return self._replace(outputs=tuple(outputs))

    def levels(self, latents: Array) -> Array:
        """Each output's mean over people. A behaviour's prior interval holds 90% of it."""
        free = jnp.where(
            self._linear,
            jnp.sinh(self._by_unit(self.settings.real_scale) * latents),
            self._by_unit(self.settings.scale) * latents,
        )
        if not (stated := self._each(lambda name, _: name in self.scaling.with_interval)).any():
            return free
        low, high = rows.take(self.scaling.intervals.T, self.outputs).T
        return jnp.where(stated, (low + high + (high - low) * latents / _NINETY) / 2, free)

    def amplitudes(self, latents: Array) -> Array:
        """Each output's standard deviation over people with normal contexts."""
        settings = self.settings
        return jnp.where(
            self._linear,
            settings.real_amplitude
            * jnp.exp(self._by_unit(settings.real_amplitude_scale) * latents),
            self._by_unit(settings.amplitude) * jax.nn.softplus(latents),
        )

    @property
    def _linear(self) -> np.ndarray:
        return self._each(lambda _, constraint: constraint.linear)

    def _by_unit(self, pair: tuple[float, float]) -> np.ndarray:
        known, unitless = np.broadcast_to(pair, 2)
        return self._each(lambda name, _: unitless if self.scaling.unitless(name) else known)

    def _each(self, fact: Callable[[str, Constraint], object]) -> np.ndarray:
        return self.scaling.declared.per_output(fact)[list(self.outputs)]


class Regression(Protocol):
    """A hashable function of standardised contexts, with a prior over its weights."""

    def shapes(self, outputs: int, features: int, /) -> Tree:
        """NumPy zeros in the shapes of the latents."""

    def expand(self, latents: Tree, prior: OutputPrior, /) -> Tree:
        """The weights that the latents stand for."""

    def apply(self, weights: Tree, features: Array, /) -> Array:
        """The outputs [P, N], from standardised contexts [F, N]."""
