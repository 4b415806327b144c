"""The prior of the covariance of people's random effects.

Effect k is σₖ (zₖ + Σⱼ βₖⱼ zⱼ), for independent standard normal z and j < k. The covariance has Q
parameters: each log σ, then the β row by row. Their latents stand for each effect's standard
deviation and for the effects' partial correlations, so the prior treats all effects alike.
"""

import dataclasses
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special

from iidlp.base import trees
from iidlp.base.types import Array
from iidlp.models.parameters import Parameters


@dataclasses.dataclass(frozen=True)
class RandomEffects:
    """The prior of the sizes and the correlations of random effects, which act on outputs.

    Attributes:
        log_sd: The mean of the logarithm of each effect's standard deviation.
        log_sd_scale: The standard deviation of that logarithm.
        unitless_log_sd_scale: The same for a parameter that declares no units.
        correlation_scale: At 1 all correlation matrices are about equally likely, as under the
            prior of Lewandowski, Kurowicka and Joe (2009). Less favours weak correlations, and zero
            makes the effects independent.

    >>> prior = iidlp.Hierarchical(effects=iidlp.RandomEffects(correlation_scale=0.0))
    >>> model = iidlp.Model(iidlp.posted_price, individual=["valuation", "sharpness"], prior=prior)
    >>> model.population(designs=jnp.ones(1)).effects.size  # two sizes and no correlation
    2
    """

    log_sd: float = -0.5
    log_sd_scale: float = 1.0
    unitless_log_sd_scale: float = 1.8
    correlation_scale: float = 1.0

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
        count = len(self.outputs)
        log_sd = self.settings.log_sd + np.array(self.log_sd_scales) * latents[:count]
        # A partial correlation is the tanh of an angle, and leaves 1 / cosh of its effect's sd.
        angles = self._angle_scales * latents[count:]
        explained = jnp.log(jnp.cosh(self.unpack(jnp.concatenate([log_sd, angles]))[1]))
        later = jnp.matmul(explained, np.tri(count, k=-1), precision="highest")[self._pairs]
        return jnp.concatenate([log_sd - explained.sum(1), jnp.sinh(angles) * jnp.exp(later)])

    def latents_of(self, root: np.ndarray) -> np.ndarray:
        """The latents [..., Q] of Cholesky factors [..., E, E] of the covariance."""
        left, (row, column) = np.sqrt(np.cumsum(root[..., ::-1] ** 2, -1))[..., ::-1], self._pairs
        sizes = (np.log(left[..., 0]) - self.settings.log_sd) / self.log_sd_scales
        angles = np.arcsinh(root[..., row, column] / left[..., row, column + 1])
        return np.concatenate([sizes, angles / self._angle_scales], -1)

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

    def inverse_root(self, covariance: Array) -> Array:
        """The inverse of `root`, as (I - β)(I + β²)(I + β⁴)..., which ends since β is nilpotent.

        A call to LAPACK would cost many times as much, because it wakes that library's threads.
        """
        log_sd, loadings = self.unpack(covariance)
        power, inverse = -loadings, jnp.eye(len(log_sd)) - loadings
        with jax.default_matmul_precision("highest"):
            for _ in range(int(self._pairs[0].max(initial=0)).bit_length() - 1):
                power = power @ power
                inverse += inverse @ power
        return inverse * jnp.exp(-log_sd)

    @property
    def _angle_scales(self) -> np.ndarray:
        """The standard deviations that the angles have if correlation matrices are uniform."""
        shapes = (len(self.outputs) - self._pairs[1]) / 2
        return self.settings.correlation_scale * np.sqrt(special.polygamma(1, shapes) / 2)

    @property
    def _pairs(self) -> tuple[np.ndarray, ...]:
        return np.tril_indices(len(self.outputs) if self.settings.correlation_scale else 0, -1)


NO_EFFECTS = CovariancePrior(RandomEffects(), Parameters(()), (), ())
