"""Markov moves of all the particles, which take their scale and shape from the particles.

The particles form two *islands*. Each moves by proposals from a mixture that was fitted to the
other, so no proposal is fitted to the particle that it moves. A step inside one component follows
a thin ridge, and a fresh draw of the mixture carries a particle from one mode to another.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from iidlp.base import blocks, trees
from iidlp.base.streams import Stream
from iidlp.base.types import Array, Tree
from iidlp.inference.smc import likelihood
from iidlp.inference.smc.likelihood import Rows
from iidlp.inference.smc.mixture import Mixture
from iidlp.inference.target import Target

_JUMPS = 0.25  # the share of proposals that are fresh draws of the whole mixture
_ACCEPTANCE = 0.35  # of the others, to which their length is tuned
_JITTER = 2.5  # A step is shortened by up to so much in its logarithm, and usually by little.
_LONGEST = 4.0  # Beyond one, more and more of the steps are fresh draws of their component.
_DRIFT = 8.0  # standard errors, were the particles independent
_LARGEST_LOG = 40.0
_FORGOTTEN = 0.25  # Moves end when the particles' mean correlation with their start is below this.


class Particles(NamedTuple):
    """S particles. The first half is one island, and the second half the other."""

    latents: Array  # [W, S]
    scores: Array  # [C, E, S], of the random effects, at the row of each person's first answer
    log_prior: Array  # [S], of the latents
    log_likelihood: Array  # [2, S], of the old rows and of the new


class Bridge(NamedTuple):
    """The posterior of the old rows, times the new rows' likelihood to a power."""

    target: Target
    rows: Rows
    roles: Array  # [C], of each place in `rows.order`
    power: Array  # []

    def particles(self, latents: Array, scores: Array) -> Particles:
        """Particles at these positions."""
        of_row, rows = likelihood.by_row(self.target, latents), self.rows

        def of_place(place: Array) -> Array:
            return of_row(rows.order[place], scores[rows.seats[place]])

        logs = likelihood.old_and_new(of_place, self.roles, (0, rows.answered))
        return Particles(latents, scores, likelihood.log_prior(self.target, latents), logs)

    def tempered(self, log_likelihood: Array) -> Array:
        """The log-likelihood [..., S], from its two parts [2, ..., S]."""
        return log_likelihood[0] + self.power * log_likelihood[1]

    def log_density(self, particles: Particles) -> Array:
        """Of each particle's latents [S], given its scores. The integral is the evidence."""
        return particles.log_prior + self.tempered(particles.log_likelihood)


class Importance(NamedTuple):
    """The sums from which fresh draws of a mixture estimate the evidence by importance sampling."""

    unit: Array  # [], the logarithm that the weights are relative to
    sums: Array  # [3], of ones, of the weights and of their squares

    def adding(self, log_weights: Array, fresh: Array) -> "Importance":
        """With those of `log_weights` [S] that are `fresh`."""
        relative = jnp.nan_to_num(log_weights - self.unit, nan=-jnp.inf).clip(max=_LARGEST_LOG)
        weights = jnp.where(fresh, jnp.exp(relative), 0)
        terms = jnp.stack([1.0 * fresh, weights, weights**2])
        return self._replace(sums=self.sums + blocks.sum_axis(terms, 1))

    @property
    def log_evidence(self) -> Array:
        """The estimate."""
        return self.unit + jnp.log(self.sums[1] / self.sums[0])

    @property
    def effective_size(self) -> Array:
        """Of the draws, or zero if there are none."""
        return jnp.nan_to_num(self.sums[1] ** 2 / self.sums[2])


class Moved(NamedTuple):
    """What some moves did."""

    particles: Particles
    memory: Array  # [], about the particles' mean correlation with where they started
    drifting: Array  # [], whether they changed as a whole, which at equilibrium they would not
    importance: Importance
    step: Array  # [], tuned
    moves: Array  # []


class _State(NamedTuple):
    particles: Particles
    merit: Array  # [S], the logarithm of the bridge's density over the mixture's
    shares: Array  # [2, K, S / 2], of the mixture's components
    memory: Array  # [S], about each particle's correlation with where it started
    importance: Importance
    step: Array  # []
    moves: Array  # []


def islands(array: Array) -> Array:
    """[..., S] as [2, ..., S / 2]."""
    return jnp.stack(jnp.split(array, 2, -1))


def on_islands(function: Callable[..., Tree], *arguments: Tree) -> Tree:
    """Maps over the leading axis. A CPU multiplies plain matrices far faster than batches."""
    return blocks.map_loops(lambda own: function(*own), arguments)


def joined(array: Array) -> Array:
    """The inverse of `islands`."""
    return jnp.concatenate(list(array), -1)


