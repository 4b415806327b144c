"""Process-wide JAX options. Only the launcher sets them; the library sets none."""

import os
import sys

import jax

from iidlp.cli import compilation_cache


def prefer_cpu() -> None:
    """Leaves any GPU alone, unless the user has named platforms.

    JAX would reserve three quarters of its memory, for work that is too small to gain from it.
    """
    if not os.environ.get("JAX_PLATFORMS"):
        jax.config.update("jax_platforms", "cpu")


def configure() -> None:
    """Prepares JAX for a command."""
    compilation_cache.enable()
    # Otherwise every thread's work joins one queue.
    jax.config.update("jax_cpu_enable_async_dispatch", False)


def complain(message: str) -> None:
    """Prints one line on standard error."""
    print("iidlp:", " ".join(message.split()), file=sys.stderr)
