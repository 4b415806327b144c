"""The one loop: `propose` questions, then `observe` their answers.

Called from Python, these functions raise `StatusError` on a fault and the caller's state stays as
it was. Under `jit`, `vmap` or `scan` they cannot raise, and record the fault in `State.status`.
"""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct

from iidlp.base import trees
from iidlp.base.status import Status, flag, raise_for_status
from iidlp.base.types import Answer, Array, Design, Key, Tree
from iidlp.design.method import Method
from iidlp.design.period import Period
from iidlp.inference.fitting import Fit, FitInfo, warn_for_sampling
from iidlp.information.estimate import Estimate, PerPerson, in_turn
from iidlp.models.choice import Menu, offered
from iidlp.models.history import History, as_arrays, check_history, make_history
from iidlp.models.model import Model


class State(struct.PyTreeNode):
    """A study between two calls."""

    model: Model
    method: Method
    history: History
    fit: Fit  # as of the last `propose`
    next_person: Array  # [], the number that the next unnamed person gets
    asked: Array  # [], how many questions have been put, answered or not
    stopped: Array  # [], whether the method's stopping rule has ended the study
    status: Array  # [], every fault so far


class Questions(struct.PyTreeNode):
    """R = N Q rows of who is asked what. Each person's Q rows are adjacent."""

    person: Array  # [R]
    context: Array  # [R, F]
    candidate: Array  # [R], an index into the candidates, or -1 after a fault
    design: Design  # [R, ...], NaN after a fault
    wanted: Array  # [R], false for the rows that the stopping rule says not to ask

    def __getitem__(self, index: Any) -> "Questions":
        """A subset of the rows, such as those that have been answered so far."""
        return trees.take(self, index)


class Diagnostics(struct.PyTreeNode):
    """How one proposal came about."""

    scores: Array  # [D] or [D, N]
    estimate: Estimate | None  # the scores' standard errors and saturation, if they are estimates
    fit: FitInfo | None
    selection: Any  # `Rounds` for I-ID-LP
    gain: Array | None = None  # [], nats per answer, if the stopping rule measures it


def init(key: Key, model: Model, method: Method, history: History) -> State:
    """Starts a study from `history`, which is an `empty_history` or holds earlier answers.

    Raises `ValueError` if the method cannot work with the model's answers or these designs.
    """
    state = _init(key, model, method, history)
    if not isinstance(state.status, jax.core.Tracer):
        contexts, candidates = trees.take((history.context, history.design), slice(1))
        jax.eval_shape(_choose, key, _period(state, state.fit, contexts, candidates, 1), method)
    raise_for_status(state.status)
    return state


def propose(
    key: Key,
    state: State,
    contexts: Array,
    candidates: Design | PerPerson,
    *,
    people: Array | None = None,
    questions: int = 1,
) -> tuple[State, Questions, Diagnostics]:
    """Refits the model to the history, scores the candidates and picks the next questions.

    Args:
        key: Seeds the fit and the scores.
        state: From `init`, `propose` or `observe`.
        contexts: The people who have arrived [N, F].
        candidates: The designs on offer [D, ...], or a `PerPerson` of [D, N, ...]. If the
            method searches for designs, these are examples of those whose answers matter.
        people: An integer naming each person [N]. By default they are all new.
        questions: Q, how many different candidates to show each person.
    """
    contexts, candidates = trees.as_float(contexts), as_arrays(candidates)
    _check_shapes(state.history, contexts, candidates, people)
    result = _propose(key, state, contexts, candidates, people, questions)
    raise_for_status(result[0].status)
    warn_for_sampling(result[2].fit)
    return result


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
    """
    if len(questions.person) == 0:
        return state
    new = make_history(
        questions.context, questions.design, answers, mask=mask, people=questions.person
    )
    history = state.history
    if not any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves((history, new))):
        with jax.ensure_compile_time_eval():
            needed = int(history.size) + new.capacity
        if needed > history.capacity:
            history = history.grow(max(needed, 2 * history.capacity))
    history, status = _record(state.model, history, new, questions.candidate)
    raise_for_status(status)
    return state.replace(history=history, status=state.status | status)


@jax.jit
def _init(key: Key, model: Model, method: Method, history: History) -> State:
    fit = Fit(None) if method.inference is None else method.inference.init(key, model, history)
    filled = jnp.arange(history.capacity) < history.size
    next_person = jnp.max(history.person, where=filled, initial=-1) + 1
    status = check_history(model.behaviour, history)
    # Python numbers among the rates would come back from `propose` typed and compile it again.
    method = jax.tree.map(lambda rate: jnp.asarray(rate, jnp.result_type(rate)), method)
    asked = history.size.astype(jnp.int32)
    return State(model, method, history, fit, next_person, asked, jnp.array(False), status)


@functools.partial(jax.jit, static_argnames="count")
def _propose(
    key: Key, state: State, contexts: Array, candidates: Design, people: Array | None, count: int
) -> tuple[State, Questions, Diagnostics]:
    fit_key, key = jax.random.split(key)
    search_key, stop_key = jax.random.split(jax.random.fold_in(key, 2))
    method, fit, fit_info = state.method, state.fit, None
    status = flag(~_finite((contexts, candidates)), Status.NON_FINITE_INPUT)
    if method.inference is not None:
        history = _with_preview(state.history, contexts, candidates)
        fit, fit_info = method.inference.update(fit_key, state.model, fit, history)
        status |= fit_info.status
    period = _period(state, fit, contexts, candidates, count)
    if method.search is not None:
        found, search_status = method.search(search_key, period)
        period, status = (
            period.replace(candidates=found, replaced=candidates),
            status | search_status,
        )
    picks, diagnostics, choice_status = _choose(key, period, method)
    status |= choice_status

    questions, seat = _questions(period, picks, people, state.next_person, status)
    wanted, gain = questions.wanted & ~state.stopped, None
    if method.stopping is not None:
        worthwhile, gain = method.stopping(stop_key, period, seat, questions.design, state.asked)
        wanted &= worthwhile
    state = state.replace(
        fit=fit,
        next_person=jnp.maximum(state.next_person, questions.person.max() + 1),
        asked=state.asked + wanted.sum(dtype=jnp.int32),
        stopped=~wanted.all(),
        status=state.status | status,
    )
    return state, questions.replace(wanted=wanted), diagnostics.replace(fit=fit_info, gain=gain)


def _questions(
    period: Period, picks: Array, people: Array | None, next_person: Array, status: Array
) -> tuple[Questions, Array]:
    """The rows of a proposal, and each row's place in the cohort."""
    cohort, candidates = jnp.arange(len(period.contexts)), period.candidates
    people = jnp.asarray(next_person + cohort if people is None else people, jnp.int32)
    seat = cohort.repeat(period.questions)
    picks = jnp.broadcast_to(picks, (len(cohort), period.questions)).ravel()
    if isinstance(candidates, PerPerson):
        designs = trees.take(candidates.designs, (picks, seat))
    else:
        designs = trees.take(candidates, picks)
    spoilt = jax.tree.map(lambda leaf: leaf * jnp.nan if leaf.dtype.kind == "f" else leaf, designs)
    picks, designs = trees.select(status == 0, (picks, designs), (-1, spoilt))
    return Questions(people[seat], period.contexts[seat], picks, designs, seat >= 0), seat


