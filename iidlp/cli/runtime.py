"""Process-wide JAX options. Only the launcher sets them; the library sets none."""

import contextlib
import os

import jax
import platformdirs


def configure(jobs: int) -> int:
    """Prepares JAX for a sweep, and returns how many runs to make at once. 0 is one per core."""
    if jobs < 0:
        raise ValueError(f"--jobs must not be negative, but is {jobs}")
    _cache_compilations()
    # Otherwise every thread's work joins one queue.
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    if jobs or jax.default_backend() != "cpu":
        return jobs or 1
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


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
