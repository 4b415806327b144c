"""How far apart two bounds may be."""

import jax.numpy as jnp

from iidlp.base.types import Array, Scalar
from iidlp.information.estimate import Bounds, Estimate

AIM = 0.7
"""The share of what is allowed to aim for, since a gap is measured with noise."""


def allowed(gain: Array, tolerance: Scalar) -> Array:
    """The gap in nats that `tolerance` allows an EIG of about `gain`."""
    return tolerance * jnp.maximum(gain, 1)


def flagged(values: Array, errors: Array, tolerance: Scalar) -> Bounds:
    """From the two bounds [2], which are saturated if they are twice as far apart as allowed."""
    saturated = values[1] - values[0] > 2 * allowed(values[0], tolerance)
    return Bounds(*(Estimate(values[side], errors[side], saturated) for side in range(2)))
