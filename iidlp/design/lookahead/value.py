"""The criterion of a study that serves a decision."""

import jax

from iidlp.base import blocks, trees
from iidlp.base.trees import static
from iidlp.base.types import Array, Hidden, Key
from iidlp.design.base import Criterion
from iidlp.design.lookahead import stakes
from iidlp.design.lookahead.appraisal import Appraisal, Appraiser
from iidlp.design.period import Period
from iidlp.design.problem import DecisionProblem
from iidlp.inference.base import Feature
from iidlp.information.estimate import by_person


class DecisionValue(Criterion):
    """The expected value of each person's answer to a decision, in the units of its utility.

    This is a smoothed expected value of sample information (Raiffa and Schlaifer, 1961). One answer
    seldom changes the best action, so it is valued as part of a study that will: by half of the
    covariance between what it says of each action's utility, and of that action being the best.
    The value is for all of the problem's `people`, or for one, and includes expected `earnings`.

    `Lookahead` uses the same value, and also chooses whom to ask. Prefer it if there are earnings,
    since `Complementary` would discount those as it does information.

    Attributes:
        problem: The decision. By default that of the period's `Outlook`.
        contexts: The people for whom it will be made [M, F]. By default the outlook's.
        respondents: Whether it will be made for each respondent instead, from their own answers.
            That is for a model with random effects.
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
        belief, people = period.draw, len(period.contexts)
        if not self.respondents:
            count = min(self.targets, period.most_draws or self.targets)
            belief = belief.joined_by(
                stakes.served_sample(served_key, period, self.contexts, count)
            )
        draws = by_person(belief(draw_key, self.draws))
        cohort, targets = trees.take(draws, slice(people)), trees.take(draws, slice(people, None))

        def for_themselves(person: tuple[Appraisal, Hidden]) -> Array:
            alone = problem.replace(people=1.0)
            return person[0].values(stakes.decision_stakes(alone, trees.take(person[1], None)))

        with jax.default_matmul_precision("highest"):
            appraiser = Appraiser(answer_key, period.behaviour, problem)
            appraisals = appraiser.of_cohort(cohort, period.candidates)
            if self.respondents:
                return blocks.map_loops(for_themselves, (appraisals, cohort)).T
            shared = stakes.decision_stakes(problem, targets)
            return jax.vmap(lambda own: own.values(shared))(appraisals).T
