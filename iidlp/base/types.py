"""Type aliases. docs/architecture.md has the legend of the shape letters."""

from collections.abc import Callable
from typing import Any

import jax

type Array = jax.Array
type Key = jax.Array
"""A typed or a raw PRNG key."""
type Scalar = float | jax.Array
"""A setting that is traced, so that one compiled function serves every value of it."""
type Tree = Any
"""A pytree of arrays."""
type Design = Tree
"""What a question shows. Its structure is the behaviour's to choose."""
type Answer = Tree
"""What a person replies. For a choice, the index of the option."""
type Weights = Tree
"""A network's trainable arrays, the paper's θ."""
type Hidden = dict[str, jax.Array]
"""Hidden parameters by name."""
type Draws = dict[str, jax.Array]
"""Draws of a cohort's hidden parameters by name, each [S, N, *shape]."""
type Sampler = Callable[[Key, int], Draws]
"""Maps a key and a count to that many independent draws."""
