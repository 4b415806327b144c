"""What a policy knows when it must choose."""

import jax
import jax.numpy as jnp
from flax import struct

from iidlp.base import trees
from iidlp.base.trees import static
from iidlp.base.types import Array, Design, Draws, Key
from iidlp.design.outlook import Outlook
from iidlp.design.padding import Sizes
from iidlp.design.questions import Questions
from iidlp.inference.base import Fit, Learner
from iidlp.inference.people import draw_people
from iidlp.inference.posteriors import Posterior, Rotated
from iidlp.inference.predictive import draw_hidden
from iidlp.information.estimate import PerPerson, repeated
from iidlp.models.behaviour import Behaviour
from iidlp.models.history import History
from iidlp.population.model import Model

_NEW_RESPONDENT = jnp.iinfo(jnp.int32).min  # Numbers from here up name nobody in a history.


class Belief(struct.PyTreeNode):
    """A sampler of some respondents' hidden parameters under a posterior.

    Attributes:
        model: The model.
        posterior: A fit's posterior.
        contexts: The respondents [N, F].
        people: Their numbers in `history` [N]. With both, each respondent's random effects are
            conditioned on their own answers. Otherwise those come from the population.
        history: The answers so far.
        present: [N], false for padding, about which there is nothing to learn.
        most: A limit on the draws. Under one, stored draws are picked at random.

    >>> key, model, contexts = jax.random.key(0), iidlp.Model(), jnp.zeros((3, 2))
    >>> posterior = iidlp.MeanField.around(model.init(key, contexts), 0.1)
    >>> iidlp.Belief(model, posterior, contexts)(key, 8)["risk_aversion"].shape
    (8, 3)
    """

    model: Model
    posterior: Posterior
    contexts: Array
    people: Array | None = None
    history: History | None = None
    present: Array | None = None
    most: int | None = static(None)

    def __call__(self, key: Key, count: int) -> Draws:
        """Draws [count, N, ...], or fewer if the posterior holds fewer."""
        posterior = self.posterior
        if self.most is not None:
            posterior, count = Rotated.at_random(key, posterior), min(count, self.most)
        cohort = key, self.model, posterior, self.contexts
        if self.people is None or self.history is None:
            return self.without_padding(draw_hidden(*cohort, count))
        people = self.people
        if self.present is not None:  # There are then no answers to condition on.
            people = jnp.where(self.present, people, _NEW_RESPONDENT)
        return self.without_padding(draw_people(*cohort, people, self.history, count))

    def for_scoring(self) -> "Belief":
        """The same belief, with any cheaper way of drawing that is good enough to rank designs."""
        return self.replace(posterior=self.posterior.for_scoring())

    def without_padding(self, draws: Draws) -> Draws:
        """Makes all of the padding's draws equal, so that it adds nothing to any gain."""
        if (present := self.present) is None:
            return draws
        keep = jax.vmap(lambda kept, own: jnp.where(kept, own, own[:1]), (0, 1), 1)
        return jax.tree.map(lambda leaf: keep(present, leaf), draws)

    def joined_by(self, contexts: Array, people: Array | None = None) -> "Belief":
        """The belief about these respondents and more, who by default are new."""
        belief = self.replace(contexts=jnp.concatenate([self.contexts, contexts]))
        if self.present is not None:
            belief = belief.replace(present=jnp.append(self.present, jnp.ones(len(contexts), bool)))
        if self.people is None:
            return belief
        new = _NEW_RESPONDENT + jnp.arange(len(contexts), dtype=jnp.int32)
        return belief.replace(people=jnp.append(self.people, new if people is None else people))


class Period(struct.PyTreeNode):
    """Everything that a policy, a criterion or a selection rule may use. `propose` builds it.

    Attributes:
        model: The model.
        inference: The method's learner, or None.
        fit: The fit to `history`. Without a learner or a given fit, its posterior has no draws.
        history: The answers so far.
        contexts: The cohort [N, F].
        candidates: The designs on offer [D, ...], a `PerPerson` of [D, N, ...], or None.
        questions: Q, how many designs each person is to get.
        people: The cohort's numbers in the history [N].
        pending: Questions that were asked and are not yet answered.
        replaced: The caller's candidates, if a search has replaced them.
        allowed: [D, N], false where a person must not get a candidate.
        asked: How many questions the study has put so far, answered or not.
        sizes: How many of the people, the caller's candidates and the pending questions are real,
            if the rest is padding. Only a part that `handles_padding` is ever given padding.
        most_draws: A limit on what `draw` gives, while many designs are scored roughly.
        outlook: The period's number, the horizon, who is still to come and what the study is for.
        budget: The most questions that the method's `Stopping` lets the study ask in all, or None.

    >>> def cheapest(key, period):
    ...     return -period.candidates
    >>> method = iidlp.Method(None, cheapest)
    """

    model: Model
    inference: Learner | None
    fit: Fit
    history: History
    contexts: Array
    candidates: Design | PerPerson | None = None
    questions: int = static(1)
    people: Array | None = None
    pending: Questions | None = None
    replaced: Design | PerPerson | None = None
    allowed: Array | None = None
    asked: Array | int = 0
    sizes: Sizes | None = None
    most_draws: int | None = static(None)
    outlook: Outlook = Outlook()
    budget: Array | int | None = None

    @property
    def shape(self) -> tuple[int, int]:
        """(N, Q), the leading axes of a `Decision`'s designs."""
        return len(self.contexts), self.questions

    @property
    def budget_left(self) -> Array | None:
        """How many more questions the study may ask, or None without a budget."""
        return None if self.budget is None else jnp.maximum(self.budget - self.asked, 0)

    @property
    def spent(self) -> Array | bool:
        """Whether there is a budget, and none of it is left."""
        return self.budget is not None and self.asked >= self.budget

    @property
    def behaviour(self) -> Behaviour:
        """The model's behaviour."""
        return self.model.behaviour

    @property
    def draw(self) -> Belief:
        """`period.draw(key, count)` gives draws [count, N, ...] of the cohort's parameters."""
        known = self.model, self.fit.posterior, self.contexts, self.people, self.history
        return Belief(*known, None if self.sizes is None else self.present, self.most_draws)

    @property
    def candidate_count(self) -> int:
        """D."""
        if self.candidates is None:
            raise ValueError("this method chooses among candidates, but none were given")
        return trees.length(self.candidates, "candidates")

    @property
    def given(self) -> Design | PerPerson:
        """The candidates that the caller gave."""
        return self.candidates if self.replaced is None else self.replaced

    def repeated_given(self, count: int) -> Design:
        """`count` designs that stand for the caller's candidates."""
        return repeated(self.given, count, self.sizes.designs if self.sizes else None)

    def offering(self, found: Design | PerPerson) -> "Period":
        """The period with a search's candidates in place of the caller's."""
        return self.replace(candidates=found, replaced=self.given)

    def with_examples(self, designs: Design) -> "Period":
        """The period as if the caller had given these candidates."""
        sizes = self.sizes and self.sizes._replace(candidates=trees.length(designs, "candidates"))
        return self.replace(candidates=designs, sizes=sizes)

    @property
    def true_sizes(self) -> Sizes:
        """How many people, candidates and pending questions there are, padding aside."""
        count = 0 if self.candidates is None else self.candidate_count
        if self.sizes is None:
            return Sizes(len(self.contexts), count, len(self.pending or ()))
        return self.sizes if self.replaced is None else self.sizes._replace(candidates=count)

    @property
    def present(self) -> Array:
        """[N], false for padding."""
        return jnp.arange(len(self.contexts)) < self.true_sizes.people
