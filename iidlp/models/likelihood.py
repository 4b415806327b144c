"""Sums over a history's answered rows, at a cost that follows their number."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from iidlp.base.types import Answer, Array, Design, Hidden, Tree, Weights
from iidlp.models.answers import log_probability
from iidlp.models.behaviour import Behaviour
from iidlp.models.history import History
from iidlp.models.model import Model

_BLOCK_ROWS = 256


def sum_answered(subtotal: Callable[[Array, Array], Tree], history: History) -> Tree:
    """Adds up `subtotal(rows, live)` over blocks of answered rows, differentiably.

    `rows` indexes the history, and `live` is false for the padding of the last block.
    """
    order, count = history.answered()
    size = min(_BLOCK_ROWS, history.capacity)

    def block(start: Array) -> Tree:
        position = start + jnp.arange(size)
        return subtotal(order.at[position].get(mode="clip"), position < count)

    starts = jnp.arange(0, history.capacity, size)
    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(block, starts[0]))

    def add(total: Tree, start: Array) -> tuple[Tree, None]:
        terms = jax.lax.cond(start < count, jax.checkpoint(block), lambda _: zeros, start)
        return jax.tree.map(jnp.add, total, terms), None

    return jax.lax.scan(add, zeros, starts)[0]


@jax.jit
def log_likelihood(model: Model, weights: Weights, history: History) -> Array:
    """Log p(H | θ), the objective of Eq. (2). Missing answers add nothing."""

    def subtotal(rows: Array, live: Array) -> Array:
        return jnp.sum(model.log_probability(weights, *history.rows(rows)), where=live)

    return sum_answered(subtotal, history)


def under_each_draw(behaviour: Behaviour, draws: Hidden, designs: Design, answers: Answer) -> Array:
    """Log p(answer) [R, S] of each row under draws [S] for all rows, or [R, S] for each."""

    def one(hidden: Hidden, design: Design, answer: Answer) -> Array:
        return log_probability(behaviour(hidden, design), answer)

    axis = 0 if jax.tree.leaves(draws)[0].ndim == 2 else None
    return jax.vmap(jax.vmap(one, (0, None, None)), (axis, 0, 0))(draws, designs, answers)
