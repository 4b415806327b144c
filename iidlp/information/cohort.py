"""The likelihood of a whole cohort's answers, which the joint estimators are built from.

In this file `designs` has one design per person, [N, ...].
"""

import functools
import itertools
from collections.abc import Callable

import chex
import distrax
import jax
import jax.numpy as jnp

from iidlp.base import blocks, trees
from iidlp.base.types import Answer, Array, Design, Draws, Hidden, Key
from iidlp.information import estimate
from iidlp.models import answers as answer_kinds
from iidlp.models.behaviour import Behaviour
from iidlp.models.likelihood import log_mean, row_log_probability

_LONG_ODDS = 200.0


def answer_noise(key: Key, behaviour: Behaviour, designs: Design) -> Array:
    """What decides each person's answer [N], whatever the design: a level, or else a key."""
    people = trees.length(designs, "designs")
    if answer_kinds.count_for(behaviour, trees.take(designs, 0)):
        return jax.random.uniform(key, (people,))
    return jax.random.split(key, people)


def answer_noises(key: Key, count: int, behaviour: Behaviour, designs: Design) -> Array:
    """`answer_noise` for `count` draws [I, N]."""
    return jax.vmap(lambda key: answer_noise(key, behaviour, designs))(
        trees.numbered_keys(key, count)
    )


def simulate(
    noise: Array, behaviour: Behaviour, hidden: Hidden, designs: Design
) -> tuple[Answer, Array, Array]:
    """One draw's answers [N, ...], their log-likelihood [], and its score term [].

    The score term is zero in value. Its gradient is that of the log-likelihood if the answers
    cannot carry a gradient themselves, and is zero if they can.
    """
    example = answer_kinds.probe(behaviour, trees.take(designs, 0))

    def answer(noise: Array, hidden: Hidden, design: Design) -> Answer:
        distribution = behaviour(hidden, design)
        if not answer_kinds.count_answers(example):
            return distribution.sample(seed=noise)
        parts, _ = answer_kinds.probabilities_and_entropy(distribution)
        below = [jnp.cumsum(parts[0])] if len(parts) == 1 else list(itertools.accumulate(parts))
        return sum(jnp.sum(part <= noise * below[-1][-1]) for part in below)

    answers, has_paths = jax.vmap(answer)(noise, hidden, designs), answer_kinds.has_paths(example)
    answers = answers if has_paths else jax.lax.stop_gradient(answers)
    own = blocks.sum_axis(row_log_probability(behaviour, hidden, designs, answers), 0)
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
    example = answer_kinds.probe(behaviour, trees.take(designs, 0))
    if (options := answer_kinds.count_answers(example)) is None:
        return lambda answers: each_draw(behaviour, draws, designs, answers), 8 * count * people

    def over_draws(function: Callable[[distrax.Distribution], Array]) -> Array:  # [N, ..., J]
        each = jax.vmap(lambda hidden, design: function(behaviour(hidden, design)), (0, None), -1)
        return jax.vmap(each, (1, 0))(draws, designs)

    item_bytes = 2 * (count + people * options)  # A matrix product is faster in larger blocks.
    if not isinstance(example, distrax.Bernoulli):
        table = over_draws(answer_kinds.log_probabilities).reshape(-1, count)
        return lambda answers: _picked(jax.nn.one_hot(answers, options).ravel(), table), item_bytes

    # Log-odds halve the product, but long odds would cancel to nothing but rounding. Those go in a
    # second table, which is seldom needed.
    odds = over_draws(answer_kinds.finite_odds)
    short = jnp.clip(odds, -_LONG_ODDS, _LONG_ODDS)
    table = jnp.vstack([short, blocks.sum_axis(answer_kinds.log_sigmoid(-short), 0)])
    any_long = jnp.any(odds != short)

    def exact(answers: Answer) -> Array:
        beyond = jnp.concatenate([odds - short, short - odds]).clip(max=0)
        return halved(answers) + _picked(jnp.concatenate([answers, 1 - answers]), beyond)

    def halved(answers: Answer) -> Array:
        return _picked(jnp.append(answers, 1), table)

    return lambda answers: jax.lax.cond(any_long, exact, halved, answers), item_bytes


def _picked(chosen: Array, table: Array) -> Array:
    return jnp.matmul(chosen.astype(table.dtype), table, precision="highest")


def each_draw(behaviour: Behaviour, draws: Draws, designs: Design, answers: Answer) -> Array:
    """The log-likelihood of the cohort's answers under each draw [J]."""
    return blocks.sum_axis(each_answer(behaviour, draws, designs, answers), 0)


def each_answer(behaviour: Behaviour, draws: Draws, designs: Design, answers: Answer) -> Array:
    """The log-likelihood of each person's answer under each of their draws [N, J]."""
    one = functools.partial(answer_kinds.log_likelihood, behaviour)
    return jax.vmap(jax.vmap(one, (0, None, None)))(estimate.by_person(draws), designs, answers)


def simulate_against(
    noise: Array,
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

    def one(item: tuple[Array, Hidden]) -> tuple[Array, Array, Array]:
        answers, own, score = simulate(item[0], behaviour, item[1], designs)
        return own, log_mean(under_inner(answers)), score

    return blocks.map_blocks(one, (noise, outer), item_bytes, memory)
