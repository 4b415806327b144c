import os
import subprocess
import sys

import pytest

from iidlp.cli import compilation_cache

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="sets XDG_CACHE_HOME")

COMPILE = """
import sys, jax, numpy as np
from iidlp.cli import compilation_cache, runtime

compilation_cache._MOST_BYTES, compilation_cache._LEAST_SECONDS = int(sys.argv[1]), 0
runtime.configure()
for size in sys.argv[2:]:
    jax.jit(jax.lax.sin)(np.ones(int(size), "f"))
"""


def compile_programs(home, limit, *sizes):
    """Compiles a program for each size in a new process, and returns the cache's entries."""
    environment = {name: value for name, value in os.environ.items() if "JAX_" not in name}
    command = [sys.executable, "-c", COMPILE, *map(str, (limit, *sizes))]
    environment["XDG_CACHE_HOME"] = str(home)
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    assert "persistent compilation cache" not in done.stderr
    return {path: path.read_bytes() for path in home.glob("iidlp/compiled/*-cache")}


def test_a_cut_entry_is_made_again_and_the_cache_keeps_to_its_limit(tmp_path):
    first = compile_programs(tmp_path, 10**9, 2, 3, 4)
    cut, emptied, whole = first
    compilation_cache.repair(cut.parent)  # Damage after a check is found too.
    cut.write_bytes(first[cut][:-20])
    emptied.write_bytes(b"")
    whole.with_name(whole.name.replace("-cache", "-atime")).unlink()  # as in a cache with no limit
    (other := cut.with_name("my-cache")).write_text("mine")
    written = whole.stat().st_mtime_ns
    compilation_cache.repair(cut.parent)
    assert other.read_text() == "mine"
    other.unlink()

    cut.write_bytes(first[cut][:-20])
    second = compile_programs(tmp_path, 10**9, 2, 3, 4)
    assert second.keys() == first.keys()
    assert all(map(compilation_cache.decompress_executable, second.values()))
    assert whole.stat().st_mtime_ns == written

    limit = sum(map(len, second.values()))
    third = compile_programs(tmp_path, limit, 5, 6)
    assert len(third.keys() - second.keys()) == 2
    assert sum(map(len, third.values())) <= limit


def test_a_folder_that_others_can_write_to_is_not_used(tmp_path):
    (folder := tmp_path / "iidlp/compiled").mkdir(parents=True)
    folder.chmod(0o777)
    assert compile_programs(tmp_path, 10**9, 2) == {}
