"""From a policy's decision to checked rows of questions, cut short by the stopping rule."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import struct

from iidlp.base import trees
from iidlp.base.status import Status, flag
from iidlp.base.types import Array, Design, Key, Tree
from iidlp.design.base import Decision
from iidlp.design.method import Method
from iidlp.design.period import Period
from iidlp.design.questions import FAILED, UNLISTED, Questions, matches
from iidlp.inference.base import FitInfo
from iidlp.information.estimate import Estimate
from iidlp.models.behaviours.choice import Menu, offered


class Diagnostics(struct.PyTreeNode):
    """How one proposal came about. It is the third result of `propose`.

    Attributes:
        scores: The candidates' scores [D] or [D, N], or None if the policy scores nothing.
        estimate: The scores with their standard errors and saturation, if they are estimates.
        selection: The selection rule's or the policy's own diagnostics, such as I-ID-LP's rounds.
        fit: Those of the fit, if one was made.
        gain: The questions' mean expected information gain in nats, if `Stopping` measures it.
        stop: Whether the stopping rule or the policy ends the study here.

    >>> key, model = jax.random.key(0), iidlp.Model(iidlp.posted_price)
    >>> method = iidlp.Method(None, lambda key, period: -period.candidates)
    >>> state = iidlp.init(key, model, method, iidlp.empty_history(model, jnp.zeros(1), 0.0))
    >>> iidlp.propose(key, state, jnp.zeros((1, 1)), [5.0, 9.0])[2].scores.tolist()
    [-5.0, -9.0]
    """

    scores: Array | None
    estimate: Estimate | None
    selection: Tree
    fit: FitInfo | None = None
    gain: Array | None = None
    stop: Array | bool = False


class Choice(NamedTuple):
    """The result of `choose`."""

    questions: Questions
    diagnostics: Diagnostics
    policy_state: Tree
    status: Array


def choose(key: Key, method: Method, period: Period, policy_state: Tree, status: Array) -> Choice:
    """Runs the method's policy and stopping rule. `status` holds the faults of the fit."""
    decision = method.chooser.decide(key, period, policy_state)
    if not isinstance(decision, Decision):
        raise ValueError(f"a policy must return a Decision, not {type(decision).__name__}")
    people, each = period.shape
    seats, designs = jnp.arange(people).repeat(each), _as_rows(decision.designs, period)
    picks = _look_up(period, designs, seats) if decision.candidate is None else decision.candidate
    picks = picks.reshape(-1).astype(jnp.int32)

    wanted = period.present[seats]
    if decision.wanted is not None:
        wanted &= jnp.broadcast_to(jnp.asarray(decision.wanted, bool), period.shape).reshape(-1)
    status |= flag(~_finite((period.contexts, period.candidates)), Status.NON_FINITE_INPUT)
    status |= decision.status
    unsound = wanted & ~jax.vmap(_finite)(designs)
    status |= flag(unsound & (status == 0), Status.NON_FINITE_DESIGN)
    if period.allowed is not None:
        own = picks.reshape(period.shape)
        repeated = jnp.tril(own[:, :, None] == own[:, None], -1).any(2).reshape(-1)
        wanted &= (picks == UNLISTED) | (period.allowed[picks, seats] & ~repeated)
    picks, designs = trees.select(status == 0, (picks, designs), (FAILED, _spoilt(designs)))

    stop, gain = jnp.asarray(decision.stop, bool), None
    wanted &= ~stop
    if method.stopping is not None:
        _, stop_key = jax.random.split(jax.random.fold_in(key, 2))
        kept, gain = method.stopping(stop_key, *jax.lax.stop_gradient((period, designs, wanted)))
        wanted, stop = kept, stop | (wanted != kept).any()
    numbers = seats if period.people is None else period.people[seats]
    return Choice(
        Questions(numbers, period.contexts[seats], picks, designs, wanted),
        Diagnostics(decision.scores, decision.estimate, decision.details, gain=gain, stop=stop),
        decision.state,
        status,
    )


def _as_rows(designs: Design, period: Period) -> Design:
    """Designs [N, Q, ...] as rows [R, ...], if they fit the history."""
    designs = trees.as_arrays(designs)
    needed = jax.tree.map(lambda leaf: period.shape + leaf.shape[1:], period.history.design)
    if (given := jax.tree.map(jnp.shape, designs)) != needed:
        raise ValueError(
            f"a policy must return designs [people, questions, ...] of shape {needed}, not {given}"
        )
    return jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2), designs)


def _look_up(period: Period, designs: Design, seats: Array) -> Array:
    """The index of the candidate that each design is, and an allowed one if it is several."""
    if period.candidates is None:
        return jnp.full(len(seats), UNLISTED)
    same = matches(period.candidates, designs, seats)
    merit = same if period.allowed is None else same * (1 + period.allowed.T[seats])
    return jnp.where(same.any(1), merit.argmax(1), UNLISTED)


def _spoilt(designs: Design) -> Design:
    return jax.tree.map(
        lambda leaf: jnp.full_like(leaf, jnp.nan) if leaf.dtype.kind == "f" else leaf, designs
    )


def _finite(inputs: Tree) -> Array:
    """Whether every number is finite, but for those of options that are not on offer."""
    parts = jax.tree.leaves(inputs, is_leaf=lambda node: isinstance(node, Menu))
    return trees.all_finite([offered(part) for part in parts])
