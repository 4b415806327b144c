"""One Markov chain, which carries its tuning from one fit to the next.

A sweep moves the latents by Hamiltonian Monte Carlo, and then any random effects by Metropolis
moves. With random effects each kind of move has two forms, and a tuning for each.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from iidlp.base import trees
from iidlp.base.streams import Stream
from iidlp.base.types import Array, Scalar
from iidlp.inference.mcmc import hamiltonian, person_moves
from iidlp.inference.mcmc.densities import Density, PanelDensity, People
from iidlp.inference.mcmc.guides import Guide

_ACCEPTANCE = 0.75  # The step size is tuned to this mean acceptance probability.
_ADAPTATION_RATE = 0.3  # of the step size's logarithm, per unit of error in the acceptance
_BRISK = 10  # moves of one form, after which the adaptation slows down and settles
_CURVATURE_MEMORY = 0.95  # The share of the running curvature that each tuning step keeps.
_FIRST_STEP_SIZE, _FIRST_PERSON_STEP = 0.2, 1.0
_LONGEST_STEP = 2.0  # Beyond it, leapfrog steps are unstable even on a normal distribution.
_JITTER = 0.6, 1.2  # A fixed trajectory length can bring some direction back to where it started.
_POOR_MODE = 25.0  # nats of log-likelihood, where healthy chains differ by a few
_NARROW_MODE = 0.3  # of the typical step size


class Chain(NamedTuple):
    """Where a chain stands, and how it is tuned. With a leading axis, several chains."""

    latents: Array  # [W]
    scores: Array  # [E, N]
    step_size: Array  # [forms], non-centred and with random effects centred
    curvature: Array  # [forms, W], the mean squared gradient, which estimates the mean curvature
    person_step: Array  # [N]
    neg_log_likelihood: Array  # [], times the power that it was last sampled at

    @classmethod
    def at(cls, latents: Array, scores: Array) -> "Chain":
        """An untuned chain."""
        forms, steps = (
            2 if len(scores) else 1,
            jnp.full(scores.shape[1], _FIRST_PERSON_STEP, float),
        )
        step_size, curvature = (
            jnp.full(forms, _FIRST_STEP_SIZE, float),
            jnp.ones((forms, len(latents))),
        )
        return cls(latents, scores, step_size, curvature, steps, jnp.zeros(()))

    def with_people(self, count: int) -> "Chain":
        """The chain for so many people. New ones start at the population's centre."""

        def resized(array: Array, fill: float) -> Array:
            return jax.lax.pad(
                array, fill, [(0, 0, 0)] * (array.ndim - 1) + [(0, count - array.shape[-1], 0)]
            )

        steps = resized(self.person_step, _FIRST_PERSON_STEP)
        return self._replace(scores=resized(self.scores, 0.0), person_step=steps)


class Stretch(NamedTuple):
    """How a chain is to run."""

    power: Scalar  # of the likelihood
    warmup: Array | int  # sweeps before the first that counts
    thinning: Array | int  # sweeps per draw, or zero to warm up only
    tuned: Array | int  # sweeps, from the first, in which step sizes adapt
    leapfrog_steps: Array | int  # the most in a trajectory
    non_centred: Scalar  # the share of sweeps
    length: Scalar = jnp.inf  # [forms], of a trajectory, if the leapfrog steps reach so far
    acceptance: Scalar = _ACCEPTANCE
    curvature_memory: Scalar = _CURVATURE_MEMORY
    mixing: Array | None = None  # [forms, W, W], see `Metric`
    guide: Guide | None = None


class Trace(NamedTuple):
    """What a chain held at each draw of a stretch."""

    latents: Array  # [draws, W]
    outputs: Array  # [draws, E, N], with the random effects
    gradients: Array  # [draws, forms, W], the latest of each form
    jumps: Array  # [draws, forms, W], and the move of the latents that led there
    neg_log_likelihood: Array  # [draws]
    acceptance: Array  # [draws], the mean since the last draw
    divergence: Array  # [draws], the share of trajectories since then that diverged


class _State(NamedTuple):
    chain: Chain
    people: People
    latest: Array  # [2, forms, W], gradients and jumps
    totals: Array  # [2], of acceptance and divergence


