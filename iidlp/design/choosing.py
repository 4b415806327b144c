"""A method's choice in one period: search, scores, picks and the stopping rule."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import struct

from iidlp.base import trees
from iidlp.base.status import Status, flag
from iidlp.base.types import Array, Key, Tree
from iidlp.design.method import Method
from iidlp.design.period import Period
from iidlp.design.questions import Questions
from iidlp.inference.fitting import FitInfo
from iidlp.information.estimate import Estimate, PerPerson
from iidlp.models.choice import Menu, offered


class Diagnostics(struct.PyTreeNode):
    """How one proposal came about."""

    scores: Array  # [D] or [D, N]
    estimate: Estimate | None  # the scores' standard errors and saturation, if they are estimates
    selection: Any  # `Rounds` for I-ID-LP
    fit: FitInfo | None = None
    gain: Array | None = None  # [], nats per answer, if the stopping rule measures it
    stop: Array | None = None  # [], whether the stopping rule ends the study here


@jax.jit
def choose(
    key: Key, method: Method, period: Period, asked: Array, status: Array
) -> tuple[Questions, Diagnostics, Array]:
    """The period's questions after `asked` earlier ones, and `status` with any new faults."""
    search_key, stop_key = jax.random.split(jax.random.fold_in(key, 2))
    status |= flag(~_finite((period.contexts, period.candidates)), Status.NON_FINITE_INPUT)
    if method.search is not None:
        found, search_status = method.search(search_key, period)
        period = period.replace(candidates=found, replaced=period.candidates)
        status |= search_status
    picks, diagnostics, pick_status = _pick(key, method, period)
    status |= pick_status

    seat = jnp.arange(len(period.contexts)).repeat(period.questions)
    picks = jnp.broadcast_to(picks, (len(period.contexts), period.questions)).ravel()
    if isinstance(period.candidates, PerPerson):
        designs = trees.take(period.candidates.designs, (picks, seat))
    else:
        designs = trees.take(period.candidates, picks)
    spoilt = jax.tree.map(lambda leaf: leaf * jnp.nan if leaf.dtype.kind == "f" else leaf, designs)
    picks, designs = trees.select(status == 0, (picks, designs), (-1, spoilt))
    wanted, gain = jnp.ones(len(seat), bool), None
    if method.stopping is not None:
        wanted, gain = method.stopping(stop_key, period, seat, designs, asked)
    stop = ~wanted.all()
    if period.allowed is not None:
        own = picks.reshape(-1, period.questions)
        repeated = jnp.tril(own[:, :, None] == own[:, None], -1).any(2)
        wanted &= period.allowed[picks, seat] & ~repeated.ravel()
    people = seat if period.people is None else period.people[seat]
    questions = Questions(people, period.contexts[seat], picks, designs, wanted)
    return questions, diagnostics.replace(gain=gain, stop=stop), status


def _pick(key: Key, method: Method, period: Period) -> tuple[Array, Diagnostics, Array]:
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
    return picks.astype(jnp.int32), Diagnostics(scores, estimate, details), status


def _finite(inputs: Tree) -> Array:
    """Whether every number is finite, but for those of options that are not on offer."""
    parts = jax.tree.leaves(inputs, is_leaf=lambda node: isinstance(node, Menu))
    return trees.all_finite([offered(part) for part in parts])
