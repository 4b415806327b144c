"""Padding to sizes that recur, so that a call of a new size from Python seldom compiles.

The work is done in NumPy, since each eager JAX operation would itself compile for each new shape.
"""

import itertools
from collections.abc import Callable
from typing import Literal, NamedTuple

import jax
import numpy as np
from numpy.typing import ArrayLike, NDArray

from iidlp.base import trees
from iidlp.base.types import Array, Tree

_SMALL_BUCKETS = (1, 5, 10)
_BUCKETS = (20, 30, 50, 70, 100, 150)  # and these times each power of ten
_LEAST_ROWS = 16
_ROW_GROWTH = 4


class Sizes(NamedTuple):
    """How much of a padded period is real. The padding repeats the last real entry."""

    people: Array | int
    candidates: Array | int  # the caller's, or 0
    pending: Array | int

    @property
    def designs(self) -> tuple[Array | int, Array | int]:
        """The real sizes of the axes of the caller's candidates [D, N]."""
        return self.candidates, self.people


def bucket(size: int) -> int:
    """The padded number of people or candidates. Round numbers are not padded at all."""
    larger = (step * 10**power for power in itertools.count() for step in _BUCKETS)
    return next(step for step in itertools.chain(_SMALL_BUCKETS, larger) if step >= size)


def row_bucket(size: int) -> int:
    """The padded number of answered or pending rows, whose padding costs little."""
    steps = (_LEAST_ROWS * _ROW_GROWTH**power for power in itertools.count())
    return next(step for step in steps if step >= size)


def on_host(tree: Tree) -> Tree:
    """`trees.as_arrays` for values that are known, with NumPy arrays for leaves."""

    def convert(leaf: ArrayLike) -> NDArray[np.generic]:
        array = np.asarray(leaf)
        wraps = array.dtype.kind in "iu" and np.any(array.astype(np.int32) != array)
        return array.astype(float) if wraps else array

    return jax.tree.map(convert, tree, is_leaf=lambda node: isinstance(node, list))


def pad(tree: Tree, *sizes: int, mode: Literal["edge", "constant"] = "edge") -> Tree:
    """Lengthens the leading axes of NumPy leaves to `sizes`, by their last entries or by zeros."""

    def padded(leaf: NDArray[np.generic]) -> NDArray[np.generic]:
        shape = (*sizes, *leaf.shape[len(sizes) :])
        if shape == leaf.shape:
            return leaf
        return np.pad(
            leaf, [(0, new - old) for new, old in zip(shape, leaf.shape, strict=True)], mode
        )

    return jax.tree.map(padded, tree)


def cut(tree: Tree, *sizes: int | None) -> Tree:
    """Shortens those of the leading axes that each leaf has to `sizes`. None keeps an axis."""

    def shortened(leaf: Array) -> Array:
        index = tuple(map(slice, sizes[: leaf.ndim]))
        whole = all(size in (None, old) for size, old in zip(sizes, leaf.shape, strict=False))
        return leaf if whole else without_compiling(lambda array: array[index], leaf)

    return jax.tree.map(shortened, tree)


def without_compiling(function: Callable[..., Tree], *arguments: Tree) -> Tree:
    """Applies a function that indexes arrays: in NumPy, unless some of them are traced."""
    if not trees.is_known(arguments):
        return function(*arguments)
    return jax.device_put(function(*jax.device_get(arguments)))
