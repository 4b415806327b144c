"""The rows of a proposal: who is asked what."""

from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from numpy.typing import ArrayLike

from iidlp.base import trees
from iidlp.base.types import Array, Design
from iidlp.design import padding
from iidlp.information.estimate import PerPerson, for_person

FAILED = -1
"""The candidate of a row whose proposal met a fault."""
UNLISTED = -2
"""The candidate of a row whose design is none of the candidates."""


class Questions(struct.PyTreeNode):
    """R = N Q rows, each one question for one person. A person's Q rows are adjacent.

    Index it by a number, a slice, a list or a mask to get some of its rows.

    Attributes:
        person: The respondent's number [R].
        context: Their context [R, F].
        candidate: The design's index among the candidates [R]: -2 if it is none of them, and -1
            after a fault.
        design: What to show [R, ...]. It is NaN after a fault.
        wanted: [R], false for a row not to ask: the study has stopped, the policy passed the
            person over, or nothing that is allowed was left.

    >>> rows = jnp.arange(3)
    >>> iidlp.Questions(rows, jnp.zeros((3, 1)), rows, 5.0 * rows, rows >= 0)[1:].design.tolist()
    [5.0, 10.0]
    """

    person: Array
    context: Array
    candidate: Array
    design: Design
    wanted: Array

    def __len__(self) -> int:
        return len(self.person)

    def __getitem__(self, index: int | slice | ArrayLike) -> "Questions":
        if isinstance(index, int | np.integer):
            index = [range(len(self))[index]]
        if isinstance(index, list) and trees.is_known(index):
            index = np.asarray(index, None if index else int)
        if isinstance(index, slice):
            index = np.arange(len(self))[index]
        return padding.without_compiling(trees.take, self, index)

    def __iter__(self) -> Iterator["Questions"]:
        return (self[row] for row in range(len(self)))


def matches(candidates: Design | PerPerson, designs: Design, seats: Array) -> Array:
    """Whether each of `designs` [R, ...], shown to the person at `seats` [R], is each candidate.

    The result is [R, D]. NaN, as in an option that is not on offer, matches NaN.
    """

    def same(one: Design, other: Design) -> Array:
        parts = jax.tree.map(lambda a, b: jnp.array_equal(a, b, equal_nan=True), one, other)
        return jnp.stack(jax.tree.leaves(parts)).all()

    def row(design: Design, seat: Array) -> Array:
        return jax.vmap(same, (0, None))(for_person(candidates, seat), design)

    return jax.vmap(row)(designs, seats)
