"""The mutual information of two answers that cannot be enumerated, however precise they are.

Each answer is taken as a signal plus noise under a Gaussian copula (Ince et al., 2017). The signal
is the answer that each draw gives with one and the same noise, and the noise is as large as the
answer's own information gain implies. That is exact for a linear normal model, and never exceeds
either answer's own gain.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from iidlp.base.types import Array, Design, Hidden, Key
from iidlp.information import density
from iidlp.information.own import flatten, own_eig
from iidlp.models.behaviour import Behaviour

_ANSWERS = 64  # simulated for an answer's own gain
_THINNEST = 1e-3  # A direction in which a signal varies less than this is not counted.
_LEAST_NOISE = 1e-6  # A correlation in single precision cannot be nearer than this to one.


class Signal(NamedTuple):
    """What one answer with V parts depends on."""

    scores: Array  # [S, V], normal scores with orthonormal or zero columns
    gain: Array  # [], its own expected information gain
    noise: Array  # [], the share of its variance that is noise, in each direction that varies


def signal_of(key: Key, behaviour: Behaviour, draws: Hidden, design: Design) -> Signal:
    """The signal of one person with `draws` [S, ...], differentiable in the design."""
    values = flatten(jax.vmap(lambda one: behaviour(one, design).sample(seed=key))(draws))
    ranks = jax.scipy.stats.rankdata(jax.lax.stop_gradient(values), axis=0)
    scores, _ = density.standardise(jax.scipy.special.ndtri((ranks - 0.5) / len(ranks)))
    # Ranks have no gradient, so the values lend theirs.
    moving, _ = density.standardise(values)
    scores += moving - jax.lax.stop_gradient(moving)
    whitening = density.whitener(scores, _THINNEST) / len(scores) ** 0.5
    scores = jnp.matmul(scores, whitening, precision="highest")
    directions = jax.lax.stop_gradient(jnp.maximum(jnp.sum(scores**2), 1))
    gain = jnp.maximum(own_eig(key, behaviour, draws, design, answers=_ANSWERS).value, 0)
    return Signal(scores, gain, jnp.exp(-2 * gain / directions))


def mutual_information(one: Signal, other: Signal) -> Array:
    """Of two answers, from their signals under the same draws."""
    noise = jnp.maximum(one.noise + other.noise - one.noise * other.noise, _LEAST_NOISE)
    correlations = one.scores.T @ other.scores
    shared, identity = correlations @ correlations.T, jnp.eye(len(correlations))
    if len(shared) == 1:
        log_unshared = jnp.log(noise + (1 - noise) * jax.nn.relu(1 - shared[0, 0]))
    else:
        log_unshared = density.log_volume((1 + _LEAST_NOISE) * identity - (1 - noise) * shared)
    return jnp.minimum(-log_unshared / 2, jnp.minimum(one.gain, other.gain))
