"""A design for each person that complements what the rest of the cohort is asked."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from iidlp.base import blocks, trees
from iidlp.base.trees import static
from iidlp.base.types import Array, Design, Key, Scalar
from iidlp.design.base import Selection
from iidlp.design.period import Period
from iidlp.design.selection.rank import best_per_person
from iidlp.inference.base import Feature
from iidlp.information import predictive_gain
from iidlp.information.estimate import for_person
from iidlp.information.own import own_bytes, own_eig
from iidlp.models import answers

_NEAR_DUPLICATE, _BARRED, _PADDING = 1, 2, 3  # A candidate with the least objection is picked.
_ANSWERS = 32  # simulated for each gain, if answers cannot be enumerated
_JITTER = 1e-5  # keeps a covariance positive definite once everything is explained


class _Picked(NamedTuple):
    """What the picks so far will reveal."""

    explained: Array  # [S, S], the part of the draws' variation
    gain: Array  # [], the sum of their own gains, if answers cannot be enumerated
    objections: Array  # [N, D]


class Complementary(Selection):
    """Picks for one person after another, discounting what the earlier picks will reveal.

    This is greedy batch selection. Every pick removes from the draws' variation the part that its
    answer will explain, as a Kalman filter would. A candidate's score, which must be a gain, is
    then multiplied by the share of its own variation that is left. Unlike a joint expected
    information gain this does not saturate with the size of the cohort.

    Pending questions count as earlier picks. Within one proposal a person gets no candidate
    twice, and no near-duplicate while there is anything else.

    Attributes:
        draws: The most posterior draws to use. The work grows with their square.
        duplicate_distance: Two designs are near-duplicates for a person if the total variation
            between their answers' distributions, averaged over draws, is below this.

    >>> method = iidlp.Method(iidlp.Bayes(), iidlp.PredictiveGain(), iidlp.Complementary())
    """

    draws: int = static(256)
    duplicate_distance: Scalar = 0.03

    needs = Feature.UNCERTAINTY
    handles_padding = takes_shortlist = True

    def __post_init__(self) -> None:
        trees.require_counts(self, "draws")

    def __call__(self, key: Key, period: Period, scores: Array) -> tuple[Array, None]:
        """Picks [N, Q]."""
        draw_key, answer_key = jax.random.split(key)
        people, pending, behaviour = len(period.contexts), period.pending, period.behaviour
        scores = jnp.broadcast_to(scores.reshape(len(scores), -1), (len(scores), people))
        if people == period.questions == 1 and not pending:  # There is nothing to complement.
            return best_per_person(key, period, scores)
        belief = period.draw.joined_by(pending.context, pending.person) if pending else period.draw
        draws, real = belief(draw_key, self.draws), period.true_sizes
        example = trees.take(for_person(period.candidates, jnp.int32(0)), 0)
        listed = answers.count_for(behaviour, example)

        def describe(person: Array, designs: Design) -> tuple[Array, Array]:  # [D, K, S] and [D]
            own = trees.take(draws, (slice(None), person))
            tables = jax.vmap(
                lambda one: predictive_gain.answer_table(answer_key, behaviour, own, one)
            )(designs)
            if listed:
                return tables, jnp.zeros(len(tables))
            return tables, blocks.map_blocks(
                lambda one: own_eig(answer_key, behaviour, own, one, answers=_ANSWERS).value,
                designs,
                own_bytes(behaviour, trees.take(own, None), designs, _ANSWERS),
                None,
            )

        def expect(picked: _Picked, row: Array) -> tuple[_Picked, Array]:
            assert pending is not None
            tables, gains = describe(people + row, trees.take(pending.design, row[None]))
            _, (evidence,) = _unexplained(tables, picked.explained)
            explained = picked.explained + evidence.T @ evidence
            return picked._replace(explained=explained, gain=picked.gain + gains[0]), jnp.int32(0)

        def pick(picked: _Picked, person: Array) -> tuple[_Picked, Array]:
            tables, gains = describe(person, for_person(period.candidates, person))
            whole, evidence = _unexplained(tables, picked.explained)
            share = jnp.sum(evidence**2, (1, 2)) / jnp.maximum(jnp.sum(whole**2, (1, 2)), 1e-30)
            if not listed:
                # A table cannot tell a precise answer from a more precise one, but earlier
                # answers cannot take more from a gain than their own.
                share = jnp.maximum(share, 1 - picked.gain / jnp.maximum(gains, 1e-30))
            value = jnp.minimum(scores[:, person], scores[:, person] * share)
            mine = picked.objections[person]
            best = jnp.argmax(jnp.where(mine == mine.min(), value, -jnp.inf)).astype(jnp.int32)
            near = abs(tables - tables[best]).sum(1).mean(1) / 2 < self.duplicate_distance
            mine = jnp.maximum(mine, near * _NEAR_DUPLICATE).at[best].set(_BARRED)
            picked = _Picked(
                explained=picked.explained + evidence[best].T @ evidence[best],
                gain=picked.gain + gains[best],
                objections=picked.objections.at[person].set(mine.astype(jnp.int32)),
            )
            return picked, jnp.where(jnp.isfinite(value).all(), best, -1)

        barred = jnp.zeros(scores.shape, bool) if period.allowed is None else ~period.allowed
        objections = jnp.where(
            jnp.arange(len(scores)) < real.candidates, _BARRED * barred.T, _PADDING
        )
        count = trees.length(draws, "draws")
        picked = _Picked(jnp.zeros((count, count)), jnp.zeros(()), objections.astype(jnp.int32))
        with jax.default_matmul_precision("highest"):
            if pending:
                picked, _ = _in_turn(expect, picked, jnp.arange(len(pending)), real.pending, period)
            turns = jnp.tile(jnp.arange(people), period.questions)
            _, picks = _in_turn(pick, picked, turns, real.people, period)
        return picks.reshape(period.questions, people).T, None


def _in_turn(
    step: Callable[[_Picked, Array], tuple[_Picked, Array]],
    start: _Picked,
    turns: Array,
    real: Array | int,
    period: Period,
) -> tuple[_Picked, Array]:
    """Scans `step` over the indices `turns`. Those from `real` up are padding, and are skipped."""

    def unless_padding(picked: _Picked, turn: Array) -> tuple[_Picked, Array]:
        return jax.lax.cond(turn < real, step, lambda same, _: (same, jnp.int32(0)), picked, turn)

    return jax.lax.scan(step if period.sizes is None else unless_padding, start, turns)


def _unexplained(tables: Array, explained: Array) -> tuple[Array, Array]:
    """The variation of some answers over draws, and what each would add to `explained`."""
    _, whole = predictive_gain.contrasts(tables)
    known = whole @ explained
    surprise = jnp.eye(tables.shape[1]) * (1 + _JITTER) - known @ whole.mT
    root = jnp.linalg.cholesky(surprise)
    return whole, jax.scipy.linalg.solve_triangular(root, whole - known, lower=True)
