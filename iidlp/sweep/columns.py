"""The columns of the results, and how a report shows one."""

import re
from collections.abc import Collection
from typing import NamedTuple

from iidlp.sweep.config import DEFAULTS, is_argument

REQUIRED = ("setting", "method", "seed", "period", "seconds")
ALWAYS = ("period", "seconds", "answers", "saturated", "unmixed")
"""The numbers that every run has."""
LOSSES, BOUNDS = ("nll", "excess_nll"), ("spce", "snmc")
BY_PARAMETER = re.compile("(mse|person_mse|coverage|width)_(.+)")
"""What an evaluator gives besides its losses."""
SPREADS = {"sd": ("std", "sd"), "se": ("sem", "standard error")}
"""For each measure of the spread over seeds, its names in pandas and in a caption."""


class Shown(NamedTuple):
    """A column as a report shows it."""

    column: str
    title: str
    better: str = ""  # higher, lower, or empty if that is unknown
    spread: str = "sd"


_KNOWN = (
    Shown("nll", "Test NLL", "lower"),
    Shown("excess_nll", "Excess test NLL", "lower"),
    Shown("regret", "Regret", "lower"),
    Shown("earnings", "Earnings", "higher"),
    # Only their means over seeds are bounds, so what matters is the error of the mean.
    Shown("spce", "sPCE lower bound in nats", "higher", "se"),
    Shown("snmc", "sNMC upper bound in nats", "higher", "se"),
    Shown("seconds", "Seconds", "lower"),
    Shown("period", "Period"),
    Shown("answers", "Answers"),
)
_BY_PARAMETER = {
    "mse": ("MSE of {}", "lower"),
    "person_mse": ("MSE of respondents' own {}", "lower"),
    "coverage": ("Coverage of {}", ""),
    "width": ("Interval width of {}", ""),
}


def spelt(name: str) -> str:
    """A column's name as it is read, whatever its letter case and spaces."""
    return "_".join(name.lower().split())


def is_built_in(name: str) -> bool:
    """Whether a column of this name holds one of the launcher's own numbers."""
    return name in ("seed", *ALWAYS, *LOSSES, *BOUNDS) or bool(BY_PARAMETER.fullmatch(name))


def is_field(name: str) -> bool:
    """Whether a column of this name holds a swept field."""
    return name in DEFAULTS or is_argument(name)


def shown(text: str) -> Shown:
    """How to show `COLUMN`, `COLUMN:higher` or `COLUMN:lower`."""
    name, _, better = map(spelt, text.partition(":"))
    if better not in ("", "higher", "lower"):
        raise ValueError(f"{text} must say which is better as {name}:higher or {name}:lower")
    found = {one.column: one for one in _KNOWN}.get(name, Shown(name, name))
    if match := BY_PARAMETER.fullmatch(name):
        title, usual = _BY_PARAMETER[match[1]]
        found = Shown(name, title.format(match[2].replace("_", " ")), usual)
    return found._replace(better=better or found.better)


def require(column: str, present: Collection[str]) -> None:
    """Raises unless `column` is one of `present`."""
    if column not in present:
        raise ValueError(f"there is no metric {column!r}: choose from {', '.join(present)}")


def require_spread(spread: str) -> None:
    """Raises unless `spread` names a measure of spread, or is empty."""
    if spread and spread not in SPREADS:
        raise ValueError(f"unknown spread {spread!r}: choose from {', '.join(SPREADS)}")
