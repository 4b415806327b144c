import os
import sys
import tempfile
from pathlib import Path

import distrax
import jax
import jax.numpy as jnp
import pytest

import iidlp


def pytest_configure(config):
    """Workers and child processes share compiled programs, apart from the user's cache folder."""
    # The tests' time is mostly compilation, and the workers already use every core.
    flags = "--xla_backend_optimization_level=1 --xla_cpu_parallel_codegen_split_count=1"
    os.environ.setdefault("XLA_FLAGS", flags)
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        folder = tempfile.TemporaryDirectory()
        config.add_cleanup(folder.cleanup)
        options = {
            "compilation_cache_dir": folder.name,
            "persistent_cache_min_compile_time_secs": 0,
        }
        for name, value in options.items():
            os.environ[f"JAX_{name.upper()}"] = str(value)
            jax.config.update(f"jax_{name}", value)


@pytest.fixture(autouse=True)
def _docstring_names(doctest_namespace):
    doctest_namespace.update(distrax=distrax, iidlp=iidlp, jax=jax, jnp=jnp)


@pytest.fixture(autouse=True)
def _room_for_programs():
    """Compiled programs hold memory maps, and Linux aborts a process that has 65,530 of those."""
    maps = Path("/proc/self/maps")
    if maps.exists() and maps.read_bytes().count(b"\n") > 35_000:
        jax.clear_caches()


@pytest.fixture(autouse=True)
def _own_plugins(tmp_path_factory, monkeypatch):
    """A module that one test writes and imports is not found by the next."""
    monkeypatch.setattr(sys, "path", list(sys.path))
    before, folder = set(sys.modules), str(tmp_path_factory.getbasetemp())
    yield
    for name in set(sys.modules) - before:
        if str(getattr(sys.modules[name], "__file__", "")).startswith(folder):
            del sys.modules[name]


def _data(name):
    folder = Path(os.environ.get("IIDLP_DATA", Path(__file__).parent.parent / "shared" / "data"))
    if not (folder / name).is_dir():
        pytest.skip("other people's data is not distributed with iidlp: see docs/reproduction.md")
    return folder / name


@pytest.fixture(scope="session")
def published_data():
    return _data("published")


@pytest.fixture(scope="session")
def human_data():
    return _data("human")
