"""A user's own objects, named as `module:name`."""

import hashlib
import importlib
from pathlib import Path
from typing import Any


def is_plugin(name: str) -> bool:
    """Whether `name` has the form `module:name`."""
    return ":" in name


def load(name: str) -> Any:
    """Imports the object."""
    module, _, attribute = name.partition(":")
    try:
        return getattr(importlib.import_module(module), attribute)
    except Exception as error:
        raise ValueError(f"cannot load {name!r}: {type(error).__name__}: {error}") from error


def source_digest(name: str) -> str:
    """A digest of the file that holds the object, to tell whether it has been edited."""
    return file_digest(Path(load(name.partition(":")[0] + ":__file__")))


def file_digest(path: Path) -> str:
    """The SHA-256 of a file."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
