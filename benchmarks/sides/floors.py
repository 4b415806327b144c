"""The machine's best rates for arithmetic, special functions and random draws, through XLA."""

import math

import jax
import jax.numpy as jnp

from benchmarks.problem import Call
from benchmarks.sides.ours import compiled
from iidlp.inference.weight_space import noise

_SIDE, _VALUES, _REPEATS = 1024, 2**16, 200


def rate(kind: str) -> Call:
    """Many operations of one kind, on arrays that fit the cache. A call gives their number."""
    if kind == "flop":
        square = jnp.ones((_SIDE, _SIDE))
        product = compiled(lambda _, a: jnp.matmul(a, a, precision="highest").max(), square)
        return lambda seed: 2 * _SIDE**2 * float(product(seed))

    def repeat(key: jax.Array, values: jax.Array) -> jax.Array:
        steps = {
            "exp": lambda _, x: jnp.exp(-x),
            "log": lambda _, x: jnp.log(2 + x),
            "normal": lambda index, x: x + noise.normals(key, index, _VALUES),
        }
        return jax.lax.fori_loop(0, _REPEATS, steps[kind], values).max()

    loop = compiled(repeat, jnp.linspace(0, 1, _VALUES))
    return lambda seed: _VALUES * _REPEATS * int(math.isfinite(loop(seed)))
