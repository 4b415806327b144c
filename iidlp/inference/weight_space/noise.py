"""Standard normal noise for weights. `jax.random.normal` would cost more than the network."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from numpy.typing import NDArray
from scipy import special

from iidlp.base import blocks
from iidlp.base.streams import hashed
from iidlp.base.types import Array, Key, Weights

_OFFSETS = 2**16


def normals(key: Key, index: Array | int, count: int) -> Array:
    """Stream number `index` of `key`: `count` independent normals at a resolution of 16 bits.

    Each half of a random word picks one of 65,536 equally likely values, which have a variance of
    one and reach 4.3. The words are hashed counters, under 64 bits that differ by stream.
    """
    seed = hashed(jnp.uint32(index), jax.random.bits(key, (2, 2), jnp.uint32))
    counters = jnp.arange(-(-count // 2), dtype=jnp.uint32)
    words = blocks.computed_once(lambda: hashed(counters, seed))
    places = jax.lax.bitcast_convert_type(words, jnp.uint16).ravel()[:count]
    return jnp.asarray(_quantiles()).at[places].get(mode="promise_in_bounds")


@functools.cache
def _quantiles() -> NDArray[np.float32]:
    values = special.ndtri((np.arange(2**16) + 0.5) / 2**16)
    return (values / values.std()).astype(np.float32)


def noise_table(key: Key, like: Weights, draws: int) -> Array:
    """A table from which `draws` sets of weights shaped as `like` can be read in many ways.

    Each step of a variational fit reads a window at a random offset, as evolution strategies do.
    Within a step the numbers are independent, so each gradient is distributed as with fresh noise.
    """
    flat, _ = ravel_pytree(like)
    return normals(key, 0, draws * flat.size + _OFFSETS).astype(flat.dtype)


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
