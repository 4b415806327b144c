"""Reading arrays without pickles, and writing files whole or not at all."""

import contextlib
import os
import shutil
import stat
import sys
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
    """Yields an empty draft to write to, which takes the place of `path` once it is on disk.

    A file that is replaced keeps its permissions, and until then only its writer can read the
    draft. If `path` is a symbolic link, the file that it points to is replaced.
    """
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".{uuid.uuid4().hex}{path.suffix}")
    try:
        if path.exists() and not path.is_file():  # A pipe or a device must stay what it is.
            yield path
            return
        target.parent.mkdir(parents=True, exist_ok=True)
        draft.touch(0o600 if target.exists() else 0o666, exist_ok=False)
        yield draft
        with draft.open("rb+") as file:
            if target.exists():
                _copy_permissions(target, draft)
            os.fsync(file.fileno())
        draft.replace(target)
        sync_folder(target.parent)
    except OSError as error:
        raise OSError(f"cannot write {path}: {error.strerror or error}") from error
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()


def write_text(path: Path, text: str) -> None:
    """Replaces a file by `text` in UTF-8, as `replacing` does."""
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8")


def sync_folder(folder: Path) -> None:
    """Puts a folder's list of names on disk, so that a rename outlasts a power cut."""
    with contextlib.suppress(OSError):  # Windows and some network file systems cannot.
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _copy_permissions(old: Path, new: Path) -> None:
    """Gives `new` the mode of `old`, and as far as this user may, its owner and its group."""
    before = old.stat()
    if sys.platform != "win32":
        for owners in ((-1, before.st_gid), (before.st_uid, -1)):
            with contextlib.suppress(OSError):
                os.chown(new, *owners)
    if new.stat().st_gid != before.st_gid:  # Another group does not inherit the old one's rights.
        new.chmod(stat.S_IMODE(before.st_mode) & ~stat.S_IRWXG)
        return
    shutil.copystat(old, new)  # with any access control list
    os.utime(new)
