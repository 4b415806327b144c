"""The likelihood of a whole cohort's answers, which the joint estimators are built from.

In this file `designs` has one design per person, [N, ...].
"""

from collections.abc import Callable

import chex
import jax
import jax.numpy as jnp

from iidlp.base import blocks, trees
from iidlp.base.types import Answer, Array, Design, Draws, Hidden, Key
from iidlp.information import estimate
from iidlp.models import answers as answer_kinds
from iidlp.models.behaviour import Behaviour
from iidlp.models.model import row_log_probability


def simulate(
    key: Key, behaviour: Behaviour, hidden: Hidden, designs: Design
) -> tuple[Answer, Array, Array]:
    """One draw's answers [N, ...], their log-likelihood [], and its score term [].

    The score term is zero in value. Its gradient is that of the log-likelihood if the answers
    cannot carry a gradient themselves, and is zero if they can.
    """
    example = answer_kinds.probe(behaviour, trees.take(designs, 0))
    people = trees.length(designs, "designs")

    def by_inversion(level: Array, hidden: Hidden, design: Design) -> Array:
        below = jnp.cumsum(answer_kinds.probabilities(behaviour(hidden, design)))
        return jnp.sum(below[:-1] <= level * below[-1])

    if answer_kinds.count_answers(example):
        answers = jax.vmap(by_inversion)(jax.random.uniform(key, (people,)), hidden, designs)
    else:
        keys = jax.random.split(key, people)
        answers = jax.vmap(lambda k, h, d: behaviour(h, d).sample(seed=k))(keys, hidden, designs)
    has_paths = answer_kinds.has_paths(example)
    answers = answers if has_paths else jax.lax.stop_gradient(answers)
    own = row_log_probability(behaviour, hidden, designs, answers).sum()
    return answers, own, jnp.zeros_like(own) if has_paths else own - jax.lax.stop_gradient(own)


def with_score(terms: Array, score: Array) -> Array:
    """Adds to sampled `terms` the part of their gradient that comes from sampling the answers.

    Values are unchanged. The other terms along the last axis are each term's baseline.
    """
    chex.assert_equal_shape([terms, score])
    count = terms.shape[-1]
    fixed = jax.lax.stop_gradient(jnp.where(jnp.isfinite(terms), terms, 0))
    baseline = (fixed.sum(-1, keepdims=True) - fixed) / max(count - 1, 1)
    return terms + (fixed - baseline) * score


def likelihoods(
    behaviour: Behaviour, draws: Draws, designs: Design
) -> tuple[Callable[[Answer], Array], int]:
    """A function from the cohort's answers to their log-likelihood under each draw [J].

    Also returns the bytes that one call needs. If answers can be enumerated the function is a
    product with one table, so that `vmap` over many answers is one matrix product.
    """
    count, people = estimate.cohort_shape(draws)
    options = answer_kinds.count_answers(answer_kinds.probe(behaviour, trees.take(designs, 0)))
    if options is None:
        return lambda answers: each_draw(behaviour, draws, designs, answers), 8 * count * people

    def person(hidden: Hidden, design: Design) -> Array:
        return answer_kinds.log_probabilities(behaviour(hidden, design))

    table = jax.vmap(jax.vmap(person, (0, None), 1), (1, 0))(draws, designs)  # [N, K, J]

    def look_up(answers: Answer) -> Array:
        chosen = jax.nn.one_hot(answers, options, dtype=table.dtype)
        return jnp.matmul(chosen.ravel(), table.reshape(-1, count), precision="highest")

    return look_up, 8 * (count + people * options)


def each_draw(behaviour: Behaviour, draws: Draws, designs: Design, answers: Answer) -> Array:
    """The log-likelihood of the cohort's answers under each draw [J]."""
    return jax.vmap(lambda one: row_log_probability(behaviour, one, designs, answers).sum())(draws)


def log_mean(log_likelihoods: Array) -> Array:
    """Log p(y): the logarithm of the mean likelihood over draws."""
    chex.assert_rank(log_likelihoods, 1)
    value = jax.nn.logsumexp(log_likelihoods) - jnp.log(len(log_likelihoods))
    return jnp.where(value < answer_kinds.IMPOSSIBLE / 2, -jnp.inf, value)


def simulate_against(
    keys: Key,
    behaviour: Behaviour,
    outer: Draws,
    inner: Draws,
    designs: Design,
    memory: int | None,
) -> tuple[Array, Array, Array]:
    """Simulates answers from each outer draw, and scores them under it and under the inner draws.

    Returns their own log-likelihood, their log-marginal and their score term, each [I].
    """
    under_inner, item_bytes = likelihoods(behaviour, inner, designs)

    def one(item: tuple[Key, Hidden]) -> tuple[Array, Array, Array]:
        answers, own, score = simulate(item[0], behaviour, item[1], designs)
        return own, log_mean(under_inner(answers)), score

    return blocks.map_blocks(one, (keys, outer), item_bytes, memory)
