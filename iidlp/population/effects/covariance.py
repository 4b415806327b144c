"""The prior of the covariance of people's random effects.

Effect k is σₖ (zₖ + Σⱼ βₖⱼ zⱼ), for independent standard normal z and j < k. The covariance has Q
parameters: each log σ, then the β row by row.
"""

import dataclasses
from collections.abc import Callable, Sequence

import jax.numpy as jnp
import numpy as np

from iidlp.base import trees
from iidlp.base.types import Array
from iidlp.models.parameters import Parameters


@dataclasses.dataclass(frozen=True)
class RandomEffects:
    """The prior of the sizes and the correlations of random effects, which act on outputs.

    Attributes:
        log_sd: The mean of each log σ.
        log_sd_scale: Its standard deviation.
        unitless_log_sd_scale: The same for a parameter whose magnitude is unknown.
        correlation_scale: The standard deviation of each β of row k, times √k. Zero makes the
            effects independent.

    >>> prior = iidlp.Hierarchical(effects=iidlp.RandomEffects(correlation_scale=0.0))
    >>> model = iidlp.Model(iidlp.posted_price, individual=["valuation", "sharpness"], prior=prior)
    >>> model.population(designs=jnp.ones(1)).effects.size  # two sizes and no correlation
    2
    """

    log_sd: float = -0.5
    log_sd_scale: float = 1.0
    unitless_log_sd_scale: float = 1.8
    correlation_scale: float = 0.7

    def __post_init__(self) -> None:
        trees.require_scales(self, "log_sd_scale", "unitless_log_sd_scale", "correlation_scale")

    def on(
        self, declared: Parameters, names: Sequence[str], unitless: Callable[[str], bool]
    ) -> "CovariancePrior":
        """The prior for effects on the parameters with `names`."""
        chosen = declared.only(names)
        scales = chosen.per_output(
            lambda name, _: self.unitless_log_sd_scale if unitless(name) else self.log_sd_scale
        )
        outputs = declared.rows(names).tolist()
        return CovariancePrior(self, chosen, tuple(outputs), tuple(scales.tolist()))


@dataclasses.dataclass(frozen=True)
class CovariancePrior:
    """`RandomEffects` on E of a model's outputs, as a map from Q standard normal latents."""

    settings: RandomEffects
    parameters: Parameters
    outputs: tuple[int, ...]  # [E], places among the P outputs
    log_sd_scales: tuple[float, ...]  # [E]

    @property
    def size(self) -> int:
        """Q."""
        return len(self.outputs) + len(self._pairs[0])

    def expand(self, latents: Array) -> Array:
        """The covariance's parameters [Q]."""
        row, _ = self._pairs
        scales = np.r_[self.log_sd_scales, self.settings.correlation_scale / row**0.5]
        return np.r_[np.full(len(self.outputs), self.settings.log_sd), 0 * row] + scales * latents

    def unpack(self, covariance: Array) -> tuple[Array, Array]:
        """Log σ [E, ...] and the strictly lower triangular β [E, E, ...], from [Q, ...]."""
        count = len(self.outputs)
        places = np.full((count, count), self.size)
        places[self._pairs] = np.arange(count, self.size)
        padded = jnp.concatenate([covariance, jnp.zeros((1, *covariance.shape[1:]))])
        return covariance[:count], padded[places]

    def root(self, covariance: Array) -> Array:
        """The covariance's Cholesky factor [E, E]."""
        log_sd, loadings = self.unpack(covariance)
        return jnp.exp(log_sd)[:, None] * (jnp.eye(len(log_sd)) + loadings)

    @property
    def _pairs(self) -> tuple[np.ndarray, ...]:
        return np.tril_indices(len(self.outputs) if self.settings.correlation_scale else 0, -1)


NO_EFFECTS = CovariancePrior(RandomEffects(), Parameters(()), (), ())
