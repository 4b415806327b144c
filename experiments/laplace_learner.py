"""The Bayesian learner's network and prior under Laplace's method, as an evaluator to compare."""

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

import iidlp
from iidlp.base.types import Array, Key
from iidlp.inference.hierarchy import IndexNetwork
from iidlp.inference.laplace import minimise
from iidlp.inference.potential import independent_rows
from iidlp.inference.scaling import Scaling
from iidlp.inference.surfaces import Coordinates
from iidlp.models.history import History
from iidlp.simulation.world import HeldOut

_DRAWS = 128


def evaluator(key: Key, history: History, test: HeldOut) -> iidlp.Metrics:
    """Linearises the network at the mode. It is for choices between two options.

    A joint mode overfits, through the learnt scales and the kinks' directions. So the scales stay
    at their prior medians, and the kinks where one draw from the prior puts them.
    """
    network, scaling = IndexNetwork(), Scaling.of(iidlp.mean_variance, history)
    start_key, draw_key = jax.random.split(key)
    zeros = network.zeros(scaling)
    flat, unravel = ravel_pytree(zeros)
    free = zeros | {
        "directions": zeros["directions"].at[:2].set(1),
        "heads": zeros["heads"] + 1,
        "outputs": zeros["outputs"].at[0].set(1),
    }
    drawn = unravel(jax.random.normal(start_key, flat.shape))
    fixed = zeros | {name: drawn[name] for name in ("directions", "mixing", "offsets")}
    free, fixed = ravel_pytree(free)[0] > 0, ravel_pytree(fixed)[0]
    potential, _ = independent_rows(Coordinates(iidlp.Model(), scaling), history)(1.0, None)
    mode, *_ = minimise(lambda latents: potential(jnp.where(free, latents, fixed)), flat, 100, 1e-3)

    def outputs(latents: Array, contexts: Array) -> dict[str, Array]:
        weights = network.expand(unravel(jnp.where(free, latents, fixed)), scaling)
        return network.apply(weights, scaling.standardise(contexts).T, scaling)

    def log_odds(latents: Array) -> Array:
        hidden = scaling.constrain(outputs(latents, history.context))
        return jax.vmap(lambda *row: iidlp.mean_variance(*row).logits)(hidden, history.design)

    slopes, odds = jax.jacfwd(log_odds)(mode), log_odds(mode)
    information = history.mask * jax.nn.sigmoid(odds) * jax.nn.sigmoid(-odds)
    root = jnp.linalg.cholesky(jnp.eye(len(mode)) + slopes.T * information @ slopes)
    steps = jax.scipy.linalg.solve_triangular(
        root.T, jax.random.normal(draw_key, (len(mode), _DRAWS))
    )
    centre, linear = jax.linearize(lambda latents: outputs(latents, test.contexts), mode)
    draws = scaling.constrain(jax.tree.map(jnp.add, centre, jax.vmap(linear)(steps.T)))
    return iidlp.BayesEvaluator().score(draws, test, jnp.int32(0))
