"""A user's own objects, named as `module:name`."""

import ast
import hashlib
import importlib
import importlib.util
import shlex
import sys
from collections.abc import Collection
from pathlib import Path
from typing import Any, TypeAlias

Trust: TypeAlias = str | Collection[str]
"""The module, or the modules, that a stored file may import."""


def is_plugin(name: str) -> bool:
    """Whether `name` has the form `module:name`."""
    return ":" in name


def require_trusted(name: str, trust: Trust, source: str) -> None:
    """Refuses a plug-in that a stored file names, unless the user has named its module too.

    A module that is imported already, `__main__` included, needs trust like any other: the file
    would still choose which of its objects is called.

    Args:
        name: A built-in name, which is always accepted, or `module:name`.
        trust: The modules that the user named in this call.
        source: What the error calls the file.
    """
    module = name.partition(":")[0]
    trusted = [trust] if isinstance(trust, str) else trust
    if is_plugin(name) and module not in [one.partition(":")[0] for one in trusted]:
        raise ValueError(
            f"{source} uses {name!r}, so opening it would run the module {module!r}. If you trust "
            f'that code, pass --trust={shlex.quote(module)}, or in Python trust=["{module}"]'
        )


def load(name: str) -> Any:
    """Imports the object."""
    module, _, attribute = name.partition(":")
    try:
        return getattr(importlib.import_module(module), attribute)
    except Exception as error:
        raise ValueError(f"cannot load {name!r}: {type(error).__name__}: {error}") from error


def source_digests(name: str) -> dict[str, str]:
    """Digests that tell whether the object's code has been edited.

    They cover its file, and those that it imports, however indirectly, that are not installed.
    """
    load(name)
    start = name.partition(":")[0]
    digests, waiting = {}, [start]
    while waiting:
        module = sys.modules.get(current := waiting.pop())
        path = Path(getattr(module, "__file__", None) or "")
        installed = current != start and (
            current.partition(".")[0] in {"iidlp", *sys.stdlib_module_names}
            or {"site-packages", "dist-packages"} & set(path.parts)
        )
        if current not in digests and path.is_file() and not installed:
            digests[current] = file_digest(path)
            waiting += _imports(path, module.__package__) if module and path.suffix == ".py" else []
    return {name if module == start else module: digest for module, digest in digests.items()}


def _imports(path: Path, package: str | None) -> list[str]:
    """What a file imports."""
    names = []
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            names += [base, *(f"{base}.{alias.name}" for alias in node.names)]
    return names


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
