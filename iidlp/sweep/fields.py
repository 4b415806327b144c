"""The fields of a sweep's configuration: a flat dictionary with dotted names."""

import dataclasses
import inspect
from typing import Any, TypeAlias

from iidlp.design.recipes import Recipe
from iidlp.simulation.settings import simulate_setting

Fields: TypeAlias = dict[str, Any]

GRID = ("methods", "settings", "seeds", "first_seed", "baseline")
"""Fields that say which runs to make and how to report them, and change no run's result."""

_SCALARS = (bool, int, float, str)


def world_fields() -> Fields:
    """The options of `simulate_setting`, with their defaults."""
    return {
        name: parameter.default
        for name, parameter in inspect.signature(simulate_setting).parameters.items()
        if parameter.kind is parameter.KEYWORD_ONLY and name != "periods"
    }


def recipe_fields(recipe: Recipe) -> Fields:
    """A recipe's scalars, with a nested dictionary for each of its parts."""
    return {
        name: value if isinstance(value, _SCALARS) else _scalars(value)
        for name, value in vars(recipe).items()
    }


def build_recipe(fields: Fields) -> Recipe:
    """The recipe that flat `fields` describe."""
    values = {
        name: fields[name] if name in fields else dataclasses.replace(part, **section(fields, name))
        for name, part in vars(Recipe()).items()
    }
    return Recipe(**values)


def section(fields: Fields, name: str) -> Fields:
    """The fields under `name`, without that prefix."""
    prefix = f"{name}."
    return {key.removeprefix(prefix): v for key, v in fields.items() if key.startswith(prefix)}


def _scalars(part: object) -> Fields:
    return {name: value for name, value in vars(part).items() if isinstance(value, _SCALARS)}
