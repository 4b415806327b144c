"""The likelihood of a history under every particle, one row at a time."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from iidlp.base import trees, unrolling
from iidlp.base.types import Array, Hidden
from iidlp.inference.target import Target
from iidlp.models import answers

OLD, NEW, LATER = range(3)
"""The roles of a row: in the posterior already, being tempered in, or not yet counted."""


class Rows(NamedTuple):
    """A history's answered rows, with each person's together."""

    order: Array  # [C], their indices, followed by the others
    seats: Array  # [C], for each of those the row of its person's first answer
    ends: Array  # [C], and the place in `order` after that person's last
    answered: Array  # [], how many

    @classmethod
    def of(cls, target: Target) -> "Rows":
        """Those of the target's history."""
        history = target.history
        if not target.population.effects.outputs:
            order, count = history.answered()
            return cls(order, order, order, count)
        order, owners = history.by_person()
        starts, ends = (jnp.searchsorted(owners, owners, side) for side in ("left", "right"))
        return cls(order, order[starts], ends, history.mask.sum())


def log_prior(target: Target, latents: Array) -> Array:
    """The prior's log-density [S] at the population's `latents` [W, S]."""
    return jax.vmap(unrolling.unrolled(target.population.log_prob), 1)(latents)


def by_row(target: Target, latents: Array) -> Callable[[Array, Array], Array]:
    """The log-likelihood [S] at `latents` [W, S], given a row and its person's scores [E, S]."""
    population, history = target.population, target.history
    random = bool(population.effects.outputs)

    def hidden_at(context: Array, scores: Array) -> Hidden:
        def one(latents: Array, scores: Array) -> Hidden:
            own = scores[:, None] if random else None
            return trees.take(population.draw(latents)(context[None], own), 0)

        return jax.vmap(unrolling.unrolled(one), 1, -1)(latents, scores)

    nobody = jnp.zeros((0, latents.shape[1]))
    shared = None if random or history.context.shape[1] else hidden_at(history.context[0], nobody)

    def log_likelihood(row: Array, scores: Array) -> Array:
        context, design, answer = history.rows(row)

        def one(hidden: Hidden) -> Array:
            return answers.log_likelihood(target.model.behaviour, hidden, design, answer)

        logs = jax.vmap(unrolling.unrolled(one), -1)(shared or hidden_at(context, scores))
        return jnp.where(logs > answers.IMPOSSIBLE, logs, answers.IMPOSSIBLE)  # and NaN too

    return log_likelihood


def old_and_new(
    of_place: Callable[[Array], Array], roles: Array, span: tuple[Array | int, Array]
) -> Array:
    """Sums [2, S] of `of_place` over a span of places: those whose role is `OLD`, and `NEW`."""

    def add(place: Array, totals: tuple[Array, Array]) -> tuple[Array, Array]:
        logs, role = of_place(place), roles[place]
        return totals[0] + jnp.where(role == OLD, logs, 0), totals[1] + jnp.where(
            role == NEW, logs, 0
        )

    zeros = jnp.zeros_like(jax.eval_shape(of_place, roles[0]))
    return jnp.stack(jax.lax.fori_loop(*span, add, (zeros, zeros)))
