"""Each person's joint density of deviations and answers, in coordinates that suit that person.

Holding a person's standardised deviation z fixed pins the population's parameters down if they
answered much. Holding their outputs fixed does so if they answered little. Coordinates e between
the two leave the population free to move either way:

    z = (σ₀ / σ)^c e - c (μ - μ₀) / σ

Here μ is the person's output before the deviation, σ the spread, and c runs from 0 to 1 as their
answers come to outweigh the prior. At the anchor (μ₀, σ₀), e is z. Any c gives the same posterior.
"""

from typing import NamedTuple

import jax.numpy as jnp

from iidlp.base.types import Array, Hidden
from iidlp.inference.surfaces import Coordinates
from iidlp.models.model import deviate
from iidlp.models.panel import Panel


class Anchor(NamedTuple):
    """Where the coordinates are tied, for P individual parameters."""

    outputs: Hidden  # [cards]
    log_spread: Array  # [P, 1]
    firmness: Array  # [P, N], c


class Terms(NamedTuple):
    """What one set of coordinates stands for."""

    deviations: Array  # [P, N], z
    log_prior: Array  # [N], of the coordinates, up to a constant
    log_likelihood: Array  # [cards]


def person_terms(
    coordinates: Coordinates,
    panel: Panel,
    anchor: Anchor,
    outputs: Hidden,
    log_spread: Array,
    position: Array,
) -> Terms:
    """The terms of one block at `position` [P, N], given its cards' outputs."""
    names, people = coordinates.model.individual, position.shape[1]
    moves = [panel.by_person((outputs[n] - anchor.outputs[n]) * panel.share, people) for n in names]
    shrink, spread = anchor.firmness * (anchor.log_spread - log_spread), jnp.exp(log_spread)
    scores = (
        jnp.exp(shrink) * position
        - anchor.firmness * jnp.reshape(jnp.array(moves), position.shape) / spread
    )
    shifts = dict(zip(names, map(panel.on_cards, spread * scores), strict=True))
    hidden = coordinates.scaling.constrain(deviate(outputs, shifts))
    likelihood = panel.log_likelihood(coordinates.model.behaviour, hidden)
    return Terms(scores, jnp.sum(shrink - scores**2 / 2, 0), likelihood)
