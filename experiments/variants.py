"""Plug-ins for `other_worlds`: `auto` without two of its parts, and a measure of its questions."""

import dataclasses

import jax
import jax.numpy as jnp

import iidlp
from iidlp.base import trees
from iidlp.base.types import Array, Key

_DENSE = dataclasses.replace(
    iidlp.IndexNetwork(), unit_sparsity=0.0, inequality_scale=0.7, bend=1.0, bend_scale=0.6
)
dense_model = iidlp.Model(prior=iidlp.Hierarchical(network=_DENSE))
"""The default model, with hidden units that depend on all the features."""


def single_targets(recipe: iidlp.Recipe) -> iidlp.Method:
    """`auto` with the gain about one target answer at a time."""
    return iidlp.get_method("auto", recipe).replace(criterion=recipe.epig)


def information(key: Key, checkpoint: iidlp.Checkpoint) -> dict[str, Array]:
    """An answer's Fisher information about r at the truth, averaged over a period's people.

    It is for the question that each was asked, a random candidate, and their best candidate.
    """
    truth, period = checkpoint.truth, checkpoint.period - 1

    def fisher(designs: Array) -> Array:  # λ² times the variance of the chosen option's variance
        means, variances = jnp.moveaxis(designs, -1, 0)
        rationality, risk_aversion = truth["rationality"][:, None], truth["risk_aversion"][:, None]
        chances = jax.nn.softmax(rationality * (means - risk_aversion * variances))
        slopes = rationality * (variances - jnp.sum(chances * variances, -1, keepdims=True))
        return jnp.sum(chances * slopes**2, -1)

    people = len(truth["rationality"])
    asked = fisher(checkpoint.history.design[period * people + jnp.arange(people)])
    offered = jax.vmap(fisher)(trees.take(checkpoint.world.candidates, period))
    return {"asked": asked.mean(), "typical": offered.mean(), "best": offered.max(0).mean()}
