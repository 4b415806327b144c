"""Arithmetic on arrays whose leading axis is a list of parameters, and whose last holds people.

A few rows are worked on one by one, which XLA fuses into one pass over the people. Many are worked
on as an array, so that compile time does not grow with them.
"""

import functools
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from iidlp.base import blocks
from iidlp.base.types import Array, Tree

FEW = 6
"""Up to this many rows, options or outcomes are worked on one by one, and not as an array."""
MOST_TERMS = 16
"""A sum of up to this many terms is written out, which runs several times as fast."""


def take(array: Array, rows: Sequence[int]) -> Array:
    """`array[rows]`, for rows that are known while tracing."""
    if list(rows) == list(range(len(array))):
        return array
    if 0 < len(rows) <= FEW:
        parts = jnp.unstack(array)
        return jnp.stack([parts[row] for row in rows])
    return array[np.array(rows, int)]


def add(array: Array, rows: Sequence[int], values: Array) -> Array:
    """`array.at[rows].add(values)`, for distinct rows that are known while tracing."""
    places = {row: place for place, row in enumerate(rows)}
    if len(array) <= FEW:
        parts, extras = jnp.unstack(array), jnp.unstack(values)
        return jnp.stack([x + extras[places[k]] if k in places else x for k, x in enumerate(parts)])
    if len(rows) < len(array):
        values = jnp.concatenate([values, jnp.zeros((1, *values.shape[1:]), values.dtype)])
    return array + take(values, [places.get(row, len(rows)) for row in range(len(array))])


def multiply(matrix: Array, vectors: Array) -> Array:
    """The products [A, N] of `vectors` [B, N] with matrices [A, B, N], or with one [A, B, 1]."""
    if 0 < len(vectors) <= (FEW if matrix.shape[2] == 1 else MOST_TERMS):
        terms = map(jnp.multiply, jnp.unstack(matrix, axis=1), jnp.unstack(vectors), strict=True)
        return functools.reduce(jnp.add, terms)
    return matrix[..., 0] @ vectors if matrix.shape[2] == 1 else jnp.sum(matrix * vectors, 1)


def map_rows(function: Callable[..., Array], *arrays: Array) -> Array:
    """`jax.vmap(function)(*arrays)`."""
    if 0 < len(arrays[0]) <= FEW:
        return jnp.stack(list(map(function, *map(jnp.unstack, arrays), strict=True)))
    return jax.vmap(function)(*arrays)


def inverse_root(matrices: Array) -> tuple[Array, Array]:
    """R [E, E, N], such that R Rᵀ is the inverse of each of `matrices`, and log det R [N].

    The steps that take a matrix to its Cholesky factor take the identity to R. LAPACK would work
    on one matrix at a time, and two batches of its calls can deadlock XLA's threads.
    """
    places = jnp.arange(len(matrices))[:, None]

    def eliminate(rest: Array, pivot: Array) -> tuple[Array, tuple[Array, Array]]:
        # The columns that have been eliminated hold those of the identity instead.
        scale = jax.lax.rsqrt(rest[pivot, pivot])
        row = jnp.where(places == pivot, 1, rest[pivot]) * scale
        rest = jnp.where(places == pivot, 0, rest) - row[:, None] * row
        return rest, (jnp.where(places <= pivot, row, 0), scale)

    steps: tuple[Tree, Tree] = jax.lax.scan(eliminate, matrices, places[:, 0])
    columns, scales = steps[1]
    return columns.swapaxes(0, 1), blocks.sum_axis(jnp.log(scales), 0)
