"""Running one function for a batch of runs, sharded over this host's devices."""

import dataclasses
import functools
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import joblib
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jax.stages import Compiled

from iidlp.base import blocks, trees
from iidlp.base.compiling import Effort
from iidlp.base.hardware import on_cpu
from iidlp.base.types import Array, Tree
from iidlp.sweep.run import memory

_AXIS = "runs"
_BYTES_PER_WORKER = 2**29
_MOST_PER_DEVICE = 1024  # runs in a batch, however large the device
_PROGRAM_SHARE = 0.8  # of a device's memory. The rest holds the worlds and the results so far.

LIVE_FAMILIES = 8
"""How many kinds of run are kept compiled. Each takes thousands of Linux's 65,530 memory maps."""


@dataclasses.dataclass(frozen=True)
class Placement:
    """Where a sweep's runs go.

    A CPU's cores take single runs from one queue, since runs in step would wait for the slowest
    in every loop. An accelerator needs a batch to be busy.

    Attributes:
        jobs: Workers that take batches from the queue. 0 is one per core of a lone CPU device,
            as far as memory allows.
        batch: The most runs on each device at once. 0 is one on a CPU, and what fits elsewhere.
        host, hosts: This host makes every `hosts`-th run, from number `host`.
    """

    jobs: int = 0
    batch: int = 0
    host: int = 0
    hosts: int = 1

    def __post_init__(self) -> None:
        for name, count in {"jobs": self.jobs, "batch": self.batch}.items():
            if count < 0:
                raise ValueError(f"--{name} must not be negative, but is {count}")

    @property
    def workers(self) -> int:
        """How many batches to work on at once."""
        lone_cpu = on_cpu() and jax.local_device_count() == 1
        room = max(memory.limit() // _BYTES_PER_WORKER, 1)
        return self.jobs or (min(joblib.cpu_count(), room) if lone_cpu else 1)

    def batch_size(self, alike: int) -> int:
        """The runs in each batch, when `alike` runs can share a program and memory allows."""
        usual = 1 if on_cpu() else _MOST_PER_DEVICE
        return _even_size(alike, self.batch or usual)


class TooLargeError(MemoryError):
    """A compiled program needs more memory than its device has."""

    def __init__(self, needed: int, room: int) -> None:
        super().__init__(f"needs {needed / 2**30:.3g} GiB of a device's {room / 2**30:.3g} GiB")
        self.share = room / needed


def smaller_batch(size: int, error: Exception) -> int | None:
    """The size to try next, if `error` says that memory ran out and there is a smaller one."""
    each = size // jax.local_device_count()
    if isinstance(error, TooLargeError):
        most = int(each * error.share)
    elif isinstance(error, MemoryError) or "RESOURCE_EXHAUSTED" in str(error):
        most = -(-each // 2)
    else:
        return None
    return _even_size(size, max(most, 1)) if each > 1 else None


def _even_size(runs: int, most_per_device: int) -> int:
    """The size of the fewest batches that hold `runs`, with the least padding."""
    devices = jax.local_device_count()
    each = -(-runs // devices)
    rounds = -(-each // most_per_device)
    return devices * -(-each // rounds)


def stack(members: Sequence[Tree], size: int) -> Tree:
    """Trees as one batch of `size`, padded with the first and sharded over the devices."""

    def joined(*leaves: Array) -> Any:
        # On the host, since a device would compile a program with an operand for each member.
        if jax.dtypes.issubdtype(jnp.result_type(leaves[0]), jax.dtypes.prng_key):
            words = joined(*map(jax.random.key_data, leaves))
            return jax.random.wrap_key_data(words, impl=jax.random.key_impl(leaves[0]))
        return np.stack(jax.device_get(leaves))

    padded = [*members, *[members[0]] * (size - len(members))]
    devices = jax.local_devices()
    place = _sharding() if len(devices) > 1 else devices[0]
    return jax.device_put(jax.tree.map(joined, *padded), place)


def compiled(
    function: Callable[..., Tree], *batches: Tree, effort: Effort = Effort.USUAL, **static: Hashable
) -> Compiled:
    """`function`, compiled to map over the leading axis of arguments like these.

    Compiling ahead, and once for all threads, lets timings leave it out.

    Raises:
        TooLargeError: If by the compiler's own count it does not fit in an accelerator's memory.
    """
    leaves, structure = jax.tree.flatten(batches)
    signature = function, structure, tuple(map(jax.typeof, leaves)), tuple(static.items())
    lock, kept = _slot(signature)
    with lock:
        if not kept:
            mapped = functools.partial(_on_one_device, functools.partial(function, **static))
            if jax.local_device_count() > 1:
                mesh, spec = _sharding().mesh, _sharding().spec
                mapped = jax.shard_map(
                    mapped, mesh=mesh, in_specs=spec, out_specs=spec, check_vma=False
                )
            kept.append(jax.jit(mapped).lower(*batches).compile(effort.options))
    program = kept[0]
    if (room := int(_PROGRAM_SHARE * memory.on_device())) and (needed := bytes_of(program)) > room:
        raise TooLargeError(needed, room)
    return program


def bytes_of(program: Compiled) -> int:
    """The memory that a program takes on each device, with its arguments and results."""
    use: Any = program.memory_analysis()
    return use.argument_size_in_bytes + use.temp_size_in_bytes + use.output_size_in_bytes


@functools.lru_cache(4 * LIVE_FAMILIES)  # to start, to advance, to measure and to evaluate
def _slot(signature: Hashable) -> tuple[threading.Lock, list[Compiled]]:
    return threading.Lock(), []


def _on_one_device(function: Callable[..., Tree], *batches: Tree) -> Tree:
    # Even a batch of one would make every branch a select, and every loop carry one.
    if (count := trees.length(batches, "runs")) == 1:
        return trees.take(function(*trees.take(batches, 0)), None)
    with blocks.side_by_side(count):
        return jax.vmap(function)(*batches)


def _sharding() -> NamedSharding:
    return NamedSharding(Mesh(jax.local_devices(), (_AXIS,)), PartitionSpec(_AXIS))
