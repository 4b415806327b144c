"""Each person's most promising few of very many candidates."""

from typing import NamedTuple

import jax.numpy as jnp

from iidlp.base import trees
from iidlp.base.types import Array
from iidlp.design.period import Period
from iidlp.information.estimate import PerPerson

_MANY = 1000  # candidates. It is a size that `propose` pads to, so padding decides nothing.
_LENGTH = 500
_MOST_QUESTIONS = 50  # for each person, beyond which a shortlist would leave too little choice
SCREENING_DRAWS = 64
"""The draws and targets with which a costly criterion scores all the candidates."""


def is_worthwhile(period: Period) -> bool:
    """Whether the period has so many candidates that it repays making a shortlist."""
    return period.candidate_count > _MANY and period.questions <= _MOST_QUESTIONS


class Shortlist(NamedTuple):
    """L candidates for each of N people, by their indices [L, N]."""

    places: Array

    @classmethod
    def of(cls, period: Period, scores: Array) -> "Shortlist":
        """The best by `scores` [D, N], and a sample of the rest that thins out geometrically.

        The very best of many are much alike, and only the first of those is worth asking.
        """
        allowed = jnp.ones(scores.shape, bool) if period.allowed is None else period.allowed
        descending = jnp.argsort(jnp.where(allowed, -scores, jnp.inf), 0)
        spare, ranks = jnp.maximum(allowed.sum(0) - _LENGTH, 0), jnp.arange(_LENGTH)[:, None]
        skipped = ((1 + spare) ** (ranks / _LENGTH)).astype(int) - 1
        return cls(jnp.take_along_axis(descending, ranks + skipped, 0))

    def take(self, table: Array) -> Array:
        """The entries [L, N] of `table` [D, N]."""
        return table[self._index]

    def put(self, table: Array, entries: Array) -> Array:
        """`table` [D, N] with `entries` [L, N] in their places."""
        return table.at[self._index].set(entries)

    def offered_in(self, period: Period) -> Period:
        """The period with only these candidates."""
        if isinstance(given := period.candidates, PerPerson):
            designs = trees.take(given.designs, self._index)
        else:
            designs = trees.take(given, self.places)
        allowed = None if period.allowed is None else self.take(period.allowed)
        return period.offering(PerPerson(designs)).replace(allowed=allowed)

    def original(self, picks: Array) -> Array:
        """Picks [N, Q] from the shortlist as indices of all the candidates. A fault stays one."""
        return jnp.where(picks < 0, picks, jnp.take_along_axis(self.places.T, picks, 1))

    @property
    def _index(self) -> tuple[Array, Array]:
        return self.places, jnp.arange(self.places.shape[1])
