"""A user's own objects, named as `module:name`."""

import hashlib
import importlib
import sys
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


def name_of(value: Any, function: Any) -> str:
    """The `module:name` of a value in the library, beside `function` or in the script."""
    for module in ("iidlp", getattr(function, "__module__", ""), "__main__"):
        for name, known in vars(sys.modules.get(module, object)).items():
            if known is value and not name.startswith("_"):
                return name if module == "iidlp" else f"{module}:{name}"
    raise ValueError(
        "a saved model finds its behaviour by name, so define it at a module's top level"
    )
