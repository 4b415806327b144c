"""The one loop: `propose` questions, then `observe` their answers.

Called from Python, these functions raise `StatusError` on a fault and the caller's state stays as
it was. Under `jit`, `vmap` or `scan` they cannot raise, and record the fault in `State.status`.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from iidlp.base import compiling, trees
from iidlp.base.status import Status, flag, raise_for_status
from iidlp.base.types import Answer, Array, Design, Key, Tree
from iidlp.design import inputs, padding
from iidlp.design.base import Policy
from iidlp.design.method import Method
from iidlp.design.outlook import Outlook
from iidlp.design.padding import Sizes
from iidlp.design.period import Period
from iidlp.design.proposal import Diagnostics, choose
from iidlp.design.questions import FAILED, Questions
from iidlp.inference.base import Feature, Fit, FitInfo, Learner
from iidlp.inference.fitting import first_reliable, warn_for_sampling
from iidlp.inference.posteriors import NoPosterior
from iidlp.inference.target import Target
from iidlp.information.estimate import PerPerson, repeated
from iidlp.models import answers as answer_kinds
from iidlp.models.history import History, check_history, make_history
from iidlp.population.base import EXAMPLE_DESIGNS, Examples
from iidlp.population.model import Model


class State(struct.PyTreeNode):
    """A study between two calls. It is a pytree, and no call changes it in place.

    Attributes:
        model: The model.
        method: The method.
        history: The answers so far.
        fit: The fit as of the last `propose` or `refit`.
        next_person: The number that the next unnamed respondent gets.
        asked: How many questions have been put, answered or not.
        stopped: Whether the stopping rule or the policy has ended the study.
        status: The bits of every fault so far.
        policy_state: The policy's own state, or None.

    >>> model = iidlp.Model(iidlp.posted_price)
    >>> pilot = iidlp.make_history(None, [5.0, 9.0], [1, 0])
    >>> int(iidlp.init(jax.random.key(0), model, iidlp.get_method("Random"), pilot).asked)
    2
    """

    model: Model
    method: Method
    history: History
    fit: Fit
    next_person: Array
    asked: Array
    stopped: Array
    status: Array
    policy_state: Tree = None


def init(
    key: Key, model: Model, method: Method | Policy, history: History, *, fit: Fit | None = None
) -> State:
    """Starts a study.

    Args:
        key: Seeds the learner's and the policy's first states.
        model: The model.
        method: A `Method`, or a `Policy` that runs without a learner.
        history: An `empty_history`, or one that holds earlier answers.
        fit: An earlier fit. A learner goes on from it. A method without a learner, such as one
            from `Method.without_learner`, uses it throughout: `Fit(posterior)` will do.

    Returns:
        The state to pass to `propose`.

    Raises:
        ValueError: If the method needs a posterior that it lacks, or must enumerate answers that
            cannot be enumerated.

    >>> model = iidlp.Model(iidlp.posted_price)
    >>> history = iidlp.empty_history(model, design=0.0)
    >>> int(iidlp.init(jax.random.key(0), model, iidlp.get_method("Random"), history).history.size)
    0
    """
    if not (isinstance(model, Model) and isinstance(method, Method | Policy)):
        raise ValueError("init takes a key, a Model, a Method or a Policy, and a history")
    method = Method.of(method)
    if method.inference is None:
        source = "the given fit" if fit else "a method without inference or a given fit"
        method.require(Feature.of(fit.posterior) if fit else Feature.NONE, source)
    state = _init(key, model, method, history, fit)
    raise_for_status(state.status)
    return state


def propose(
    key: Key,
    state: State,
    contexts: Array | None = None,
    candidates: Design | PerPerson | None = None,
    *,
    people: Array | None = None,
    questions: int = 1,
    pending: Questions | None = None,
    allowed: Array | None = None,
    refit: bool = True,
    outlook: Outlook | None = None,
) -> tuple[State, Questions, Diagnostics]:
    """Refits the model to the history, and lets the policy choose the next questions.

    Called from Python with built-in parts, it pads the cohort, the candidates and `pending` to
    sizes that recur, so that a new size seldom compiles. Padding changes no score or pick.

    Args:
        key: Seeds the fit and the policy.
        state: From `init`, `propose` or `observe`.
        contexts: The respondents who have arrived [N, F]. Without contexts it is None, and there is
            one respondent, or one for each of `people`.
        candidates: The designs on offer [D, ...], or a `PerPerson` of [D, N, ...]. If the
            method searches for designs, these are examples of those whose answers matter. A policy
            that makes its own designs needs none.
        people: An integer naming each respondent [N]. By default they are all new.
        questions: Q, how many different designs to show each respondent.
        pending: Earlier questions whose answers are still to come. `auto` asks around them.
        allowed: [D, N], false where a person must not get a candidate, such as one that they have
            seen. A row that would give them one, or repeat another row, is not `wanted`.
        refit: Whether to fit first. Otherwise `state.fit` stands, and only respondents' random
            effects follow their answers.
        outlook: What is known of later periods and of the model's use, for a policy that looks
            ahead, such as `Lookahead`.

    Returns:
        The next state, the N Q rows of `Questions`, and `Diagnostics`.

    >>> key, model = jax.random.key(0), iidlp.Model(iidlp.posted_price)
    >>> method = iidlp.Method(None, lambda key, period: -period.candidates)
    >>> state = iidlp.init(key, model, method, iidlp.empty_history(model, design=0.0))
    >>> state, questions, _ = iidlp.propose(key, state, candidates=[5.0, 9.0])
    >>> questions.design.tolist()
    [5.0]
    """
    model, method, history = state.model, state.method, state.history
    known = trees.is_known((key, state, contexts, candidates, people, pending, allowed, outlook))
    cohort = inputs.Inputs(contexts, candidates, people, pending or None, allowed)
    cohort = cohort.converted(state.next_person, known)
    searches = method.chooser.searches
    cohort.check(history, questions, searches)
    if not isinstance(outlook := Outlook() if outlook is None else outlook, Outlook):
        raise ValueError(f"outlook must be an Outlook, not {type(outlook).__name__}")
    outlook = outlook.checked(history.context.shape[1])
    arrived, listed, waiting = cohort.sizes
    sizes = None
    # Too many questions for the candidates must be refused, which padding would hide.
    if (
        known
        and questions <= (listed or questions)
        and all(part.handles_padding for part in method.parts)
    ):
        cohort, sizes = cohort.padded(searches), Sizes(arrived, listed, waiting)

    fit_key, key = _split(key)
    status: Array | np.int32
    fit, info, status = state.fit, None, np.int32(0)
    if refit and method.inference is not None:
        # The fit is compiled apart, so that a cohort of a new size does not compile it again.
        seen = history, _examples(history, cohort.contexts, cohort.candidates, sizes)
        if method.policy is None and not known:
            seen = jax.lax.stop_gradient(
                seen
            )  # None passes through scores, and a fit may have none.
        fit, info, status = _update(fit_key, model, method.inference, fit, *seen)
    period = Period(
        model,
        method.inference,
        fit,
        history,
        questions=questions,
        asked=state.asked,
        sizes=sizes,
        outlook=outlook,
        budget=None if method.stopping is None else method.stopping.budget,
        **cohort.numbered()._asdict(),
    )
    before = _Progress(
        state.next_person, state.asked, state.stopped, state.status, state.policy_state
    )
    progress, rows, diagnostics, status = _ask(key, method, period, before, status)
    raise_for_status(status)
    warn_for_sampling(info)
    if sizes is not None:
        rows = padding.cut(rows, arrived * questions)
        scores, estimate = padding.cut(
            (diagnostics.scores, diagnostics.estimate), None if searches else listed, arrived
        )
        diagnostics = diagnostics.replace(scores=scores, estimate=estimate)
    return state.replace(fit=fit, **progress._asdict()), rows, diagnostics.replace(fit=info)


def refit(key: Key, state: State) -> State:
    """Fits all the answers as thoroughly as `fit` does, for intervals and predictions.

    The fits inside `propose` are short, and serve to choose designs.

    Args:
        key: Seeds the fit.
        state: The latest state. Its method must have a learner.

    Returns:
        The same state with the new fit.

    >>> key, model = jax.random.key(0), iidlp.Model(iidlp.posted_price)
    >>> method = iidlp.get_method("Random").replace(inference=iidlp.MaximumLikelihood(max_epochs=2))
    >>> pilot = iidlp.make_history(jnp.zeros((8, 1)), jnp.arange(8.0), jnp.arange(8) < 4)
    >>> posterior = iidlp.refit(key, iidlp.init(key, model, method, pilot)).fit.posterior
    """
    if state.method.inference is None:
        raise ValueError("this method fits no model: call iidlp.fit on state.history")
    if trees.is_known(state.history) and not np.asarray(state.history.mask).any():
        return state
    fit, info = first_reliable(key, state.model, state.method.inference, state.history, state.fit)
    warn_for_sampling(info)
    return state.replace(fit=fit, status=state.status | info.status)


def observe(
    state: State, questions: Questions, answers: Answer, *, mask: Array | None = None
) -> State:
    """Adds answered questions to the history: all of the rows, or after a fault none.

    Pass any subset of any earlier proposals, each answer once. From Python a full history
    doubles its capacity; in compiled code it reports `Status.OVERFLOW`.

    Args:
        state: The latest state.
        questions: R rows from `propose`.
        answers: [R, ...].
        mask: [R], false where the answer is missing.

    Returns:
        The state with the longer history.

    >>> key, model = jax.random.key(0), iidlp.Model(iidlp.posted_price)
    >>> method = iidlp.get_method("Random")
    >>> state = iidlp.init(key, model, method, iidlp.empty_history(model, jnp.zeros(1), 0.0))
    >>> state, questions, _ = iidlp.propose(key, state, jnp.zeros((3, 1)), [5.0, 9.0])
    >>> int(iidlp.observe(state, questions[:2], [1, 0]).history.size)
    2
    """
    if (count := len(questions)) == 0:
        return state
    history, rows = (
        state.history,
        (questions, answers, np.ones(count, bool) if mask is None else mask),
    )
    if trees.is_known((history, rows)):
        if (needed := int(history.size) + count) > history.capacity:
            history = history.grow(max(needed, 2 * history.capacity))
        rows = padding.on_host(rows)
        trees.length(rows, "people, contexts, designs, answers and mask")
        rows = padding.pad(rows, padding.row_bucket(count), mode="constant")
    else:
        rows = trees.as_arrays(rows)
    history, status, faults = _record(state.model, history, rows, count, state.status)
    raise_for_status(status)
    return state.replace(history=history, status=faults)


@compiling.light
def _split(key: Key) -> tuple[Key, ...]:
    return tuple(jax.random.split(key))


@compiling.light
def _init(key: Key, model: Model, method: Method, history: History, fit: Fit | None) -> State:
    if method.chooser.enumerates:
        answer_kinds.require_enumerable(
            answer_kinds.probe(model.behaviour, trees.take(history.design, 0))
        )
    if fit is None:
        learner = method.inference
        fit = learner.init(key, Target.of(model, history)) if learner else Fit(NoPosterior())
    filled = jnp.arange(history.capacity) < history.size
    next_person = jnp.max(history.person, where=filled, initial=-1) + 1
    status = check_history(model.behaviour, history)
    policy_state = method.chooser.init(jax.random.fold_in(key, 1), model, history)
    # Python numbers would come back from `propose` typed, and compile it again.
    method, policy_state = jax.tree.map(
        lambda leaf: jnp.asarray(leaf, jnp.result_type(leaf)), (method, policy_state)
    )
    asked, stopped = history.size.astype(jnp.int32), jnp.array(False)
    return State(model, method, history, fit, next_person, asked, stopped, status, policy_state)


@compiling.jit
def _update(
    key: Key, model: Model, learner: Learner, fit: Fit, history: History, examples: Examples
) -> tuple[Fit, FitInfo, Array]:
    fit, info = learner.update(key, Target.of(model, history, examples), fit)
    return fit, info, info.status


@compiling.light
def _examples(
    history: History, contexts: Array, candidates: Design | None, sizes: Sizes | None
) -> Examples:
    """What a prior takes its units from: the answered rows or, while there are none, the cohort."""
    seen = Examples.of(history)
    rows = jnp.arange(history.capacity) % (sizes.people if sizes else len(contexts))
    first = seen._replace(contexts=contexts[rows])
    if candidates is not None:
        designs = repeated(candidates, EXAMPLE_DESIGNS, sizes.designs if sizes else None)
        first = first._replace(designs=designs)
    return trees.select(history.mask.any(), seen, first)


class _Progress(NamedTuple):
    """The fields of a `State` that a choice changes."""

    next_person: Array
    asked: Array
    stopped: Array
    status: Array
    policy_state: Tree


@compiling.jit
def _ask(
    key: Key, method: Method, period: Period, before: _Progress, fit_status: Array | np.int32
) -> tuple[_Progress, Questions, Diagnostics, Array]:
    rows, diagnostics, policy_state, status = choose(
        key, method, period, before.policy_state, jnp.asarray(fit_status)
    )
    wanted = rows.wanted & ~before.stopped
    after = _Progress(
        next_person=jnp.maximum(before.next_person, rows.person.max() + 1),
        asked=before.asked + wanted.sum(dtype=jnp.int32),
        stopped=before.stopped | diagnostics.stop,
        status=before.status | status,
        policy_state=policy_state,
    )
    return after, rows.replace(wanted=wanted), diagnostics, status


@compiling.light
def _record(
    model: Model,
    history: History,
    answered: tuple[Questions, Answer, Tree],
    count: Array | int,
    faults: Array,
) -> tuple[History, Array, Array]:
    """The history with the first `count` of the rows, their status, and `faults` joined by it."""
    rows, answers, mask = answered
    new = make_history(rows.context, rows.design, answers, mask=mask, people=rows.person)
    status = check_history(model.behaviour, new) | flag(
        rows.candidate == FAILED, Status.INVALID_PICK
    )
    if answer_kinds.count_for(model.behaviour, trees.take(new.design, 0)):
        new = new.replace(answer=new.answer.astype(jnp.int32))
    size = history.size + jnp.asarray(count, history.size.dtype)
    status |= flag(size > history.capacity, Status.OVERFLOW)
    # The padding is blank rows, which may fall beyond the end.
    roomy, _ = history.grow(history.capacity + new.capacity).append(new)
    longer = trees.take(roomy.replace(size=None), slice(history.capacity)).replace(size=size)
    return trees.select(status == 0, longer, history), status, faults | status
