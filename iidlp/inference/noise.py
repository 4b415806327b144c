"""Standard normal noise for the steps of a variational fit, drawn once.

Drawing fresh normals would cost more than the rest of a step. Each step instead reads a window of
one table at a random offset, as evolution strategies do. Within a step the numbers are independent
standard normals, so each gradient has the distribution that fresh noise gives.
"""

import itertools

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from iidlp.base.types import Array, Key, Weights

_OFFSETS = 2**16


def noise_table(key: Key, like: Weights, draws: int) -> Array:
    """A table from which `draws` sets of weights shaped as `like` can be read in many ways."""
    flat, _ = ravel_pytree(like)
    return jax.random.normal(key, (draws * flat.size + _OFFSETS,), flat.dtype)


def read_noise(key: Key, table: Array, like: Weights, *counts: int) -> list[Weights]:
    """For each count, that many draws of noise shaped as `like`. No number is read twice."""
    leaves, structure = jax.tree.flatten(like)
    shapes = [(count, *leaf.shape) for count in counts for leaf in leaves]
    sizes = [count * leaf.size for count in counts for leaf in leaves]
    offset = (jax.random.bits(key, dtype=jnp.uint32) % _OFFSETS).astype(int)
    windows = (
        jax.lax.dynamic_slice_in_dim(table, offset + start, size).reshape(shape)
        for start, size, shape in zip(
            itertools.accumulate([0, *sizes]), sizes, shapes, strict=False
        )
    )
    return [jax.tree.unflatten(structure, itertools.islice(windows, len(leaves))) for _ in counts]
