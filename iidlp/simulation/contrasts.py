"""The information in one experiment's history: its likelihood under the truth against its evidence.

The evidence is estimated from L *contrasts*, other truths with importance weights. With the truth
among them the result is a lower bound in expectation, and without it an upper one, whatever they
are drawn from. From the prior those are sPCE and sNMC (Foster et al., 2021), and the first cannot
exceed log(L + 1). From a proposal that is fitted to the history they are the adaptive contrastive
estimate and variational nested Monte Carlo (Foster et al., 2020), which have no such ceiling.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from iidlp.base import blocks, trees
from iidlp.base.streams import Stream
from iidlp.base.types import Array, Hidden, Key, Tree
from iidlp.inference.automatic import suits_particles
from iidlp.inference.smc import likelihood, mixture
from iidlp.inference.smc.smc import SMC, ParticleFit
from iidlp.inference.target import Target
from iidlp.models.history import History
from iidlp.models.likelihood import log_mean, row_log_probability
from iidlp.simulation import truths
from iidlp.simulation.truths import ModelPrior
from iidlp.simulation.world import Simulated, World

_PRIOR_SHARE = 0.05  # of a fitted proposal, so that no weight is above 20 times the likelihood
_WIDER_SHARE, _WIDER = 0.15, 2.5  # A normal's tails may be too light.


class Contrast(NamedTuple):
    """The logarithms [T] that the bounds are made of, for the history up to each period."""

    own: Array  # its likelihood under the truth
    weight: Array  # the truth's importance weight: the prior's density over the proposal's
    marginal: Array  # the contrasts' mean weighted likelihood


def contrast(key: Key, world: World, history: History, count: int, adaptive: bool) -> Contrast:
    """From `count` contrasts, whose proposal is fitted if `adaptive` and particles suit."""
    people, prior = world.respondents, world.prior
    if not isinstance(people, Simulated):
        raise ValueError("sPCE and sNMC need a simulated world")
    each = history.capacity // (world.periods * world.contexts.shape[1])

    def so_far(hidden: Hidden) -> Array:
        rows = jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2).repeat(each, 0), hidden)
        logs = row_log_probability(people.behaviour, rows, history.design, history.answer)
        return jnp.where(history.mask, logs, 0).reshape(world.periods, -1).sum(1).cumsum()

    own = so_far(people.hidden)
    truth = world.latents
    if (
        isinstance(prior, ModelPrior)
        and truth is not None
        and suits_particles(prior.model, history)
    ):
        target = Target.of(prior.model.with_prior(prior.population), history)
        key, prior_key = jax.random.split(key)
        points, sizes = prior.population.sample(prior_key, count).T, jnp.arange(world.periods) + 1
        sizes *= history.capacity // world.periods
        if not adaptive:
            return Contrast(own, jnp.zeros_like(own), _marginals(target, points, sizes))
        return Contrast(own, *_fitted(key, target, points, truth, sizes))
    keys, item_bytes = trees.numbered_keys(key, count), 16 * trees.nbytes(world.contexts) + 2**16
    rivals = blocks.map_blocks(lambda key: so_far(truths.draw(key, world)), keys, item_bytes, None)
    return Contrast(own, jnp.zeros_like(own), jax.vmap(log_mean, 1)(rivals))


def _marginals(target: Target, points: Array, sizes: Array) -> Array:
    """The log of the mean likelihood at `points` [W, L] of the first `sizes` [T] rows."""
    of_row = _answered(target, points)

    def add(total: Array, row: Array) -> tuple[Array, Array]:
        total += of_row(row)
        return total, log_mean(total)

    rows = jnp.arange(target.history.capacity)
    return jax.lax.scan(add, jnp.zeros(points.shape[1]), rows)[1][sizes - 1]


def _fitted(
    key: Key, target: Target, from_prior: Array, truth: Array, sizes: Array
) -> tuple[Array, Array]:
    """The truth's weight and the marginal [T], under mixtures fitted to each period's particles.

    Neither the particles nor the mixtures see the truth.
    """
    learner, history, count = SMC(), target.history, from_prior.shape[1]

    def propose(fit: ParticleFit, period: tuple[Key, Array]) -> tuple[ParticleFit, Tree]:
        fit_key, mixture_key = jax.random.split(period[0])
        fit, _ = learner.update(fit_key, target.replace(history=history.prefix(period[1])), fit)
        stream, even = Stream.of(mixture_key), jnp.full(learner.particles, 1 / learner.particles)
        fitted = mixture.fit(stream.at(0), fit.cloud.latents, even, jnp.arange(learner.particles))
        proposal = fitted.with_tails(_WIDER_SHARE, _WIDER)
        kept = stream.at(1).uniform(count) < _PRIOR_SHARE
        points = jnp.where(kept, from_prior, proposal.sample(stream.at(2), count))
        points = jnp.column_stack([points, truth])
        log_prior = likelihood.log_prior(target, points)
        log_proposal = jnp.logaddexp(
            math.log(_PRIOR_SHARE) + log_prior,
            math.log(1 - _PRIOR_SHARE) + proposal.assess(points)[0],
        )
        return fit, (points[:, :-1], jnp.nan_to_num(log_prior - log_proposal, nan=-jnp.inf))

    def marginal(period: tuple[Array, Array, Array]) -> Array:
        size, points, log_weights = period
        of_row = _answered(target, points)

        def add(row: Array, total: Array) -> Array:
            return jax.lax.cond(row < size, lambda: total + of_row(row), lambda: total)

        return log_mean(jax.lax.fori_loop(0, history.capacity, add, log_weights))

    keys = trees.numbered_keys(key, len(sizes) + 1)
    start = learner.init(keys[-1], jax.lax.stop_gradient(target))
    points, log_weights = jax.lax.stop_gradient(jax.lax.scan(propose, start, (keys[:-1], sizes))[1])
    return log_weights[:, -1], jax.lax.map(marginal, (sizes, points, log_weights[:, :-1]))


def _answered(target: Target, points: Array) -> Callable[[Array], Array]:
    """The log-likelihood [L] of a row, which is zero if it has no answer."""
    of_row, nobody = likelihood.by_row(target, points), jnp.zeros((0, points.shape[1]))
    nothing = functools.partial(jnp.zeros, points.shape[1])
    return lambda row: jax.lax.cond(target.history.mask[row], lambda: of_row(row, nobody), nothing)