def _with_preview(history: History, contexts: Array, candidates: Design) -> History:
    """Until someone answers, inference sees the cohort and the candidates as unanswered rows.

    That tells it the units of both before the first question.
    """
    rows = jnp.arange(history.capacity)
    preview = contexts[rows % len(contexts)], in_turn(candidates, rows)
    context, design = trees.select(history.mask.any(), (history.context, history.design), preview)
    return history.replace(context=context, design=design)


def _finite(inputs: Tree) -> Array:
    """Whether every number is finite, but for those of options that are not on offer."""
    parts = jax.tree.leaves(inputs, is_leaf=lambda node: isinstance(node, Menu))
    return trees.all_finite([offered(part) for part in parts])


def _period(state: State, fit: Fit, contexts: Array, candidates: Design, count: int) -> Period:
    inference = state.method.inference
    return Period(state.model, inference, fit, state.history, contexts, candidates, count)


def _choose(key: Key, period: Period, method: Method) -> tuple[Array, Diagnostics, Array]:
    """The picks, [Q] or [N, Q], with their diagnostics and status."""
    count = period.candidate_count
    if not 1 <= period.questions <= count:
        raise ValueError(
            f"cannot ask {period.questions} different questions from {count} candidates"
        )
    score_key, pick_key = jax.random.split(key)
    scored = method.criterion(score_key, period)
    estimate = scored if isinstance(scored, Estimate) else None
    scores = trees.as_float(scored if estimate is None else estimate.value)
    if scores.shape not in ((count,), (count, len(period.contexts))):
        raise ValueError(
            f"a criterion must return scores [D] or [D, N], not {scores.shape} for "
            f"D = {count} and N = {len(period.contexts)}"
        )
    picks, details = method.selection(pick_key, period, scores)
    if method.opening is not None:
        opening = method.opening + jnp.arange(period.questions)
        picks = jnp.where(period.history.size == 0, opening, picks)
    status = (
        flag(~jnp.isfinite(scores), Status.NON_FINITE_SCORES)
        | flag((picks < 0) | (picks >= count), Status.INVALID_PICK)
        | getattr(details, "status", 0)
    )
    return picks.astype(jnp.int32), Diagnostics(scores, estimate, None, details), status


@jax.jit
def _record(model: Model, history: History, new: History, picks: Array) -> tuple[History, Array]:
    status = check_history(model.behaviour, new) | flag(picks < 0, Status.INVALID_PICK)
    if len({jax.tree.structure(part.answer) for part in (new, history)}) == 1:
        answers = jax.tree.map(lambda a, like: a.astype(like.dtype), new.answer, history.answer)
        new = new.replace(answer=answers)
    longer, overflow = history.append(new)
    return trees.select(status == 0, longer, history), status | overflow


def _check_shapes(
    history: History, contexts: Array, candidates: Design, people: Array | None
) -> None:
    if contexts.ndim != 2 or len(contexts) == 0 or contexts.shape[1] != history.context.shape[1]:
        raise ValueError(
            f"contexts must have shape [people, {history.context.shape[1]}], not {contexts.shape}"
        )
    if people is not None and jnp.shape(people) != (len(contexts),):
        raise ValueError(f"people must have shape [{len(contexts)}], not {jnp.shape(people)}")
    count = trees.length(candidates, "candidates")
    leading: tuple[int, ...] = (count,)
    if isinstance(candidates, PerPerson):
        candidates, leading = candidates.designs, (count, len(contexts))
    needed = jax.tree.map(lambda leaf: leading + leaf.shape[1:], history.design)
    if (given := jax.tree.map(jnp.shape, candidates)) != needed:
        raise ValueError(f"candidates must have shape {needed} to fit the history, not {given}")
