"""Functions as commands: parameters become arguments and absl flags, and docstrings the help."""

import inspect
from collections.abc import Callable, Mapping, Sequence

import docstring_parser
from absl import flags

_DEFINE: dict[type, Callable[..., object]] = {
    bool: flags.DEFINE_boolean,
    int: flags.DEFINE_integer,
    float: flags.DEFINE_float,
    tuple: flags.DEFINE_list,
    list: flags.DEFINE_multi_string,
}
"""The flag for each type of default. A tuple takes `a,b`, a list repeats, and the rest are text."""


def call(
    name: str,
    command: Callable[..., int | None],
    arguments: Sequence[str],
    more: Mapping[str, str] = {},
) -> int:
    """Runs a function as a command, or prints its help.

    Args:
        name: What the user typed to choose it.
        command: Its positional parameters are the arguments, and its keyword-only ones the flags.
            Its docstring describes each of them under `Args`.
        arguments: The rest of the command line.
        more: The help of further flags, which reach the command as text if they are given.

    Returns:
        The exit status.
    """
    docstring = docstring_parser.google.parse(command.__doc__)
    helps = {one.arg_name: one.description or "" for one in docstring.params} | dict(more)
    parameters = inspect.signature(command).parameters.values()
    positional = [one.name for one in parameters if one.kind is one.POSITIONAL_OR_KEYWORD]
    defaults = {one.name: one.default for one in parameters if one.kind is one.KEYWORD_ONLY}
    defaults |= dict.fromkeys(more)
    options = flags.FlagValues()
    for flag, default in defaults.items():
        define = _DEFINE.get(type(default), flags.DEFINE_string)
        default = list(default) if isinstance(default, tuple) else default
        define(flag, default, _one_line(helps[flag]), flag_values=options, module_name=__name__)
    usage = " ".join(
        ["usage: iidlp", name, *map(str.upper, positional), *["[flags]"] * bool(defaults)]
    )
    if {"--help", "-h"} & set(arguments):
        legend = [f"  {one.upper()}: {_one_line(helps[one])}" for one in positional]
        listed = options.module_help(__name__).partition(":")[2].strip("\n")
        print(usage, "", (docstring.description or "").strip(), "", *legend, listed, sep="\n")
        return 0
    _, *given = options(["iidlp", *arguments])
    if len(given) > len(positional):
        raise ValueError(f"unexpected argument {given[len(positional)]!r}")
    if len(given) < len(positional):
        raise ValueError(f"{positional[len(given)].upper()} is missing ({usage})")
    values = {flag: options[flag].value for flag in defaults if options[flag].present}
    return command(*given, **values) or 0


def _one_line(text: str) -> str:
    return " ".join(text.split())
