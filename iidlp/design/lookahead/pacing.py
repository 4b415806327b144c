"""How to share a budget between this cohort and those to come."""

import jax
import jax.numpy as jnp

from iidlp.base.types import Array, Key, Scalar
from iidlp.design.lookahead.appraisal import Appraisal
from iidlp.design.lookahead.signals import covariance_of, precision_of

_ROUNDS = 16
_PRICE_RANGE = 40.0  # in logarithms, on either side of the mean value of an answer
_BISECTIONS = 20
_TINY = 1e-20


def rounded(key: Key, quota: Array) -> Array:
    """A whole number that is `quota` on average, so that a share below a half is not lost."""
    whole = jnp.floor(quota)
    return whole + (jax.random.uniform(key) < quota - whole)


def allocate(
    prospects: Appraisal, counts: Array, stakes: Array, known: Array, budget: Scalar
) -> Array:
    """How many times [R] to ask each question, for the least loss at the end, net of earnings.

    This is an approximate optimal design with bounded weights, by the multiplicative algorithm
    (Silvey, Titterington and Torsney, 1978). From even spending, each round moves the budget toward
    questions that are worth more than its shadow price, given everything else that will be asked.

    Args:
        prospects: R kinds of question that the rest of the study could ask.
        counts: How many times each can be asked [R].
        stakes: [S, S].
        known: The precision [S, S] that pending answers will add.
        budget: The most questions in all. It may be infinite.
    """
    (signals, earnings), relevance = prospects, prospects.relevance(stakes)
    gains, costs = jax.nn.relu(earnings), jax.nn.relu(-earnings)

    def improve(_: int, shares: Array) -> Array:
        covariance = covariance_of(known + precision_of(signals, counts * shares))
        slopes = jnp.sum(signals @ (covariance @ stakes @ covariance) * signals, (1, 2))
        worth = jnp.maximum(relevance * slopes, _TINY) + gains

        def at(log_price: Array) -> Array:
            price = costs / worth + jnp.exp(log_price) * (worth.mean() / worth)
            return jnp.minimum(shares * jax.lax.rsqrt(price), 1)

        def bisect(step: int, log_price: Array) -> Array:
            lower = log_price - _PRICE_RANGE * 0.5**step
            return jnp.where(counts @ at(lower) <= budget, lower, log_price)

        return at(jax.lax.fori_loop(0, _BISECTIONS, bisect, jnp.asarray(_PRICE_RANGE, float)))

    even = jnp.minimum(budget / counts.sum(), 1)
    return counts * jax.lax.fori_loop(0, _ROUNDS, improve, jnp.full_like(counts, even))
