"""How much memory this process may use, inside a container or a batch job too."""

import contextlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import jax

_LIMIT_FILES = {"cgroup": ["memory.limit_in_bytes"], "cgroup2": ["memory.max", "memory.high"]}
"""Where versions 1 and 2 of Linux's control groups keep a group's limits."""


def limit(process: Path = Path("/proc/self")) -> int:
    """The least of the machine's memory and the limits of the process's control groups, in bytes.

    Args:
        process: The folder in which Linux describes the process. Elsewhere no limit is known.
    """
    if sys.platform != "linux":
        return sys.maxsize
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    with contextlib.suppress(OSError):  # A sandbox may hide its control groups.
        for path in _limit_files(process):
            with contextlib.suppress(OSError, ValueError):  # No limit is no file, or "max".
                limits.append(int(path.read_bytes()))
    return min(limits)


def on_device() -> int:
    """The bytes that JAX may take of an accelerator, or zero on a CPU."""
    return (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", 0)


def _limit_files(process: Path) -> Iterator[Path]:
    """Those of the process's own group and of each one around it, whose limits bind it too.

    cgroups(7) and proc_pid_mountinfo(5) describe the two files that are read.
    """
    groups = {}
    for line in os.fsdecode((process / "cgroup").read_bytes()).splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            groups["cgroup" if controllers else "cgroup2"] = PurePosixPath(path)
    for line in os.fsdecode((process / "mountinfo").read_bytes()).splitlines():
        mount, _, filesystem = line.partition(" - ")
        # A container's mount shows only the groups from `root` down.
        root, folder = mount.split(" ")[3:5]
        version = filesystem.partition(" ")[0]
        if version in groups:
            own = groups[version]
            inner = own.relative_to(root) if own.is_relative_to(root) else PurePosixPath()
            for group in (inner, *inner.parents):
                yield from (Path(folder, group, name) for name in _LIMIT_FILES[version])
