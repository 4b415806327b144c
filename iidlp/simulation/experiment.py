"""A whole experiment: the design loop run against a world, and scored after every period."""

import functools
import warnings

import jax
import jax.numpy as jnp
from flax import struct

from iidlp.base import compiling, trees
from iidlp.base.status import Status, flag, raise_for_status
from iidlp.base.types import Array, Key
from iidlp.design import loop
from iidlp.design.choosing import Diagnostics
from iidlp.design.loop import State
from iidlp.design.method import Method
from iidlp.inference.fitting import SamplingWarning
from iidlp.information.estimate import spread
from iidlp.models.history import History, empty_history
from iidlp.models.model import Model
from iidlp.simulation.evaluation import Evaluator, Metrics
from iidlp.simulation.world import Recorded, World

_INIT, _PROPOSE, _EVALUATE = range(3)


class Experiment(struct.PyTreeNode):
    """What a method collected, and how good it was."""

    history: History  # T N Q rows
    candidates: Array  # [T, N Q], the candidate that each row was shown
    diagnostics: Diagnostics  # [T, ...]
    metrics: Metrics | None  # [T]
    status: Array  # []


def run_experiment(
    key: Key,
    model: Model,
    method: Method,
    world: World,
    evaluator: Evaluator | None = None,
    *,
    questions: int = 1,
) -> Experiment:
    """Runs every period of `world` as one compiled program.

    It can be jitted, and vmapped over keys, worlds and a method's rates. Then it cannot raise:
    pass `Experiment.status` to `raise_for_status`.

    Args:
        key: Seeds the method and the evaluator. The world has its own noise.
        model: The model that the method fits.
        method: How designs are chosen.
        world: Who arrives and answers.
        evaluator: Scores the history after each period. Without one there are no metrics.
        questions: Q, the questions per person.

    >>> world = iidlp.simulate_setting(jax.random.key(0), "A", periods=3, test_size=100)
    >>> method = iidlp.get_method("MaxVar")
    >>> run = iidlp.run_experiment(jax.random.key(1), iidlp.Model(), method, world)
    >>> int(run.history.size)
    150
    """
    experiment = _run_experiment(key, model, method, world, trees.as_pytree(evaluator), questions)
    raise_for_status(experiment.status)
    if trees.is_known(experiment.status):
        periods = jnp.flatnonzero(unmixed(experiment.diagnostics, experiment.metrics)) + 1
        if len(periods):
            message = f"a Markov chain failed its diagnostics in periods {periods.tolist()}"
            warnings.warn(message, SamplingWarning, stacklevel=2)
    return experiment


def unmixed(diagnostics: Diagnostics, metrics: Metrics | None) -> Array:
    """For each period, whether the method's chains or the evaluator's failed their diagnostics."""
    failed = jnp.zeros(len(diagnostics.scores), bool)
    for source in (diagnostics.fit and diagnostics.fit.sampling, metrics):
        if source and source.reliable is not None:
            failed |= ~source.reliable
    return failed


@functools.partial(compiling.jit, static_argnames="questions")
def start(key: Key, model: Model, method: Method, world: World, questions: int = 1) -> State:
    """The state before period 1, with room for every answer of the experiment."""
    if method.search is not None and isinstance(world.respondents, Recorded):
        raise ValueError("a stream answers only its own candidates, so designs cannot be optimised")
    if world.contexts.ndim != 3 or questions < 1:
        raise ValueError("contexts must be [periods, people, features], and questions positive")
    periods = trees.length((world.contexts, world.candidates), "contexts and candidates")
    people = world.contexts.shape[1]
    context, design = (
        world.contexts[0, 0],
        trees.take(spread(trees.take(world.candidates, 0), 1), 0),
    )
    history = empty_history(model, context, design, capacity=periods * people * questions)
    state = loop.init(jax.random.fold_in(key, _INIT), model, method, history)
    # People with NaN for a parameter would still give answers.
    sound = trees.all_finite(getattr(world.respondents, "hidden", 0))
    return state.replace(status=state.status | flag(~sound, Status.NON_FINITE_INPUT))


@functools.partial(compiling.jit, static_argnames="questions")
def advance(
    key: Key, state: State, world: World, period: Array, questions: int = 1
) -> tuple[State, tuple[Array, Diagnostics]]:
    """Runs one period, counted from 0. Also returns its picks and diagnostics."""
    contexts, candidates = trees.take((world.contexts, world.candidates), period)
    key = jax.random.fold_in(jax.random.fold_in(key, _PROPOSE), period)
    state, asked, diagnostics = loop.propose(key, state, contexts, candidates, questions=questions)
    state = loop.observe(state, asked, world.answer(period, asked), mask=asked.wanted)
    return state, (asked.candidate, diagnostics)


@functools.partial(compiling.jit, static_argnames="first")
def learning_curve(
    key: Key, evaluator: Evaluator, history: History, world: World, first: int = 1
) -> Metrics:
    """The metrics of a finished experiment's history after each period from `first` to T."""
    if (test := world.test) is None:
        raise ValueError("this world has no test set to evaluate on")
    keys = trees.numbered_keys(jax.random.fold_in(key, _EVALUATE), world.periods)
    sizes = history.capacity // world.periods * jnp.arange(1, world.periods + 1)
    keys, sizes = keys[first - 1 :], sizes[first - 1 :]
    if hasattr(evaluator, "curve"):
        return evaluator.curve(keys, history, sizes, test)
    return jax.lax.map(lambda now: evaluator(now[0], history.prefix(now[1]), test), (keys, sizes))


@functools.partial(compiling.jit, static_argnames="questions")
def _run_experiment(
    key: Key,
    model: Model,
    method: Method,
    world: World,
    evaluator: Evaluator | None,
    questions: int,
) -> Experiment:
    state, (candidates, diagnostics) = jax.lax.scan(
        lambda state, period: advance(key, state, world, period, questions),
        start(key, model, method, world, questions),
        jnp.arange(world.periods),
    )
    metrics, status = None, state.status
    if evaluator is not None:
        metrics = learning_curve(key, evaluator, state.history, world)
        status |= jnp.bitwise_or.reduce(metrics.status)
    return Experiment(state.history, candidates, diagnostics, metrics, status)
