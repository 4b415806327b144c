"""Simulated cohorts, and the latents that stand behind them.

Throughout this package the draws of latents and of answers' numbers run along the last axis.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import distrax
import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jax.typing import ArrayLike

from iidlp.base import blocks, trees
from iidlp.base.types import Answer, Array, Design, Hidden, Key, Tree, Weights
from iidlp.inference.posteriors import Posterior, Unconditioned
from iidlp.inference.weight_space.distributions import Gaussian, MeanField
from iidlp.information import estimate
from iidlp.information.estimate import PerPerson
from iidlp.models import answers as answer_kinds
from iidlp.models.behaviour import Behaviour
from iidlp.models.history import as_contexts
from iidlp.models.likelihood import row_log_probability
from iidlp.population.base import Population, PopulationDraw
from iidlp.population.model import Model, NetworkAt

_KEPT_BYTES = 2**27
_LEAST_DRAWS = 2**11
_DRAWS, _CHEAP_DRAWS = 2**15, 2**17  # The second serves if the answers have one or two numbers.


class Pool(NamedTuple):
    """S simulated cohorts, whose parameters and noise are the same for every design."""

    behaviour: Behaviour
    sources: Tree  # [S, ...]
    hidden: Callable[[Tree], Hidden]  # from one of the sources to the parameters [N, ...]
    keys: Key  # [S, N]
    item_bytes: int

    @classmethod
    def of(
        cls, key: Key, behaviour: Behaviour, sources: Tree, hidden: Callable[[Tree], Hidden]
    ) -> "Pool":
        """It keeps the parameters if they are small enough, and else finds them for each use."""
        shapes = jax.eval_shape(jax.vmap(hidden), sources)
        count, people = estimate.cohort_shape(shapes)
        item_bytes = 4 * trees.nbytes((shapes, sources)) // count + 256 * people
        if trees.nbytes(shapes) <= _KEPT_BYTES:
            sources, hidden = blocks.map_blocks(hidden, sources, item_bytes, None), lambda own: own
        return cls(behaviour, sources, hidden, jax.random.split(key, (count, people)), item_bytes)

    def simulate(self, designs: Design) -> Answer:
        """Answers [S, N, ...] to designs [N, ...]. It calls no likelihood."""

        def answer(key: Key, hidden: Hidden, design: Design) -> Answer:
            return self.behaviour(hidden, design).sample(seed=key)

        def answers(item: tuple[Key, Tree]) -> Answer:
            return jax.vmap(answer)(item[0], self.hidden(item[1]), designs)

        return blocks.map_blocks(answers, (self.keys, self.sources), self.item_bytes, None)

    def log_likelihoods(self, designs: Design, answers: Answer, rows: slice) -> Array:
        """Log p of some cohorts' own answers."""

        def one(item: tuple[Tree, Answer]) -> Array:
            return _log_likelihood(self.behaviour, self.hidden(item[0]), designs, item[1])

        items = trees.take((self.sources, answers), rows)
        return blocks.map_blocks(one, items, self.item_bytes, None)


class Cohort(NamedTuple):
    """N new respondents, as a function of W latents: the population's, then their own effects."""

    behaviour: Behaviour
    population: Population
    contexts: Array

    @classmethod
    def of(cls, model: Model, posterior: Posterior, contexts: Array) -> "Cohort":
        """The people with `contexts` [N, F], under a posterior that has a density."""
        return cls(model.behaviour, _as_population(posterior, model), contexts)

    @property
    def size(self) -> int:
        """W."""
        return self.population.size + len(self.population.effects.outputs) * len(self.contexts)

    def sample(self, key: Key, count: int) -> tuple[Array, Pool]:
        """Independent latents [W, S], and the cohorts that they give."""
        key, scores_key, answer_key = jax.random.split(key, 3)
        scores = jax.random.normal(scores_key, (count, self.size - self.population.size))
        latents = jnp.hstack([self.population.sample(key, count), scores])
        return latents.T, Pool.of(answer_key, self.behaviour, latents, self.hidden)

    def log_prior(self, latents: Array) -> Array:
        """The log-density [S] of latents [W, S]."""
        if self.population.standard_normal:
            return log_normal(latents)
        own, scores = jnp.split(latents, [self.population.size])
        return jax.vmap(self.population.log_prob, 1)(own) + log_normal(scores)

    def log_likelihood(self, latents: Array, designs: Design, answers: Answer) -> Array:
        """Log p [S] of answers [S, N, ...] to designs [N, ...], under latents [W, S]."""
        each = jax.vmap(functools.partial(_log_likelihood, self.behaviour), (0, None, 0))
        return each(jax.vmap(self.hidden)(latents.T), designs, answers)

    def hidden(self, latents: Array) -> Hidden:
        """The people's parameters [N, ...] at latents [W]."""
        own, scores = jnp.split(latents, [self.population.size])
        effects = scores.reshape(-1, len(self.contexts)) if scores.size else None
        return self.population.draw(own)(self.contexts, effects)


