"""Helpers for pytrees whose leaves share an axis, and for settings stored in pytrees."""

import dataclasses
import functools
import inspect
import numbers
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from iidlp.base.types import Array, Key, Tree


def static(default: object = dataclasses.MISSING) -> Any:
    """A dataclass field that is part of the compiled program, not an input to it."""
    return dataclasses.field(default=default, metadata={"pytree_node": False})


def require_counts(settings: object, *names: str) -> None:
    """Raises unless each named field is a positive integer."""
    for name in names:
        value = getattr(settings, name)
        if not isinstance(value, numbers.Integral) or value < 1:
            raise ValueError(
                f"{type(settings).__name__}.{name} must be a positive integer, not {value!r}"
            )


def require_scales(settings: object, *names: str) -> None:
    """Raises unless each named field holds finite numbers that are not negative."""
    for name in names:
        value = getattr(settings, name)
        if not np.all(np.isfinite(value) & (np.asarray(value) >= 0)):
            raise ValueError(
                f"{type(settings).__name__}.{name} must be finite and at least 0, not {value!r}"
            )


def length(tree: Tree, what: str, axis: int = 0) -> int:
    """The size of an axis that all leaves share. `what` names the tree in errors."""
    shapes = [jnp.shape(leaf) for leaf in jax.tree.leaves(tree)]
    sizes = {shape[axis] if len(shape) > axis else 0 for shape in shapes}
    if len(sizes) != 1 or 0 in sizes:
        raise ValueError(f"{what} must share a non-empty axis {axis}, but have shapes {shapes}")
    return sizes.pop()


def take(tree: Tree, index: Any) -> Tree:
    """Indexes every leaf alike."""
    return jax.tree.map(lambda leaf: leaf[index], tree)


def gather(tree: Tree, index: Any) -> Tree:
    """`take` for indices that are known to be in range, which spares the checks."""
    return jax.tree.map(
        lambda leaf: leaf.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False), tree
    )


def select(condition: Array, if_true: Tree, if_false: Tree) -> Tree:
    """Chooses between two trees by a traced scalar."""
    return jax.tree.map(lambda a, b: jnp.where(condition, a, b), if_true, if_false)


def all_finite(tree: Tree) -> Array:
    """Whether no leaf holds a NaN or an infinity."""
    return jnp.stack([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(tree)]).all()


def is_known(tree: Tree) -> bool:
    """Whether the leaves have values, as they do not under `jit` or `vmap`."""
    return not any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def nbytes(tree: Tree) -> int:
    """The bytes that the leaves take. They may be abstract."""
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def as_float(array: Any) -> Array:
    """Converts to JAX's default floating-point type."""
    return jnp.asarray(array, dtype=float)


def as_arrays(tree: Tree) -> Tree:
    """Converts the leaves to JAX arrays. A list counts as an array and a tuple as a pytree."""

    def convert(leaf: Any) -> Array:
        integers = isinstance(leaf, np.ndarray | np.generic) and leaf.dtype.kind in "iu"
        wraps = integers and np.any(leaf.astype(np.int32) != leaf)
        return jnp.asarray(leaf, float if wraps else None)

    return jax.tree.map(convert, tree, is_leaf=lambda node: isinstance(node, list))


def converting[**P, R](*names: str) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Applies `as_arrays` to the named arguments, before `jit` can take a list for a pytree."""

    def decorate(function: Callable[P, R]) -> Callable[P, R]:
        signature = inspect.signature(function)

        @functools.wraps(function)
        def converted(*args: P.args, **kwargs: P.kwargs) -> R:
            bound = signature.bind(*args, **kwargs)
            for name in bound.arguments.keys() & names:
                bound.arguments[name] = as_arrays(bound.arguments[name])
            return function(*bound.args, **bound.kwargs)

        return converted

    return decorate


def as_pytree(function: Tree) -> Tree:
    """Wraps a plain function so that it can be an argument of a jitted one."""
    is_leaf = jax.tree_util.all_leaves([function])
    return jax.tree_util.Partial(function) if is_leaf and callable(function) else function


def numbered_keys(key: Key, count: int) -> Key:
    """Keys 0 to `count` - 1. Each depends on its number, but not on `count`."""
    return jax.vmap(jax.random.fold_in, (None, 0))(key, jnp.arange(count))
