"""Candidates found by optimisation, in place of a given list."""

import functools
from typing import ClassVar

import jax
import jax.numpy as jnp
from flax import struct

from iidlp.base import blocks, trees
from iidlp.base.trees import static
from iidlp.base.types import Array, Design, Hidden, Key
from iidlp.design.optimisation import Optimised, Space, optimise_design
from iidlp.design.period import Period
from iidlp.inference.fitting import Feature
from iidlp.information.estimate import PerPerson
from iidlp.information.predictive_gain import own_gain


class Search(struct.PyTreeNode):
    """Replaces each period's candidates with designs that maximise the EIG inside a space.

    The method then chooses as usual among each restart's optimum and its starting design.

    Attributes:
        space: The designs that may be shown.
        per_person: Whether each person gets designs of their own. Otherwise they are optimised
            for the cohort's summed EIG.
        restarts: Independent searches, for each person or for the cohort.
        steps: Gradient steps in each.
        draws: The most posterior draws to use.
    """

    space: Space
    per_person: bool = static(True)
    restarts: int = static(4)
    steps: int = static(30)
    draws: int = static(128)

    needs: ClassVar[Feature] = Feature.UNCERTAINTY

    def __post_init__(self) -> None:
        trees.require_counts(self, "restarts", "steps", "draws")

    def __call__(self, key: Key, period: Period) -> tuple[Design | PerPerson, Array]:
        """2 × `restarts` candidates, and a `Status`."""
        draw_key, answer_key, start_key = jax.random.split(key, 3)
        draws = jax.tree.map(jnp.transpose, period.draw(draw_key, self.draws))  # [N, S]
        gain = functools.partial(own_gain, answer_key, period.behaviour)
        optimise = functools.partial(
            optimise_design, space=self.space, restarts=self.restarts, steps=self.steps
        )

        def for_one(person: tuple[Key, Hidden]) -> Optimised:
            return optimise(person[0], functools.partial(gain, person[1]))

        if self.per_person:
            people = trees.numbered_keys(start_key, len(period.contexts)), draws
            found = blocks.map_blocks(for_one, people, 64 * self.restarts * self.draws, None)
        else:
            found = optimise(
                start_key, lambda design: jax.vmap(gain, (0, None))(draws, design).sum()
            )
        axis = int(self.per_person)
        candidates = jax.tree.map(
            lambda *both: jnp.concatenate(both, axis).swapaxes(0, axis), found.designs, found.starts
        )
        return PerPerson(candidates) if self.per_person else candidates, found.status.max()
