"""A loop that, under `vmap`, does not make a whole batch wait for its few slowest members."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp

from iidlp.base import compiling, trees
from iidlp.base.hardware import on_cpu
from iidlp.base.types import Array, Tree

LARGE_BATCH = 256
"""A smaller batch costs little more than one member, and would not repay compiling a step twice."""
_PARTS = 8  # The stragglers go on in a batch that is this many times smaller.
_MOST_TURNS = 2  # A whole batch steps while its stragglers would fill more of those than this.


def while_loop[T](unfinished: Callable[[T], Array], step: Callable[[T], T], start: T) -> T:
    """`jax.lax.while_loop`, for a costly step that most members of a batch take only once.

    On an accelerator, the members of a large batch that are still unfinished are gathered into a
    small one. Each member takes the same steps as it would alone.
    """
    if on_cpu():
        return jax.lax.while_loop(unfinished, step, start)
    # A batching rule sees only arguments, so what the two functions close over must become those.
    (tested, test), (read, advance) = (compiling.opened(f, start) for f in (unfinished, step))

    def plain(closed: Tree, start: T) -> T:
        return jax.lax.while_loop(
            functools.partial(test, closed[0]), functools.partial(advance, closed[1]), start
        )

    def batched(size: int, mapped: Tree, closed: Tree, start: T) -> tuple[T, Tree]:
        axes = jax.tree.map(lambda varies: 0 if varies else None, mapped[0])
        start = jax.tree.map(
            lambda leaf, varies: leaf if varies else jax.lax.broadcast(leaf, (size,)),
            start,
            mapped[1],
        )
        all_vary = jax.tree.map(lambda _: True, start)
        if size < LARGE_BATCH:
            return jax.vmap(plain, (axes, 0))(closed, start), all_vary
        waiting = functools.partial(jax.vmap(test, (axes[0], 0)), closed[0])
        advance_all, lanes = jax.vmap(advance, (axes[1], 0)), size // _PARTS

        def everyone(now: T) -> T:
            return jax.vmap(trees.select)(waiting(now), advance_all(closed[1], now), now)

        def stragglers(carry: tuple[T, Array]) -> tuple[T, Array]:
            # Those that have taken the fewest steps go together, since later steps may be longer.
            now, steps = carry
            behind = waiting(now)
            behind &= steps == steps.min(where=behind, initial=jnp.iinfo(steps.dtype).max)
            (places,) = jnp.nonzero(behind, size=lanes, fill_value=size)
            rows = jnp.where(places < size, places, places[0])
            own = [
                x[rows] if varies else x for x, varies in zip(closed[1], mapped[0][1], strict=True)
            ]
            moved = advance_all(own, trees.take(now, rows)), steps[rows] + 1
            return jax.tree.map(lambda old, new: old.at[places].set(new, mode="drop"), carry, moved)

        now = jax.lax.while_loop(
            lambda now: waiting(now).sum() > _MOST_TURNS * lanes, everyone, start
        )
        now, _ = jax.lax.while_loop(
            lambda carry: waiting(carry[0]).any(), stragglers, (now, jnp.zeros(size, jnp.int32))
        )
        return now, all_vary

    loop = jax.custom_batching.custom_vmap(plain)
    loop.def_vmap(batched)
    return loop((tested, read), start)
