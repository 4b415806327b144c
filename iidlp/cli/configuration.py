"""From `--config`, `--config.FIELD` and `--sweep` to a sweep's fields."""

import difflib
import hashlib
import json
import math
import runpy
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

import msgspec
from absl import flags
from ml_collections import ConfigDict

from iidlp.cli.configs import default, published
from iidlp.host import plugins
from iidlp.sweep.config import ADDED, DEFAULTS, GRID, PLUGINS, Axes, Fields, Value, flatten

PACKAGED = {"default": default.get_config, "published": published.get_config}

_PARSERS: dict[type, tuple[str, Callable[[str], Value]]] = {
    bool: ("bool", flags.BooleanParser().parse),
    int: ("int", flags.IntegerParser().parse),
    float: ("float", flags.FloatParser().parse),
    str: ("string", str),
    list: ("comma separated list of strings", flags.ListParser().parse),
}
"""What each type of field is called, and how its text is read."""


def resolve(
    name: str, overrides: Mapping[str, str], sweeps: Sequence[str], trust: Sequence[str] = ()
) -> tuple[Fields, Axes]:
    """Reads a configuration, and applies the command line to it.

    Args:
        name: A packaged configuration, a Python file or a JSON file.
        overrides: The text of each `--config.FIELD`, by field.
        sweeps: The text of each `--sweep`.
        trust: The modules that a JSON file may name, besides those in `overrides` and `sweeps`.

    Returns:
        The value of every field, and the values of each swept one.
    """
    loaded = flatten(_load(name))
    stored = {
        k.removeprefix("sweep."): loaded.pop(k) for k in list(loaded) if k.startswith("sweep.")
    }
    swept = dict(map(_split_sweep, sweeps))
    fields = DEFAULTS | {k: _parse(k, value) for k, value in {**loaded, **overrides}.items()}
    axes = {k: _parse_axis(k, values) for k, values in {**stored, **swept}.items()}
    if Path(name).suffix != ".py":  # Whoever names a Python file has chosen to run its code.
        named = _code_names({k: fields[k] for k in overrides}, {k: axes[k] for k in swept})
        trusted = [*trust, *filter(plugins.is_plugin, named)]
        for plugin in _code_names({k: v for k, v in fields.items() if k not in axes}, axes):
            plugins.require_trusted(plugin, trusted, name)
    return fields, axes


def default_folder(name: str, fields: Fields, axes: Axes) -> Path:
    """The work folder of configuration `name`, which more seeds, methods or values still share."""
    ignored = {*GRID, *(k for k in ADDED if fields[k] == DEFAULTS[k])}
    identity = json.dumps([list(axes), {k: fields[k] for k in sorted(fields) if k not in ignored}])
    return Path("runs", f"{Path(name).stem}-{hashlib.sha256(identity.encode()).hexdigest()[:8]}")


def _load(name: str) -> Mapping[str, object]:
    if name in PACKAGED:
        return PACKAGED[name]().to_dict()
    path = Path(name).expanduser()
    if not path.is_file():
        raise ValueError(f"the configuration {name!r} is not {', '.join(PACKAGED)} or a file")
    if path.suffix != ".py":
        try:
            return msgspec.convert(json.loads(path.read_bytes()), dict[str, object])
        except (ValueError, msgspec.ValidationError) as error:
            raise ValueError(f"{name} is neither a .py file nor a JSON object: {error}") from error
    try:
        return ConfigDict(runpy.run_path(str(path))["get_config"]()).to_dict()
    except Exception as error:
        raise ValueError(f"cannot load {name}: {type(error).__name__}: {error}") from error


def _split_sweep(sweep: str) -> tuple[str, list[str]]:
    field, _, values = sweep.partition("=")
    if not values:
        raise ValueError(f"--sweep={sweep} must have the form --sweep=FIELD=a,b")
    return field, values.split(",")


def _code_names(fields: Fields, axes: Axes) -> list[str]:
    """The values of those fields that may name a plug-in."""
    given = [*fields.items(), *((field, value) for field, axis in axes.items() for value in axis)]
    return [name for field, value in given if field in PLUGINS for name in _texts(value)]


def _parse_axis(field: str, values: object) -> list[Value]:
    if not (texts := _texts(values)):
        raise ValueError(f"the sweep of {field} has no values")
    return [_parse(field, text) for text in texts]


def _parse(field: str, value: object) -> Value:
    """`value`, as the type that the field has."""
    if field not in DEFAULTS:
        near = difflib.get_close_matches(field, DEFAULTS, 1)
        advice = f"did you mean {near[0]!r}?" if near else "`iidlp run --help` lists them"
        raise ValueError(f"unknown field {field!r}: {advice}")
    kind, parse = _PARSERS[type(DEFAULTS[field])]
    try:
        parsed = parse(",".join(_texts(value)).strip())
        if isinstance(parsed, float) and not math.isfinite(parsed):
            raise ValueError(parsed)
    except ValueError:
        raise ValueError(f"{field} must be a valid {kind}, not {value!r}") from None
    return parsed


def _texts(value: object) -> list[str]:
    """One value, or each of several, as text."""
    if isinstance(value, Iterable) and not isinstance(value, str):
        return [str(one) for one in value]
    return [str(value)]
