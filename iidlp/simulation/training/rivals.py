"""The truths of a batch of B training experiments, and the L contrasts that each is told from."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp

from iidlp.base import blocks, rows, trees, unrolling
from iidlp.base.streams import Stream
from iidlp.base.types import Answer, Array, Design, Hidden, Key
from iidlp.models import answers
from iidlp.models.behaviour import Behaviour
from iidlp.population.base import Population
from iidlp.simulation import truths
from iidlp.simulation.training.rollouts import Rows
from iidlp.simulation.world import World

PRIOR_SHARE = 0.25
"""Of the contrasts near a truth, how many come from the prior instead, to find other modes."""
_WIDTH = 2.0  # the median step from the truth, in standard deviations of Laplace's approximation
_RIDGE = 1e-5  # as a share of each precision, so that single precision can factorise them
_FARTHEST = 10.0  # from the truth that a contrast counts, in latents, which are of order one


class Rivals(NamedTuple):
    """Contrasts, among which is each experiment's truth. An axis of length one stands for all."""

    contrasts: Hidden  # [T N, L, ..., B], for each respondent
    log_weights: Array  # [L, B], their importance weights, whose sum is one in expectation


def from_prior(key: Key, world: World, count: int, rollouts: int) -> tuple[Hidden, Rivals]:
    """The truths [T N, ..., B], taken in turn from `count` draws that all experiments share."""
    keys = trees.numbered_keys(key, count)
    draws = jax.vmap(lambda key: truths.draw(key, world), out_axes=2)(keys)
    draws = jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2), draws)
    truth = jax.tree.map(lambda x: jnp.moveaxis(x[:, jnp.arange(rollouts) % count], 1, -1), draws)
    return truth, Rivals(trees.take(draws, (..., None)), jnp.full((count, 1), -math.log(count)))


def parameters(population: Population, latents: Array) -> Hidden:
    """Everyone's at `latents` [W], in a population without contexts or random effects."""
    return trees.take(population.draw(latents)(jnp.zeros((1, 0))), 0)


def near_truth(
    key: Key,
    behaviour: Behaviour,
    population: Population,
    truth: Array,
    far: Array,
    answered: Rows,
    count: int,
) -> Rivals:
    """Contrasts that are as hard to tell from the truth as the posterior's own draws would be.

    Draws from the prior cannot resolve more than log L nats. These are spread around each truth
    by its history's Fisher information, with heavy tails, and weighted by the prior over the
    mixture that they come from (Veach and Guibas, 1995). The estimate of the evidence is
    consistent. It gives no guaranteed bound, since the proposal has seen the truth.

    Args:
        key: Seeds the steps from the truths.
        behaviour: How people answer.
        population: The prior, without contexts or random effects.
        truth: Each experiment's latents [W, B].
        far: Other draws from the prior [W, M], which are contrasts in every experiment.
        answered: The experiments.
        count: L.
    """
    (size, rollouts), shared = truth.shape, far.shape[1]
    precision = _precision(behaviour, population, truth, jax.lax.stop_gradient(answered))
    root, log_volume = rows.inverse_root(precision)
    whitener = jnp.sum(root[:, :, None] * precision[:, None], 0) / _WIDTH
    # Each whitened number x has the density 1 / (2 (1 + |x|)²).
    levels = 2 * Stream.of(key).uniform(count - shared - 1, size, rollouts) - 1
    whitened = blocks.stored(levels / (1 - abs(levels)))
    near = truth + jax.vmap(rows.multiply, (None, 0))(_WIDTH * root, whitened)
    points = jnp.concatenate([truth[None], near, far.T[..., None].repeat(rollouts, 2)])

    def one(
        latents: Array, truth: Array, whitener: Array, log_volume: Array
    ) -> tuple[Hidden, Array]:
        gaps = abs(whitener @ (latents - truth))
        log_near = -2 * jnp.log(jnp.prod(1 + gaps)) - size * math.log(2 * _WIDTH) - log_volume
        log_weight = -jnp.log(
            shared + (count - shared) * jnp.exp(log_near - population.log_prob(latents))
        )
        # A step far into the prior's tail may leave the range in which a likelihood is finite.
        inside = jnp.max(abs(latents - truth)) < _FARTHEST
        inside &= log_weight > -jnp.inf
        hidden = parameters(population, jnp.where(inside, latents, truth))
        return hidden, jnp.where(inside, log_weight, -jnp.inf)

    each = jax.vmap(jax.vmap(unrolling.unrolled(one), -1, -1), (0, None, None, None))
    contrasts, log_weights = each(blocks.stored(points), truth, whitener, log_volume)
    return Rivals(trees.take(contrasts, None), log_weights)


def _precision(behaviour: Behaviour, population: Population, truth: Array, answered: Rows) -> Array:
    """[W, W, B]: the sum of the rows' squared gradients at the truth, and one for the prior."""

    def likelihood(latents: Array, design: Design, answer: Answer) -> Array:
        return answers.log_likelihood(behaviour, parameters(population, latents), design, answer)

    slope = jax.vmap(unrolling.unrolled(jax.grad(likelihood)), -1, -1)
    slopes = blocks.stored(jax.vmap(slope, (None, 0, 0))(truth, answered.design, answered.answer))
    fisher = blocks.sum_axis(slopes[:, None] * slopes[:, :, None], 0)
    return fisher + jnp.eye(len(truth))[..., None] * (1 + _RIDGE * fisher)
