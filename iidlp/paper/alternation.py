"""I-ID-LP's alternation between q, Eq. (11), and the design, Eq. (12)."""

from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
from flax import struct

from iidlp.base import trees
from iidlp.base.status import Status, flag
from iidlp.base.trees import static
from iidlp.base.types import Array, Draws, Key, Scalar
from iidlp.design.base import Selection
from iidlp.design.period import Period
from iidlp.design.selection.rank import Rank, cohort_scores, usable
from iidlp.inference.base import Feature
from iidlp.inference.weight_space.variational import Tilt, Variational, VariationalFit
from iidlp.information.gain import mean_log_gain
from iidlp.paper.bound import bound_terms

STOPS = ("either", "rise", "repeat")
_EVIDENCE_DRAWS = 100  # for the evidence lower bound in each round


class Rounds(struct.PyTreeNode):
    """Diagnostics of the alternation. Round 0 is ID-LP's."""

    count: Array  # [], rounds run
    candidate: Array  # [max_rounds], the design after each round, then -1
    bound: Array  # [max_rounds], Eq. (10) up to its constant after each round, then NaN
    status: Array  # []


class _Round(NamedTuple):
    fit: VariationalFit  # with the tilted q
    scores: Array  # [D], which the last round gave
    rounds: Rounds


class Alternation(Selection):
    """I-ID-LP's selection (Zhou and Yu, 2025): coordinate ascent on the bound of `lower_bound`.

    From the best-scored design it alternates between training q, Eq. (11), and picking the design,
    Eq. (12).

    The tilted q serves only to pick the design: the method's fit is left as it was.

    Attributes:
        max_rounds: The most rounds, ID-LP's included.
        stop: `rise` stops when a round raises the bound by less than `threshold`, `repeat` when
            it leaves the design unchanged, and `either` at the first of the two.
        threshold: In nats.
        gain_weight: The weight of E log g against the evidence lower bound (ELBO).
            Eq. (11) has 1.
        step_draws: Weight draws for E log g in each step of Eq. (11).
        draws: Weight draws for Eq. (12). Every round uses the same noise, so that a rise in the
            bound is not Monte Carlo error.
        joint: Whether g is that of the cohort's joint answer instead of the sum over people.

    >>> method = iidlp.get_method("I-ID-LP").replace(selection=iidlp.Alternation(max_rounds=3))
    """

    max_rounds: int = static(10)
    stop: str = static("either")
    threshold: Scalar = 0.01
    gain_weight: Scalar = 1.0
    step_draws: int = static(32)
    draws: int = static(1500)
    joint: bool = static(False)

    needs = Feature.VARIATIONAL

    def __post_init__(self) -> None:
        trees.require_counts(self, "max_rounds", "step_draws", "draws")
        if self.stop not in STOPS:
            raise ValueError(f"unknown stopping rule {self.stop!r}: choose from {STOPS}")

    @property
    def enumerates(self) -> bool:
        """Whether g lists each person's answers."""
        return not self.joint

    @property
    def handles_padding(self) -> bool:
        """Whether g is summed. The joint g is exact or sampled according to the cohort's size."""
        return not self.joint

    def status(self, details: Rounds) -> Array:
        """The faults of any round."""
        return details.status

    def __call__(self, key: Key, period: Period, scores: Array) -> tuple[Array, Rounds]:
        """The Q best candidates of the last round."""
        assess_key, train_key = jax.random.split(key)

        def best_of(scores: Array) -> Array:
            return jnp.argmax(jnp.where(usable(period), scores, -jnp.inf))

        def one_round(before: _Round) -> _Round:
            fit, scores, rounds = before
            now, last = rounds.count, best_of(scores)

            def tilted() -> tuple[VariationalFit, Array]:
                return self._tilt(jax.random.fold_in(train_key, now), period, fit, last)

            fit, status = jax.lax.cond(now > 0, tilted, lambda: (fit, jnp.int32(0)))
            evidence, log_gains = self._assess(assess_key, period, fit)
            scores = jnp.where(now > 0, log_gains, scores)
            best = best_of(scores)
            rounds = Rounds(
                now + 1,
                rounds.candidate.at[now].set(best),
                rounds.bound.at[now].set(evidence + self.gain_weight * log_gains[best]),
                rounds.status | status | flag(~jnp.isfinite(log_gains), Status.NON_FINITE_SCORES),
            )
            return _Round(fit, scores, rounds)

        unfilled = jnp.full(self.max_rounds, -1), jnp.full(self.max_rounds, jnp.nan, float)
        start = _Round(
            cast(VariationalFit, period.fit),
            cohort_scores(scores),
            Rounds(jnp.int32(0), *unfilled, jnp.int32(0)),
        )
        end = jax.lax.while_loop(lambda now: self._goes_on(now.rounds), one_round, start)
        return Rank()(key, period, end.scores)[0], end.rounds

    def _goes_on(self, rounds: Rounds) -> Array:
        now, before = rounds.count - 1, rounds.count - 2
        repeated = rounds.candidate[now] == rounds.candidate[before]
        level = rounds.bound[now] - rounds.bound[before] < self.threshold
        settled = {"either": repeated | level, "rise": level, "repeat": repeated}[self.stop]
        return (rounds.count < self.max_rounds) & (rounds.status == 0) & ~((before >= 0) & settled)

    def _tilt(
        self, key: Key, period: Period, fit: VariationalFit, candidate: Array
    ) -> tuple[VariationalFit, Array]:
        """Eq. (11): trains q on the ELBO plus E log g of one candidate."""
        design = trees.take(period.candidates, candidate)

        def reward(key: Key, draws: Draws) -> Array:
            draws = period.draw.without_padding(draws)
            log_gain = mean_log_gain(key, period.behaviour, draws, design, joint=self.joint)
            return self.gain_weight * log_gain

        tilt = Tilt(reward, period.contexts, self.step_draws)
        fit, info = _learner(period).train(key, period.model, fit, period.history, tilt)
        return fit, info.status

    def _assess(self, key: Key, period: Period, fit: VariationalFit) -> tuple[Array, Array]:
        """The two terms of the bound: the ELBO, and Eq. (12)'s objective for each candidate."""
        evidence, log_gain = bound_terms(
            key,
            period.model,
            fit.posterior.for_scoring(),
            fit.prior,
            period.history,
            lambda key: period.replace(fit=fit).draw.for_scoring()(key, self.draws),
            draws=_EVIDENCE_DRAWS,
            joint=self.joint,
            kl_emphasis=_learner(period).kl_emphasis(fit.posterior.mean),
        )
        return evidence, jax.lax.map(log_gain, period.candidates)


def _learner(period: Period) -> Variational:
    """The method's learner, which `Alternation.needs` has shown to be variational."""
    return cast(Variational, period.inference)
