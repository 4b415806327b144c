"""Carries particles from the posterior of the old answers to that of all of them."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from iidlp.base import blocks, trees
from iidlp.base.streams import Stream
from iidlp.base.types import Array
from iidlp.inference.posteriors import systematic
from iidlp.inference.smc import mixture, moves
from iidlp.inference.smc.mixture import Mixture
from iidlp.inference.smc.moves import Bridge, Importance, Particles

_EFFECTIVE_SHARE = 0.5  # of each island's particles, which a stage's weights leave
_LEAST_LOG_RISE, _BISECTIONS = -75.0, 11
_MOST_STAGES = 300


class Tempered(NamedTuple):
    """Particles at one power of the new answers' likelihood, and how they came there."""

    particles: Particles
    power: Array  # []
    log_evidence: Array  # [2], each island's estimate of what the stages so far have added
    variance: Array  # [], of the islands' mean of that
    memory: Array  # [], this and the next three as in the last stage's `Moved`
    drifting: Array  # []
    importance: Importance
    step: Array  # []
    stages: Array  # []
    moves: Array  # []

    @classmethod
    def at(cls, particles: Particles, step: Array) -> "Tempered":
        """Before the first stage."""
        zero, none = jnp.zeros(()), jnp.int32(0)
        last = zero, jnp.array(False), Importance(zero, jnp.zeros(3))
        return cls(particles, zero, jnp.zeros(2), zero, *last, step, none, none)


def temper(stream: Stream, bridge: Bridge, start: Tempered, most_moves: int) -> Tempered:
    """Reweights, resamples and moves the particles until the power is one.

    Particles that drift under their moves lag behind the posterior, so the power waits for them.
    """

    def stage(now: Tempered) -> Tempered:
        own, logs = stream.at(now.stages), moves.islands(now.particles.log_likelihood[1])
        top = jax.vmap(blocks.largest)(logs)
        relative = logs - top[:, None]
        rise = jnp.where(now.drifting, 0, _largest_rise(relative, 1 - now.power))
        power = jnp.where(rise < 1 - now.power, now.power + rise, 1)
        weights = jnp.exp(rise * relative)
        totals = blocks.sum_axis(weights, 1)
        gained = rise * top + jnp.log(totals / logs.shape[1])
        picks, guides = resample(own.at(0), now.particles.latents, weights / totals[:, None])
        start, goal = trees.gather(now.particles, (..., picks)), bridge._replace(power=power)
        crossed = trees.take(guides, slice(None, None, -1))
        moved = moves.move(own.at(1), goal, start, crossed, now.step, most_moves)
        return Tempered(
            moved.particles,
            power,
            now.log_evidence + gained,
            now.variance + (gained[0] - gained[1]) ** 2 / 4,
            moved.memory,
            moved.drifting,
            moved.importance,
            moved.step,
            now.stages + 1,
            now.moves + moved.moves,
        )

    return jax.lax.while_loop(
        lambda now: ((now.power < 1) | now.drifting) & (now.stages < _MOST_STAGES), stage, start
    )


def resample(stream: Stream, latents: Array, weights: Array) -> tuple[Array, Mixture]:
    """Systematic draws [S] from each island by its `weights` [2, S / 2], and its mixture [2]."""
    count = weights.shape[1]

    def one(number: Array, points: Array, weights: Array) -> tuple[Array, Mixture]:
        own = stream.at(number)
        picks = systematic(weights, count, own.at(0).uniform())
        return number * count + picks, mixture.fit(own.at(1), points, weights, picks)

    picks, guides = moves.on_islands(one, jnp.arange(2), moves.islands(latents), weights)
    return picks.ravel(), guides


def _largest_rise(logs: Array, most: Array) -> Array:
    """The rise in power that leaves enough of both islands, whose greatest `logs` [2, n] are 0."""

    def enough(rise: Array) -> Array:
        weights = jnp.exp(rise * logs)
        effective = blocks.sum_axis(weights, 1) ** 2 / blocks.sum_axis(weights**2, 1)
        return effective.min() >= _EFFECTIVE_SHARE * logs.shape[1]

    def halve(number: Array, level: Array) -> Array:
        # Round zero tries the whole rise.
        higher = jnp.minimum(level - _LEAST_LOG_RISE * 0.5**number, 0)
        return jnp.where(enough(most * jnp.exp(higher)), higher, level)

    first = jnp.full((), _LEAST_LOG_RISE, float)
    return most * jnp.exp(jax.lax.fori_loop(0, _BISECTIONS + 1, halve, first))