def advance(
    stream: Stream, density: Density, chain: Chain, stretch: Stretch, draws: int
) -> tuple[Chain, Trace]:
    """Runs one chain. Latents are of order one under the prior, so their mass is at least one."""

    def sweep(number: Array, now: _State) -> _State:
        chain, own, tuning = now.chain, stream.at(number), number < stretch.tuned
        # The first sweep is non-centred, and so finds everyone's log-likelihood.
        centred = jnp.ceil((number + 1) * stretch.non_centred) == jnp.ceil(
            number * stretch.non_centred
        )
        form = centred.astype(int) if len(chain.scores) else 0
        step_size, curvature = chain.step_size[form], chain.curvature[form]
        mixing = None if stretch.mixing is None else stretch.mixing[form]
        length = jnp.broadcast_to(stretch.length, chain.step_size.shape)[form]
        steps = jnp.clip(jnp.ceil(length / step_size), 1, stretch.leapfrog_steps)
        jitter = _JITTER[0] + (_JITTER[1] - _JITTER[0]) * own.at(0).uniform()
        point, acceptance, diverged = hamiltonian.move(
            own.at(1),
            density.given(own.at(3), now.people, centred, stretch.power, stretch.guide),
            chain.latents,
            now.people,
            hamiltonian.Metric(jax.lax.rsqrt(jnp.maximum(curvature, 1)), mixing),
            jitter * jnp.minimum(step_size, length / steps),
            steps.astype(int),
        )
        share = jnp.where(centred, 1 - stretch.non_centred, stretch.non_centred)
        rate = _ADAPTATION_RATE * jax.lax.rsqrt(jnp.maximum(number * share / _BRISK, 1))
        nudge = jnp.where(diverged, 0.5, jnp.exp(rate * (acceptance - stretch.acceptance)))
        recent = curvature + (1 - stretch.curvature_memory) * (point.gradient**2 - curvature)
        adapted = jnp.minimum(step_size * nudge, _LONGEST_STEP), recent
        step_size, curvature = trees.select(tuning, adapted, (step_size, curvature))
        people, person_step = point.extras, chain.person_step
        if isinstance(density, PanelDensity):
            people, person_step = person_moves.move(
                own.at(2), density, people, stretch.power, person_step, tuning, stretch.guide
            )
        chain = chain._replace(
            latents=point.position,
            step_size=chain.step_size.at[form].set(step_size),
            curvature=chain.curvature.at[form].set(curvature),
            person_step=person_step,
        )
        totals = now.totals + jnp.stack([acceptance, diverged])
        latest = jnp.stack([point.gradient, point.position - now.chain.latents])
        return _State(chain, people, now.latest.at[:, form].set(latest), totals)

    def draw(now: _State, sweeps: Array) -> tuple[_State, Trace]:
        now = jax.lax.fori_loop(sweeps[0], sweeps[1], sweep, now._replace(totals=jnp.zeros(2)))
        outputs = now.people.outputs if len(chain.scores) else chain.scores
        acceptance, divergence = now.totals / jnp.maximum(stretch.thinning, 1)
        loss = -now.people.log_likelihood.sum()
        return now, Trace(
            now.chain.latents, outputs, now.latest[0], now.latest[1], loss, acceptance, divergence
        )

    ends = stretch.warmup + stretch.thinning * jnp.arange(draws + 1)
    start = _State(
        chain,
        density.people(chain.latents, chain.scores),
        jnp.zeros((2, *chain.curvature.shape)),
        jnp.zeros(2),
    )
    end, trace = jax.lax.scan(draw, start, jnp.stack([jnp.append(0, ends[:-1]), ends], 1))
    loss = stretch.power * trace.neg_log_likelihood[-1]
    chain = end.chain._replace(scores=end.people.scores, neg_log_likelihood=loss)
    return chain, trees.take(trace, slice(1, None))


def restart_stuck(chains: Chain) -> Chain:
    """Restarts from the median chain any that is trapped: in a poor mode, or in a narrow one.

    Copying the best chain instead would spread modes that overfit. Each random effect adds to the
    variance of a healthy chain's log-likelihood.
    """
    loss, effects = jnp.nan_to_num(chains.neg_log_likelihood, nan=jnp.inf), chains.scores[0].size
    typical = jnp.argsort(loss)[len(loss) // 2 - (len(loss) == 2)]
    margin = _POOR_MODE + 4 * effects**0.5
    if effects:  # The margin is then too wide for overfitting to explain.
        typical = jnp.where(loss[typical] > loss.min() + margin, jnp.argmin(loss), typical)
    poor = loss > loss[typical] + margin
    narrow = jnp.any(chains.step_size < _NARROW_MODE * chains.step_size[typical], 1)
    narrow &= loss > loss[typical] - 4 * margin  # Such a lead is no overfitting, but a better mode.
    return trees.take(chains, jnp.where(poor | narrow, typical, jnp.arange(len(loss))))
