"""The information that training raises, with an unbiased gradient of low variance.

Each experiment's truth is one of its L contrasts. If they are draws from the prior, the information
about which one it is, is the sequential prior contrastive estimate (sPCE) of Foster et al. (2021):
a lower bound on the total expected information gain.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from iidlp.base import blocks, trees, unrolling
from iidlp.base.types import Answer, Array, Design, Hidden, Tree
from iidlp.design.trained.coordinates import change
from iidlp.information import cohort
from iidlp.models import answers
from iidlp.models.behaviour import Behaviour
from iidlp.simulation.training.rivals import Rivals
from iidlp.simulation.training.rollouts import Rows

_TINY = 1e-15  # a probability whose square does not underflow


class Terms(NamedTuple):
    """Of each experiment [B]."""

    information: Array  # in nats; the gradient of their mean is unbiased
    share: Array  # the posterior weight that the truth can expect among the contrasts


def terms(behaviour: Behaviour, rivals: Rivals, rows: Rows) -> Terms:
    """By the estimator that suits the answers."""
    example = answers.probe(behaviour, trees.take(rows.design, (0, ..., 0)))
    if answers.count_answers(example):
        information, weights = _listed(behaviour, rivals, rows)
    else:
        information, weights = _sampled(behaviour, rivals, rows, answers.is_smooth(example))
    return Terms(information, blocks.sum_axis(weights**2, 0))


def _sampled(behaviour: Behaviour, rivals: Rivals, rows: Rows, smooth: bool) -> tuple[Array, Array]:
    """The log-likelihood under the truth less the log-evidence, and the last weights [L, B].

    An answer's score is weighted only by the information that comes with it or after it.
    """

    def gathered(logs: Array) -> Array:
        return -jnp.log(blocks.sum_axis(jnp.exp(logs), 0))

    def add(logs: Array, contrasts: Hidden, row: Rows) -> tuple[Array, Array | None]:
        logs += _under(contrasts, functools.partial(answers.log_likelihood, behaviour), row)
        # Relative to the truth's, no likelihood is so large as to overflow.
        logs -= jax.lax.stop_gradient(row.own)
        return logs, None if smooth else gathered(jax.lax.stop_gradient(logs))

    start = jnp.broadcast_to(rivals.log_weights, _shape(rivals, rows))
    logs, so_far = _over_rows(add, start, rivals, rows)
    total = gathered(logs) + change(rows.own.sum(0))
    weights = jnp.exp(logs + total)
    if smooth:
        return total, weights
    to_come = so_far[-1] - jnp.concatenate([jnp.zeros_like(so_far[:1]), so_far[:-1]])
    return total + _scored(to_come, rows.score), weights


def _listed(behaviour: Behaviour, rivals: Rivals, rows: Rows) -> tuple[Array, Array]:
    """The same in expectation, as a sum of each row's expected gain given the earlier rows.

    That gain is summed over the possible answers and over which contrast is the truth, and so has
    none of their noise. Only an answer's effect on later gains needs a score, that of its
    predictive probability.
    """

    def table(hidden: Hidden, design: Design, answer: Answer) -> tuple[list[Array], Array, Array]:
        parts, entropy = answers.probabilities_and_entropy(behaviour(hidden, design))
        chances = [chance for part in parts for chance in part]
        given = (jnp.where(answer == option, one, 0) for option, one in enumerate(chances))
        return chances, entropy, functools.reduce(jnp.add, given)

    def update(weights: Array, contrasts: Hidden, row: Rows) -> tuple[Array, tuple[Array, Array]]:
        chances, entropy, given = _under(contrasts, table, row)
        means = jnp.stack([blocks.sum_axis(weights * one, 0) for one in chances[1:]])
        means = jnp.concatenate([1 - means.sum(0, keepdims=True), means]).clip(_TINY)
        gain = -jnp.sum(means * jnp.log(means), 0) - blocks.sum_axis(weights * entropy, 0)
        predicted = blocks.sum_axis(weights * given, 0) + _TINY
        return weights * given * blocks.repeat(1 / predicted, len(weights)), (
            gain,
            jnp.log(predicted),
        )

    start = jnp.broadcast_to(jnp.exp(rivals.log_weights), _shape(rivals, rows))
    weights, (gains, logs) = _over_rows(update, start, rivals, rows)
    return gains.sum(0) + _scored(
        jax.lax.cumsum(gains, reverse=True) - gains, change(logs)
    ), weights


def _shape(rivals: Rivals, rows: Rows) -> tuple[int, int]:
    return len(rivals.log_weights), rows.own.shape[1]


def _scored(to_come: Array, score: Array) -> Array:
    """Zero [B], with the gradient of what each row's `score` [R, B] does to what is `to_come`."""
    fixed = jax.lax.stop_gradient(to_come)
    return change(cohort.with_score(fixed, score).sum(0))


def _over_rows(
    step: Callable[[Array, Hidden, Rows], tuple[Array, Tree]],
    start: Array,
    rivals: Rivals,
    rows: Rows,
) -> tuple[Array, Tree]:
    """Scans `step(carry, contrasts, row)`, with the contrasts for the row's respondent."""
    count, respondents = len(rows.own), trees.length(rivals.contrasts, "contrasts")

    def one(carry: Array, numbered: tuple[Array, Rows]) -> tuple[Array, Tree]:
        number, row = numbered
        # A loop that also picks out its inputs does not use vector units.
        if respondents == 1:
            return step(carry, trees.take(rivals.contrasts, 0), blocks.stored(row))
        contrasts = trees.take(rivals.contrasts, number // (count // respondents))
        return step(carry, *blocks.stored((contrasts, row)))

    return jax.lax.scan(jax.checkpoint(one, prevent_cse=False), start, (jnp.arange(count), rows))


def _under(
    contrasts: Hidden, function: Callable[[Hidden, Design, Answer], Tree], row: Rows
) -> Tree:
    """`function` [L, B] of one row under each of the `contrasts` [L, ..., B]."""
    count, rollouts = trees.length(contrasts, "contrasts"), len(row.own)
    contrasts = jax.tree.map(lambda x: jnp.broadcast_to(x, (*x.shape[:-1], rollouts)), contrasts)
    # Each number is repeated apart, since a CPU does not vectorise the gradient of a stack of them.
    asked, structure = jax.tree.flatten((row.design, row.answer))
    entries = [[_repeat(one, count) for one in leaf.reshape(-1, rollouts)] for leaf in asked]

    def one(hidden: Hidden, entries: list[list[Array]]) -> Tree:
        pairs = zip(entries, asked, strict=True)
        leaves = [jnp.stack(own).reshape(leaf.shape[:-1]) for own, leaf in pairs]
        return function(hidden, *jax.tree.unflatten(structure, leaves))

    each = jax.vmap(jax.vmap(unrolling.unrolled(one), -1, -1))
    return each(contrasts, entries)


def _repeat(row: Array, count: int) -> Array:
    if row.dtype.kind == "f":
        return blocks.repeat(row, count)
    return jnp.broadcast_to(row, (count, len(row)))
