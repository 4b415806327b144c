"""Worlds whose truth is drawn from a prior, as those of a task or of a policy's rollouts are."""

import jax
import jax.numpy as jnp
from flax import struct

from iidlp.base import trees
from iidlp.base.types import Array, Design, Hidden, Key
from iidlp.design.search.space import Space
from iidlp.inference.posteriors import Posterior
from iidlp.information.estimate import repeated
from iidlp.models.history import person_numbers
from iidlp.population.base import EXAMPLE_DESIGNS, Population
from iidlp.population.model import Model
from iidlp.simulation.world import Simulated, TruthPrior, World


class ModelPrior(struct.PyTreeNode):
    """A model's own prior as a `TruthPrior`. Its truths have latents, and so a density."""

    model: Model
    population: Population

    def latents(self, key: Key) -> Array:
        """Those [W] of the truth that `key` draws."""
        return self.population.sample(jax.random.fold_in(key, 0), 1)[0]

    def __call__(self, key: Key, contexts: Array) -> Hidden:
        """The parameters [N, ...] of people with `contexts` under that truth."""
        draw = self.population.draw(self.latents(key))
        return draw.new_people(jax.random.fold_in(key, 1), contexts)


def unpeopled(
    model: Model,
    contexts: Array,
    candidates: Design | None,
    space: Space | None,
    people: Array | None,
) -> World:
    """A world that still lacks a prior and a truth."""
    nobody = Simulated(model.behaviour, {}, jax.random.key(0))
    return World(contexts, candidates, nobody, space=space, people=people)


def one_participant(
    model: Model, periods: int, candidates: Design | None, space: Space | None
) -> World:
    """`unpeopled` for one person without context, with `candidates` [D, ...] throughout."""
    offers = jax.tree.map(lambda leaf: leaf[None].repeat(periods, 0), candidates)
    return unpeopled(model, jnp.zeros((periods, 1, 0)), offers, space, jnp.zeros((periods, 1), int))


def stated(
    model: Model,
    periods: int | None,
    contexts: Array | None,
    candidates: Design | None,
    space: Space | None,
    people: Array | None,
) -> World:
    """`one_participant` or `unpeopled`, whichever a caller's arguments state. It checks them."""
    if (contexts is None) == (periods is None):
        raise ValueError("give either contexts [periods, people, features], or the periods")
    if periods is not None:
        if periods < 1:
            raise ValueError(f"periods must be positive, not {periods}")
        return one_participant(model, periods, candidates, space)
    if (contexts := trees.as_float(contexts)).ndim != 3 or 0 in contexts.shape[:2]:
        raise ValueError(f"contexts must be [periods, people, features], not {contexts.shape}")
    if people is not None and (people := person_numbers(people)).shape != contexts.shape[:2]:
        raise ValueError(f"people must have shape {contexts.shape[:2]}, not {people.shape}")
    return unpeopled(model, contexts, candidates, space, people)


def with_prior(world: World, model: Model, prior: TruthPrior | Posterior | None = None) -> World:
    """The world under `prior`, or the model's own in the units of its people and first designs."""
    if isinstance(prior, Posterior):
        if prior.count is not None:
            raise ValueError(f"the bounds need fresh draws, which {type(prior).__name__} lacks")
        prior = jax.tree_util.Partial(_from_posterior, model, prior)
    if prior is not None:
        return world.replace(prior=prior)
    designs = trees.take(world.example_design, None)  # which refuses a world with no designs
    if world.candidates is not None:
        designs = repeated(trees.take(world.candidates, 0), EXAMPLE_DESIGNS)
    elif world.space is not None:
        designs = world.space.sample(jax.random.key(0), EXAMPLE_DESIGNS)
    population = model.population(jax.lax.collapse(world.contexts, 0, 2), designs)
    return world.replace(prior=ModelPrior(model, jax.lax.stop_gradient(population)))


def peopled(key: Key, world: World) -> World:
    """The world with a truth from its prior."""
    truth_key, answer_key = jax.random.split(key)
    assert isinstance(world.respondents, Simulated)
    people = Simulated(world.respondents.behaviour, draw(truth_key, world), answer_key)
    latents = world.prior.latents(truth_key) if isinstance(world.prior, ModelPrior) else None
    return world.replace(respondents=people, latents=latents)


def draw(key: Key, world: World) -> Hidden:
    """The hidden parameters [T, N, ...] of the respondents, under a truth from the prior."""
    if world.prior is None:
        raise ValueError("sPCE and sNMC need a world with a prior over its truth")
    contexts, shape = jax.lax.collapse(world.contexts, 0, 2), world.contexts.shape[:2]
    hidden = world.prior(key, contexts)
    if world.people is not None:
        _, firsts, places = jnp.unique(
            world.people.ravel(), return_index=True, return_inverse=True, size=len(contexts)
        )
        hidden = trees.take(hidden, firsts[places])
    return jax.tree.map(lambda leaf: leaf.reshape(*shape, *leaf.shape[1:]), hidden)


def _from_posterior(model: Model, prior: Posterior, key: Key, contexts: Array) -> Hidden:
    key, index_key, people_key = jax.random.split(key, 3)
    # Random effects around stored draws are fresh too, and the index then picks one of those.
    index = jax.random.randint(index_key, (), 0, 2**16)
    return prior.population_draw(model, key, index).new_people(people_key, contexts)
