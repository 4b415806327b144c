"""Reading arrays without pickles, and writing files whole or not at all."""

import contextlib
import os
import uuid
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray


def read_arrays(path: str | Path, *names: str) -> dict[str, NDArray[Any]]:
    """Every array of an `.npz` file, or those of them that have `names`."""
    try:
        with Path(path).open("rb") as file:
            return unpack_arrays(file, str(path), *names)
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror or error}") from error


def unpack_arrays(file: BinaryIO, name: str, *names: str) -> dict[str, NDArray[Any]]:
    """The same from an open file that is called `name`. Nothing is unpickled."""
    try:
        with np.lib.npyio.NpzFile(file) as archive:
            return {key: archive[key] for key in archive if key in names or not names}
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
    except OSError as error:
        raise OSError(f"cannot write {path}: {error.strerror or error}") from error
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()
