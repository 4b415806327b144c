"""Process-wide JAX options. Only the launcher sets them; the library sets none."""

import os
import sys


def prefer_cpu() -> None:
    """Keeps JAX, once it is imported, off any GPU, unless the user has named its platforms.

    It would reserve three quarters of the card's memory, for work that is too small to gain.
    """
    os.environ.setdefault("JAX_PLATFORMS", "cpu")


def configure() -> None:
    """Imports JAX and prepares it. That takes a second, so only a command that needs it calls."""
    import jax

    from iidlp.cli import compilation_cache

    compilation_cache.enable()
    # Otherwise every thread's work joins one queue.
    jax.config.update("jax_cpu_enable_async_dispatch", False)


def complain(message: str) -> None:
    """Prints one line on standard error."""
    print("iidlp:", " ".join(message.split()), file=sys.stderr)
