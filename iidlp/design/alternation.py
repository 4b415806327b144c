"""I-ID-LP's alternation between q, Eq. (11), and the design, Eq. (12)."""

import functools
from typing import ClassVar

import jax
import jax.numpy as jnp
from flax import struct

from iidlp.base import trees
from iidlp.base.status import Status, flag
from iidlp.base.trees import static
from iidlp.base.types import Array, Draws, Key, Rate
from iidlp.design.period import Period
from iidlp.design.selection import Rank, cohort_scores
from iidlp.inference.fitting import Feature, Fit
from iidlp.inference.variational import Tilt, evidence_bound
from iidlp.information.gain import mean_log_gain

STOPS = ("either", "rise", "repeat")


class Rounds(struct.PyTreeNode):
    """Diagnostics of the alternation. Round 0 is ID-LP's."""

    count: Array  # [], rounds run
    candidate: Array  # [max_rounds], the design after each round, then -1
    bound: Array  # [max_rounds], Eq. (10) up to its constant after each round, then NaN
    status: Array  # []


class Alternation(struct.PyTreeNode):
    """Starts from the best-scored design, then alternates Eqs. (11) and (12).

    The tilted q serves only to pick the design: the method's fit is left as it was.

    Attributes:
        max_rounds: The most rounds, ID-LP's included.
        stop: `rise` stops when a round raises the bound by less than `threshold`, `repeat` when
            it leaves the design unchanged, and `either` at the first of the two.
        threshold: In nats.
        gain_weight: The weight of E log g against the ELBO. Eq. (11) has 1.
        step_draws: Weight draws for E log g in each step of Eq. (11).
        draws: Weight draws for Eq. (12). Every round uses the same noise, so that a rise in the
            bound is not Monte Carlo error.
        joint: Whether g is that of the cohort's joint answer instead of the sum over people.
    """

    max_rounds: int = static(10)
    stop: str = static("either")
    threshold: Rate = 0.01
    gain_weight: Rate = 1.0
    step_draws: int = static(32)
    draws: int = static(1500)
    joint: bool = static(False)

    needs: ClassVar[Feature] = Feature.VARIATIONAL

    def __post_init__(self) -> None:
        trees.require_counts(self, "max_rounds", "step_draws", "draws")
        if self.stop not in STOPS:
            raise ValueError(f"unknown stopping rule {self.stop!r}: choose from {STOPS}")

    @property
    def enumerates(self) -> bool:
        """Whether g lists each person's answers."""
        return not self.joint

    def __call__(self, key: Key, period: Period, scores: Array) -> tuple[Array, Rounds]:
        """The Q best candidates of the last round."""
        assess_key, train_key = jax.random.split(key)

        def one_round(carry: tuple[Fit, Array, Rounds]) -> tuple[Fit, Array, Rounds]:
            fit, scores, rounds = carry
            now, last = rounds.count, jnp.argmax(scores)

            def tilted() -> tuple[Fit, Array]:
                return self._tilt(jax.random.fold_in(train_key, now), period, fit, last)

            fit, status = jax.lax.cond(now > 0, tilted, lambda: (fit, jnp.int32(0)))
            evidence, log_gains = self._assess(assess_key, period, fit)
            scores = jnp.where(now > 0, log_gains, scores)
            best = jnp.argmax(scores)
            rounds = Rounds(
                now + 1,
                rounds.candidate.at[now].set(best),
                rounds.bound.at[now].set(evidence + self.gain_weight * log_gains[best]),
                rounds.status | status | flag(~jnp.isfinite(log_gains), Status.NON_FINITE_SCORES),
            )
            return fit, scores, rounds

        unfilled = jnp.full(self.max_rounds, -1), jnp.full(self.max_rounds, jnp.nan, float)
        start = period.fit, cohort_scores(scores), Rounds(jnp.int32(0), *unfilled, jnp.int32(0))
        _, scores, rounds = jax.lax.while_loop(lambda c: self._goes_on(c[2]), one_round, start)
        return Rank()(key, period, scores)[0], rounds

    def _goes_on(self, rounds: Rounds) -> Array:
        now, before = rounds.count - 1, rounds.count - 2
        repeated = rounds.candidate[now] == rounds.candidate[before]
        level = rounds.bound[now] - rounds.bound[before] < self.threshold
        settled = {"either": repeated | level, "rise": level, "repeat": repeated}[self.stop]
        return (rounds.count < self.max_rounds) & (rounds.status == 0) & ~((before >= 0) & settled)

    def _tilt(self, key: Key, period: Period, fit: Fit, candidate: Array) -> tuple[Fit, Array]:
        """Eq. (11): trains q on the ELBO plus E log g of one candidate."""
        design = trees.take(period.candidates, candidate)

        def reward(key: Key, draws: Draws) -> Array:
            log_gain = mean_log_gain(key, period.behaviour, draws, design, joint=self.joint)
            return self.gain_weight * log_gain

        tilt = Tilt(reward, period.contexts, self.step_draws)
        fit, info = period.inference.train(key, period.model, fit, period.history, tilt)
        return fit, info.status

    def _assess(self, key: Key, period: Period, fit: Fit) -> tuple[Array, Array]:
        """The two terms of the bound: the ELBO, and Eq. (12)'s objective for each candidate."""
        draw_key, answer_key = jax.random.split(key)
        draws = period.replace(fit=fit).draw(draw_key, self.draws)
        log_gain = functools.partial(
            mean_log_gain, answer_key, period.behaviour, draws, joint=self.joint
        )
        emphasis = period.inference.kl_emphasis(fit.posterior.mean)
        evidence = evidence_bound(
            draw_key, period.model, fit.posterior, fit.prior, period.history, kl_emphasis=emphasis
        )
        return evidence, jax.lax.map(log_gain, period.candidates)
