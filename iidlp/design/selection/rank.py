"""Rules that pick candidates by the rank of their scores. Ties go to the earlier candidate."""

import jax
import jax.numpy as jnp

from iidlp.base.types import Array, Key, Scalar
from iidlp.design.base import Selection
from iidlp.design.period import Period


def cohort_scores(scores: Array) -> Array:
    """Scores [D] for the whole cohort, from scores [D] or [D, N]."""
    return scores.reshape(len(scores), -1).sum(1)


def usable(period: Period) -> Array:
    """Whether each candidate [D] is allowed for anyone."""
    if period.allowed is None:
        return jnp.ones(period.candidate_count, bool)
    return period.allowed.any(1)


class Rank(Selection):
    """Shows everyone the same candidates: those at a quantile of the cohort's summed scores.

    Attributes:
        quantile: 1 takes the best, 0 the worst, and 0.5 place D // 2 of the ascending order.

    >>> least_informative = iidlp.get_method("ID").replace(selection=iidlp.Rank(0.0))
    """

    quantile: Scalar = 1.0

    handles_padding = True

    def __call__(self, key: Key, period: Period, scores: Array) -> tuple[Array, None]:
        """Q neighbours in rank, the best first."""
        descending = jnp.argsort(jnp.where(usable(period), -cohort_scores(scores), jnp.inf))
        count = usable(period).sum()
        first = count - 1 - jnp.floor(self.quantile * count).astype(int)
        first = jnp.maximum(jnp.minimum(first, count - period.questions), 0)
        return jax.lax.dynamic_slice_in_dim(descending, first, period.questions), None


class BestPerPerson(Selection):
    """Shows each person their own Q best candidates. `best_per_person` is its instance.

    >>> method = iidlp.Method(iidlp.Bayes(), iidlp.PredictiveGain(), iidlp.best_per_person)
    """

    handles_padding = True

    def __call__(self, key: Key, period: Period, scores: Array) -> tuple[Array, None]:
        """Picks [N, Q] from scores [D, N]."""
        if period.allowed is not None:
            scores = jnp.where(period.allowed, scores.reshape(len(scores), -1), -jnp.inf)
        return jax.lax.top_k(scores.T, period.questions)[1], None


best_per_person = BestPerPerson()
"""The selection rule that shows each person their own Q best candidates."""
