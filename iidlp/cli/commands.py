"""Functions as commands: parameters become arguments and absl flags, and docstrings the help."""

import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from absl import flags

_DEFINE: dict[type, Any] = {
    bool: flags.DEFINE_boolean,
    int: flags.DEFINE_integer,
    float: flags.DEFINE_float,
    tuple: flags.DEFINE_list,
    list: flags.DEFINE_multi_string,
}


def call(
    name: str, command: Callable[..., Any], arguments: Sequence[str], more: Mapping[str, str] = {}
) -> int:
    """Runs `command` and returns its exit status, or prints its help.

    `more` gives the help of further flags, which reach the command as text if they are given.
    """
    purpose, _, described = inspect.cleandoc(command.__doc__ or "").partition("\n\nArgs:")
    helps = dict(re.findall(r"^    (\w+): (.*(?:\n        .*)*)", described, re.MULTILINE))
    parameters = inspect.signature(command).parameters.values()
    positional = [one.name for one in parameters if one.kind is one.POSITIONAL_OR_KEYWORD]
    defaults = {one.name: one.default for one in parameters if one.kind is one.KEYWORD_ONLY}
    options = flags.FlagValues()
    for flag, default in (defaults | dict.fromkeys(more)).items():
        text = " ".join((helps | dict(more))[flag].split())
        define = _DEFINE.get(type(default), flags.DEFINE_string)
        default = list(default) if isinstance(default, tuple) else default
        define(flag, default, text, flag_values=options, module_name=__name__)
    usage = " ".join(
        ["usage: iidlp", name, *map(str.upper, positional), *["[flags]"] * bool(defaults)]
    )
    if {"--help", "-h"} & set(arguments):
        legend = [f"  {one.upper()}: {helps[one]}" for one in positional]
        listed = options.module_help(__name__).partition(":")[2].strip("\n")
        print(usage, "", purpose, "", *legend, listed, sep="\n")
        return 0
    _, *given = options(["iidlp", *arguments])
    if len(given) > len(positional):
        raise ValueError(f"unexpected argument {given[len(positional)]!r}")
    if len(given) < len(positional):
        raise ValueError(f"{positional[len(given)].upper()} is missing ({usage})")
    values = {flag: options[flag].value for flag in options if options[flag].present}
    return (
        command(
            *given, **{flag: values[flag] for flag in values if flag in defaults or flag in more}
        )
        or 0
    )
