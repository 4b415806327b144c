"""What the chains of `Bayes` sample: minus the log-posterior, with the likelihood to a power."""

from collections.abc import Callable
from typing import TypeAlias

import jax
import jax.numpy as jnp

from iidlp.base import trees
from iidlp.base.types import Array, Hidden, Rate, Tree, Weights
from iidlp.inference.centring import Anchor, Terms, person_terms
from iidlp.inference.hamiltonian import Chains, Target
from iidlp.inference.surfaces import Coordinates
from iidlp.models import answers as answer_kinds
from iidlp.models.history import History
from iidlp.models.model import row_log_probability
from iidlp.models.panel import Layout, deal

_BLOCK_ROWS = 256

Targets: TypeAlias = Callable[[Rate, Chains], Target]
"""From the likelihood's power and where one chain stands, to what it samples."""


def independent_rows(coordinates: Coordinates, history: History) -> Targets:
    """For a model without deviations. A gradient costs what the answered rows cost."""
    scaling, (order, count) = coordinates.scaling, history.answered()
    size = min(_BLOCK_ROWS, history.capacity)
    position = jnp.arange(-(-history.capacity // size) * size).reshape(-1, size)
    contexts, designs, answers = history.rows(order.at[position].get(mode="clip"))
    table = jax.vmap(scaling.standardise)(contexts).mT, designs, answers, position < count

    def block(weights: Weights, number: Array) -> Array:
        features, designs, answers, live = trees.take(table, number)
        hidden = scaling.constrain(coordinates.outputs(weights, features))
        return jnp.sum(row_log_probability(scaling.behaviour, hidden, designs, answers), where=live)

    def value_and_gradient(power: Array, latents: Array) -> tuple[Array, Array]:
        weights, pull_back = jax.vjp(lambda z: coordinates.expand(z)[0], latents)

        def add(number: Array, total: Tree) -> Tree:
            return jax.tree.map(jnp.add, total, jax.value_and_grad(block)(weights, number))

        zeros = jnp.zeros(()), jax.tree.map(jnp.zeros_like, weights)
        value, slopes = jax.lax.fori_loop(0, (count + size - 1) // size, add, zeros)
        return latents @ latents / 2 - power * value, latents - power * pull_back(slopes)[0]

    # A loop whose length is known only at run time cannot be differentiated in reverse.
    potential = jax.custom_vjp(lambda power, latents: value_and_gradient(power, latents)[0])
    potential.defvjp(value_and_gradient, lambda gradient, weight: (None, weight * gradient))
    return lambda power, _: Target(
        lambda z: potential(power, z), lambda z, energy: (z, energy - z @ z / 2)
    )


def repeated_people(coordinates: Coordinates, history: History, layout: Layout) -> Targets:
    """For a model with deviations, which follow the W coordinates, person by person."""
    panel, size = trees.take(deal(history, layout), 0), coordinates.size
    features = coordinates.scaling.standardise(panel.context).T

    # One sharp choice cuts a person's posterior off at an edge, which is steep but leaves it wide.
    counts = panel.by_person(panel.live.sum(0), layout.people)
    listed = answer_kinds.count_answers(
        answer_kinds.probe(coordinates.model.behaviour, trees.take(history.design, 0))
    )

    def personal(vector: Array) -> Array:
        return vector[size:].reshape(layout.people, -1).T

    def population(position: Array) -> tuple[Hidden, Array]:
        weights, spreads = coordinates.expand(position[:size])
        return coordinates.outputs(weights, features), spreads[:, None]

    def target(power: Rate, chain: Chains) -> Target:
        sharpest = 1 + power * counts**2 / 8 if listed else None
        firmness = 1 - 1 / jnp.clip(personal(chain.curvature), 1, sharpest)
        anchor = Anchor(*population(chain.position), firmness)

        def terms(position: Array) -> Terms:
            return person_terms(
                coordinates, panel, anchor, *population(position), personal(position)
            )

        def potential(position: Array) -> Array:
            _, prior, likelihood = terms(position)
            return jnp.sum(position[:size] ** 2) / 2 - prior.sum() - power * likelihood.sum()

        def finish(position: Array, _: Array) -> tuple[Array, Array]:
            deviations, _, likelihood = terms(position)
            return position.at[size:].set(deviations.T.ravel()), -power * likelihood.sum()

        return Target(potential, finish)

    return target
