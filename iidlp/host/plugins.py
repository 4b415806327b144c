"""A user's own objects, named as `module:name`."""

import ast
import hashlib
import importlib
import importlib.util
import os
import shlex
import sys
import warnings
from collections.abc import Callable, Collection
from importlib.machinery import PathFinder
from pathlib import Path

type Trust = str | Collection[str]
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


def load(name: str) -> object:
    """Imports the object `module:name`, whose module may be a file in the current folder.

    That folder joins the import path only when it holds the module, and then comes last. So the
    module can import the files beside it, and none of them takes an installed module's place.
    """
    module, _, attribute = name.partition(":")
    try:
        _admit_current_folder(module.partition(".")[0])
        return getattr(importlib.import_module(module), attribute)
    except Exception as error:
        raise ValueError(f"cannot load {name!r}: {type(error).__name__}: {error}") from error


def leave_current_folder() -> None:
    """Takes the current folder off the front of the import path, where `python -m` puts it."""
    os.environ["PYTHONSAFEPATH"] = "1"  # A spawned worker would put it there again.
    holds_the_library = Path(__file__).is_relative_to(Path.cwd() / "iidlp")
    if sys.path[0] == str(Path.cwd()) and not holds_the_library:
        del sys.path[0]


def _admit_current_folder(module: str) -> None:
    """Lets a top-level module be found in the current folder, if it is there."""
    importlib.invalidate_caches()  # The file may be newer than Python's listing of its folder.
    if not (local := PathFinder.find_spec(module, [""])):
        return
    if clash := _clash(module):
        raise ImportError(clash)
    if "" not in sys.path:
        sys.path.append("")
    if module not in sys.modules and local.origin and local.origin.endswith(".py"):
        imported = _imports(Path(local.origin), local.parent)
        for clash in filter(None, map(_clash, {name.partition(".")[0] for name in imported})):
            warnings.warn(f"in the imports of {module}, {clash}", stacklevel=3)


def _clash(module: str) -> str | None:
    """What to tell the user if the current folder has this module, but an import finds another."""
    local = PathFinder.find_spec(module, [""])
    if not (local and local.origin) or module == "__main__":
        return None
    found = importlib.util.find_spec(module)
    if not found or Path(origin := found.origin or "").resolve() == Path(local.origin).resolve():
        return None
    if module in sys.modules and not _is_installed(module, Path(origin)):
        return None  # The user's program has chosen between the two.
    return (
        f"{module!r} means another module ({origin or 'a package'}), and not {local.origin}: "
        "to use that file, rename it"
    )


def _is_installed(module: str, path: Path) -> bool:
    """Whether a module belongs to Python or to a package, and is not the user's own."""
    return module.partition(".")[0] in {"iidlp", *sys.stdlib_module_names} or bool(
        {"site-packages", "dist-packages"} & set(path.parts)
    )


def source_digests(name: str) -> dict[str, str]:
    """Digests that tell whether the object's code has been edited.

    They cover its file, and those that it imports, however indirectly, that are not installed.
    """
    load(name)
    start = name.partition(":")[0]
    digests, waiting = {}, [start]
    while waiting:
        module = sys.modules.get(current := waiting.pop())
        path = Path(vars(module).get("__file__") or "") if module else Path()
        own = current == start or not _is_installed(current, path)
        if current not in digests and path.is_file() and own:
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


def name_of(value: object, function: Callable[..., object]) -> str:
    """The `module:name` of a value in the library, beside `function` or in the script."""
    for module in ("iidlp", function.__module__, "__main__"):
        for name, known in vars(sys.modules.get(module, object)).items():
            if known is value and not name.startswith("_"):
                return name if module == "iidlp" else f"{module}:{name}"
    raise ValueError(
        "a saved model finds its behaviour by name, so define it at a module's top level"
    )
