"""Type aliases. docs/architecture.md has the legend of the shape letters."""

from collections.abc import Callable
from typing import Any, TypeAlias

import jax

Array: TypeAlias = jax.Array
Key: TypeAlias = jax.Array
"""A typed or a raw PRNG key."""
Scalar: TypeAlias = float | jax.Array
"""A setting that is traced, so that one compiled function serves every value of it."""
Tree: TypeAlias = Any
"""A pytree of arrays."""
Design: TypeAlias = Tree
"""What a question shows. Its structure is the behaviour's to choose."""
Answer: TypeAlias = Tree
"""What a person replies. For a choice, the index of the option."""
Weights: TypeAlias = Tree
"""A network's trainable arrays, the paper's θ."""
Hidden: TypeAlias = dict[str, jax.Array]
"""Hidden parameters by name."""
Draws: TypeAlias = dict[str, jax.Array]
"""Draws of a cohort's hidden parameters by name, each [S, N, *shape]."""
Sampler: TypeAlias = Callable[[Key, int], Draws]
"""Maps a key and a count to that many independent draws."""
