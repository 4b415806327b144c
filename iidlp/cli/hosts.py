"""Several hosts on one sweep, through `jax.distributed`."""

import contextlib
from collections.abc import Iterator

import jax

_LONGEST_WAIT = 30 * 24 * 3600  # seconds, for the slowest host to finish


@contextlib.contextmanager
def joined(coordinator: str | None, hosts: int, host: int) -> Iterator[tuple[int, int]]:
    """Yields this host's number and their count. The block ends when every host's has.

    Without `hosts`, JAX reads both from Slurm, Open MPI or Kubernetes.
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
    jax.distributed.initialize(
        coordinator,
        num_processes=hosts or None,
        process_id=host if hosts else None,
        coordinator_bind_address=coordinator,  # and not every interface
        shutdown_timeout_seconds=_LONGEST_WAIT,
    )
    yield jax.process_index(), jax.process_count()
    jax.distributed.shutdown()
