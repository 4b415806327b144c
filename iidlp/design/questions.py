"""The rows of a proposal: who is asked what."""

from collections.abc import Iterator
from typing import Any

import jax.numpy as jnp
from flax import struct

from iidlp.base import trees
from iidlp.base.types import Array, Design


class Questions(struct.PyTreeNode):
    """R = N Q rows. Each person's Q rows are adjacent."""

    person: Array  # [R]
    context: Array  # [R, F]
    candidate: Array  # [R], an index into the candidates, or -1 after a fault
    design: Design  # [R, ...], NaN after a fault
    wanted: Array  # [R], false for rows not to ask: stopped, or with nothing allowed left

    def __len__(self) -> int:
        return len(self.person)

    def __getitem__(self, index: Any) -> "Questions":
        """Some of the rows, by a number, a slice, a list of numbers or a mask."""
        if isinstance(index, int):
            index = [range(len(self))[index]]
        if isinstance(index, list):
            index = jnp.asarray(index, None if index else int)
        return trees.take(self, index)

    def __iter__(self) -> Iterator["Questions"]:
        return (self[row] for row in range(len(self)))
