"""The criterion of a study that serves a decision."""

import jax
import jax.numpy as jnp

from iidlp.base import blocks, trees
from iidlp.base.trees import static
from iidlp.base.types import Array, Hidden, Key
from iidlp.design.base import Criterion
from iidlp.design.lookahead import stakes
from iidlp.design.lookahead.appraisal import Appraiser
from iidlp.design.period import Period
from iidlp.design.problem import DecisionProblem
from iidlp.inference.base import Feature
from iidlp.information.estimate import by_person, for_person


class DecisionValue(Criterion):
    """The expected value of each person's answer to a decision, in the units of its utility.

    This is a smoothed expected value of sample information (Raiffa and Schlaifer, 1961). One answer
    seldom changes the best action, so it is valued as part of a study that will: by half of the
    covariance between what it says of each action's utility, and of that action being the best.
    The value is for all of the problem's `people`, or for one, and includes expected `earnings`.

    `Lookahead` uses the same value, and also chooses whom to ask.

    Attributes:
        problem: The decision. By default that of the period's `Outlook`.
        contexts: The people for whom it will be made [M, F]. By default the outlook's.
        respondents: Whether it will be made for each respondent instead, from their own answers.
            That needs a model with random effects.
        targets: How many of those people to average over.
        draws: The most posterior draws to use.

    >>> problem = iidlp.price_posting(jnp.arange(10.0, 30.0), unit_cost=5.0)
    >>> method = iidlp.Method(iidlp.Bayes(), iidlp.DecisionValue(problem), iidlp.Complementary())
    """

    problem: DecisionProblem | None = None
    contexts: Array | None = None
    respondents: bool = static(False)
    targets: int = static(512)
    draws: int = static(256)

    needs = Feature.UNCERTAINTY
    handles_padding = True

    def __post_init__(self) -> None:
        trees.require_counts(self, "targets", "draws")
        if not isinstance(self.problem, DecisionProblem | None):
            raise ValueError(f"problem must be a DecisionProblem, not {self.problem!r}")
        if self.respondents and self.contexts is not None:
            raise ValueError("a decision is for the respondents or for contexts, not for both")

    def __call__(self, key: Key, period: Period) -> Array:
        """Scores [D, N]."""
        if (problem := self.problem or period.outlook.problem) is None:
            raise ValueError("DecisionValue needs a problem, of its own or in the outlook")
        draw_key, answer_key, served_key = jax.random.split(key, 3)
        people, shared = len(period.contexts), None
        appraiser = Appraiser(answer_key, period.behaviour, problem)
        if self.respondents:
            draws, problem = period.draw(draw_key, self.draws), problem.replace(people=1.0)
        else:
            targets = min(self.targets, period.most_draws or self.targets)
            served = stakes.served_sample(served_key, period, self.contexts, targets)
            draws = period.draw.joined_by(served)(draw_key, self.draws)
            shared = stakes.decision_stakes(
                problem, trees.take(by_person(draws), slice(people, None))
            )

        def score(person: tuple[Hidden, Array]) -> Array:
            own, seat = person
            at_stake = (
                stakes.decision_stakes(problem, trees.take(own, None)) if shared is None else shared
            )
            appraisal = appraiser(own, for_person(period.candidates, seat))
            return appraisal.values(at_stake)

        cohort = trees.take(by_person(draws), slice(people)), jnp.arange(people)
        item_bytes = appraiser.bytes_for(cohort[0], for_person(period.candidates, jnp.int32(0)))
        return blocks.map_blocks(score, cohort, item_bytes, None).T
