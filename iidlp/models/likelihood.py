"""The likelihood of a history, at a cost that follows its answered rows, and under many draws."""

import functools
from collections.abc import Callable

import chex
import jax
import jax.numpy as jnp

from iidlp.base import blocks
from iidlp.base.hardware import on_cpu
from iidlp.base.types import Answer, Array, Design, Hidden, Tree
from iidlp.models import answers as answer_kinds
from iidlp.models.behaviour import Behaviour
from iidlp.models.history import History

_CPU_ROWS, _ACCELERATOR_ROWS = 2**8, 2**16


def block_rows(history: History) -> int:
    """How many rows a likelihood is evaluated on at once.

    A CPU skips the blocks that hold no answers. On an accelerator each such test is a wait for the
    host, which costs more than thousands of rows do.
    """
    return min(history.capacity, _CPU_ROWS if on_cpu() else _ACCELERATOR_ROWS)


def sum_answered(subtotal: Callable[[Array, Array], Tree], history: History) -> Tree:
    """Adds up `subtotal(rows, live)` over blocks of answered rows, differentiably.

    `rows` indexes the history, and `live` is false for the padding of the last block.
    """
    order, count = history.answered()
    size = block_rows(history)

    def block(start: Array) -> Tree:
        position = start + jnp.arange(size)
        return subtotal(order.at[position].get(mode="clip"), position < count)

    starts = jnp.arange(0, history.capacity, size)
    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(block, starts[0]))

    def add(total: Tree, start: Array) -> tuple[Tree, None]:
        terms = jax.lax.cond(start < count, jax.checkpoint(block), lambda _: zeros, start)
        return jax.tree.map(jnp.add, total, terms), None

    return jax.lax.scan(add, zeros, starts)[0]


def row_log_probability(
    behaviour: Behaviour, hidden: Hidden, designs: Design, answers: Answer
) -> Array:
    """Log p(answer) of each row [R], given each row's hidden parameters."""
    return jax.vmap(functools.partial(answer_kinds.log_likelihood, behaviour))(
        hidden, designs, answers
    )


def total_log_likelihood(
    behaviour: Behaviour, hidden_of: Callable[[Array], Hidden], history: History
) -> Array:
    """Log p of all the answers, if `hidden_of` gives the parameters of the rows at some indices."""

    def subtotal(rows: Array, live: Array) -> Array:
        _, designs, answers = history.rows(rows)
        return row_log_probability(behaviour, hidden_of(rows), designs, answers).sum(where=live)

    return sum_answered(subtotal, history)


def under_each_draw(behaviour: Behaviour, draws: Hidden, designs: Design, answers: Answer) -> Array:
    """Log p(answer) [R, S] of each row under draws [S] for all rows, or [R, S] for each."""
    one = functools.partial(answer_kinds.log_likelihood, behaviour)
    name, parameter = behaviour.declared.items[0]
    axis = 0 if draws[name].ndim == 2 + len(parameter.shape) else None
    return jax.vmap(jax.vmap(one, (0, None, None)), (axis, 0, 0))(draws, designs, answers)


def predictive_nll(behaviour: Behaviour, draws: Hidden, designs: Design, answers: Answer) -> Array:
    """Minus log p(answer) [R], with p averaged over the draws of `under_each_draw`."""
    return -jax.vmap(log_mean)(under_each_draw(behaviour, draws, designs, answers))


def log_mean(log_likelihoods: Array) -> Array:
    """Log p(y): the logarithm of the mean likelihood over draws."""
    chex.assert_rank(log_likelihoods, 1)
    top = jnp.nan_to_num(blocks.largest(jax.lax.stop_gradient(log_likelihoods)), neginf=0)
    value = top + jnp.log(blocks.sum_axis(jnp.exp(log_likelihoods - top), 0) / len(log_likelihoods))
    return jnp.where(value < answer_kinds.IMPOSSIBLE / 2, -jnp.inf, value)
