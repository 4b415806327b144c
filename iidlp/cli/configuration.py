"""From `--config`, `--config.FIELD` and `--sweep` to a sweep's fields."""

import difflib
import json
import math
import runpy
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from absl import flags
from ml_collections import ConfigDict

from iidlp.cli.configs import default, published
from iidlp.sweep.fields import Fields

PACKAGED = {"default": default.get_config, "published": published.get_config}

_PARSERS: dict[type, flags.ArgumentParser[Any]] = {
    bool: flags.BooleanParser(),
    int: flags.IntegerParser(),
    float: flags.FloatParser(),
    str: flags.ArgumentParser(),
    tuple: flags.ListParser(),
}


def resolve(
    name: str, overrides: Mapping[str, str], sweeps: Sequence[str]
) -> tuple[Fields, dict[str, list[Any]]]:
    """The fields of configuration `name` after the overrides, and the values of each swept one."""
    defaults, loaded = flatten(default.get_config()), flatten(_load(name))
    axes = {k.removeprefix("sweep."): loaded.pop(k) for k in list(loaded) if k.startswith("sweep.")}
    for sweep in sweeps:
        field, _, values = sweep.partition("=")
        if not values:
            raise ValueError(f"--sweep={sweep} must have the form --sweep=FIELD=a,b")
        axes[field] = values.split(",")
    given = loaded | dict(overrides)
    fields = defaults | {field: _parse(field, value, defaults) for field, value in given.items()}
    return fields, {f: [_parse(f, value, defaults) for value in axis] for f, axis in axes.items()}


def flatten(config: Mapping[str, Any] | ConfigDict, prefix: str = "") -> Fields:
    """A nested configuration with dotted names."""
    fields: Fields = {}
    for name, value in config.items():
        nested = isinstance(value, Mapping | ConfigDict)
        fields |= flatten(value, f"{prefix}{name}.") if nested else {prefix + name: value}
    return fields


def _load(name: str) -> Mapping[str, Any] | ConfigDict:
    if name in PACKAGED:
        return PACKAGED[name]()
    path = Path(name).expanduser()
    if not path.is_file():
        raise ValueError(f"the configuration {name!r} is not {', '.join(PACKAGED)} or a file")
    try:
        if path.suffix == ".json":
            return dict(json.loads(path.read_bytes()))
        return ConfigDict(runpy.run_path(str(path))["get_config"]())
    except Exception as error:
        raise ValueError(f"cannot load {name}: {type(error).__name__}: {error}") from error


def _parse(field: str, value: Any, defaults: Fields) -> Any:
    """`value`, as the type that the field's default has."""
    if field not in defaults:
        near = difflib.get_close_matches(field, defaults, 1)
        advice = f"did you mean {near[0]!r}?" if near else "`iidlp run --help` lists them"
        raise ValueError(f"unknown field {field!r}: {advice}")
    parser = _PARSERS[type(defaults[field])]
    text = ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
    try:
        parsed = parser.parse(text.strip())
        if isinstance(parsed, float) and not math.isfinite(parsed):
            raise ValueError(parsed)
    except ValueError:
        raise ValueError(f"{field} must be a valid {parser.flag_type()}, not {value!r}") from None
    return parsed
