"""Process-wide JAX options. Only the launcher sets them; the library sets none."""

import sys

import jax

from iidlp.cli import compilation_cache


def configure() -> None:
    """Prepares JAX for a command."""
    compilation_cache.enable()
    # Otherwise every thread's work joins one queue.
    jax.config.update("jax_cpu_enable_async_dispatch", False)


def complain(message: str) -> None:
    """Prints one line on standard error."""
    print("iidlp:", " ".join(message.split()), file=sys.stderr)
