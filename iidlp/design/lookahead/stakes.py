"""What there is to lose by not knowing which of the posterior's draws is true."""

import jax
import jax.numpy as jnp

from iidlp.base import blocks, trees
from iidlp.base.types import Array, Design, Hidden, Key, Scalar
from iidlp.design.lookahead.signals import deviations
from iidlp.design.period import Period
from iidlp.design.problem import BYTES_PER_UTILITY, DecisionProblem
from iidlp.inference.posteriors import systematic
from iidlp.information.predictive_gain import answer_table
from iidlp.models.behaviour import Behaviour

_LEAST_PROBABILITY = 1e-6  # so that a draw which rules out an answer does not swamp the rest
_JOINTLY = 100
_TIE_BREAK = 1e-15  # Where the draws agree on every action, the least certain answer is the best.


def served_sample(key: Key, period: Period, contexts: Array | None, count: int) -> Array:
    """`count` contexts like `contexts`, or by default like those whom the model will serve.

    Unless the outlook says who they are, they are its arrivals, or else everyone seen so far.
    """
    outlook, history = period.outlook, period.history
    if contexts is not None or outlook.served is not None:
        pool = trees.as_float(outlook.served if contexts is None else contexts)
        weights = jnp.ones(len(pool))
    elif outlook.arrivals is not None:
        pool, weights = jax.lax.collapse(outlook.arrivals, 0, 2), outlook.expected.ravel()
    else:
        pool = jnp.concatenate([period.contexts, history.context])
        weights = jnp.concatenate([period.present, history.mask])
    if pool.shape[1:] != (features := period.contexts.shape[1],) or not len(pool):
        raise ValueError(f"contexts must have shape [people, {features}], not {pool.shape}")
    return pool[systematic(weights, count, jax.random.uniform(key))]


def decision_stakes(problem: DecisionProblem, draws: Hidden) -> Array:
    """The stakes [S, S] of a decision, for people like those with `draws` [M, S, ...].

    One answer seldom changes the best action, so its plain value is often zero. This is its value
    as the last part of a study that settles the matter. If the actions' utilities u are jointly
    normal, an answer y adds ½ tr(E[∇² max u] Cov E[u | y]) to the expected maximum (Price, 1958).
    By Stein's lemma that is ½ Σₐ Cov(E[uₐ | y], P(a is best | y)), which has no derivative and no
    temperature. For a quadratic utility it is the plain value.
    """
    targets, count = trees.length(draws, "draws"), trees.length(draws, "draws", axis=1)
    actions = trees.length(problem.actions, "actions")

    def of_person(own: Hidden) -> tuple[Array, Array]:
        utilities = problem.utilities(own)
        best = utilities.argmax(0) == jnp.arange(actions)[:, None]
        return deviations(utilities), deviations(trees.as_float(best))

    worth, best = blocks.map_blocks(of_person, draws, BYTES_PER_UTILITY * count * actions, None)
    return _stakes(worth, best, (1 if problem.people is None else problem.people) / targets)


def prediction_stakes(key: Key, behaviour: Behaviour, draws: Hidden, designs: Design) -> Array:
    """The stakes [S, S] in nats, of predicting answers to `designs` [M, ...] by log loss.

    The people have `draws` [M, S, ...]. It is `decision_stakes` where an action is a forecast: the
    best under a draw is its own probabilities, and the utility is a logarithm.

    Directions that any hundred answers would settle are discounted, as in `joint_epig`.
    """
    tables = jax.vmap(lambda own, one: answer_table(key, behaviour, own, one))(draws, designs)
    logs = jnp.log(jnp.maximum(tables, _LEAST_PROBABILITY))
    each = _stakes(deviations(logs), deviations(tables), 1 / len(tables))
    # Twice the stakes are about the precision that one such answer adds.
    jointly = jnp.linalg.solve(jnp.eye(len(each)) + 2 * _JOINTLY * each, each)
    return (jointly + jointly.T) / 2


def _stakes(worth: Array, best: Array, weight: Scalar) -> Array:
    """Half the symmetric part of the sum of outer products of `worth` and `best` [M, A, S]."""
    crossed = jax.lax.collapse(worth, 0, 2).T @ jax.lax.collapse(best, 0, 2)
    return weight * (crossed + crossed.T) / 4 + _TIE_BREAK * jnp.eye(len(crossed))
