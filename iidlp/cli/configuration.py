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

from iidlp.cli.configs import default, published, tasks
from iidlp.host import plugins
from iidlp.sweep import arguments
from iidlp.sweep.config import (
    ADDED,
    DEFAULTS,
    GRID,
    PLUGINS,
    USUAL_PERIODS,
    Axes,
    Fields,
    Value,
    flatten,
    is_argument,
)

PACKAGED = {
    "default": default.get_config,
    "published": published.get_config,
    "tasks": tasks.get_config,
}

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
    given, listed = {**loaded, **overrides}, {**stored, **swept}
    fields = DEFAULTS | {k: _parse(k, v, _kind(k)) for k, v in given.items() if not is_argument(k)}
    axes = {k: _parse_axis(k, v, _kind(k)) for k, v in listed.items() if not is_argument(k)}
    if Path(name).suffix != ".py":  # Whoever names a Python file has chosen to run its code.
        named = _code_names(overrides, swept)
        trusted = [*trust, *filter(plugins.is_plugin, named)]
        for plugin in _code_names({k: v for k, v in fields.items() if k not in axes}, axes):
            plugins.require_trusted(plugin, trusted, name)

    def kind(field: str, value: object) -> type:
        """A parameter's type, which only the plug-ins can tell."""
        if found := arguments.kind_of(field, fields, axes):
            return found
        # A stored one may be that of other runs in the work folder, which the sweep checks.
        if field in {*overrides, *swept} or type(value) not in _PARSERS:
            raise arguments.unknown(field, fields, axes)
        return type(value)

    for field in filter(is_argument, given):
        fields[field] = _parse(field, given[field], kind(field, given[field]))
    for field in filter(is_argument, listed):
        axes[field] = _parse_axis(field, listed[field], kind(field, [*_each(listed[field]), ""][0]))
    return fields, {field: axes[field] for field in listed}


def default_folder(name: str, fields: Fields, axes: Axes) -> Path:
    """The work folder of configuration `name`, which more seeds, methods or values still share."""
    ignored = {*GRID, *(k for k in ADDED if fields[k] == DEFAULTS[k])}
    fields = fields | {"periods": fields["periods"] or USUAL_PERIODS}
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
        return ConfigDict(
            runpy.run_path(str(path))["get_config"](), allow_dotted_keys=True
        ).to_dict()
    except Exception as error:
        raise ValueError(f"cannot load {name}: {type(error).__name__}: {error}") from error


def _split_sweep(sweep: str) -> tuple[str, list[str]]:
    field, _, values = sweep.partition("=")
    if not values:
        raise ValueError(f"--sweep={sweep} must have the form --sweep=FIELD=a,b")
    return field, values.split(",")


def _code_names(fields: Mapping[str, object], axes: Axes) -> list[str]:
    """The values of those fields that may name a plug-in."""
    given = [*fields.items(), *((field, value) for field, axis in axes.items() for value in axis)]
    parsed = (_parse(field, value, _kind(field)) for field, value in given if field in PLUGINS)
    return [name for value in parsed for name in _texts(value)]


def _kind(field: str) -> type:
    if field not in DEFAULTS:
        near = difflib.get_close_matches(field, DEFAULTS, 1)
        advice = f"did you mean {near[0]!r}?" if near else "`iidlp run --help` lists them"
        if not near and "." not in field:
            advice += f", and a parameter of your own method is method.{field}"
        raise ValueError(f"unknown field {field!r}: {advice}")
    return type(DEFAULTS[field])


def _parse_axis(field: str, values: object, kind: type) -> list[Value]:
    if not (texts := _texts(values)):
        raise ValueError(f"the sweep of {field} has no values")
    return [_parse(field, text, kind) for text in texts]


def _parse(field: str, value: object, kind: type) -> Value:
    """`value`, as the type that the field has."""
    called, parse = _PARSERS[kind]
    try:
        parsed = parse(",".join(_texts(value)).strip())
        if isinstance(parsed, float) and not math.isfinite(parsed):
            raise ValueError(parsed)
    except ValueError:
        raise ValueError(f"{field} must be a valid {called}, not {value!r}") from None
    return parsed


def _texts(value: object) -> list[str]:
    """One value, or each of several, as text."""
    return [str(one) for one in _each(value)]


def _each(value: object) -> list[object]:
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
