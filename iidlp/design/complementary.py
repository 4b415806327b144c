"""A design for each person that complements what the rest of the cohort is asked."""

from typing import ClassVar

import jax
import jax.numpy as jnp
from flax import struct

from iidlp.base import trees
from iidlp.base.trees import static
from iidlp.base.types import Array, Design, Key, Rate, Tree
from iidlp.design.period import Period
from iidlp.design.selection import best_per_person
from iidlp.inference.fitting import Feature
from iidlp.information import predictive_gain
from iidlp.information.estimate import for_person


class Complementary(struct.PyTreeNode):
    """Picks for one person after another, discounting what the earlier picks will reveal.

    Every pick removes from the draws' variation the part that its answer will explain, as a
    linear filter would. A candidate's score, which must be a gain, is then multiplied by the
    share of its own variation that is left. Unlike a joint EIG this does not saturate.

    Pending questions count as earlier picks. Within one proposal a person gets no candidate
    twice, and no near-duplicate while there is anything else.

    Attributes:
        draws: The most posterior draws to use. The work grows with their square.
        duplicate_distance: Two designs are near-duplicates for a person if the total variation
            between their answers' distributions, averaged over draws, is below this.
    """

    draws: int = static(256)
    duplicate_distance: Rate = 0.03

    needs: ClassVar[Feature] = Feature.UNCERTAINTY

    def __post_init__(self) -> None:
        trees.require_counts(self, "draws")

    def __call__(self, key: Key, period: Period, scores: Array) -> tuple[Array, None]:
        """Picks [N, Q]."""
        draw_key, answer_key = jax.random.split(key)
        people, pending = len(period.contexts), period.pending
        scores = jnp.broadcast_to(scores.reshape(len(scores), -1), (len(scores), people))
        if people == period.questions == 1 and not pending:  # There is nothing to complement.
            return best_per_person(key, period, scores)
        belief = period.draw.joined_by(pending.context, pending.person) if pending else period.draw
        draws = belief(draw_key, self.draws)
        count = trees.length(draws, "draws")

        def tables_of(person: Array, designs: Design) -> Array:  # [D, K, S]
            own = trees.take(draws, (slice(None), person))
            return jax.vmap(
                lambda design: predictive_gain.answer_table(
                    answer_key, period.behaviour, own, design
                )
            )(designs)

        def expect(explained: Array, row: tuple[Array, Design]) -> tuple[Array, None]:
            _, (news,) = _unexplained(tables_of(row[0], trees.take(row[1], None)), explained)
            return explained + news.T @ news, None

        def pick(carry: Tree, person: Array) -> tuple[Tree, Array]:
            explained, objections = carry  # [S, S], and [N, D]: 1 near-duplicate, 2 barred
            tables = tables_of(person, for_person(period.candidates, person))
            whole, news = _unexplained(tables, explained)
            share = jnp.sum(news**2, (1, 2)) / jnp.maximum(jnp.sum(whole**2, (1, 2)), 1e-30)
            value = jnp.minimum(scores[:, person], scores[:, person] * share)
            mine = objections[person]
            best = jnp.argmax(jnp.where(mine == mine.min(), value, -jnp.inf))
            near = abs(tables - tables[best]).sum(1).mean(1) / 2 < self.duplicate_distance
            objections = objections.at[person].set(jnp.maximum(mine, near).at[best].set(2))
            carry = explained + news[best].T @ news[best], objections
            return carry, jnp.where(jnp.isfinite(value).all(), best, -1)

        explained = jnp.zeros((count, count))
        with jax.default_matmul_precision("highest"):
            if pending:
                rows = people + jnp.arange(len(pending)), pending.design
                explained, _ = jax.lax.scan(expect, explained, rows)
            barred = jnp.zeros(scores.shape, bool) if period.allowed is None else ~period.allowed
            start = explained, 2 * barred.T.astype(jnp.int32)
            _, picks = jax.lax.scan(pick, start, jnp.tile(jnp.arange(people), period.questions))
        return picks.reshape(period.questions, people).T, None


def _unexplained(tables: Array, explained: Array) -> tuple[Array, Array]:
    """The variation of some answers over draws, and what each would add to `explained`."""
    _, whole = predictive_gain.contrasts(tables)
    known = whole @ explained
    surprise = jnp.eye(tables.shape[1]) * (1 + 1e-5) - known @ whole.mT
    root = jnp.linalg.cholesky(surprise)
    return whole, jax.scipy.linalg.solve_triangular(root, whole - known, lower=True)
