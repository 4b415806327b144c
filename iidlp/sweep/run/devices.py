"""Running one function for a batch of runs, sharded over this host's devices."""

import dataclasses
import functools
import threading
from collections.abc import Callable, Hashable, Sequence

import jax
import jax.numpy as jnp
import joblib
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jax.stages import Compiled

from iidlp.base import compiling, trees
from iidlp.base.types import Tree
from iidlp.sweep.run import memory

_AXIS = "runs"
_BYTES_PER_RUN = 2**29  # working memory, for the blocks of draws that a run holds at once
_MOST_PER_DEVICE = 256  # runs in a batch, however large the device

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
        lone_cpu = jax.default_backend() == "cpu" and jax.local_device_count() == 1
        room = max(memory.limit() // _BYTES_PER_RUN, 1)
        return self.jobs or (min(joblib.cpu_count(), room) if lone_cpu else 1)

    def batch_size(self, alike: int) -> int:
        """The runs in each batch, when `alike` runs can share a program."""
        devices, most = jax.local_devices(), self.batch
        if not most and jax.default_backend() != "cpu":
            on_device = (devices[0].memory_stats() or {}).get("bytes_limit", 0)
            most = min(on_device // _BYTES_PER_RUN, _MOST_PER_DEVICE)
        each = -(-alike // len(devices))
        rounds = -(-each // max(most, 1))
        return len(devices) * -(-each // rounds)


def stack(members: Sequence[Tree], size: int) -> Tree:
    """Trees as one batch of `size`, padded with the first and sharded over the devices."""
    padded = [*members, *[members[0]] * (size - len(members))]
    devices = jax.local_devices()
    place = _sharding() if len(devices) > 1 else devices[0]
    return jax.device_put(jax.tree.map(lambda *leaves: jnp.stack(leaves), *padded), place)


def compiled(function: Callable[..., Tree], *batches: Tree, **static: Hashable) -> Compiled:
    """`function`, compiled to map over the leading axis of arguments like these.

    Compiling ahead, and once for all threads, lets timings leave it out.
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
            kept.append(jax.jit(mapped).lower(*batches).compile(compiling.OPTIONS))
        return kept[0]


@functools.lru_cache(4 * LIVE_FAMILIES)  # to start, to advance, to measure and to evaluate
def _slot(signature: Hashable) -> tuple[threading.Lock, list[Compiled]]:
    return threading.Lock(), []


def _on_one_device(function: Callable[..., Tree], *batches: Tree) -> Tree:
    # Even a batch of one would make every branch a select, and every loop carry one.
    if trees.length(batches, "runs") == 1:
        return trees.take(function(*trees.take(batches, 0)), None)
    return jax.vmap(function)(*batches)


def _sharding() -> NamedSharding:
    return NamedSharding(Mesh(jax.local_devices(), (_AXIS,)), PartitionSpec(_AXIS))
