"""Each person's joint density of random effects and answers, in partially centred coordinates.

A person's output k is μₖ + σₖ (zₖ + Σⱼ βₖⱼ zⱼ), for standard normal z and j < k. Holding z fixed
(non-centred) pins the population's parameters down if the person answered much. Holding their
outputs fixed (centred) does so if they answered little. Coordinates e between the two leave the
population free either way (Papaspiliopoulos, Roberts and Sköld, 2007):

    zₖ = (σₖ⁰ / σₖ)^c eₖ - c (mₖ - mₖ⁰) / σₖ

Here mₖ is output k without its own z, and the centredness c runs from 0 to 1 as the person's
answers come to outweigh the prior. At the anchor, marked ⁰, e is z. Any c gives the same posterior.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from iidlp.base import rows
from iidlp.base.types import Array
from iidlp.models.behaviour import Behaviour
from iidlp.models.panel import Panel
from iidlp.population.base import Population


class Anchor(NamedTuple):
    """Where the coordinates are tied."""

    outputs: Array  # [P, chunks]
    covariance: Array  # [Q, 1]
    centredness: Array  # [E, N], c


class Terms(NamedTuple):
    """What one set of coordinates stands for."""

    scores: Array  # [E, N], z
    log_prior: Array  # [N], of the coordinates, up to a constant
    log_likelihood: Array  # [chunks]


def person_terms(
    behaviour: Behaviour,
    population: Population,
    panel: Panel,
    anchor: Anchor,
    outputs: Array,
    covariance: Array,
    position: Array,
) -> Terms:
    """The terms of one block at `position` [E, N].

    `outputs` [P, chunks] are without random effects, and `covariance` is [Q, 1] or [Q, N].
    """
    effects, (count, people) = population.effects, position.shape
    scores, log_prior = position, jnp.zeros(people)
    if count:
        (log_sd, loadings), (anchor_log_sd, anchor_loadings) = map(
            effects.unpack, (covariance, anchor.covariance)
        )
        sd, shrink = jnp.exp(log_sd), anchor.centredness * (anchor_log_sd - log_sd)
        moved = rows.take(outputs - anchor.outputs, effects.outputs) * panel.share
        moved = rows.map_rows(lambda row: panel.by_person(row, people), moved)
        moved -= jnp.exp(anchor_log_sd) * rows.multiply(anchor_loadings, position)

        def substitute(k: Array, scores: Array) -> Array:
            return scores - anchor.centredness * loadings[:, k] * scores[k]

        scores = jnp.exp(shrink) * position - anchor.centredness * moved / sd
        scores = jax.lax.fori_loop(0, count - 1, substitute, scores, unroll=count <= rows.FEW)
        shifts = rows.map_rows(panel.on_chunks, sd * (scores + rows.multiply(loadings, scores)))
        outputs = rows.add(outputs, effects.outputs, shifts)
        log_prior = jnp.sum(shrink - scores**2 / 2, 0)
    return Terms(scores, log_prior, panel.log_likelihood(behaviour, population.constrain(outputs)))
