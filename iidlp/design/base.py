"""The contracts of a design method: `Policy`, and `Criterion` and `Selection` for the usual one.

A policy maps what is known, a `Period`, to the designs that the cohort is shown, a `Decision`. It
may keep a state of its own from one period to the next. Most policies score a list of candidates
with a criterion and pick from the scores with a selection rule: that is `ScoreAndSelect`.

Each contract is a frozen dataclass and a pytree. Its fields are traced, unless they are declared
with `flax.struct.field(pytree_node=False)`, and its methods run inside compiled code. A plain
function may stand for any of the three, and gets the defaults of `Part`.
"""

from collections.abc import Callable

import jax.numpy as jnp
from flax import struct

from iidlp.base import trees
from iidlp.base.status import Status, flag
from iidlp.base.types import Array, Design, Key, Tree
from iidlp.design.period import Period
from iidlp.design.search.space import Space
from iidlp.inference.base import Feature
from iidlp.information.estimate import Estimate, PerPerson
from iidlp.models.history import History
from iidlp.population.model import Model


class Part(struct.PyTreeNode):
    """What every part of a method declares. Override by a class attribute or a property."""

    def __init_subclass__(cls, **options: bool) -> None:
        super().__init_subclass__(**options)
        # New code does not inherit a promise that its parent's code made.
        if {"__call__", "decide"} & vars(cls).keys():
            for promise in {"handles_padding", "takes_shortlist"} - vars(cls).keys():
                setattr(cls, promise, False)

    @property
    def needs(self) -> Feature:
        """What it needs of the posterior. A method whose learner lacks that is refused."""
        return Feature.NONE

    @property
    def enumerates(self) -> bool:
        """Whether it lists the possible answers. Then `init` refuses continuous ones."""
        return False

    @property
    def handles_padding(self) -> bool:
        """Whether its result is the same for a period that is padded beyond `Period.sizes`.

        If every part of a method says so, `propose` pads its inputs to sizes that recur and seldom
        compiles. Otherwise the parts see the true sizes, and each new size compiles.
        """
        return False

    @property
    def takes_shortlist(self) -> bool:
        """Whether, of over 1,000 candidates, it needs only each person's most promising 500.

        A selection rule that says so is given those as a `PerPerson`. If the criterion says so too,
        they are found with `period.most_draws` set, and only they are scored in full.
        """
        return False


class Decision(struct.PyTreeNode):
    """What a policy asks in one period. Only `designs` is required.

    Attributes:
        designs: Each person's Q designs [N, Q, ...].
        state: The policy's state for the next period, with the structure and shapes of the last.
        candidate: Each design's index among the candidates [N, Q]. By default it is looked up.
        wanted: [N, Q], false for a question that is not to be asked. By default all are.
        stop: Whether to end the study for good, without these questions.
        status: The bits of any `Status` to report.
        scores: The candidates' scores [D] or [D, N], if there are any, for `Diagnostics`.
        estimate: The same with their standard errors, if they are estimates.
        details: Any pytree, which becomes `Diagnostics.selection`.

    >>> iidlp.Decision(designs=jnp.ones((3, 1)), state=jnp.int32(1)).designs.shape
    (3, 1)
    """

    designs: Design
    state: Tree = None
    candidate: Array | None = None
    wanted: Array | None = None
    stop: Array | bool = False
    status: Array | int = 0
    scores: Array | None = None
    estimate: Estimate | None = None
    details: Tree = None

    @classmethod
    def from_picks(cls, period: Period, picks: Array) -> "Decision":
        """The decision to show the candidates with indices `picks`: [Q] for all, or [N, Q]."""
        people, candidates = len(period.contexts), period.candidates
        picks = jnp.broadcast_to(picks, (people, period.questions)).astype(jnp.int32)
        status = flag((picks < 0) | (picks >= period.true_sizes.candidates), Status.INVALID_PICK)
        if isinstance(candidates, PerPerson):
            designs = trees.take(candidates.designs, (picks, jnp.arange(people)[:, None]))
        else:
            designs = trees.take(candidates, picks)
        return cls(designs, candidate=picks, status=status)


