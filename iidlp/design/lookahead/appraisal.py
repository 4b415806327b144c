"""What each question to a person would measure, earn and be worth."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import struct

from iidlp.base import blocks, trees
from iidlp.base.types import Array, Design, Hidden, Key
from iidlp.design.lookahead.signals import products, signal_of, value_of
from iidlp.design.problem import DecisionProblem
from iidlp.information.estimate import PerPerson, for_person
from iidlp.models.behaviour import Behaviour

_COPIES = 4  # of a person's signals that are held while they are computed
_DRAWS_PER_NEIGHBOUR = 32  # Of 128 draws, those up to 4 apart count as dependent.
_LEAST_SHARE = 0.02  # so that questions which seem irrelevant still have an order


class Appraisal(NamedTuple):
    """D questions."""

    signals: Array  # [D, K - 1, S]
    earnings: Array  # [D]

    def values(self, stakes: Array) -> Array:
        """The loss that each alone would remove [D], plus what it would earn."""
        variances = products(self.signals, self.signals)
        at_stake = products(self.signals @ stakes, self.signals)
        return self.relevance(stakes) * jax.vmap(value_of)(variances, at_stake) + self.earnings

    def relevance(self, stakes: Array) -> Array:
        """The share [D] of each one's value that is not due to chance, among so few draws.

        A value is a sum over pairs of draws. A draw paired with itself, or with its neighbours in
        a Markov chain, adds a bias in proportion to the answer's whole variation, whether or not
        that bears on the stakes. This leaves those pairs out, as a U-statistic does.
        """
        places = jnp.arange(count := len(stakes))
        apart = abs(places[:, None] - places) > count // _DRAWS_PER_NEIGHBOUR
        whole, kept = (
            jnp.sum(self.signals @ part * self.signals, (-2, -1))
            for part in (stakes, stakes * apart / apart.mean())
        )
        return jnp.where(whole > 0, kept / jnp.where(whole > 0, whole, 1), 0).clip(_LEAST_SHARE, 1)


class Appraiser(struct.PyTreeNode):
    """Appraises questions. The key seeds answers that cannot be enumerated."""

    key: Key
    behaviour: Behaviour
    problem: DecisionProblem | None

    def __call__(self, draws: Hidden, designs: Design) -> Appraisal:
        """Of `designs` [D, ...], for one person with `draws` [S, ...]."""

        def one(design: Design) -> Appraisal:
            given = self.key, self.behaviour, draws, design
            earned = self.problem.expected_earnings(*given) if self.problem else jnp.zeros(())
            return Appraisal(signal_of(*given), earned)

        return jax.vmap(one)(designs)

    def of_cohort(self, people: Hidden, candidates: Design | PerPerson) -> Appraisal:
        """Of the candidates of each of the people with draws [N, S, ...], as [N, D, ...]."""
        seats = jnp.arange(trees.length(people, "draws"))
        return blocks.map_blocks(
            lambda one: self(one[0], for_person(candidates, one[1])),
            (people, seats),
            self.bytes_for(people, for_person(candidates, seats[0])),
            None,
        )

    def bytes_for(self, people: Hidden, designs: Design) -> int:
        """The working memory for one of the people with draws [N, S, ...]."""
        return _COPIES * trees.nbytes(jax.eval_shape(self, trees.take(people, 0), designs))
