"""The experiments that a policy is trained on."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from iidlp.base import compiling, trees
from iidlp.base.trees import static
from iidlp.base.types import Array, Key, Scalar
from iidlp.design.search.space import Space
from iidlp.design.trained.coordinates import Coordinates, Standard
from iidlp.design.trained.network import Sizes
from iidlp.design.trained.policy import Signature, TrainedPolicy
from iidlp.inference.automatic import suits_particles
from iidlp.inference.posteriors import Posterior
from iidlp.models.history import History, empty_history
from iidlp.population.model import Model
from iidlp.simulation import truths
from iidlp.simulation.training import objective, rivals
from iidlp.simulation.training.rollouts import roll_out
from iidlp.simulation.truths import ModelPrior
from iidlp.simulation.world import TruthPrior, World

type Arrivals = Callable[[Key], Array]
"""Draws the contexts [T, N, F] of a whole experiment."""

_EXAMPLES = 512  # people, from whom the units of contexts and answers are taken


class Problem(struct.PyTreeNode):
    """A world without a truth, and how to draw what is random in it."""

    model: Model
    world: World
    arrivals: Arrivals | None
    examples: Array  # [M, F], contexts like those that arrive
    questions: int = static()

    @classmethod
    def of(
        cls,
        key: Key,
        model: Model,
        space: Space,
        periods: int | None,
        contexts: Array | Arrivals | None,
        people: Array | None,
        questions: int,
        prior: TruthPrior | Posterior | None,
    ) -> "Problem":
        """From the arguments of `train_policy`, which it checks."""
        if not (isinstance(model, Model) and isinstance(space, Space)):
            raise ValueError("training takes a key, a Model and a Space")
        if not isinstance(questions, int | np.integer) or questions < 1:
            raise ValueError(f"questions must be a positive integer, not {questions!r}")
        arrivals = trees.as_pytree(contexts) if callable(contexts) else None
        first = contexts(key) if callable(contexts) else contexts
        world = truths.stated(model, periods, first, None, space, people)
        if world.people is not None:
            numbers = np.unique(world.people, return_inverse=True)[1]
            world = world.replace(people=jnp.asarray(numbers.reshape(world.people.shape)))
        seen = world.contexts
        if arrivals is not None:
            keys = trees.numbered_keys(key, -(-_EXAMPLES // (world.periods * seen.shape[1])))
            seen = jax.lax.collapse(trees.as_float(jax.vmap(arrivals)(keys)), 0, 2)
        if not np.isfinite(np.asarray(seen)).all():
            raise ValueError("the contexts must be finite")
        world = world.replace(
            prior=truths.with_prior(world.replace(contexts=seen), model, prior).prior
        )
        return cls(model, world, arrivals, jax.lax.collapse(seen, 0, 2), questions)

    @property
    def history(self) -> History:
        """An empty one, in the shapes of its rows."""
        design = self.world.example_design
        return empty_history(self.model, self.examples[0], design, capacity=1)

    @property
    def allows_near_truth(self) -> bool:
        """Whether contrasts can be drawn near the truth, and are better for it."""
        listed = Signature.of(self.model, history := self.history).options is not None
        own = isinstance(self.world.prior, ModelPrior)
        return own and not listed and suits_particles(self.model, history)

    def untrained(self, key: Key, width: int) -> TrainedPolicy:
        """A policy for these experiments that has no weights yet."""
        world, signature = self.world, Signature.of(self.model, self.history)
        assert world.space is not None
        space_key, answer_key = jax.random.split(key)
        coordinates = Coordinates.of(space_key, world.space)
        answers = np.asarray(_answers(answer_key, self, coordinates, signature))
        if not np.isfinite(answers).all():
            raise ValueError("the behaviour's answers to some designs of the space are not finite")
        persons = 0 if world.people is None else len(np.unique(world.people))
        periods, cohort, features = world.contexts.shape
        sizes = Sizes(
            periods=periods,
            cohort=cohort,
            questions=self.questions,
            numbers=world.space.size,
            features=features,
            inputs=world.space.size + answers.shape[1] + features,
            width=width,
            personal=width > 0 and 1 < persons < periods * cohort,
        )
        standards = Standard.of(answers), Standard.of(self.examples)
        return TrainedPolicy({}, coordinates, *standards, sizes, signature)

    def terms(
        self,
        key: Key,
        policy: TrainedPolicy,
        rollouts: int,
        contrastive: int,
        near_truth: bool,
        clipping: Scalar,
    ) -> objective.Terms:
        """Simulates `rollouts` experiments, which share one draw of the arrivals."""
        arrival_key, truth_key, answer_key, rival_key = jax.random.split(key, 4)
        world, behaviour = self.world, self.model.behaviour
        if self.arrivals is not None:
            world = world.replace(contexts=trees.as_float(self.arrivals(arrival_key)))
        if not near_truth:
            truth, others = rivals.from_prior(truth_key, world, contrastive, rollouts)
            rows = roll_out(answer_key, policy, behaviour, world, truth, clipping)
            return objective.terms(behaviour, others, rows)
        assert isinstance(world.prior, ModelPrior)
        population = world.prior.population
        drawn = population.sample(truth_key, rollouts + int(rivals.PRIOR_SHARE * contrastive)).T
        latents, far = jnp.split(drawn, [rollouts], 1)
        truth = jax.vmap(lambda one: rivals.parameters(population, one), -1, -1)(latents)
        rows = roll_out(answer_key, policy, behaviour, world, trees.take(truth, None), clipping)
        others = rivals.near_truth(
            rival_key, behaviour, population, latents, far, rows, contrastive
        )
        return objective.terms(behaviour, others, rows)


@functools.partial(compiling.jit, static_argnames="signature")
def _answers(key: Key, problem: Problem, coordinates: Coordinates, signature: Signature) -> Array:
    """Answers [M, numbers] to random designs, each under a truth of its own."""
    world, examples = problem.world, problem.examples

    def one(key: Key, number: Array) -> Array:
        truth_key, design_key, answer_key = jax.random.split(key, 3)
        assert world.prior is not None
        hidden = trees.take(world.prior(truth_key, examples[number % len(examples)][None]), 0)
        place = jax.random.normal(design_key, coordinates.low.shape)
        design = coordinates.design(place, world.example_design)
        return signature.numbers(problem.model.behaviour(hidden, design).sample(seed=answer_key))

    return jax.vmap(one)(trees.numbered_keys(key, _EXAMPLES), jnp.arange(_EXAMPLES))
