"""Bounds on the information that a whole policy gathers: sPCE and sNMC (Foster et al., 2021)."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp

from iidlp.base import blocks, compiling, trees
from iidlp.base.status import raise_for_status
from iidlp.base.types import Array, Design, Hidden, Key
from iidlp.design.base import Policy
from iidlp.design.method import Method
from iidlp.design.search.space import Space
from iidlp.inference.posteriors import Posterior, prior_of
from iidlp.information import nested
from iidlp.information.estimate import Bounds, repeated
from iidlp.models import answers
from iidlp.models.history import History, person_numbers
from iidlp.models.likelihood import log_mean, row_log_probability
from iidlp.population.base import EXAMPLE_DESIGNS
from iidlp.population.model import Model
from iidlp.simulation.experiment import run_experiment
from iidlp.simulation.world import Simulated, TruthPrior, World


def score_policy(
    key: Key,
    model: Model,
    method: Method | Policy,
    prior: TruthPrior | Posterior | None = None,
    contexts: Array | None = None,
    candidates: Design | None = None,
    *,
    periods: int | None = None,
    space: Space | None = None,
    people: Array | None = None,
    rollouts: int = 100,
    contrastive: int = 1000,
    questions: int = 1,
) -> Bounds:
    """Bounds on the total expected information gain of running `method` for 1 to T periods.

    They are the sequential prior contrastive estimate (sPCE) and the sequential nested Monte Carlo
    estimate (sNMC) of Foster et al. (2021). Each rollout draws a truth from `prior`, runs the
    method against it, and compares the history's likelihood under that truth with its likelihood
    under L others. sPCE cannot exceed log(L + 1), which a few hundred answers reach: look at
    `saturated`.

    Both are differentiable in the candidates and in a policy's own parameters: through the answers
    if those are continuous, and by the score function otherwise. Which candidate is picked is held
    fixed.

    Args:
        key: Seeds everything.
        model: The model that the method fits. People answer by its behaviour.
        method: A `Method`, or a `Policy` that runs without a learner.
        prior: What truths are drawn from: by default the model's own prior. Otherwise a posterior
            with fresh draws, or `prior(key, contexts)`, which draws one truth and returns those
            people's hidden parameters.
        contexts: Who arrives [T, N, F], or None for a model without context.
        candidates: What can be asked in each period [T, D, ...].
        periods: T, in place of `contexts`. One person then answers throughout, and `candidates`
            [D, ...] are on offer in every period.
        space: Without candidates, a `Space` whose bounds have the shape of one design.
        people: The respondents' numbers [T, N], if they return. Each keeps the parameters of their
            first period.
        rollouts: How many experiments to average.
        contrastive: L.
        questions: Q, the questions per person.

    Returns:
        `lower` is sPCE and `upper` is sNMC, each an `Estimate` [T].

    >>> sure = iidlp.posted_price.fix(sharpness=1000.0)
    >>> model = iidlp.Model(sure, prior={"valuation": distrax.Uniform(0.0, 10.0)})
    >>> lower, upper = iidlp.score_policy(
    ...     jax.random.key(0), model, iidlp.get_method("Random"), candidates=[5.0], periods=1
    ... )
    >>> round(float(lower.value[0]), 1)  # One answer tells which half holds the valuation.
    0.7
    """
    if min(rollouts, contrastive) < 1:
        raise ValueError(f"rollouts and contrastive must be positive: {rollouts}, {contrastive}")
    if (contexts is None) == (periods is None):
        raise ValueError("give either contexts [periods, people, features], or the periods")
    candidates = trees.as_arrays(candidates)
    if periods is not None:
        contexts, people = jnp.zeros((periods, 1, 0)), jnp.zeros((periods, 1), int)
        candidates = jax.tree.map(lambda leaf: leaf[None].repeat(periods, 0), candidates)
    contexts = trees.as_float(contexts)
    if contexts.ndim != 3:
        raise ValueError(f"contexts must be [periods, people, features], not {contexts.shape}")
    if people is not None and (people := person_numbers(people)).shape != contexts.shape[:2]:
        raise ValueError(f"people must have shape {contexts.shape[:2]}, not {people.shape}")
    nobody = Simulated(model.behaviour, {}, key)
    world = World(contexts, candidates, nobody, space=space, people=people)
    world = world.replace(prior=_sampler(model, prior or _own_prior(model, world)))
    bounds, status = _score(key, model, Method.of(method), world, rollouts, contrastive, questions)
    raise_for_status(status)
    return bounds


@functools.partial(compiling.jit, static_argnames="contrastive")
def history_bounds(key: Key, world: World, history: History, contrastive: int) -> Bounds:
    """One experiment's terms of sPCE and sNMC [T], against other truths from the world's prior."""
    own, marginal = _contrast(key, world, history, contrastive)
    return nested.contrastive_bounds(own[:, None], marginal[:, None], contrastive)


def _own_prior(model: Model, world: World) -> Posterior:
    """The model's prior, in the units of the world's people and first designs."""
    designs = trees.take(world.example_design, None)
    if world.candidates is not None:
        designs = repeated(trees.take(world.candidates, 0), EXAMPLE_DESIGNS)
    return jax.lax.stop_gradient(prior_of(model, jax.lax.collapse(world.contexts, 0, 2), designs))


def _sampler(model: Model, prior: TruthPrior | Posterior) -> TruthPrior:
    if not isinstance(prior, Posterior):
        return prior
    if prior.count is not None:
        raise ValueError(f"the bounds need fresh draws, which {type(prior).__name__} lacks")
    return jax.tree_util.Partial(_truth, model, prior)


def _truth(model: Model, prior: Posterior, key: Key, contexts: Array) -> Hidden:
    key, index_key, people_key = jax.random.split(key, 3)
    # Random effects around stored draws are fresh too, and the index then picks one of those.
    index = jax.random.randint(index_key, (), 0, 2**16)
    return prior.population_draw(model, key, index).new_people(people_key, contexts)


@functools.partial(compiling.jit, static_argnames=("rollouts", "contrastive", "questions"))
def _score(
    key: Key,
    model: Model,
    method: Method,
    unpeopled: World,
    rollouts: int,
    contrastive: int,
    questions: int,
) -> tuple[Bounds, Array]:
    def rollout(key: Key) -> tuple[Array, Array, Array]:
        truth_key, answer_key, method_key, rival_key = jax.random.split(key, 4)
        hidden = _truths(unpeopled)(truth_key)
        world = unpeopled.replace(respondents=Simulated(model.behaviour, hidden, answer_key))
        run = run_experiment(method_key, model, method, world, questions=questions)
        return *_contrast(rival_key, world, run.history, contrastive), run.status

    own, marginal, status = blocks.map_loops(rollout, trees.numbered_keys(key, rollouts))
    has_paths = answers.has_paths(answers.probe(model.behaviour, unpeopled.example_design))
    score = None if has_paths else (own - jax.lax.stop_gradient(own)).T
    return nested.contrastive_bounds(own.T, marginal.T, contrastive, score), status


def _truths(world: World) -> Callable[[Key], Hidden]:
    """A sampler of the hidden parameters [T, N, ...] of the world's respondents, from its prior."""
    if (prior := world.prior) is None:
        raise ValueError("sPCE and sNMC need a world with a prior over its truth")
    contexts, shape = jax.lax.collapse(world.contexts, 0, 2), world.contexts.shape[:2]
    rows: slice | Array = slice(None)
    if world.people is not None:
        _, firsts, places = jnp.unique(
            world.people.ravel(), return_index=True, return_inverse=True, size=len(contexts)
        )
        rows = firsts[places]

    def draw(key: Key) -> Hidden:
        hidden = trees.take(prior(key, contexts), rows)
        return jax.tree.map(lambda leaf: leaf.reshape(*shape, *leaf.shape[1:]), hidden)

    return draw


def _contrast(key: Key, world: World, history: History, count: int) -> tuple[Array, Array]:
    """The log-likelihood [T] of the history so far under the truth, and its log-marginal [T]."""
    people, draw = world.respondents, _truths(world)
    if not isinstance(people, Simulated):
        raise ValueError("sPCE and sNMC need a simulated world")
    each = history.capacity // (world.periods * world.contexts.shape[1])

    def so_far(hidden: Hidden) -> Array:
        rows = jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2).repeat(each, 0), hidden)
        logs = row_log_probability(people.behaviour, rows, history.design, history.answer)
        return jnp.where(history.mask, logs, 0).reshape(world.periods, -1).sum(1).cumsum()

    keys, item_bytes = trees.numbered_keys(key, count), 16 * trees.nbytes(world.contexts) + 2**16
    rivals = blocks.map_blocks(lambda key: so_far(draw(key)), keys, item_bytes, None)
    return so_far(people.hidden), jax.vmap(log_mean, 1)(rivals)
