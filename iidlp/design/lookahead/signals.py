"""Answers as linear measurements of the posterior's draws, which makes their joint value cheap.

Any quantity that varies over S draws is a vector of S deviations, scaled so that the product of two
such vectors is their covariance. The best linear prediction from an answer (Goldstein and Wooff,
2007) is then a Kalman update in that space: the answer measures a few vectors, its *signal* A, with
unit noise. Answers add their AᵀA to a precision that starts as the identity, and a loss is a
quadratic form, the *stakes* G, so that the loss that remains under a covariance Σ is tr(G Σ).
"""

import jax
import jax.numpy as jnp

from iidlp.base.types import Array, Design, Hidden, Key
from iidlp.information.predictive_gain import answer_table
from iidlp.models.behaviour import Behaviour

_LEAST_NOISE = 1e-3  # as a share of an answer's variance, so that no answer measures exactly
_LEAST_VARIANCE = 1e-8  # An answer that is rarer than this tells nothing.


def deviations(values: Array) -> Array:
    """`values` [..., S] about their mean, scaled so that products are covariances."""
    return (values - values.mean(-1, keepdims=True)) / values.shape[-1] ** 0.5


def signal_of(key: Key, behaviour: Behaviour, draws: Hidden, design: Design) -> Array:
    """What one person's answer measures [K - 1, S]. The key seeds answers that are not listed."""
    table = answer_table(key, behaviour, draws, design)[1:]  # The first answer follows from these.
    marginal, varying = table.mean(1), deviations(table)
    variance = jnp.diag(marginal) - jnp.outer(marginal, marginal)
    floor = _LEAST_NOISE * marginal * (1 - marginal) + _LEAST_VARIANCE
    noise = variance - products(varying, varying) + jnp.diag(floor)
    return combined(whitener(noise), varying)


def value_of(variance: Array, at_stake: Array) -> Array:
    """The loss that one answer removes, from its A Σ Aᵀ and its A Σ G Σ Aᵀ, each [K - 1, K - 1]."""
    root = whitener(jnp.eye(len(variance)) + variance)
    return jnp.sum(combined(root, at_stake) * root)


def precision_of(signals: Array, counts: Array) -> Array:
    """What `counts` [R] answers with each of `signals` [R, K - 1, S] add to a precision [S, S]."""
    rows = jax.lax.collapse(signals * jnp.sqrt(counts)[:, None, None], 0, 2)
    return rows.T @ rows


def covariance_of(added: Array) -> Array:
    """The covariance [S, S] that is left by an `added` precision."""
    identity = jnp.eye(len(added))
    return jax.scipy.linalg.cho_solve(jax.scipy.linalg.cho_factor(identity + added), identity)


def products(one: Array, other: Array) -> Array:
    """`one @ other.mT` for a few rows each, which under `vmap` is faster than a batch of dots."""
    return jnp.sum(one[..., :, None, :] * other[..., None, :, :], -1)


def combined(weights: Array, rows: Array) -> Array:
    """`weights @ rows` for a few rows, likewise."""
    return jnp.sum(weights[..., None] * rows, -2)


def whitener(covariance: Array) -> Array:
    """The inverse of a small covariance's Cholesky factor, by elimination.

    On a CPU two batches of LAPACK calls can each wait for the other's thread, and hang for ever.
    """
    size = len(covariance)
    if size == 1:
        return jax.lax.rsqrt(jnp.maximum(covariance, _LEAST_VARIANCE))

    def eliminate(place: Array, both: Array) -> Array:
        scale = jax.lax.rsqrt(jnp.maximum(both[place, place], _LEAST_VARIANCE))
        row, below = both[place] * scale, jnp.arange(size) > place
        return (both - jnp.outer(below * both[:, place] * scale, row)).at[place].set(row)

    return jax.lax.fori_loop(0, size, eliminate, jnp.hstack([covariance, jnp.eye(size)]))[:, size:]
