"""The one loop: `propose` questions, then `observe` their answers.

Called from Python, these functions raise `StatusError` on a fault and the caller's state stays as
it was. Under `jit`, `vmap` or `scan` they cannot raise, and record the fault in `State.status`.
"""

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from iidlp.base import trees
from iidlp.base.status import Status, flag, raise_for_status
from iidlp.base.types import Answer, Array, Design, Key
from iidlp.design.choosing import Diagnostics, choose
from iidlp.design.method import Method
from iidlp.design.period import Period
from iidlp.design.questions import Questions
from iidlp.inference.fitting import Fit, FitInfo, Inference, warn_for_sampling
from iidlp.information.estimate import PerPerson, spread
from iidlp.models import answers as answer_kinds
from iidlp.models.history import History, check_history, make_history, person_numbers
from iidlp.models.model import Model


class State(struct.PyTreeNode):
    """A study between two calls."""

    model: Model
    method: Method
    history: History
    fit: Fit  # as of the last `propose` or `refit`
    next_person: Array  # [], the number that the next unnamed person gets
    asked: Array  # [], how many questions have been put, answered or not
    stopped: Array  # [], whether the method's stopping rule has ended the study
    status: Array  # [], every fault so far


def init(
    key: Key, model: Model, method: Method, history: History, *, fit: Fit | None = None
) -> State:
    """Starts a study from `history`, which is an `empty_history` or holds earlier answers.

    `fit` is an earlier fit to go on from, such as one for `propose(..., refit=False)` to use.
    Raises `ValueError` if the method must enumerate answers and the behaviour's cannot be.
    """
    if not (isinstance(model, Model) and isinstance(method, Method)):
        raise ValueError("init takes a key, a Model, a Method from get_method, and a history")
    state = _init(key, model, method, history, fit)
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
    pending: Questions | None = None,
    allowed: Array | None = None,
    refit: bool = True,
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
        pending: Earlier questions whose answers are still to come. `auto` asks around them.
        allowed: [D, N], false where a person must not get a candidate, such as one that they have
            seen. A row that would give them one, or repeat another row, is not `wanted`.
        refit: Whether to fit first. Otherwise `state.fit` stands, and people's individual
            deviations alone follow their answers.
    """
    contexts, candidates = trees.as_float(contexts), trees.as_arrays(candidates)
    people = (
        state.next_person + jnp.arange(len(contexts) if contexts.ndim else 0)
        if people is None
        else people
    )
    people = person_numbers(people)
    _check_shapes(state.history, contexts, candidates, people)
    if allowed is not None:
        allowed, needed = (
            jnp.asarray(allowed, bool),
            (trees.length(candidates, "candidates"), len(people)),
        )
        if allowed.shape != needed or state.method.search is not None:
            raise ValueError(f"allowed must have shape {needed}, and a method without a search")
    fit_key, key = jax.random.split(key)
    fit, info, status = state.fit, None, jnp.int32(0)
    if refit:
        # The fit is compiled apart, so that a cohort of a new size does not compile it again.
        preview = _with_preview(state.history, contexts, candidates)
        fit, info, status = _update(fit_key, state.model, state.method.inference, fit, preview)
    period = Period(
        state.model, state.method.inference, fit, state.history, contexts, candidates, questions
    )
    period = period.replace(people=people, pending=pending if pending else None, allowed=allowed)
    asked, diagnostics, status = choose(key, state.method, period, state.asked, status)
    raise_for_status(status)
    warn_for_sampling(info)
    wanted = asked.wanted & ~state.stopped
    state = state.replace(
        fit=fit,
        next_person=jnp.maximum(state.next_person, people.max() + 1),
        asked=state.asked + wanted.sum(dtype=jnp.int32),
        stopped=state.stopped | diagnostics.stop,
        status=state.status | status,
    )
    return state, asked.replace(wanted=wanted), diagnostics.replace(fit=info)


def refit(key: Key, state: State) -> State:
    """Brings `state.fit` up to date with the answers observed since the last `propose`."""
    if state.method.inference is None:
        raise ValueError("this method fits no model: call iidlp.fit on state.history")
    if trees.is_known(state.history) and not np.any(state.history.mask):
        return state
    fit, info, status = _update(key, state.model, state.method.inference, state.fit, state.history)
    raise_for_status(status)
    warn_for_sampling(info)
    return state.replace(fit=fit, status=state.status | status)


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
    if len(questions) == 0:
        return state
    new = make_history(
        questions.context, questions.design, answers, mask=mask, people=questions.person
    )
    history = state.history
    if trees.is_known((history, new)):
        with jax.ensure_compile_time_eval():
            needed = int(history.size) + new.capacity
        if needed > history.capacity:
            history = history.grow(max(needed, 2 * history.capacity))
    history, status = _record(state.model, history, new, questions.candidate)
    raise_for_status(status)
    return state.replace(history=history, status=state.status | status)


@jax.jit
def _init(key: Key, model: Model, method: Method, history: History, fit: Fit | None) -> State:
    if any(getattr(part, "enumerates", False) for part in (method.criterion, method.selection)):
        answer_kinds.require_enumerable(
            answer_kinds.probe(model.behaviour, trees.take(history.design, 0))
        )
    if fit is None:
        fit = Fit(None) if method.inference is None else method.inference.init(key, model, history)
    filled = jnp.arange(history.capacity) < history.size
    next_person = jnp.max(history.person, where=filled, initial=-1) + 1
    status = check_history(model.behaviour, history)
    # Python numbers among the rates would come back from `propose` typed and compile it again.
    method = jax.tree.map(lambda rate: jnp.asarray(rate, jnp.result_type(rate)), method)
    asked = history.size.astype(jnp.int32)
    return State(model, method, history, fit, next_person, asked, jnp.array(False), status)


@jax.jit
def _update(
    key: Key, model: Model, inference: Inference | None, fit: Fit, history: History
) -> tuple[Fit, FitInfo | None, Array]:
    if inference is None:
        return fit, None, jnp.int32(0)
    fit, info = inference.update(key, model, fit, history)
    return fit, info, info.status


@jax.jit
def _with_preview(history: History, contexts: Array, candidates: Design) -> History:
    """Until someone answers, inference sees the cohort and the candidates as unanswered rows.

    That tells it the units of both before the first question.
    """
    rows = jnp.arange(history.capacity)
    preview = contexts[rows % len(contexts)], spread(candidates, history.capacity)
    context, design = trees.select(history.mask.any(), (history.context, history.design), preview)
    return history.replace(context=context, design=design)


@jax.jit
def _record(model: Model, history: History, new: History, picks: Array) -> tuple[History, Array]:
    status = check_history(model.behaviour, new) | flag(picks < 0, Status.INVALID_PICK)
    if answer_kinds.count_answers(answer_kinds.probe(model.behaviour, trees.take(new.design, 0))):
        new = new.replace(answer=new.answer.astype(jnp.int32))
    longer, overflow = history.append(new)
    return trees.select(status == 0, longer, history), status | overflow


def _check_shapes(history: History, contexts: Array, candidates: Design, people: Array) -> None:
    if contexts.ndim != 2 or len(contexts) == 0 or contexts.shape[1] != history.context.shape[1]:
        raise ValueError(
            f"contexts must have shape [people, {history.context.shape[1]}], not {contexts.shape}"
        )
    if people.shape != (len(contexts),):
        raise ValueError(f"people must have shape [{len(contexts)}], not {jnp.shape(people)}")
    count = trees.length(candidates, "candidates")
    leading: tuple[int, ...] = (count,)
    if isinstance(candidates, PerPerson):
        candidates, leading = candidates.designs, (count, len(contexts))
    needed = jax.tree.map(lambda leaf: leading + leaf.shape[1:], history.design)
    if (given := jax.tree.map(jnp.shape, candidates)) != needed:
        raise ValueError(f"candidates must have shape {needed} to fit the history, not {given}")
