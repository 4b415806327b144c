"""Reading arrays and starting weights, and writing files whole or not at all."""

import contextlib
import os
import uuid
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from iidlp.base.types import Weights
from iidlp.models.behaviour import Behaviour
from iidlp.models.choice import mean_variance
from iidlp.simulation.streams import stream_world
from iidlp.simulation.world import World


def read_arrays(path: str | Path) -> dict[str, NDArray[Any]]:
    """Every array of an `.npz` file. Nothing is unpickled."""
    try:
        with Path(path).open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            return dict(archive)
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror or error}") from error
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"{path} is not an intact .npz file: {error}") from error


def load_stream(
    path: str | Path, behaviour: Behaviour = mean_variance, *, periods: int | None = None
) -> World:
    """The world recorded in an `.npz` file with the arrays of `stream_world`."""
    arrays = read_arrays(path)
    try:
        return stream_world(arrays, behaviour, periods=periods)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error


def load_weights(path: str | Path) -> Weights:
    """`MLP` weights from a file of `<layer>_kernel` [inputs, outputs] and `<layer>_bias`."""
    arrays = read_arrays(path)
    for name, array in arrays.items():
        if array.dtype.kind not in "iuf" or not np.isfinite(array).all():
            raise ValueError(f"{path}: {name} holds a value that is not a finite number")
    return {"params": {name: array.T for name, array in arrays.items()}}


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a name to write to, which takes the place of `path` once it is safely on disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{uuid.uuid4().hex}{path.suffix}")
    try:
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