def move(
    stream: Stream, bridge: Bridge, start: Particles, guides: Mixture, step: Array, most: int
) -> Moved:
    """Moves the particles until they forget their start, or `most` times.

    `guides` [2] are the mixtures that propose for each island, and `step` is the last tuned length.
    """
    count = start.latents.shape[1]

    def assess(particles: Particles) -> tuple[Array, Array]:
        log_density, shares = on_islands(Mixture.assess, guides, islands(particles.latents))
        return bridge.log_density(particles) - joined(log_density), shares

    def once(now: _State) -> _State:
        own, particles = stream.at(now.moves), now.particles
        kind, jitter, threshold = blocks.computed_once(lambda: own.at(0).uniform(3, count))
        jumps = kind < _JUMPS
        length = jnp.where(jumps, 1, jnp.minimum(now.step * jnp.exp(-_JITTER * jitter**2), 1))
        shares = jnp.where(islands(jumps[None]), jnp.exp(guides.log_shares)[..., None], now.shares)
        streams = jax.vmap(own.at)(jnp.arange(1, 3))
        given = streams, islands(particles.latents), shares, islands(length)
        other = bridge.particles(joined(on_islands(Mixture.step, guides, *given)), particles.scores)
        merit, shares = assess(other)
        taken = blocks.computed_once(lambda: jnp.log(threshold) < merit - now.merit)
        importance = now.importance.adding(merit, jumps)
        particles, merit = trees.select(taken, (other, merit), (particles, now.merit))
        if particles.scores.size:
            before = bridge.tempered(particles.log_likelihood)
            particles = _move_people(own.at(3), bridge, particles)
            merit += bridge.tempered(particles.log_likelihood) - before
        acceptance = jnp.mean(taken & ~jumps) / (1 - _JUMPS)
        return _State(
            particles,
            merit,
            jnp.where(islands(taken[None]), shares, now.shares),
            now.memory * jnp.where(taken, jnp.sqrt(1 - length**2), 1),
            importance,
            jnp.minimum(now.step * jnp.exp(2 * (acceptance - _ACCEPTANCE)), _LONGEST),
            now.moves + 1,
        )

    def memory(now: _State) -> Array:
        if not start.scores.size:
            return now.memory.mean()
        # The latents move given the scores, and those can hold them back.
        first, last = (_standardised(one.latents) for one in (start, now.particles))
        return jnp.maximum(now.memory.mean(), jnp.mean(first * last, 1).max())

    merit, shares = assess(start)
    importance = Importance(merit.mean(), jnp.zeros(3))
    end = jax.lax.while_loop(
        lambda now: (memory(now) > _FORGOTTEN) & (now.moves < most),
        once,
        _State(start, merit, shares, jnp.ones(count), importance, step, jnp.int32(0)),
    )
    # Particles that lag behind gain density, and those that have collapsed spread to more merit.
    before = jnp.stack([bridge.log_density(start), merit])
    after = jnp.stack([bridge.log_density(end.particles), end.merit])
    drifting = jnp.any(abs(jnp.mean(after - before, 1)) > _DRIFT * after.std(1) / count**0.5)
    return Moved(end.particles, memory(end), drifting, end.importance, end.step, end.moves)


def _standardised(latents: Array) -> Array:
    return (latents - latents.mean(1, keepdims=True)) / (latents.std(1, keepdims=True) + 1e-20)


def _move_people(stream: Stream, bridge: Bridge, particles: Particles) -> Particles:
    """A preconditioned Crank-Nicolson step of each person's scores, of a random length."""
    rows, of_row = bridge.rows, likelihood.by_row(bridge.target, particles.latents)

    def one(now: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        start, scores, logs = now
        own, seat, span = stream.at(start), rows.seats[start], (start, rows.ends[start])
        jitter, threshold = own.at(0).uniform(2, logs.shape[1])
        length, old = jnp.exp(-_JITTER * jitter), scores[seat]
        new = jnp.sqrt(1 - length**2) * old + length * own.at(1).normal(*old.shape)

        def change(place: Array) -> Array:
            both = jax.vmap(of_row, (None, 0))(rows.order[place], jnp.stack([old, new]))
            return both[1] - both[0]

        gain = likelihood.old_and_new(change, bridge.roles, span)
        taken = jnp.log(threshold) < bridge.tempered(gain)
        return span[1], scores.at[seat].set(jnp.where(taken, new, old)), logs + taken * gain

    first = jnp.zeros_like(rows.ends[0]), particles.scores, particles.log_likelihood
    _, scores, logs = jax.lax.while_loop(lambda now: now[0] < rows.answered, one, first)
    return particles._replace(scores=scores, log_likelihood=logs)
