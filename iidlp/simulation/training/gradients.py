"""Sampled answers that carry the right gradient, whatever their kind.

The gradient of an expectation over answers has two parts: one through the answer itself, and the
*score function*, the gradient of the log-probability of whatever in it is discrete, times what
follows. Each answer here comes with its score: a zero that has that gradient.
"""

import distrax
import jax
import jax.numpy as jnp

from iidlp.base.types import Answer, Array, Key
from iidlp.design.trained.coordinates import change
from iidlp.models import answers

_TINY = 1e-18


def sample(key: Key, distribution: distrax.Distribution) -> tuple[Answer, Array]:
    """An answer, and its score."""
    answer = distribution.sample(seed=key)
    if answers.is_smooth(distribution):
        return answer, jnp.zeros(())
    if isinstance(distribution, answers.CENSORED):
        return _censored(distribution, jax.lax.stop_gradient(answer))
    answer = jax.lax.stop_gradient(answer)
    return answer, change(answers.log_probability(distribution, answer))


def _censored(distribution: distrax.Distribution, answer: Array) -> tuple[Array, Array]:
    """Below, between or above the ends is the discrete part, and a place between them the smooth.

    What an answer tells jumps as it reaches an end, so a gradient through the answer alone would
    be wrong. One between the ends moves so that it keeps its quantile among such answers, as in
    Figurnov et al. (2018).
    """
    base, low, high = distribution.distribution, distribution.minimum, distribution.maximum
    between = (low < answer) & (answer < high)

    def below(value: Array) -> Array:
        finite = jnp.isfinite(value)
        return jnp.where(finite, base.cdf(jnp.where(finite, value, answer)), value > 0)

    least, own, most = below(low), below(answer), below(high)
    mass, density = jnp.maximum(most - least, _TINY), jnp.maximum(base.prob(answer), _TINY)
    quantile, density = jax.lax.stop_gradient((((own - least) / mass).clip(0, 1), density))
    move = change((1 - quantile) * least + quantile * most - own) / density
    # An end may itself move with the design.
    moved = jnp.where(between, answer + move, jnp.where(answer <= low, low, high))
    chance = jnp.where(between, jnp.log(mass), answers.log_probability(distribution, answer))
    return moved, change(chance)
