"""Random numbers from hashed counters, for inner loops where `jax.random` would cost the most."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from iidlp.base.types import Array, Key

_BITS = 23  # of a uniform number, so that its middle is exact in single precision


def hashed(words: Array, seeds: Array) -> Array:
    """For each seed, adds it and applies MurmurHash3's finaliser."""
    for seed in seeds:
        words += seed
        words = (words ^ words >> 16) * np.uint32(0x85EBCA6B)
        words = (words ^ words >> 13) * np.uint32(0xC2B2AE35)
        words ^= words >> 16
    return words


class Stream(NamedTuple):
    """Like a key: use each once, and get others from `at`. It compiles to a few operations."""

    seed: Array  # [2]

    @classmethod
    def of(cls, key: Key) -> "Stream":
        """The stream of a key."""
        return cls(jax.random.bits(key, (2,), jnp.uint32))

    def at(self, number: Array | int) -> "Stream":
        """An independent stream for each number."""
        return Stream(
            hashed(jnp.asarray(number, jnp.uint32), jnp.stack([self.seed, self.seed[::-1]]))
        )

    def uniform(self, *shape: int) -> Array:
        """Numbers strictly between zero and one."""
        words = hashed(jnp.arange(math.prod(shape), dtype=jnp.uint32).reshape(shape), self.seed)
        return ((words >> 32 - _BITS).astype(jnp.int32).astype(float) + 0.5) / 2**_BITS

    def normal(self, *shape: int) -> Array:
        """Standard normal numbers, which reach 5.3."""
        return 2**0.5 * jax.lax.erf_inv(2 * self.uniform(*shape) - 1)
