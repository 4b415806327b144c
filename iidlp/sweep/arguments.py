"""The parameters of the user's plug-ins, which a configuration sets as `method.NAME` and the like.

A function's or a class's parameters are its arguments that have a bool, int, float or str as their
annotation or default. An instance's are its fields of those types, and those of its parts.
"""

import contextlib
import functools
import inspect
import types
import typing
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from flax import struct

from iidlp.host import plugins
from iidlp.sweep.config import ROLES, Axes, Fields

_KINDS: tuple[type, ...] = (float, int, bool, str)  # Of a union's, the first counts.


class Parameter(NamedTuple):
    """One of a plug-in's parameters."""

    kind: type
    default: object


def parameters(role: str, name: str) -> dict[str, Parameter]:
    """The parameters of `name` as fields of a configuration. A built-in name has none."""
    found = _parameters(plugins.load(name)) if plugins.is_plugin(name) else {}
    fields = {f"{role}.{path}": parameter for path, parameter in found.items()}
    fields.pop("setting.periods", None)  # The field `periods` sets it.
    return fields


def kind_of(field: str, fields: Fields, axes: Axes) -> type | None:
    """The type of the parameter `field`, or None if no plug-in of the configuration has it."""
    kinds = {name: own[field].kind for name, own in _offered(field, fields, axes) if field in own}
    if len(set(kinds.values())) > 1:
        each = " and ".join(f"{kind.__name__} in {name}" for name, kind in kinds.items())
        raise ValueError(f"{field} must have one type, but is {each}")
    return next(iter(kinds.values()), None)


def unknown(field: str, fields: Fields, axes: Axes) -> ValueError:
    """The error for a parameter that no plug-in of the configuration has, with those they have."""
    role = field.partition(".")[0]
    choices = [
        f"{name} has {', '.join(own) or 'no parameter with a bool, int, float or str as default'}"
        for name, own in _offered(field, fields, axes)
    ]
    advice = "; ".join(choices) or f"only a {role} of your own, as module:name, has parameters"
    return ValueError(f"unknown field {field!r}: {advice}")


def chosen(role: str, name: str, fields: Fields) -> Fields:
    """Those of `fields` that set a parameter of `name` to other than its default."""
    own = parameters(role, name)
    return {k: value for k, value in fields.items() if k in own and value != own[k].default}


def load(role: str, name: str, fields: Fields) -> object:
    """The plug-in `name`, with the parameters that `fields` set. A part's class is instantiated."""
    plugin = plugins.load(name)
    values = {k.removeprefix(f"{role}."): v for k, v in chosen(role, name, fields).items()}
    if isinstance(plugin, type) and issubclass(plugin, struct.PyTreeNode):
        return call(name, functools.partial(plugin, **values))
    if values and isinstance(plugin, struct.PyTreeNode):
        return call(name, _replaced, plugin, values)
    return functools.partial(plugin, **values) if values and callable(plugin) else plugin


def takes_input(function: Callable[..., object]) -> bool:
    """Whether a plug-in's first argument is for the launcher to give, and is no parameter."""
    if (arguments := _arguments(function)) is None:
        return True
    return any(one.kind < one.KEYWORD_ONLY and not _kind(one, one.default) for one in arguments[:1])


def call[T](name: str, function: Callable[..., T], *inputs: object) -> T:
    """Calls a plug-in, and names it in whatever goes wrong."""
    try:
        return function(*inputs)
    except Exception as error:
        reason = str(error).partition("\n")[0]
        raise ValueError(f"{name} failed: {type(error).__name__}: {reason}") from error


def _offered(field: str, fields: Fields, axes: Axes) -> Iterator[tuple[str, dict[str, Parameter]]]:
    """Each plug-in in the role that `field` names, with its parameters."""
    role = field.partition(".")[0]
    named = axes.get(ROLES[role], fields[ROLES[role]])
    for name in dict.fromkeys(map(str, named if isinstance(named, list) else [named])):
        if plugins.is_plugin(name):
            yield name, parameters(role, name)


def _parameters(plugin: object) -> dict[str, Parameter]:
    instance = isinstance(plugin, struct.PyTreeNode)
    found: dict[str, Parameter] = {}
    for one in _arguments(type(plugin) if instance else plugin) or []:
        value = vars(plugin).get(one.name) if instance else one.default
        if instance and isinstance(value, struct.PyTreeNode):
            found |= {f"{one.name}.{path}": inner for path, inner in _parameters(value).items()}
        elif kind := _kind(one, value):
            found[one.name] = Parameter(kind, value if type(value) in _KINDS else None)
    return found


def _arguments(function: object) -> list[inspect.Parameter] | None:
    """A function's arguments, or None if they cannot be told."""
    if callable(function):
        for evaluated in (True, False):  # An annotation may name what only a type checker imports.
            with contextlib.suppress(AttributeError, NameError, TypeError, ValueError):
                return list(inspect.signature(function, eval_str=evaluated).parameters.values())
    return None


def _kind(argument: inspect.Parameter, value: object) -> type | None:
    if argument.kind not in (argument.POSITIONAL_OR_KEYWORD, argument.KEYWORD_ONLY):
        return None
    union = typing.get_origin(argument.annotation) in (typing.Union, types.UnionType)
    stated = typing.get_args(argument.annotation) if union else [argument.annotation]
    kinds = [kind for kind in _KINDS if kind in stated] or [type(value)]
    return kinds[0] if kinds[0] in _KINDS else None


def _replaced(part: struct.PyTreeNode, values: Mapping[str, object]) -> struct.PyTreeNode:
    """`part` with new values for fields, which dotted paths name."""
    own: dict[str, object] = {}
    inner: dict[str, dict[str, object]] = {}
    for path, value in values.items():
        field, _, rest = path.partition(".")
        (inner.setdefault(field, {}) if rest else own)[rest or field] = value
    return part.replace(**own, **{k: _replaced(vars(part)[k], v) for k, v in inner.items()})
