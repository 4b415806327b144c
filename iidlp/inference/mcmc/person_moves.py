"""Metropolis moves of everyone's random effects at once, each accepted or rejected alone.

A proposal is a preconditioned Crank-Nicolson step (Cotter et al., 2013), which leaves a normal
distribution as it is: the population's, times any `Guide` to the person's own likelihood. Short
steps make it a random walk, and the longest are independent draws. It needs no gradient, so a
person whose choices are all but deterministic does not slow the others down.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from iidlp.base import blocks, rows, trees
from iidlp.base.streams import Stream
from iidlp.base.types import Array, Scalar
from iidlp.inference.mcmc.densities import PanelDensity, People
from iidlp.inference.mcmc.guides import Guide

_MOVES = 3
_ACCEPTANCE = 0.3
_ADAPTATION_RATE = 0.1  # of a step's logarithm, per unit of error in the acceptance
_JITTER = 2.0  # A step is shortened by up to so much in its logarithm, and usually by little.
_LONGEST = 3.0  # Beyond one, more and more of the steps are independent draws.
# A guide's tails can be too light, and trap someone there. So some sweeps all but do without it.
_DEFENSIVE_SHARE, _DEFENSIVE_POWER = 0.2, 0.15


class _Walk(NamedTuple):
    whitened: Array  # [E, N], standard normal under the distribution that the steps keep
    effects: Array  # [E, N]
    log_likelihood: Array  # [N]
    merit: Array  # [N], the logarithm of the posterior over that distribution
    step: Array  # [N]


def move(
    stream: Stream,
    density: PanelDensity,
    people: People,
    power: Scalar,
    step: Array,
    tuning: Array,
    guide: Guide | None,
) -> tuple[People, Array]:
    """The people after a few moves, and their steps [N], which adapt while `tuning`."""
    at, root, whitened = people.at, people.at.root, people.scores
    if guide is not None:
        strength = jnp.where(
            stream.at(3).uniform(len(step)) < _DEFENSIVE_SHARE, _DEFENSIVE_POWER, 1
        )
        guide = Guide(strength * guide.slope, strength * guide.curvature)
        whitened, root = guide.whitened(at.inverse, people.outputs, people.scores)

    def walk(whitened: Array, effects: Array, log_likelihood: Array, step: Array) -> _Walk:
        merit = power * log_likelihood
        if guide is not None:
            merit += blocks.sum_axis(whitened**2 - rows.multiply(at.inverse, effects) ** 2, 0) / 2
        return _Walk(whitened, effects, log_likelihood, merit, step)

    def one(now: _Walk, drawn: tuple[Array, Array, Array]) -> tuple[_Walk, None]:
        jitter, noise, threshold = drawn
        length = jnp.minimum(now.step * jitter, 1)
        whitened = jnp.sqrt(1 - length**2) * now.whitened + length * noise
        effects = now.effects + rows.multiply(root, whitened - now.whitened)
        other = walk(whitened, effects, density.log_likelihood(at.typical, effects), now.step)
        taken = threshold < other.merit - now.merit
        nudge = 1 + _ADAPTATION_RATE * tuning * (taken - _ACCEPTANCE)
        step = jnp.minimum(now.step * nudge, _LONGEST)
        return trees.select(taken, other, now)._replace(step=step), None

    drawn = (
        jnp.exp(-_JITTER * stream.at(0).uniform(_MOVES, len(step)) ** 3),
        stream.at(1).normal(_MOVES, *people.scores.shape),
        jnp.log(stream.at(2).uniform(_MOVES, len(step))),
    )
    end, _ = jax.lax.scan(one, walk(whitened, people.effects, people.log_likelihood, step), drawn)
    return People(rows.multiply(at.inverse, end.effects), end.log_likelihood, at), end.step
