"""Rules that pick candidates by the rank of their scores. Ties go to the earlier candidate."""

import jax
import jax.numpy as jnp
from flax import struct

from iidlp.base.types import Array, Key, Rate
from iidlp.design.period import Period


def cohort_scores(scores: Array) -> Array:
    """Scores [D] for the whole cohort, from scores [D] or [D, N]."""
    return scores.reshape(len(scores), -1).sum(1)


class Rank(struct.PyTreeNode):
    """The same candidates for everyone, at a quantile of the cohort's scores.

    Attributes:
        quantile: 1 takes the best, 0 the worst, and 0.5 place D // 2 of the ascending order.
    """

    quantile: Rate = 1.0

    def __call__(self, key: Key, period: Period, scores: Array) -> tuple[Array, None]:
        """Q neighbours in rank, the best first."""
        usable = jnp.ones(len(scores), bool) if period.allowed is None else period.allowed.any(1)
        descending = jnp.argsort(jnp.where(usable, -cohort_scores(scores), jnp.inf))
        count = usable.sum()
        first = count - 1 - jnp.floor(self.quantile * count).astype(int)
        first = jnp.maximum(jnp.minimum(first, count - period.questions), 0)
        return jax.lax.dynamic_slice_in_dim(descending, first, period.questions), None


def best_per_person(key: Key, period: Period, scores: Array) -> tuple[Array, None]:
    """Each person's own Q best candidates [N, Q], from scores [D, N]."""
    if period.allowed is not None:
        scores = jnp.where(period.allowed, scores.reshape(len(scores), -1), -jnp.inf)
    return jax.lax.top_k(scores.T, period.questions)[1], None