class Policy(Part):
    """Chooses the designs. Subclass it and write `decide`, and `init` if it has a state.

    It need not score anything or use the candidates, and `period.candidates` is None if the caller
    gave none. Pass it wherever a `Method` is taken, or give it a learner or a stopping rule with
    `Method(learner, policy=...)`. A plain function `policy(key, period)` that returns designs
    [N, Q, ...] will do there too.

    >>> class Rising(iidlp.Policy):
    ...     step: float = 5.0
    ...
    ...     def init(self, key, model, history):
    ...         return jnp.zeros(())
    ...
    ...     def decide(self, key, period, price):
    ...         price += self.step
    ...         return iidlp.Decision(jnp.full(period.shape, price), state=price)
    >>> key, model = jax.random.key(0), iidlp.Model(iidlp.posted_price)
    >>> state = iidlp.init(key, model, Rising(), iidlp.empty_history(model, jnp.zeros(1), 0.0))
    >>> for _ in range(2):
    ...     state, questions, _ = iidlp.propose(key, state, jnp.zeros((3, 1)))
    >>> questions.design.tolist()
    [10.0, 10.0, 10.0]
    """

    @property
    def searches(self) -> bool:
        """Whether its picks and scores refer to candidates of its own, not to the caller's."""
        return False

    def within(self, space: Space) -> "Policy":
        """The policy for a space of designs in place of candidates. By default it is this one."""
        return self

    def init(self, key: Key, model: Model, history: History) -> Tree:
        """The state before the first period: any pytree of arrays, or by default None."""
        return None

    def decide(self, key: Key, period: Period, state: Tree) -> Decision:
        """This period's designs, and the next state."""
        raise NotImplementedError(f"{type(self).__name__} must define decide(key, period, state)")


class Criterion(Part):
    """Scores candidates: an acquisition function. Subclass it to declare what it `needs`.

    >>> class Disagreement(iidlp.Criterion):
    ...     needs = iidlp.Feature.UNCERTAINTY
    ...
    ...     def __call__(self, key, period):
    ...         valuations = period.draw(key, 200)["valuation"]
    ...         return (valuations > period.candidates[:, None, None]).var(1)
    >>> iidlp.Method(None, Disagreement())
    Traceback (most recent call last):
    ValueError: Disagreement needs a posterior, not a point estimate, which a method without
    inference does not give
    """

    def __call__(self, key: Key, period: Period) -> Array | Estimate:
        """Scores [D] or [D, N], higher being better, or an `Estimate` of them."""
        raise NotImplementedError(f"{type(self).__name__} must define __call__(key, period)")

    def without_candidates(self, history: History) -> "Criterion":
        """The criterion for a search that was given no candidates. By default it is this one."""
        return self


class Selection(Part):
    """Turns a criterion's scores into picks. It should avoid what `period.allowed` bars.

    >>> class Worst(iidlp.Selection):
    ...     def __call__(self, key, period, scores):
    ...         return jnp.argsort(scores)[: period.questions], None
    >>> method = iidlp.get_method("ID").replace(selection=Worst())
    """

    def __call__(self, key: Key, period: Period, scores: Array) -> tuple[Array, Tree]:
        """Candidate indices, [Q] for all or [N, Q], and any pytree of diagnostics or None."""
        raise NotImplementedError(
            f"{type(self).__name__} must define __call__(key, period, scores)"
        )

    def status(self, details: Tree) -> Array | int:
        """The bits of any `Status` that its diagnostics `details` show."""
        return 0


def scores_of(scored: Array | Estimate, period: Period) -> Array:
    """A criterion's scores, if they are [D] or [D, N], with zero for people who are padding."""
    scores = trees.as_float(scored.value if isinstance(scored, Estimate) else scored)
    count, people = period.candidate_count, len(period.contexts)
    if scores.shape not in ((count,), (count, people)):
        raise ValueError(
            f"a criterion must return scores [D] or [D, N], not {scores.shape} for "
            f"D = {count} and N = {people}"
        )
    if period.sizes is None or scores.ndim == 1:
        return scores
    return jnp.where(period.present, scores, 0)


type PolicyFunction = Callable[[Key, Period], Design]
type CriterionFunction = Callable[[Key, Period], Array | Estimate]
type SelectionFunction = Callable[[Key, Period, Array], tuple[Array, Tree]]


class _PlainPolicy(Policy):
    function: PolicyFunction

    def decide(self, key: Key, period: Period, state: None) -> Decision:
        return Decision(self.function(key, period))


class _PlainCriterion(Criterion):
    function: CriterionFunction

    def __call__(self, key: Key, period: Period) -> Array | Estimate:
        return self.function(key, period)


class _PlainSelection(Selection):
    function: SelectionFunction

    def __call__(self, key: Key, period: Period, scores: Array) -> tuple[Array, Tree]:
        return self.function(key, period, scores)


_PLAIN = {
    "policy": (Policy, _PlainPolicy),
    "criterion": (Criterion, _PlainCriterion),
    "selection": (Selection, _PlainSelection),
}


def adopt_functions(owner: struct.PyTreeNode, *fields: str) -> None:
    """Gives the plain functions among the named fields of `owner` their contract's defaults."""
    for name in fields:
        (contract, wrapper), part = _PLAIN[name], vars(owner)[name]
        if part is None or isinstance(part, contract):
            continue
        if isinstance(part, Part | type) or not callable(part):
            raise ValueError(
                f"{name}= takes an instance of {contract.__name__} or a function, not {part!r}"
            )
        object.__setattr__(owner, name, wrapper(trees.as_pytree(part)))
