import os
from pathlib import Path

import distrax
import jax
import jax.numpy as jnp
import pytest

import iidlp

# The launcher would otherwise keep its compiled programs in the user's cache folder.
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", "")


@pytest.fixture(autouse=True)
def _docstring_names(doctest_namespace):
    doctest_namespace.update(distrax=distrax, iidlp=iidlp, jax=jax, jnp=jnp)


@pytest.fixture(scope="session")
def published_data():
    folder = Path(os.environ.get("IIDLP_DATA", Path(__file__).parent.parent / "shared" / "data"))
    if not (folder / "published").is_dir():
        pytest.skip("the authors' data is not distributed with iidlp: see docs/reproduction.md")
    return folder / "published"
