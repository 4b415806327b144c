"""What a method knows when it must choose, and the contracts of its two choosing parts."""

from typing import Any, Protocol

import jax.numpy as jnp
from flax import struct

from iidlp.base import trees
from iidlp.base.trees import static
from iidlp.base.types import Array, Design, Draws, Key, Tree
from iidlp.design.questions import Questions
from iidlp.inference.fitting import Fit
from iidlp.inference.people import draw_people
from iidlp.inference.posteriors import Posterior
from iidlp.inference.predictive import draw_hidden
from iidlp.information.estimate import PerPerson
from iidlp.models.behaviour import Behaviour
from iidlp.models.history import History
from iidlp.models.model import Model


class Belief(struct.PyTreeNode):
    """A sampler of the hidden parameters of the people with `contexts`, under a posterior.

    Given their numbers and a history, it conditions their deviations on their own answers.
    """

    model: Model
    posterior: Posterior
    contexts: Array  # [N, F]
    people: Array | None = None  # [N]
    history: History | None = None

    def __call__(self, key: Key, count: int) -> Draws:
        """Draws [count, N], or fewer if the posterior holds fewer."""
        cohort = key, self.model, self.posterior, self.contexts
        if self.people is None or self.history is None:
            return draw_hidden(*cohort, count)
        return draw_people(*cohort, self.people, self.history, count)

    def joined_by(self, contexts: Array, people: Array | None = None) -> "Belief":
        """The belief about these people and more, who by default are strangers."""
        belief = self.replace(contexts=jnp.concatenate([self.contexts, contexts]))
        if self.people is None:
            return belief
        strangers = jnp.iinfo(jnp.int32).min + jnp.arange(len(contexts), dtype=jnp.int32)
        return belief.replace(
            people=jnp.append(self.people, strangers if people is None else people)
        )


class Period(struct.PyTreeNode):
    """Everything that a criterion or a selection rule may use."""

    model: Model
    inference: Any  # the method's, or None
    fit: Fit  # to `history`; its posterior is None if the method has no inference
    history: History
    contexts: Array  # [N, F]
    candidates: Design | PerPerson  # [D, ...] or [D, N, ...]
    questions: int = static(1)  # Q
    people: Array | None = None  # [N], the cohort's numbers in the history
    pending: Questions | None = None  # asked, and not yet answered
    replaced: Design | PerPerson | None = None  # the caller's candidates, if a search replaced them
    allowed: Array | None = None  # [D, N], false where a person must not get a candidate

    @property
    def given(self) -> Design | PerPerson:
        """The candidates that the caller gave."""
        return self.candidates if self.replaced is None else self.replaced

    @property
    def behaviour(self) -> Behaviour:
        """The model's behaviour."""
        return self.model.behaviour

    @property
    def draw(self) -> Belief:
        """`period.draw(key, count)` gives draws [count, N] of the cohort's hidden parameters."""
        if self.fit.posterior is None:
            raise ValueError("this method has no inference step, so there is nothing to draw from")
        return Belief(self.model, self.fit.posterior, self.contexts, self.people, self.history)

    @property
    def candidate_count(self) -> int:
        """D."""
        return trees.length(self.candidates, "candidates")


class Criterion(Protocol):
    """Scores candidates. A plain function will do.

    An optional attribute `needs`, a `Feature`, says what it needs of the posterior, and an
    optional `enumerates` that it needs answers that can be listed.
    """

    def __call__(self, key: Key, period: Period, /) -> Any:
        """Scores [D] or [D, N], higher being better, or an `Estimate` of them."""


class Selection(Protocol):
    """Turns scores into picks. A plain function will do, and it too may have `needs`."""

    def __call__(self, key: Key, period: Period, scores: Array, /) -> tuple[Array, Tree]:
        """Candidate indices, [Q] for all or [N, Q], and diagnostics or None.

        Diagnostics that have a `status` add it to the proposal's.
        """
