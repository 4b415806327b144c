"""The threads or processes that take a sweep's batches from one queue.

Threads share compiled programs, so they start sooner. But they also share the interpreter, and XLA
splits each one's operations over every core. A long sweep is faster with a process for each core.
"""

import concurrent.futures
import multiprocessing
import multiprocessing.process
import multiprocessing.queues
import os
import signal
import sys
import threading
import warnings
from collections.abc import Callable
from typing import cast

import jax

from iidlp.base.hardware import on_cpu
from iidlp.sweep.run import memory

_LONG = 8  # batches for each worker, from which processes repay their start
_BYTES_PER_PROCESS = 2 * 2**30  # for its libraries, its compiler and one run


def run[T](work: Callable[[concurrent.futures.Executor], T], count: int, batches: int) -> T:
    """Calls `work`, which must be able to resume, with the workers of `start`."""
    pool = start(count, batches)
    try:
        return work(pool)
    except concurrent.futures.BrokenExecutor:
        warnings.warn("a process died, perhaps for want of memory, so threads go on", stacklevel=2)
    finally:
        pool.shutdown(cancel_futures=True)
    return run(work, count, 0)


def start(count: int, batches: int) -> concurrent.futures.Executor:
    """`count` workers for a sweep that has `batches` in all."""
    if not (1 < count <= batches / _LONG and count <= _room()):
        return concurrent.futures.ThreadPoolExecutor(count)
    context, cores = multiprocessing.get_context("spawn"), sorted(os.sched_getaffinity(0))
    shares = context.SimpleQueue()
    for number in range(count):
        shares.put(cores[number::count] or cores)
    return concurrent.futures.ProcessPoolExecutor(
        count, context, _settle, (shares, jax.config.values)
    )


def _room() -> int:
    """How many processes there is memory for. They could not share an accelerator."""
    if sys.platform != "linux" or not on_cpu():
        return 0
    return memory.limit() // _BYTES_PER_PROCESS


def _settle(
    shares: "multiprocessing.queues.SimpleQueue[list[int]]", options: dict[str, object]
) -> None:
    """Gives a new process its share of the cores and its parent's options, and ties their lives."""
    os.sched_setaffinity(0, shares.get())
    os.environ["PJRT_NPROC"] = "1"  # the size of XLA's thread pool
    for name, own in jax.config.values.items():
        if options.get(name, own) != own:
            jax.config.update(name, options[name])
    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # to end at once, without a traceback
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    cast(multiprocessing.process.BaseProcess, multiprocessing.parent_process()).join()
    os._exit(1)
