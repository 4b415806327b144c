"""Process-wide JAX options. Only the launcher sets them; the library sets none."""

import contextlib
import os
import sys

import jax
import platformdirs


def configure() -> None:
    """Prepares JAX for a command."""
    _cache_compilations()
    # Otherwise every thread's work joins one queue.
    jax.config.update("jax_cpu_enable_async_dispatch", False)


def complain(message: str) -> None:
    """Prints one line on standard error."""
    print("iidlp:", " ".join(message.split()), file=sys.stderr)


def _cache_compilations() -> None:
    """Keeps compiled programs in a private folder: whoever can write to it can run code."""
    if "JAX_COMPILATION_CACHE_DIR" in os.environ:
        return
    folder = platformdirs.user_cache_path("iidlp") / "compiled"
    with contextlib.suppress(OSError):  # Without a cache a run is only slower to start.
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if os.name != "posix" or (folder.stat().st_uid, folder.stat().st_mode & 0o22) == (
            os.getuid(),
            0,
        ):
            jax.config.update("jax_compilation_cache_dir", str(folder))
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
