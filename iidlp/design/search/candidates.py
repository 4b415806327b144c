"""Candidates found by optimisation, in place of a given list."""

import functools

import jax
import jax.numpy as jnp

from iidlp.base import blocks, trees
from iidlp.base.trees import static
from iidlp.base.types import Array, Design, Hidden, Key
from iidlp.design.base import Part
from iidlp.design.period import Period
from iidlp.design.search.gradient import Optimised, maximise
from iidlp.design.search.space import Space
from iidlp.inference.base import Feature
from iidlp.information.estimate import PerPerson, by_person
from iidlp.information.own import own_bytes, own_eig

_ANSWERS = 32  # simulated in each step, if answers cannot be enumerated


class Search(Part):
    """Replaces each period's candidates with designs that maximise the expected information gain.

    The search is that of `optimise_design`. The method then chooses as usual among each restart's
    optimum and its starting design.

    Attributes:
        space: The designs that may be shown.
        per_person: Whether each person gets designs of their own. Otherwise they are optimised
            for the sum of the cohort's gains.
        restarts: Independent searches, for each person or for the cohort.
        steps: Gradient steps in each.
        draws: The most posterior draws to use.

    >>> method = iidlp.get_method("auto").replace(search=iidlp.Search(iidlp.Space(5.0, 50.0)))
    """

    space: Space
    per_person: bool = static(True)
    restarts: int = static(4)
    steps: int = static(30)
    draws: int = static(128)

    needs = Feature.UNCERTAINTY
    handles_padding = True

    def __post_init__(self) -> None:
        trees.require_counts(self, "restarts", "steps", "draws")

    def __call__(self, key: Key, period: Period) -> tuple[Design | PerPerson, Array]:
        """2 × `restarts` candidates, and a `Status`."""
        draw_key, answer_key, start_key = jax.random.split(key, 3)
        draws = by_person(period.draw(draw_key, self.draws))
        optimise = functools.partial(
            maximise, space=self.space, restarts=self.restarts, steps=self.steps
        )

        def gain(own: Hidden, design: Design) -> Array:
            return own_eig(answer_key, period.behaviour, own, design, answers=_ANSWERS).value

        def for_one(person: tuple[Key, Hidden]) -> Optimised:
            return optimise(person[0], functools.partial(gain, person[1]))

        def for_all(design: Design) -> Array:
            return jax.vmap(gain, (0, None))(draws, design).sum(where=period.present)

        if self.per_person:
            people = trees.numbered_keys(start_key, len(period.contexts)), draws
            step_bytes = 2 * own_bytes(period.behaviour, draws, period.history.design, _ANSWERS)
            found = blocks.map_blocks(for_one, people, self.restarts * step_bytes, None)
            status = found.status.max(where=period.present, initial=0)
        else:
            found = optimise(start_key, for_all)
            status = found.status
        axis = int(self.per_person)
        candidates = jax.tree.map(
            lambda *both: jnp.concatenate(both, axis).swapaxes(0, axis), found.designs, found.starts
        )
        return PerPerson(candidates) if self.per_person else candidates, status
