"""The policy that looks ahead: to the model's use, and to the people who are still to come."""

import itertools

import jax
import jax.numpy as jnp

from iidlp.base import blocks, trees
from iidlp.base.status import Status, flag
from iidlp.base.trees import static
from iidlp.base.types import Array, Hidden, Key
from iidlp.design.base import Criterion, Decision, Policy
from iidlp.design.criteria import PredictiveGain
from iidlp.design.lookahead import pacing, picking, signals, stakes
from iidlp.design.lookahead.appraisal import Appraisal, Appraiser
from iidlp.design.lookahead.value import DecisionValue
from iidlp.design.period import Period
from iidlp.design.problem import DecisionProblem
from iidlp.design.search.candidates import Search
from iidlp.design.search.space import Space
from iidlp.inference.base import Feature
from iidlp.inference.posteriors import systematic
from iidlp.information.estimate import PerPerson, by_person, repeated

_EXAMPLES = 32  # designs that stand for candidates which are missing, or differ by person


class Lookahead(Policy):
    """Chooses whom to ask and what, for the least loss when the model is used.

    The loss is the regret of a `DecisionProblem`, valued as by `DecisionValue`, or without one the
    log loss of predicting answers. It is that of the people whom the `Outlook` says the model will
    serve. Answers are treated as linear measurements of the posterior's draws, so their joint value
    has a closed form, as in Bayesian L-optimal design (Chaloner and Verdinelli, 1995).

    Each period it plans how to share what is left of the `Stopping` budget between this cohort and
    the outlook's later ones. It spends this cohort's share on the most valuable questions, each
    valued given the earlier picks and any pending questions. If answers earn or cost money, it asks
    none that is worth less than it costs. Otherwise, without a budget, it asks everyone.

    Attributes:
        problem: The decision. By default the outlook's, if it has one.
        contexts: The people whom the model will serve [M, F]. By default the outlook's.
        search: Replaces the candidates with optimised designs.
        targets: How many of the people who will be served to average over.
        planned: How many people stand for those who are still to come.
        draws: The most posterior draws to use. The work grows with their square.

    >>> limit = iidlp.Stopping(budget=200)
    >>> method = iidlp.Method(iidlp.Bayes(), policy=iidlp.Lookahead(), stopping=limit)
    """

    problem: DecisionProblem | None = None
    contexts: Array | None = None
    search: Search | None = None
    targets: int = static(512)
    planned: int = static(512)
    draws: int = static(256)

    needs = Feature.UNCERTAINTY
    handles_padding = True

    def __post_init__(self) -> None:
        trees.require_counts(self, "targets", "planned", "draws")
        if not isinstance(self.problem, DecisionProblem | None):
            raise ValueError(f"problem must be a DecisionProblem, not {self.problem!r}")

    @property
    def searches(self) -> bool:
        """Whether it has a search."""
        return self.search is not None

    def within(self, space: Space) -> "Lookahead":
        """The same, searching `space` unless it has a search."""
        return self if self.search else self.replace(search=Search(space))

    def decide(self, key: Key, period: Period, state: None) -> Decision:
        """The picks, with each question's value [D, N] as if it were the only one."""
        pick_key, served_key, search_key = jax.random.split(key, 3)
        problem = self.problem or period.outlook.problem
        served = stakes.served_sample(served_key, period, self.contexts, self.targets)
        period, status = self._searched(search_key, period, problem, served)
        if not 1 <= period.questions <= (count := period.candidate_count):
            raise ValueError(
                f"cannot ask {period.questions} different questions from {count} candidates"
            )
        known = jax.lax.stop_gradient((period, problem, served))
        with jax.default_matmul_precision("highest"):
            picks = self._picks(pick_key, *known)
        scores = jnp.where(period.present, picks.values, 0)
        decision = Decision.from_picks(period, picks.candidates)
        status |= decision.status | flag(~jnp.isfinite(scores), Status.NON_FINITE_SCORES)
        return decision.replace(
            wanted=picks.wanted, stop=period.spent, status=status, scores=scores
        )

    def _searched(
        self, key: Key, period: Period, problem: DecisionProblem | None, served: Array
    ) -> tuple[Period, Array]:
        """The period with the candidates of any search, and that search's `Status`."""
        if self.search is None:
            return period, jnp.int32(0)
        search_key, example_key = jax.random.split(key)
        if period.candidates is None:
            period = period.with_examples(self.search.space.sample(example_key, _EXAMPLES))
        criterion: Criterion = DecisionValue(problem, served) if problem else PredictiveGain(served)
        found, status = self.search(search_key, *jax.lax.stop_gradient((period, criterion)))
        return period.offering(found), status

    def _picks(
        self, key: Key, period: Period, problem: DecisionProblem | None, served: Array
    ) -> picking.Picks:
        """Plans the rest of the study, and picks this cohort's share of it."""
        draw_key, answer_key, pair_key, rounding_key = jax.random.split(key, 4)
        paid = problem is not None and problem.earnings is not None
        later, each = self._later(period, plans=paid or period.budget is not None)
        cohort, waiting, coming, targets = _draws(draw_key, period, later, served, self.draws)
        appraiser = Appraiser(answer_key, period.behaviour, problem)
        if problem is None:
            shuffled = jax.random.permutation(pair_key, self.targets)
            designs = trees.take(period.repeated_given(self.targets), shuffled)
            at_stake = stakes.prediction_stakes(answer_key, period.behaviour, targets, designs)
        else:
            at_stake = stakes.decision_stakes(problem, targets)

        known = _pending_precision(appraiser, period, waiting, len(at_stake))
        quota = trees.as_float(jnp.inf if period.budget is None else period.budget_left)
        if len(later):
            everyone = jax.tree.map(lambda *both: jnp.concatenate(both), cohort, coming)
            counts = period.questions * jnp.append(period.present, jnp.full(len(later), each))
            prospects = _prospects(appraiser, period, everyone, at_stake)
            share = pacing.allocate(prospects, counts, at_stake, known, quota)[: -len(later)].sum()
            quota = jnp.where(
                each > 0, jnp.minimum(pacing.rounded(rounding_key, share), quota), quota
            )
        return picking.pick(
            appraiser.of_cohort(cohort, period.candidates),
            _open(period),
            at_stake,
            signals.covariance_of(known),
            quota=quota,
            questions=period.questions,
            optional=paid,
        )

    def _later(self, period: Period, plans: bool) -> tuple[Array, Array]:
        """Contexts that stand for those who are still to come, and for how many each does."""
        outlook = period.outlook
        if not plans or (outlook.arrivals is None and outlook.horizon is None):
            return period.contexts[:0], jnp.zeros(())
        if outlook.arrivals is None:
            pool, counts = period.contexts, period.present * (outlook.periods_left - 1)
        else:
            pool, counts = jax.lax.collapse(outlook.arrivals, 0, 2), outlook.to_come.ravel()
        return pool[systematic(counts, self.planned, 0.5)], counts.sum() / self.planned


