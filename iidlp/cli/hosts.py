"""Several hosts on one sweep, through `jax.distributed`."""

import atexit
import contextlib
import os
import signal
import sys
from collections.abc import Iterator

import jax

_LONGEST_WAIT = 30 * 24 * 3600  # seconds, for the slowest host to finish
_HEARTBEAT_TIMEOUT = 30  # seconds of silence, after which a host counts as dead


@contextlib.contextmanager
def joined(coordinator: str | None, hosts: int, host: int) -> Iterator[tuple[int, int]]:
    """Yields this host's number and their count. The block ends when every host's has.

    Without `hosts`, JAX reads both from Slurm, Open MPI or Kubernetes. If the block fails or is
    interrupted, this process exits without waiting, and JAX ends the others when they miss it.
    """
    if coordinator is None:
        if hosts or host:
            raise ValueError("--hosts and --host need --coordinator=ADDRESS:PORT")
        yield 0, 1
        return
    if not coordinator.rpartition(":")[2].isdigit() or not 0 <= host < max(hosts, 1):
        raise ValueError("give --coordinator=ADDRESS:PORT, and a --host from 0 to --hosts minus 1")
    # Runs exchange nothing, and collectives would open a port on every host.
    jax.config.update("jax_cpu_collectives_implementation", None)
    # Its service would turn a request to terminate into a signal that nothing here reads.
    jax.config.update("jax_enable_preemption_service", False)
    with _interruptible():
        jax.distributed.initialize(
            coordinator,
            num_processes=hosts or None,
            process_id=host if hosts else None,
            coordinator_bind_address=coordinator,  # and not every interface
            heartbeat_timeout_seconds=_HEARTBEAT_TIMEOUT,
            shutdown_timeout_seconds=_LONGEST_WAIT,
        )
        place = jax.process_index(), jax.process_count()
    try:
        yield place
    except BaseException as error:
        # JAX's own exit handler waits for every host. One that is registered later runs first.
        atexit.register(_exit_now, 130 if isinstance(error, KeyboardInterrupt) else 1)
        raise
    with _interruptible():
        jax.distributed.shutdown()


@contextlib.contextmanager
def _interruptible() -> Iterator[None]:
    """Lets Ctrl-C end the process while JAX waits for other hosts, where no handler can run."""
    handler = signal.getsignal(signal.SIGINT)
    signal.signal(signal.SIGINT, signal.SIG_IGN if handler == signal.SIG_IGN else signal.SIG_DFL)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)


def _exit_now(status: int) -> None:
    try:
        sys.stdout.flush()
        sys.stderr.flush()
    finally:
        os._exit(status)
