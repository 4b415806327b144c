"""A design method: a learner, a policy and a stopping rule."""

from flax import struct

from iidlp.base.trees import static
from iidlp.design.base import Criterion, Part, Policy, Selection, adopt_functions
from iidlp.design.greedy import ScoreAndSelect
from iidlp.design.search.candidates import Search
from iidlp.design.search.space import Space
from iidlp.design.selection.rank import Rank
from iidlp.design.stopping import Stopping
from iidlp.inference.base import Feature, Learner

_WANTED = {
    Feature.ESTIMATE: "an estimate of the weights",
    Feature.UNCERTAINTY: "a posterior, not a point estimate",
    Feature.FRESH_DRAWS: "fresh posterior draws",
    Feature.VARIATIONAL: "a variational posterior",
}


class Method(struct.PyTreeNode):
    """How a study learns, what it asks and when it stops.

    Give it either a `criterion`, with which it scores candidates and selects from them, or a
    `policy`. Parts that cannot work together are refused here. A policy without a learner is
    checked by `init` instead, against the fit that is given there.

    A method is a pytree whose leaves are its rates, so `vmap` can map over them.

    Attributes:
        inference: The learner, which fits the model at the start of each period, or None.
        criterion: Scores the candidates. A plain function will do.
        selection: Picks from the scores. By default everyone is shown the best candidate.
        opening: The candidate to show while the history is empty, whatever the scores.
        search: Replaces the candidates with optimised designs.
        stopping: When to stop asking.
        policy: Chooses the designs, in place of `criterion`, `selection`, `opening` and `search`.

    >>> iidlp.Method(iidlp.MaximumLikelihood(), iidlp.InformationGain())
    Traceback (most recent call last):
    ValueError: InformationGain needs a posterior, not a point estimate, which MaximumLikelihood
    does not give
    """

    inference: Learner | None = None
    criterion: Criterion | None = None
    selection: Selection = Rank()
    opening: int | None = static(None)
    search: Search | None = None
    stopping: Stopping | None = None
    policy: Policy | None = None

    def __post_init__(self) -> None:
        adopt_functions(self, "criterion", "selection", "policy")
        scoring = self.criterion, self.opening, self.search
        scores = any(part is not None for part in scoring) or type(self.selection) is not Rank
        if self.policy is not None and scores:
            raise ValueError(
                "a policy takes the place of the criterion, selection, opening and search: "
                "build Method(inference, policy=...) without them"
            )
        if self.inference is not None:
            self.require(self.inference.provides, type(self.inference).__name__)
        elif self.policy is None:
            self.require(Feature.NONE, "a method without inference")

    @classmethod
    def of(cls, method: "Method | Policy") -> "Method":
        """`method` itself, or a bare policy as a method without a learner."""
        if not isinstance(method, Method | Policy):
            raise ValueError(f"expected a Method, as from get_method, or a Policy, not {method!r}")
        return method if isinstance(method, Method) else cls(policy=method)

    @property
    def chooser(self) -> Policy:
        """The policy that runs: `policy`, or a `ScoreAndSelect` of the other fields."""
        return self._scoring() if self.policy is None else self.policy

    @property
    def parts(self) -> tuple[Part, ...]:
        """The policy or its parts, and any stopping rule."""
        choosing = self._scoring().parts if self.policy is None else (self.policy,)
        return *choosing, *([self.stopping] if self.stopping else [])

    def within(self, space: Space) -> "Method":
        """The method where there are no candidates to choose from, but a space of designs.

        One that scores designs under a posterior searches it. Any other that scores designs gets
        random candidates from it.
        """
        if self.policy is not None:
            return self.replace(policy=self.policy.within(space))
        return self.replace(search=search_within(self._scoring(), space))

    def without_learner(self) -> "Method":
        """The same policy and stopping rule, to run against the fit that `init` is given."""
        return Method(policy=self.chooser, stopping=self.stopping)

    def require(self, provided: Feature, source: str) -> None:
        """Raises unless every part can work with what `source` provides."""
        for part in self.parts:
            for feature in part.needs & ~provided:
                raise ValueError(
                    f"{type(part).__name__} needs {_WANTED[feature]}, which {source} does not give"
                )

    def _scoring(self) -> ScoreAndSelect:
        if self.criterion is None:
            raise ValueError("a method needs a criterion or a policy")
        return ScoreAndSelect(self.criterion, self.selection, self.opening, self.search)


def search_within(policy: ScoreAndSelect, space: Space) -> Search:
    """The policy's own search, or else one of `space` that suits its parts."""
    search = Search(space, per_person=not isinstance(policy.selection, Rank))
    return policy.search or (search if policy.criterion.needs else search.replace(steps=0))
