"""Reading arrays without pickles, and writing files whole or not at all."""

import contextlib
import io
import os
import uuid
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray


def read_arrays(path: str | Path) -> dict[str, NDArray[Any]]:
    """Every array of an `.npz` file."""
    try:
        return unpack_arrays(Path(path).read_bytes(), str(path))
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror or error}") from error


def unpack_arrays(content: bytes, name: str) -> dict[str, NDArray[Any]]:
    """Every array in the bytes of an `.npz` file. Nothing is unpickled."""
    try:
        with np.lib.npyio.NpzFile(io.BytesIO(content)) as archive:
            return dict(archive)
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"{name} is not an intact .npz file: {error}") from error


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
