"""One pass of the particles through a history's rows, a few at a time."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp

from iidlp.base import trees
from iidlp.base.streams import Stream
from iidlp.base.types import Array
from iidlp.inference.base import Tempering
from iidlp.inference.smc import tempering
from iidlp.inference.smc.likelihood import Rows
from iidlp.inference.smc.moves import Bridge
from iidlp.inference.smc.tempering import Tempered
from iidlp.inference.target import Target

_MOST_DISAGREEMENT = 1.5  # nats, between the islands' evidence for some new rows
_MOST_MEMORY = 0.7
_MOST_SURPRISE = 15.0  # nats, and one more for each latent
_LEAST_EFFECTIVE_SIZE = 100


class Cloud(NamedTuple):
    """S equally weighted particles in the posterior of some of the rows."""

    latents: Array  # [W, S]
    scores: Array  # [C, E, S]
    log_likelihood: Array  # [S], of those rows
    counted: Array  # [], how many rows those are
    step: Array  # [], the tuned length of the moves
    report: Tempering

    @classmethod
    def of_prior(cls, latents: Array, scores: Array) -> "Cloud":
        """Before any row."""
        zero, none = jnp.zeros(()), jnp.int32(0)
        report = Tempering(jnp.array(True), zero, zero, zero, zero, zero, none, none)
        return cls(latents, scores, jnp.zeros(latents.shape[1]), none, jnp.ones(()), report)


def through(
    stream: Stream, target: Target, rows: Rows, turns: Array, start: Cloud, most_moves: int
) -> Cloud:
    """Tempers in the uncounted rows by their `turns` [C], each time half as many as are counted.

    If the rows that `start` has counted have changed since, the evidence is minus infinity.
    """

    def phase(state: tuple[Cloud, Array]) -> tuple[Cloud, Array]:
        now, number = state
        counted = jnp.minimum(now.counted + jnp.maximum(now.counted // 2, 1), rows.answered)
        roles = (turns >= now.counted).astype(jnp.int32) + (
            turns >= jnp.maximum(counted, now.counted)
        )
        bridge = Bridge(target, rows, roles, jnp.zeros(()))
        particles = bridge.particles(now.latents, now.scores)
        # The history may have been edited, or the prior may take new units from it.
        same = jnp.allclose(particles.log_likelihood[0], now.log_likelihood, rtol=1e-3, atol=0.02)
        sound = (number > 0) | same & (now.counted <= rows.answered)
        active = sound & (counted > now.counted)
        first = Tempered.at(particles, now.step)._replace(power=1.0 - active)
        end = tempering.temper(stream.at(number), bridge, first, most_moves)
        report = trees.select(active, _report(end, now), now.report)
        report = report.replace(
            reliable=report.reliable & sound,
            log_evidence=jnp.where(sound, report.log_evidence, -jnp.inf),
        )
        latents, scores, _, (old, new) = end.particles
        counted = jnp.where(sound, counted, rows.answered).astype(jnp.int32)
        return Cloud(latents, scores, old + new, counted, end.step, report), number + 1

    return jax.lax.while_loop(
        lambda state: (state[1] == 0) | (state[0].counted < rows.answered),
        phase,
        (start, jnp.int32(0)),
    )[0]


def is_surprise(nats: Array, cloud: Cloud) -> Array:
    """Whether a fit that worsened by so much has moved to where the particles were not."""
    return ~(nats < _MOST_SURPRISE + len(cloud.latents))


def _report(end: Tempered, start: Cloud) -> Tempering:
    """The pass's diagnostics so far, after the rows that took the particles from `start`."""
    before, gained = start.report, jnp.logaddexp(*end.log_evidence) - math.log(2)
    # A mixture that fits gives the evidence afresh, and so mends any error of the earlier stages.
    size = 0 if end.particles.scores.size else end.importance.effective_size
    log_evidence, error = trees.select(
        jnp.asarray(size > _LEAST_EFFECTIVE_SIZE),
        (end.importance.log_evidence, jax.lax.rsqrt(1.0 * size)),
        (before.log_evidence + gained, jnp.sqrt(before.log_evidence_error**2 + end.variance)),
    )
    disagreement = abs(end.log_evidence[0] - end.log_evidence[1])
    surprise = jnp.mean(start.log_likelihood - end.particles.log_likelihood[0])
    surprise = jnp.maximum(surprise, before.surprise)
    arrived = (end.power == 1) & ~end.drifting & (end.memory < _MOST_MEMORY)
    calm = ~is_surprise(surprise, start)
    return Tempering(
        reliable=arrived & calm & (disagreement < _MOST_DISAGREEMENT),
        log_evidence=log_evidence,
        log_evidence_error=error,
        disagreement=disagreement,
        memory=end.memory,
        surprise=surprise,
        stages=before.stages + end.stages,
        moves=before.moves + end.moves,
    )
