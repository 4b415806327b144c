"""A whole experiment: the design loop run against a world, and scored after every period."""

import functools
import warnings

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from iidlp.base import compiling, trees
from iidlp.base.status import raise_for_status
from iidlp.base.types import Array, Design, Key
from iidlp.design import loop
from iidlp.design.base import Policy
from iidlp.design.loop import State
from iidlp.design.method import Method
from iidlp.design.proposal import Diagnostics
from iidlp.design.questions import matches
from iidlp.inference.fitting import SamplingWarning
from iidlp.information.estimate import PerPerson
from iidlp.models.history import History, empty_history
from iidlp.population.model import Model
from iidlp.simulation.evaluation import Evaluator, EvaluatorFunction, Metrics, as_evaluator
from iidlp.simulation.world import Recorded, World

_INIT, _PROPOSE, _EVALUATE = range(3)


class Experiment(struct.PyTreeNode):
    """What a method collected, and how good it was. `run_experiment` returns one.

    Attributes:
        history: T N Q rows, masked where a question was not asked.
        candidates: The candidate that each row was shown [T, N Q], as in `Questions`.
        diagnostics: Each period's `Diagnostics` [T, ...].
        metrics: The evaluator's `Metrics` after each period [T], or None without one.
        status: The bits of every fault.

    >>> world = iidlp.simulate_setting(jax.random.key(0), "A", periods=3, test_size=100)
    >>> method = iidlp.get_method("MaxVar")
    >>> iidlp.run_experiment(jax.random.key(1), iidlp.Model(), method, world).candidates.shape
    (3, 50)
    """

    history: History
    candidates: Array
    diagnostics: Diagnostics
    metrics: Metrics | None
    status: Array


def run_experiment(
    key: Key,
    model: Model,
    method: Method | Policy,
    world: World,
    evaluator: Evaluator | EvaluatorFunction | None = None,
    *,
    questions: int = 1,
) -> Experiment:
    """Runs every period of `world` as one compiled program.

    It can be jitted, and vmapped over keys, worlds and a method's rates. Then it cannot raise:
    pass `Experiment.status` to `raise_for_status`.

    Args:
        key: Seeds the method and the evaluator. The world has its own noise.
        model: The model that the method fits.
        method: A `Method`, or a `Policy` that runs without a learner.
        world: Who arrives and answers. Respondents who return are not shown a candidate that they
            have answered, and are passed over once none is left.
        evaluator: Scores the history after each period. Without one there are no metrics.
        questions: Q, the questions per person.

    Returns:
        The history, and each period's picks, diagnostics and metrics.

    >>> world = iidlp.simulate_setting(jax.random.key(0), "A", periods=3, test_size=100)
    >>> method = iidlp.get_method("MaxVar")
    >>> run = iidlp.run_experiment(jax.random.key(1), iidlp.Model(), method, world)
    >>> int(run.history.size)
    150
    """
    scorer = None if evaluator is None else as_evaluator(evaluator)
    experiment = _run_experiment(key, model, Method.of(method), world, scorer, questions)
    raise_for_status(experiment.status)
    if trees.is_known(experiment.status):
        periods = np.flatnonzero(unmixed(experiment.diagnostics, experiment.metrics)) + 1
        if len(periods):
            message = f"a sampler failed its diagnostics in periods {periods.tolist()}"
            warnings.warn(message, SamplingWarning, stacklevel=2)
    return experiment


def unmixed(diagnostics: Diagnostics, metrics: Metrics | None) -> Array:
    """For each period, whether the method's sampler or the evaluator's failed its diagnostics."""
    failed = jnp.zeros(jnp.shape(diagnostics.stop), bool)
    fit = diagnostics.fit
    for source in (fit and fit.sampling, fit and fit.tempering, metrics):
        if source and source.reliable is not None:
            failed |= ~source.reliable
    return failed


@functools.partial(compiling.jit, static_argnames="questions")
def start(key: Key, model: Model, method: Method, world: World, questions: int = 1) -> State:
    """The state before period 1, with room for every answer of the experiment."""
    if world.candidates is None and world.space is not None:
        method = method.within(world.space)
    if method.chooser.searches and isinstance(world.respondents, Recorded):
        raise ValueError("a stream answers only its own candidates, so designs cannot be optimised")
    if world.contexts.ndim != 3 or questions < 1:
        raise ValueError("contexts must be [periods, people, features], and questions positive")
    periods = trees.length((world.contexts, world.candidates), "contexts and candidates")
    capacity = periods * world.contexts.shape[1] * questions
    history = empty_history(model, world.contexts[0, 0], world.example_design, capacity=capacity)
    return loop.init(jax.random.fold_in(key, _INIT), model, method, history)


@functools.partial(compiling.jit, static_argnames="questions")
def advance(
    key: Key, state: State, world: World, period: Array, questions: int = 1
) -> tuple[State, tuple[Array, Diagnostics]]:
    """Runs one period, counted from 0. Also returns its picks and diagnostics."""
    contexts, candidates, people = trees.take(
        (world.contexts, world.candidates, world.people), period
    )
    allowed = None
    if people is not None and candidates is not None and not state.method.chooser.searches:
        allowed = ~_answered(state.history, people, candidates)
    key = jax.random.fold_in(jax.random.fold_in(key, _PROPOSE), period)
    state, asked, diagnostics = loop.propose(
        key,
        state,
        contexts,
        candidates,
        people=people,
        questions=questions,
        allowed=allowed,
        outlook=world.outlook(period),
    )
    state = loop.observe(state, asked, world.answer(period, asked), mask=asked.wanted)
    state = state.replace(status=state.status | world.respondents.faults(asked))
    return state, (asked.candidate, diagnostics)


def _answered(history: History, people: Array, candidates: Design | PerPerson) -> Array:
    """Whether each of `people` [N] has answered each candidate [D, N]."""
    theirs = history.person[:, None] == people
    seats, known = theirs.argmax(1), theirs.any(1) & history.mask
    same = matches(candidates, history.design, seats) & known[:, None]
    return jnp.zeros((len(people), same.shape[1]), bool).at[seats].max(same).T


@functools.partial(compiling.jit, static_argnames="first")
def learning_curve(
    key: Key, evaluator: EvaluatorFunction, history: History, world: World, first: int = 1
) -> Metrics:
    """The metrics of a finished experiment's history after each period from `first` to T."""
    if (test := world.test) is None:
        raise ValueError("this world has no test set to evaluate on")
    keys = trees.numbered_keys(jax.random.fold_in(key, _EVALUATE), world.periods)
    sizes = history.capacity // world.periods * jnp.arange(1, world.periods + 1)
    keys, sizes = keys[first - 1 :], sizes[first - 1 :]
    return as_evaluator(evaluator).curve(keys, history, sizes, test)


@functools.partial(compiling.jit, static_argnames="questions")
def _run_experiment(
    key: Key,
    model: Model,
    method: Method,
    world: World,
    evaluator: Evaluator | None,
    questions: int,
) -> Experiment:
    def step(state: State, period: Array) -> tuple[State, tuple[Array, Diagnostics]]:
        return advance(key, state, world, period, questions)

    steps: tuple[Array, Diagnostics]
    state, steps = jax.lax.scan(
        step,
        start(key, model, method, world, questions),
        jnp.arange(world.periods),
    )
    metrics, status = None, state.status
    if evaluator is not None:
        metrics = learning_curve(key, evaluator, state.history, world)
        status |= jnp.bitwise_or.reduce(metrics.status)
    return Experiment(state.history, *steps, metrics, status)
