"""A design for each person that complements what the rest of the cohort is asked."""

import functools
from typing import ClassVar

import jax
import jax.numpy as jnp
from flax import struct

from iidlp.base import trees
from iidlp.base.trees import static
from iidlp.base.types import Array, Key, Rate, Tree
from iidlp.design.period import Period
from iidlp.inference.fitting import Feature
from iidlp.information import predictive_gain
from iidlp.information.estimate import PerPerson


class Complementary(struct.PyTreeNode):
    """Picks for one person after another, discounting what the earlier picks will reveal.

    Every pick removes from the draws' variation the part that its answer will explain, as a
    linear filter would. A candidate's score, which must be a gain, is then multiplied by the
    share of its own variation that is left. Unlike a joint EIG this does not saturate.

    A person gets no candidate twice, and no near-duplicate while there is anything else.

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
        draws, people = period.draw(draw_key, self.draws), len(period.contexts)
        count = trees.length(draws, "draws")
        scores = jnp.broadcast_to(scores.reshape(len(scores), -1), (len(scores), people))

        def pick(carry: Tree, person: Array) -> tuple[Tree, Array]:
            explained, objections = carry  # [S, S], and [N, D]: 1 near-duplicate, 2 asked
            candidates = period.candidates
            if isinstance(candidates, PerPerson):
                candidates = trees.take(candidates.designs, (slice(None), person))
            own = trees.take(draws, (slice(None), person))
            table = functools.partial(
                predictive_gain.answer_table, answer_key, period.behaviour, own
            )
            tables = jax.vmap(table)(candidates)  # [D, K, S]
            _, whole = predictive_gain.contrasts(tables)
            known = whole @ explained
            surprise = jnp.eye(tables.shape[1]) * (1 + 1e-5) - known @ whole.mT
            news = jax.scipy.linalg.solve_triangular(
                jnp.linalg.cholesky(surprise), whole - known, lower=True
            )
            share = jnp.sum(news**2, (1, 2)) / jnp.maximum(jnp.sum(whole**2, (1, 2)), 1e-30)
            value = jnp.minimum(scores[:, person], scores[:, person] * share)
            mine = objections[person]
            best = jnp.argmax(jnp.where(mine == mine.min(), value, -jnp.inf))
            near = abs(tables - tables[best]).sum(1).mean(1) / 2 < self.duplicate_distance
            objections = objections.at[person].set(jnp.maximum(mine, near).at[best].set(2))
            carry = explained + news[best].T @ news[best], objections
            return carry, jnp.where(jnp.isfinite(value).all(), best, -1)

        start = jnp.zeros((count, count)), jnp.zeros((people, len(scores)), jnp.int32)
        with jax.default_matmul_precision("highest"):
            _, picks = jax.lax.scan(pick, start, jnp.tile(jnp.arange(people), period.questions))
        return picks.reshape(period.questions, people).T, None
