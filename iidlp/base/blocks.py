"""Maps and sums over a leading axis, in blocks that fit a memory budget.

A block is rematerialised under `jax.grad`, so the budget holds for gradients too.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp

from iidlp.base import trees
from iidlp.base.hardware import on_cpu
from iidlp.base.types import Array, Tree

CPU_MEMORY = 2 * 2**20
"""Default bytes per block on a CPU, where a block that leaves the cache is slower."""
ACCELERATOR_MEMORY = 2**30
"""Default bytes per block elsewhere, where small blocks leave the device idle."""
_FOLDS = 5

side_by_side = jax.make_user_context(1)
"""`with side_by_side(n)` traces for a `vmap` over n, which then share an accelerator's block."""


def block_size(count: int, item_bytes: int, memory: int | None) -> int:
    """How many of `count` items to work on at once: at least one, and a divisor if one is near."""
    if memory is None:
        memory = CPU_MEMORY if on_cpu() else ACCELERATOR_MEMORY // side_by_side.value
    most = max(1, min(count, memory // max(item_bytes, 1)))
    # A remainder would compile the body a second time.
    return next((size for size in range(most, most // 2, -1) if count % size == 0), most)


def doubled(size: int, least: int) -> int:
    """The first power of two from `least` that holds `size`, so that few shapes are compiled."""
    return max(least, 1 << (size - 1).bit_length())


def map_blocks(
    function: Callable[[Tree], Tree], items: Tree, item_bytes: int, memory: int | None
) -> Tree:
    """`jax.vmap(function)(items)`, where one item needs `item_bytes` of working memory."""
    count = trees.length(items, "items")
    size = block_size(count, item_bytes, memory)
    if size == count:
        return jax.vmap(function)(items)
    body = jax.checkpoint(function, prevent_cse=False)
    return jax.lax.map(body, items, batch_size=size if size > 1 else None)


def map_loops(function: Callable[[Tree], Tree], items: Tree, item_bytes: int = 0) -> Tree:
    """Maps a function that is itself a long loop: in turn on a CPU, and in blocks elsewhere.

    A batch waits for its slowest member, which on a CPU costs more than batching saves.
    """
    if on_cpu():
        return jax.lax.map(function, items)
    return map_blocks(function, items, item_bytes, None)


def sum_axis(terms: Array, axis: int) -> Array:
    """`terms.sum(axis)`. On a CPU it is a product with ones, which is several times as fast.

    XLA's own reductions over a leading axis, and all that feeds them, do not use vector units.
    """
    if not on_cpu() or terms.dtype.kind != "f":
        return terms.sum(axis)
    return jnp.tensordot(terms, jnp.ones(terms.shape[axis], terms.dtype), (axis, 0))


def computed_once(function: Callable[[], Tree]) -> Tree:
    """`function()`, stored. XLA's CPU compiler would compute it again for every use of an entry.

    That compiler ignores an optimisation barrier, but cannot fuse across a branch.
    """
    if not on_cpu():
        return function()
    nothing = functools.partial(jax.tree.map, jnp.zeros_like, jax.eval_shape(function))
    return jax.lax.cond(jax.lax.optimization_barrier(True), function, nothing)


@jax.custom_jvp
def stored(values: Tree) -> Tree:
    """`values`, as `computed_once` gives them. Their derivatives pass by the branch."""
    return computed_once(lambda: values)


stored.defjvp(lambda primals, tangents: (stored(*primals), *tangents))


def largest(values: Array) -> Array:
    """The maximum of a vector. On a CPU it is folded first, since XLA's own takes one at a time."""
    while on_cpu() and (count := len(values)) > 4 * _FOLDS:
        size = -(-count // _FOLDS)
        parts = (values[min(part * size, count - size) :][:size] for part in range(_FOLDS))
        values = functools.reduce(jnp.maximum, parts)
    return values.max()


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def repeat(array: Array, count: int) -> Array:
    """`count` copies along a new first axis. Its gradient sums over them as `sum_axis` does."""
    return jnp.broadcast_to(array, (count, *array.shape))


@repeat.defjvp
def _(count: int, primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    (array,), (change,) = primals, tangents
    return repeat(array, count), jnp.tensordot(
        jnp.ones(count, change.dtype), change, 0, precision="highest"
    )


def sum_blocks(
    function: Callable[[Tree], Tree], items: Tree, item_bytes: int, memory: int | None
) -> Tree:
    """The sum of `function` over `items`, without holding every term at once."""
    count = trees.length(items, "items")
    size = block_size(count, item_bytes, memory)

    def subtotal(block: Tree) -> Tree:
        return jax.tree.map(lambda terms: sum_axis(terms, 0), jax.vmap(function)(block))

    if size == count:
        return subtotal(items)

    def add(total: Tree, block: Tree) -> tuple[Tree, None]:
        return jax.tree.map(jnp.add, total, jax.checkpoint(subtotal)(block)), None

    odd = count % size
    blocks = jax.tree.map(lambda leaf: leaf[odd:].reshape(-1, size, *leaf.shape[1:]), items)
    return jax.lax.scan(add, subtotal(trees.take(items, slice(odd))), blocks)[0]
