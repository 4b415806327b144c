"""The folder in which JAX keeps the commands' compiled programs."""

import contextlib
import os
from pathlib import Path

import jax
import platformdirs
from jax._src.compilation_cache import decompress_executable

from iidlp.host import files

_MOST_BYTES = 2**30  # past which JAX deletes the programs that were used longest ago
_LEAST_SECONDS = 0.2  # of compilation, below which a program is not worth a file
_ENTRY, _LAST_USE = "-cache", "-atime"  # the endings of JAX's two files for each program
_ENTRIES = "*-" + "[0-9a-f]" * 64 + _ENTRY  # with its SHA-256, so that no other file matches
_CHECKED = ".iidlp-checked"  # lists the entries that are known to be whole


def enable() -> None:
    """Chooses and mends the cache. A folder that the user has chosen keeps the user's settings."""
    with contextlib.suppress(OSError):  # Without a cache a command is only slower to start.
        if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
            _use_private_folder()
        if folder := jax.config.values["jax_compilation_cache_dir"]:
            repair(Path(folder))


def repair(folder: Path) -> None:
    """Deletes the entries that a killed process or a full disk has cut short.

    JAX never replaces an entry, so it would otherwise warn of such a one and compile its program
    in every command. An entry is unpacked once, and again only if its file has changed.
    """
    record, whole = folder / _CHECKED, set()
    checked = set(record.read_text("utf-8", "replace").splitlines()) if record.exists() else set()
    for entry in folder.glob(_ENTRIES):
        with contextlib.suppress(FileNotFoundError):  # Another process has evicted it.
            stat = entry.stat()
            stamp = f"{entry.name} {stat.st_size} {stat.st_mtime_ns}"
            last_use = folder / (entry.name.removesuffix(_ENTRY) + _LAST_USE)
            if stamp not in checked and not _unpacks(entry.read_bytes()):
                entry.unlink()
                last_use.unlink()
                continue
            whole.add(stamp)
            if not last_use.exists():  # One such entry stops every write to a limited cache.
                last_use.write_bytes(stat.st_mtime_ns.to_bytes(8, "little"))
    if whole != checked:
        files.write_text(record, "\n".join(sorted(whole)))


def _unpacks(entry: bytes) -> bool:
    try:
        return bool(decompress_executable(entry))
    except Exception:  # Each of the compressors that JAX may use has errors of its own.
        return False


def _use_private_folder() -> None:
    """Whoever can write to the cache can run code, so it is used only if nobody else can."""
    folder = platformdirs.user_cache_path("iidlp") / "compiled"
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    stat = folder.stat()
    if os.name == "posix" and (stat.st_uid != os.getuid() or stat.st_mode & 0o022):
        return
    jax.config.update("jax_compilation_cache_dir", str(folder))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", _LEAST_SECONDS)
    if "JAX_COMPILATION_CACHE_MAX_SIZE" not in os.environ:
        jax.config.update("jax_compilation_cache_max_size", _MOST_BYTES)