def people_of(contexts: ArrayLike | None, designs: Design | PerPerson) -> Array:
    """Contexts [N, F]. Without any there is one person, or one for each of a `PerPerson`."""
    trees.length(designs, "designs")
    rows = trees.take(designs.designs, 0) if isinstance(designs, PerPerson) else None
    return as_contexts(contexts, rows)


def draw_count(
    draws: int | None, behaviour: Behaviour, designs: Design | PerPerson, people: int
) -> int:
    """S: a power of two, so that it divides into blocks."""
    if draws is not None:
        if draws < _LEAST_DRAWS:
            raise ValueError(f"fitting a bound takes at least {_LEAST_DRAWS} draws, not {draws}")
        return blocks.doubled(draws, _LEAST_DRAWS)

    def one_answer() -> Answer:
        return _example(behaviour, designs, people).sample(seed=jax.random.key(0))

    numbers = sum(leaf.size for leaf in jax.tree.leaves(jax.eval_shape(one_answer)))
    return _CHEAP_DRAWS if people * numbers <= 2 else _DRAWS


def options_of(behaviour: Behaviour, designs: Design | PerPerson, people: int) -> int | None:
    """K if the answers are choices among that many options."""
    return answer_kinds.count_answers(_example(behaviour, designs, people))


def _example(
    behaviour: Behaviour, designs: Design | PerPerson, people: int
) -> distrax.Distribution:
    design = trees.take(estimate.for_each_person(trees.take(designs, 0), people), 0)
    return answer_kinds.probe(behaviour, design)


def _log_likelihood(
    behaviour: Behaviour, hidden: Hidden, designs: Design, answers: Answer
) -> Array:
    return blocks.sum_axis(row_log_probability(behaviour, hidden, designs, answers), 0)


def log_normal(values: Array) -> Array:
    """The standard normal log-density of vectors [..., size, S]."""
    return (
        -(blocks.sum_axis(values**2, values.ndim - 2) + values.shape[-2] * math.log(2 * math.pi))
        / 2
    )


class _NormalWeights(Population):
    """A normal posterior over a network's weights, in coordinates where it is standard."""

    model: Model
    mean: Weights
    factor: Array  # [W, W], or the diagonal [W]

    @property
    def weight_count(self) -> int:
        return len(self.factor)

    def draw(self, latents: Array) -> PopulationDraw:
        mean, unravel = ravel_pytree(self.mean)
        offset = self.factor * latents if self.factor.ndim == 1 else self.factor @ latents
        return NetworkAt(self.model, unravel(mean + offset))


@functools.singledispatch
def _as_population(posterior: Posterior, model: Model) -> Population:
    raise ValueError(
        f"this bound needs a density, and {type(posterior).__name__} has none: give it "
        "prior_of(model), a MeanField or a Gaussian. Pilot.of(fit) makes a normal prior of a fit"
    )


@_as_population.register
def _(posterior: Unconditioned, model: Model) -> Population:
    return posterior.population


@_as_population.register
def _(posterior: MeanField, model: Model) -> Population:
    return _NormalWeights(model, posterior.mean, ravel_pytree(posterior.scale)[0])


@_as_population.register
def _(posterior: Gaussian, model: Model) -> Population:
    return _NormalWeights(model, posterior.mean, posterior.factor)
