"""What the chains of `Bayes` sample: minus the log-posterior, with the likelihood to a power."""

from collections.abc import Callable
from typing import TypeAlias

import jax
import jax.numpy as jnp

from iidlp.base import trees
from iidlp.base.types import Array, Scalar, Tree
from iidlp.inference.mcmc.hamiltonian import Chains, Density
from iidlp.inference.target import Target
from iidlp.models import answers as answer_kinds
from iidlp.models.likelihood import BLOCK_ROWS, row_log_probability
from iidlp.models.panel import Layout, arrange
from iidlp.population.effects.centring import Anchor, Terms, person_terms

Tempered: TypeAlias = Callable[[Scalar, Chains], Density]
"""From the likelihood's power and where one chain stands, to what it samples."""


def independent_rows(target: Target) -> Tempered:
    """For a model without random effects. A gradient costs what the answered rows cost."""
    population, history = target.population, target.history
    (order, count), size = history.answered(), min(BLOCK_ROWS, history.capacity)
    position = jnp.arange(-(-history.capacity // size) * size).reshape(-1, size)
    contexts, designs, answers = history.rows(order.at[position].get(mode="clip"))
    table = jax.vmap(population.features)(contexts), designs, answers, position < count

    def block(weights: Tree, number: Array) -> Array:
        features, designs, answers, live = trees.take(table, number)
        hidden = population.constrain(population.outputs(weights, features))
        return row_log_probability(target.model.behaviour, hidden, designs, answers).sum(where=live)

    def value_and_gradient(latents: Array) -> tuple[Array, Array]:
        weights, pull_back = jax.vjp(lambda z: population.expand(z).weights, latents)

        def add(number: Array, total: Tree) -> Tree:
            return jax.tree.map(jnp.add, total, jax.value_and_grad(block)(weights, number))

        zeros = jnp.zeros(()), jax.tree.map(jnp.zeros_like, weights)
        value, slopes = jax.lax.fori_loop(0, (count + size - 1) // size, add, zeros)
        return value, pull_back(slopes)[0]

    # A loop whose length is known only at run time cannot be differentiated in reverse.
    log_likelihood = jax.custom_vjp(lambda latents: value_and_gradient(latents)[0])
    log_likelihood.defvjp(value_and_gradient, lambda gradient, weight: (weight * gradient,))
    return lambda power, _: Density(
        potential=lambda z: -population.log_prob(z) - power * log_likelihood(z),
        finish=lambda z, energy: (z, energy + population.log_prob(z)),
    )


def repeated_people(target: Target, layout: Layout) -> Tempered:
    """For a model with random effects, which follow the W latents, person by person."""
    population, behaviour = target.population, target.model.behaviour
    panel, size = trees.take(arrange(target.history, layout), 0), population.size
    features = population.features(panel.context)

    # One sharp choice cuts a person's posterior off at an edge, which is steep but leaves it wide.
    counts = panel.by_person(panel.live.sum(0), layout.people)
    example = answer_kinds.probe(behaviour, trees.take(target.history.design, 0))

    def personal(vector: Array) -> Array:
        return vector[size:].reshape(layout.people, -1).T

    def shared(position: Array) -> tuple[Array, Array]:
        weights, covariance = population.expand(position[:size])
        return population.outputs(weights, features), covariance[:, None]

    def density(power: Scalar, chain: Chains) -> Density:
        sharpest = 1 + power * counts**2 / 8 if answer_kinds.count_answers(example) else None
        centredness = 1 - 1 / jnp.clip(personal(chain.curvature), 1, sharpest)
        anchor = Anchor(*shared(chain.position), centredness)

        def terms(position: Array) -> Terms:
            own = personal(position)
            return person_terms(behaviour, population, panel, anchor, *shared(position), own)

        def potential(position: Array) -> Array:
            _, prior, likelihood = terms(position)
            return -population.log_prob(position[:size]) - prior.sum() - power * likelihood.sum()

        def finish(position: Array, _: Array) -> tuple[Array, Array]:
            scores, _, likelihood = terms(position)
            return position.at[size:].set(scores.T.ravel()), -power * likelihood.sum()

        return Density(potential, finish)

    return density
