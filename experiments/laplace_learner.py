"""The Bayesian learner's network and prior under Laplace's method, as an evaluator to compare."""

from typing import cast

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

import iidlp
from iidlp.base.types import Array, Key
from iidlp.inference.weight_space.laplace import minimise
from iidlp.models.history import History
from iidlp.population.hierarchical import HierarchicalPopulation
from iidlp.simulation.world import HeldOut

_DRAWS = 128


def evaluator(key: Key, history: History, test: HeldOut) -> iidlp.Metrics:
    """Linearises the network at the mode. It is for choices between two options.

    A joint mode overfits, through the learnt scales and the hidden units' directions. So the
    scales stay at their prior medians, and the units where a draw from the prior puts them.
    """
    target = iidlp.Target.of(iidlp.Model(), history)
    population = cast(HierarchicalPopulation, target.population)
    start_key, draw_key = jax.random.split(key)
    zeros = jax.tree.map(jnp.asarray, population.shapes)
    flat, unravel = ravel_pytree(zeros)
    free = zeros | {
        "directions": zeros["directions"].at[:2].set(1),
        "heads": zeros["heads"] + 1,
        "outputs": zeros["outputs"].at[0].set(1),
    }
    drawn = unravel(jax.random.normal(start_key, flat.shape))
    fixed = zeros | {name: drawn[name] for name in ("directions", "mixing", "offsets")}
    free, fixed = ravel_pytree(free)[0] > 0, ravel_pytree(fixed)[0]

    def potential(latents: Array) -> Array:
        latents = jnp.where(free, latents, fixed)
        return -target.log_prior(latents) - target.log_likelihood(latents)

    def outputs(latents: Array, contexts: Array) -> Array:
        return population.draw(jnp.where(free, latents, fixed)).outputs(contexts)

    def log_odds(latents: Array) -> Array:
        hidden = population.constrain(outputs(latents, history.context))
        return jax.vmap(lambda *row: iidlp.mean_variance(*row).logits)(hidden, history.design)

    mode, *_ = minimise(potential, flat, 100, 1e-3)
    slopes, odds = jax.jacfwd(log_odds)(mode), log_odds(mode)
    information = history.mask * jax.nn.sigmoid(odds) * jax.nn.sigmoid(-odds)
    root = jnp.linalg.cholesky(jnp.eye(len(mode)) + slopes.T * information @ slopes)
    steps = jax.scipy.linalg.solve_triangular(
        root.T, jax.random.normal(draw_key, (len(mode), _DRAWS))
    )
    centre, linear = jax.linearize(lambda latents: outputs(latents, test.contexts), mode)
    draws = jax.vmap(lambda step: population.constrain(centre + linear(step)))(steps.T)
    return iidlp.BayesEvaluator().score(draws, test, jnp.int32(0))
