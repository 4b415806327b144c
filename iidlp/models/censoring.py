"""The log-probability of a censored normal answer, several times as fast as distrax's."""

import functools

import distrax
import jax
import jax.numpy as jnp
import numpy as np
from scipy import special

from iidlp.base.types import Array

_KNEE = 3.0
# In t = 1 / (1 + x / knee), the normal tail Q(x) is t exp(-x² / 2) times a smooth function.
_SERIES = (
    np.polynomial.Chebyshev.interpolate(
        lambda t: special.erfcx(_KNEE * (1 / t - 1) / 2**0.5) / 2 / t, 9, (0, 1)
    )
    .convert(kind=np.polynomial.Polynomial)
    .coef[::-1]
    .tolist()
)


def log_probability(distribution: distrax.ClippedNormal, answer: Array) -> Array:
    """The log-mass of an answer at either end, and the log-density of one between them."""
    normal, low, high = distribution.distribution, distribution.minimum, distribution.maximum
    below, above = (log_cdf(gap / normal.scale) for gap in (low - normal.loc, normal.loc - high))
    inside = jnp.where((low < answer) & (answer < high), normal.log_prob(answer), -jnp.inf)
    return jnp.where(answer == low, below, jnp.where(answer == high, above, inside))


@jax.custom_jvp
def log_cdf(score: Array) -> Array:
    """Log Φ. In single precision it is right to a millionth, or to that share of a larger value."""
    if score.dtype != jnp.float32:
        return jax.scipy.special.log_ndtr(score)
    scaled = _scaled_tail(score)
    rest = jnp.where(score < 0, scaled, 1 - scaled * jnp.exp(-(score**2) / 2))
    return jnp.log(rest) - jnp.minimum(score, 0) ** 2 / 2


def _scaled_tail(score: Array) -> Array:
    """Q(|x|) exp(x² / 2)."""
    near = 1 / (1 + abs(score) / _KNEE)
    return near * functools.reduce(lambda total, term: total * near + term, _SERIES)


@log_cdf.defjvp
def _(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    (score,), value = primals, log_cdf(*primals)
    # Far below zero the two exponents would cancel to nothing but rounding.
    ratio = jnp.where(score < -_KNEE, 1 / _scaled_tail(score), jnp.exp(-(score**2) / 2 - value))
    slope = jnp.where(jnp.isfinite(score), ratio, 0) / (2 * np.pi) ** 0.5
    return value, slope * tangents[0]
