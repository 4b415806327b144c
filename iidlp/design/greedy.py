"""The usual policy: search for candidates, score them, and select from the scores."""

import functools
import operator

import jax
import jax.numpy as jnp

from iidlp.base.status import Status, flag
from iidlp.base.trees import static
from iidlp.base.types import Key
from iidlp.design import shortlist
from iidlp.design.base import (
    Criterion,
    Decision,
    Part,
    Policy,
    Selection,
    adopt_functions,
    scores_of,
)
from iidlp.design.period import Period
from iidlp.design.search.candidates import Search
from iidlp.design.selection.rank import Rank
from iidlp.inference.base import Feature
from iidlp.information.estimate import Estimate

_EXAMPLES = 32  # random designs that stand for the caller's candidates, if there are none


class ScoreAndSelect(Policy):
    """Greedy design: shows the candidates that a selection rule picks from a criterion's scores.

    `Method(inference, criterion, selection)` builds one. Use it directly to run against a given
    posterior, or inside a policy of your own. Picks are discrete, so a gradient reaches the
    candidates that were picked, and passes through neither the scores nor the search.

    Attributes:
        criterion: Scores the candidates. A plain function will do.
        selection: Picks from the scores. By default everyone is shown the best candidate.
        opening: The candidate to show while the history is empty, whatever the scores.
        search: Replaces the candidates with optimised designs.

    >>> iidlp.ScoreAndSelect(iidlp.InformationGain("per_person"), iidlp.best_per_person).needs
    <Feature.UNCERTAINTY: 2>
    """

    criterion: Criterion
    selection: Selection = Rank()
    opening: int | None = static(None)
    search: Search | None = None

    def __post_init__(self) -> None:
        adopt_functions(self, "criterion", "selection")

    @property
    def parts(self) -> tuple[Part, ...]:
        """Its criterion, its selection rule and any search."""
        return self.criterion, self.selection, *([self.search] if self.search else [])

    @property
    def needs(self) -> Feature:
        """All that its parts need."""
        return functools.reduce(operator.or_, (part.needs for part in self.parts))

    @property
    def enumerates(self) -> bool:
        """Whether any of its parts does."""
        return any(part.enumerates for part in self.parts)

    @property
    def handles_padding(self) -> bool:
        """Whether all of its parts do."""
        return all(part.handles_padding for part in self.parts)

    @property
    def searches(self) -> bool:
        """Whether it has a search."""
        return self.search is not None

    def decide(self, key: Key, period: Period, state: None) -> Decision:
        """The picked candidates, with their scores."""
        status, criterion = jnp.int32(0), self.criterion
        if self.search is not None:
            search_key, example_key = jax.random.split(jax.random.fold_in(key, 3))
            if period.candidates is None:
                criterion = criterion.without_candidates(period.history)
                period = period.with_examples(self.search.space.sample(example_key, _EXAMPLES))
            found, status = self.search(search_key, *jax.lax.stop_gradient((period, criterion)))
            period = period.offering(found)
        if not 1 <= period.questions <= (count := period.candidate_count):
            raise ValueError(
                f"cannot ask {period.questions} different questions from {count} candidates"
            )
        (score_key, pick_key), known = jax.random.split(key), jax.lax.stop_gradient(period)
        shortened = self.selection.takes_shortlist and shortlist.is_worthwhile(period)
        screened = shortened and criterion.takes_shortlist
        rough = known.replace(most_draws=shortlist.SCREENING_DRAWS)
        scored = criterion(score_key, rough if screened else known)
        estimate = scored if isinstance(scored, Estimate) else None
        scores = scores_of(scored, period)
        if shortened:
            each = jnp.broadcast_to(scores.reshape(count, -1), (count, len(period.contexts)))
            few = shortlist.Shortlist.of(known, each)
            known, own = few.offered_in(known), few.take(each)
            if screened:
                own = scores_of(criterion(score_key, known), known)
                scores = few.put(each, own)
            picks, details = self.selection(pick_key, known, own)
            picks = few.original(picks)
        else:
            picks, details = self.selection(pick_key, known, scores)
        if self.opening is not None:
            opening = self.opening + jnp.arange(period.questions)
            picks = jnp.where(period.history.size == 0, opening, picks)
        decision = Decision.from_picks(period, picks)
        status |= flag(~jnp.isfinite(scores), Status.NON_FINITE_SCORES)
        status |= decision.status | self.selection.status(details)
        return decision.replace(status=status, scores=scores, estimate=estimate, details=details)
