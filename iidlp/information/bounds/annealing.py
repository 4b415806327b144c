"""Importance weights for the evidence p(y), along a path from the guide to the posterior.

This is annealed importance sampling (Neal, 2001). Each answer has K chains that run forwards from
the guide, and one that runs backwards from the latents that gave the answer, which are an exact
draw of its posterior (Grosse et al., 2015). A path of one stage has no moves: its weights are those
of plain importance sampling.

A move is one leapfrog step with persistent momentum (Horowitz, 1991), accepted against a level that
drifts, so that rejections come together (Neal, 2020). The path and the step sizes depend on the
answer but never on the latents behind it, which would void the bounds.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp

from iidlp.base import blocks, trees
from iidlp.base.streams import Stream
from iidlp.base.types import Answer, Array, Design, Tree
from iidlp.information.bounds.guide import Given, Guide
from iidlp.information.bounds.simulation import Cohort
from iidlp.models.answers import IMPOSSIBLE

_TUNING_STAGES = 48
_WIDEST = 1e8  # nats between two log-weights, since one may be impossible
_ACCEPTANCE = 0.85
_FIRST_STEP = 0.3  # of the width that the guide's regression leaves, which no step is tuned past
_PERSISTENCE = 0.9  # of the momentum over one step
_DRIFT = 0.03  # of the level over one step


class Path(NamedTuple):
    """The two ends of the path for B answers. Its methods take latents [W, B] and give [B]."""

    cohort: Cohort
    guide: Guide
    designs: Design  # [N, ...]
    answers: Answer  # [B, N, ...]
    given: Given

    def log_guide(self, latents: Array) -> Array:
        """Log q(θ | y)."""
        log_prior = self.cohort.log_prior(latents)
        return log_prior + self.guide.log_ratio(self.given, latents, log_prior)

    def log_joint(self, latents: Array) -> Array:
        """Log p(θ, y)."""
        likelihood = self.cohort.log_likelihood(latents, self.designs, self.answers)
        return self.cohort.log_prior(latents) + likelihood

    def log_weights(self, latents: Array) -> tuple[Array, Array]:
        """The log-likelihood, and log p(θ, y) / q(θ | y): the weight without annealing."""
        likelihood = self.cohort.log_likelihood(latents, self.designs, self.answers)
        ratio = self.guide.log_ratio(self.given, latents, self.cohort.log_prior(latents))
        return likelihood, _possible(likelihood - ratio)


class _Point(NamedTuple):
    position: Array  # [W, B]
    logs: tuple[Array, Array]  # each [B], of the guide and of the joint density
    slopes: tuple[Array, Array]  # each [W, B], their gradients

    @classmethod
    def at(cls, path: Path, position: Array) -> "_Point":
        pulled = [jax.vjp(density, position) for density in (path.log_guide, path.log_joint)]
        first, last = (_possible(value) for value, _ in pulled)
        start, end = (pull(jnp.ones_like(value))[0] for value, pull in pulled)
        start, end = (jnp.where(jnp.isfinite(slope), slope, 0) for slope in (start, end))
        return cls(position, (first, last), (start, end))


class _Chain(NamedTuple):
    """One chain for each answer."""

    point: _Point
    momentum: Array  # [W, B], standard normal
    level: Array  # [B], uniform between -1 and 1


def bend_of(log_weights: Array) -> Array:
    """The logarithm of how much a path's last stage exceeds its first [B].

    Where draws of the guide have `log_weights` [K, B] that differ widely, the path starts slowly.
    """
    return jnp.log(1.5 + jnp.minimum(log_weights.max(0) - log_weights, _WIDEST)).mean(0)


def annealed_weights(
    stream: Stream, path: Path, starts: Array, bend: Array, stages: Array
) -> Array:
    """The chains' log-weights [K + 1, B], of which the first are of those that run backwards.

    Args:
        stream: Seeds the moves.
        path: The answers and their densities.
        starts: Latents [2, K + 1, W, B]. The first are draws of the guide, on which step sizes are
            tuned. The second are fresh ones, after those that gave the answers.
        bend: From `bend_of` [B].
        stages: [], how many the path has.
    """
    shape = starts.shape[1], len(bend)

    def run(log_steps: Array, phase: Array) -> tuple[Array, Array]:
        tuning, own, start = phase == 0, stream.at(phase), starts[phase]
        length = jnp.where(tuning, _TUNING_STAGES, stages)
        backwards = ~tuning & (jnp.arange(shape[0]) == 0)

        def heat(stage: Array) -> Array:
            return jnp.expm1(bend * stage[:, None] / length) / jnp.expm1(bend)

        def advance(number: Array, carry: tuple[_Chain, Array, Array]) -> tuple[Tree, ...]:
            (chains, log_weights, log_steps), moving = carry, number > 0
            stage = jnp.where(backwards, length - 1 - number, number)
            knot = jnp.minimum((stage + backwards) * _TUNING_STAGES // length, _TUNING_STAGES - 1)
            # Move zero stays where it is, so that the densities are compiled once.
            size = (
                moving * jnp.exp(log_steps[knot]) * (0.6 + 0.8 * own.at(2 * number).uniform(*shape))
            )
            kept, noise = moving * _PERSISTENCE, own.at(2 * number + 1).normal(*start.shape)
            chains = chains._replace(
                momentum=kept * chains.momentum + jnp.sqrt(1 - kept**2) * noise
            )
            move = jax.vmap(functools.partial(_move, path, ~moving))
            chains, acceptance = move(chains, heat(stage + backwards), size)

            first, last = chains.point.logs
            log_weights += (heat(stage + 1) - heat(stage)) * (last - first)
            tuned = log_steps[number] + acceptance.mean(0) - _ACCEPTANCE
            later = tuning & (jnp.arange(_TUNING_STAGES) >= number)[:, None]
            return chains, log_weights, jnp.where(later, jnp.minimum(tuned, 0), log_steps)

        zeros, still = jnp.zeros(shape), jnp.zeros_like(start)
        level = 2 * own.at(2 * length).uniform(*shape) - 1
        chains = _Chain(_Point(start, (zeros, zeros), (still, still)), still, level)
        _, log_weights, log_steps = jax.lax.fori_loop(
            0, length, advance, (chains, zeros, log_steps)
        )
        return log_steps, log_weights

    log_steps = jnp.full((_TUNING_STAGES, len(bend)), jnp.log(_FIRST_STEP), starts.dtype)
    return jax.lax.scan(run, log_steps, jnp.arange(2))[1][1]


def _move(path: Path, forced: Array, now: _Chain, heat: Array, size: Array) -> tuple[_Chain, Array]:
    """A move that keeps q^(1 - heat) p^heat, and the probability [B] that it is accepted."""
    stretch = path.guide.frame.stretch

    def between(ends: tuple[Array, Array]) -> Array:
        return (1 - heat) * ends[0] + heat * ends[1]

    def kicked(momentum: Array, point: _Point) -> Array:
        return (
            momentum + size / 2 * jax.linear_transpose(stretch, momentum)(between(point.slopes))[0]
        )

    half = kicked(now.momentum, now.point)
    end = _Point.at(path, now.point.position + size * stretch(half))
    last = kicked(half, end)
    gain = between(end.logs) - between(now.point.logs)
    gain += blocks.sum_axis(now.momentum**2 - last**2, 0) / 2
    odds = jnp.where(forced, 1, jnp.nan_to_num(jnp.exp(gain)))
    taken = abs(now.level) < odds
    point, momentum = trees.select(taken, (end, last), (now.point, -now.momentum))
    level = (jnp.where(taken, now.level / odds, now.level) + 1 + _DRIFT) % 2 - 1
    return _Chain(point, momentum, level), jnp.minimum(odds, 1)


def _possible(logs: Array) -> Array:
    """With `IMPOSSIBLE` for log 0, and for the NaN of a proposal at which the model overflows."""
    return jnp.where(logs > IMPOSSIBLE, logs, IMPOSSIBLE)
