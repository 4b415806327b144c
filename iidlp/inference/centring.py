"""Each person's joint density of deviations and answers, in coordinates that suit that person.

A person's output k is μₖ + σₖ (zₖ + Σⱼ βₖⱼ zⱼ), for standard normal z and j < k. Holding z fixed
pins the population's parameters down if the person answered much. Holding their outputs fixed does
so if they answered little. Coordinates e between the two leave the population free either way:

    zₖ = (σₖ⁰ / σₖ)^c eₖ - c (mₖ - mₖ⁰) / σₖ

Here mₖ is output k without its own z, and c runs from 0 to 1 as the person's answers come to
outweigh the prior. At the anchor, marked ⁰, e is z. Any c gives the same posterior.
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
    spreads: Array  # [P (P + 1) / 2, 1], as `Coordinates.expand` gives them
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
    spreads: Array,
    position: Array,
) -> Terms:
    """The terms of one block at `position` [P, N], given its cards' outputs."""
    scores: list[Array] = []
    (size, people), shifts = position.shape, {}
    log_prior = jnp.zeros(people)
    for k, name in enumerate(coordinates.model.individual):
        spread, row = jnp.exp(spreads[k]), size + k * (k - 1) // 2
        shared = spread * sum(spreads[row + j] * scores[j] for j in range(k))
        anchored = sum(anchor.spreads[row + j] * position[j] for j in range(k))
        move = panel.by_person((outputs[name] - anchor.outputs[name]) * panel.share, people)
        move += shared - jnp.exp(anchor.spreads[k]) * anchored
        shrink = anchor.firmness[k] * (anchor.spreads[k] - spreads[k])
        scores.append(jnp.exp(shrink) * position[k] - anchor.firmness[k] * move / spread)
        shifts[name] = panel.on_cards(shared + spread * scores[k])
        log_prior += shrink - scores[k] ** 2 / 2
    hidden = coordinates.scaling.constrain(deviate(outputs, shifts))
    likelihood = panel.log_likelihood(coordinates.model.behaviour, hidden)
    return Terms(jnp.array(scores).reshape(position.shape), log_prior, likelihood)
