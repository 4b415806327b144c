"""What the caller gives `propose`: converted, checked, and padded to sizes that recur."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from iidlp.base import trees
from iidlp.base.types import Array, Design, Tree
from iidlp.design import padding
from iidlp.design.questions import Questions
from iidlp.information.estimate import PerPerson
from iidlp.models.history import History, person_numbers


class Inputs(NamedTuple):
    """One period's inputs, named as in `Period`. Leaves may be NumPy arrays."""

    contexts: Tree
    candidates: Design | PerPerson | None
    people: Tree
    pending: Questions | None
    allowed: Tree

    @property
    def sizes(self) -> tuple[int, int, int]:
        """How many people, candidates and pending questions there are."""
        count = 0 if self.candidates is None else trees.length(self.candidates, "candidates")
        return len(self.contexts), count, len(self.pending or ())

    def converted(self, next_person: Array, known: bool) -> "Inputs":
        """The same as arrays, which are NumPy's if the values are `known`, with people numbered."""
        arrays = np if known else jnp
        people, nobody = (
            self.people,
            np.zeros((1 if self.people is None else np.size(self.people), 0)),
        )
        contexts = arrays.asarray(nobody if self.contexts is None else self.contexts, float)
        if people is None:
            people = arrays.asarray(next_person) + arrays.arange(
                len(contexts) if contexts.ndim else 0
            )
        convert = padding.on_host if known else trees.as_arrays
        return Inputs(
            contexts,
            convert(self.candidates),
            np.asarray(people) if trees.is_known(people) else jnp.asarray(people),
            convert(self.pending),
            None if self.allowed is None else arrays.asarray(self.allowed, bool),
        )

    def check(self, history: History, questions: int, searches: bool) -> None:
        """Raises unless the shapes fit each other and the history."""
        shape, features = self.contexts.shape, history.context.shape[1]
        if len(shape) != 2 or shape[0] == 0 or shape[1] != features:
            raise ValueError(f"contexts must have shape [people, {features}], not {shape}")
        people, count, _ = self.sizes
        if self.people.shape != (people,):
            raise ValueError(f"people must have shape [{people}], not {self.people.shape}")
        if questions < 1:
            raise ValueError(f"cannot ask {questions} questions")
        if self.allowed is not None and (self.allowed.shape != (count, people) or searches):
            raise ValueError(
                f"allowed must have shape {(count, people)}, candidates, and a method without a "
                "search"
            )
        if (designs := self.candidates) is None:
            return
        leading: tuple[int, ...] = (count,)
        if isinstance(designs, PerPerson):
            designs, leading = designs.designs, (count, people)
        needed = jax.tree.map(lambda leaf: leading + leaf.shape[1:], history.design)
        if (given := jax.tree.map(np.shape, designs)) != needed:
            raise ValueError(f"candidates must have shape {needed} to fit the history, not {given}")

    def padded(self, searches: bool) -> "Inputs":
        """The same in buckets. Unless the policy `searches`, `allowed` bars the padding."""
        people = padding.bucket(len(self.contexts))
        candidates, allowed, pending = self.candidates, self.allowed, self.pending
        if candidates is not None:
            count = trees.length(candidates, "candidates")
            both = padding.bucket(count), people
            candidates = padding.pad(candidates, *both[: 1 + isinstance(candidates, PerPerson)])
            if not searches:
                allowed = np.ones((count, len(self.contexts)), bool) if allowed is None else allowed
                allowed = padding.pad(allowed, *both, mode="constant")
        if pending is not None:
            pending = padding.pad(pending, padding.row_bucket(len(pending)))
        contexts, numbers = padding.pad((self.contexts, self.people), people)
        return Inputs(contexts, candidates, numbers, pending, allowed)

    def numbered(self) -> "Inputs":
        """The same with people's numbers checked and typed as a history holds them."""
        return self._replace(people=person_numbers(self.people))