def _draws(key: Key, period: Period, later: Array, served: Array, count: int) -> list[Hidden]:
    """Joint draws [people, S, ...] of the cohort, those with pending questions, and the others."""
    belief, pending = period.draw, period.pending
    if pending:
        belief = belief.joined_by(pending.context, pending.person)
    draws = by_person(belief.joined_by(jnp.concatenate([later, served]))(key, count))
    ends = 0, len(period.contexts), len(belief.contexts), len(belief.contexts) + len(later), None
    return [trees.take(draws, slice(*part)) for part in itertools.pairwise(ends)]


def _pending_precision(appraiser: Appraiser, period: Period, draws: Hidden, size: int) -> Array:
    """What the answers to pending questions will add [S, S], from their people's draws."""
    if not (pending := period.pending):
        return jnp.zeros((size, size))
    measured = jax.vmap(appraiser)(draws, trees.take(pending.design, (slice(None), None))).signals
    real = jnp.arange(len(pending)) < period.true_sizes.pending
    return signals.precision_of(measured[:, 0], trees.as_float(real))


def _prospects(appraiser: Appraiser, period: Period, people: Hidden, at_stake: Array) -> Appraisal:
    """Each person's best question. Later candidates are unknown, so today's stand for them."""
    designs = period.candidates
    if isinstance(designs, PerPerson):
        designs = repeated(designs, _EXAMPLES, period.true_sizes.designs)

    def best(draws: Hidden) -> Appraisal:
        appraisal = appraiser(draws, designs)
        return trees.take(appraisal, appraisal.values(at_stake).argmax())

    return blocks.map_blocks(best, people, appraiser.bytes_for(people, designs), None)


def _open(period: Period) -> Array:
    """Whether each person may be shown each candidate [N, D]."""
    real = jnp.arange(period.candidate_count) < period.true_sizes.candidates
    return period.present[:, None] & (real if period.allowed is None else real & period.allowed.T)
