"""A conjoint study's attributes: their levels, how a table writes them, and their coefficients.

A categorical attribute is dummy coded: each level but the first has a coefficient, `brand[Sony]`.
A numeric one has one coefficient, and is measured from the middle of its levels, so that the
constant of "none" is of the size of the other part-worths whatever the prices are.
"""

import dataclasses
import functools
import math
from typing import Literal

import msgspec
import numpy as np

from iidlp.study.arrays import Flags, Floats, Integers
from iidlp.study.data.tables.columns import Column, label_of, text_of

MOST_LEVELS = 200
_RANGE_LEVELS = 5  # that are asked of a range without a step
_DIGITS = 12  # of an attribute's largest value, which survive being measured from its middle


class AttributeSpec(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """An attribute as a spec gives it. docs/conjoint.md describes each field."""

    levels: list[str | float] = []
    range: tuple[float, float] | None = None
    step: float | None = None
    categorical: bool = False
    better: Literal["higher", "lower"] | None = None
    column: str | None = None
    codes: list[str | float] = []
    title: str | None = None
    texts: list[str] = []
    format: str | None = None


@dataclasses.dataclass(frozen=True)
class Attribute:
    """An attribute with L levels, which becomes W numbers of a design."""

    name: str
    given: AttributeSpec

    def __post_init__(self) -> None:
        if problem := self._problem():
            raise ValueError(f"the attribute {self.name} {problem}")

    @functools.cached_property
    def levels(self) -> list[str | float]:
        """The values that questions are made from."""
        if self.given.range is None:
            return self.given.levels
        low, high = self.given.range
        step = self.given.step or (high - low) / (_RANGE_LEVELS - 1)
        count = min(math.floor((high - low) / step + 1e-9), MOST_LEVELS) + 1
        return _rounded(low + step * np.arange(count), max(-low, high)).tolist()

    @property
    def numeric(self) -> bool:
        """Whether utility is linear in its value."""
        return self.has_numbers and not self.given.categorical

    @property
    def has_numbers(self) -> bool:
        """Whether every level is a number."""
        return not any(isinstance(level, str) for level in self.levels)

    @functools.cached_property
    def coefficients(self) -> list[str]:
        """The W names of its parameters."""
        if self.numeric:
            return [self.name]
        return [f"{self.name}[{text_of(level)}]" for level in self.levels[1:]]

    @functools.cached_property
    def features(self) -> Floats:
        """Each level's numbers [L, W]."""
        if self.numeric:
            return np.array(self.levels, float)[:, None] - self._middle
        return np.eye(len(self.levels))[:, 1:]

    def read(self, column: Column, present: Flags, *, any_number: bool = False) -> Floats:
        """The numbers [R, W] of a column, whose rows that are `present` hold levels or codes.

        A range allows any number within it. With `any_number` a cell that is a number is a value,
        and never a code.
        """
        if not (self.numeric and (any_number or self.given.range)):
            uncoded = Attribute(self.name, msgspec.structs.replace(self.given, codes=[]))
            reader = uncoded if any_number and self.has_numbers else self
            return self.features[reader.places(column, present)]
        values = column.numbers(present)
        if self.given.range and not any_number:
            low, high = self.given.range
            inside = (low <= values) & (values <= high)
            column.require(inside | ~present, f"is outside the range of {self.name}")
        return values[:, None] - self._middle

    def places(self, column: Column, present: Flags) -> Integers:
        """Which level each cell names, or -1 in a row that is not `present`."""
        labels = column.labels()
        found = np.array([self.place_of(label) for label in labels.categories])[labels.codes]
        if self.has_numbers and (unknown := present & (found < 0)).any():
            # The same number may be written in other ways, as 2,50 is.
            numbers = column.take(np.where(unknown, np.arange(len(found)), -1)).numbers(unknown)
            distinct, index = np.unique(numbers[unknown], return_inverse=True)
            found[unknown] = np.array([self.place_of(one) for one in distinct.tolist()])[index]
        listed = ", ".join(map(text_of, self.levels))[:200]
        advice = "" if self.given.codes else ": if the table has codes, list them as codes"
        column.require((found >= 0) | ~present, f"is not a level of {self.name} ({listed}){advice}")
        return found

    def place_of(self, cell: object) -> int:
        """The level that one cell names, or -1."""
        return self._known.get(label_of(cell), -1)

    def values(self, numbers: Floats) -> list[str | float]:
        """The levels, or the values within a range, that `numbers` [R, W] stand for."""
        levels = self._by_numbers
        return [
            levels[own] if (own := tuple(row)) in levels else self._between(row)
            for row in numbers.tolist()
        ]

    def cells(self, numbers: Floats) -> list[str | float]:
        """The same as a table holds them: as codes, if a level would be read as another's code."""
        return [self._written.get(value, value) for value in self.values(numbers)]

    def _between(self, row: list[float]) -> str | float:
        """Numbers that are no level's, as within a range or after rounding."""
        if not self.numeric:
            return _plain(self.levels[abs(self.features - row).sum(1).argmin()])
        largest = abs(np.array(self.levels)).max()
        return _plain(_rounded(np.array(row) + self._middle, largest).item())

    @functools.cached_property
    def _by_numbers(self) -> dict[tuple[float, ...], str | float]:
        return dict(zip(map(tuple, self.features.tolist()), map(_plain, self.levels), strict=True))

    @functools.cached_property
    def _written(self) -> dict[str | float, str | float]:
        if all(self.place_of(level) == place for place, level in enumerate(self.levels)):
            return {}
        return dict(zip(self.levels, map(_plain, self.given.codes), strict=True))

    @property
    def _middle(self) -> float:
        values = np.array(self.levels, float)
        return float(values.min() + values.max()) / 2

    @functools.cached_property
    def _known(self) -> dict[str, int]:
        """Levels are numbered from 1 unless that could be taken for a level itself."""
        labels = list(map(label_of, self.levels))
        wordy = not any(label.lstrip("-").replace(".", "").isdigit() for label in labels)
        codes = self.given.codes or (range(1, len(labels) + 1) if wordy else [])
        return {label_of(one): n for names in (labels, codes) for n, one in enumerate(names)}

    def _problem(self) -> str | None:
        given = self.given
        if bool(given.levels) == bool(given.range):
            return "needs either levels or a range"
        numbers = [*(given.range or given.levels), given.step or 1]
        if not all(isinstance(one, str) or abs(one) < 1e18 for one in numbers):
            return "has a number that is not finite, or is too large"
        if given.range and not (given.range[0] < given.range[1] and (given.step or 1) > 0):
            return "needs a range of [lowest, highest], and a positive step"
        if given.range and (given.codes or given.texts):
            return "has a range, so it cannot have codes or texts: list its levels"
        if not 2 <= len(self.levels) <= MOST_LEVELS:
            return f"needs from 2 to {MOST_LEVELS} levels"
        if given.format is not None and "{}" not in given.format:
            return 'needs {} in its format, as in "{} kg"'
        for kind, count in {"codes": len(given.codes), "texts": len(given.texts)}.items():
            if count not in (0, len(self.levels)):
                return f"has {len(self.levels)} levels, but {count} {kind}"
        for labels in ([*map(label_of, self.levels)], [*map(label_of, given.codes)]):
            if bad := [one for one in labels if not one or "::" in one or labels.count(one) > 1]:
                return f"has the level or code {bad[0]!r}, which is empty, repeated or holds ::"
        return None


def _rounded(values: Floats, largest: float) -> Floats:
    return np.round(values, _DIGITS - 1 - math.floor(math.log10(largest))) + 0.0


def _plain(value: str | float) -> str | float:
    return int(value) if isinstance(value, float) and value.is_integer() else value
