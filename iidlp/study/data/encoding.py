"""From people's covariates, in any units and with gaps, to the numbers that a network takes."""

import warnings
from collections.abc import Collection, Sequence
from typing import Any

import msgspec
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from iidlp.population.scaling import FARTHEST
from iidlp.study.data import privacy
from iidlp.study.data.tables.columns import Column, Table, header_of

MAX_CATEGORIES = 200
MAX_FEATURES = 500
MAX_CELLS = 100_000_000


class Number(msgspec.Struct, frozen=True, tag="number"):
    """A standardised number. A gap counts as the mean, and has a feature if gaps were seen."""

    name: str
    mean: float
    scale: float
    gaps: bool
    bounds: tuple[float, float]  # A value beyond these counts as the nearer one.

    @property
    def width(self) -> int:
        """How many features it becomes."""
        return 1 + self.gaps

    def cells(self, column: Column) -> NDArray[Any]:
        """The column's values."""
        values = column.numbers(False)
        if len(far := np.flatnonzero((values < self.bounds[0]) | (values > self.bounds[1]))):
            warnings.warn(
                f"{column.source}, column {column.header!r}: {values[far[0]]:g} is far from the "
                f"values fitted, and counts as {values[far[0]].clip(*self.bounds):.4g}",
                stacklevel=2,
            )
        return values

    def encode(self, cells: NDArray[Any]) -> NDArray[Any]:
        """Features [R, width]."""
        scores = np.nan_to_num((cells.clip(*self.bounds) - self.mean) / self.scale)
        return np.column_stack([scores, np.isnan(cells)])[:, : self.width]

    def covering(self, column: Column, people: NDArray[np.intp], room: int) -> "Number":
        """The same number, with the bounds of `column` too, and given `room` its gaps."""
        if np.isnan(values := column.numbers(False)).all():
            return self
        other = _number(self.name, values)
        ends, gaps = self.bounds + other.bounds, self.gaps or (other.gaps and room > 0)
        return msgspec.structs.replace(self, bounds=(min(ends), max(ends)), gaps=gaps)


class Category(msgspec.Struct, frozen=True, tag="category"):
    """A feature for each level but the commonest. A level not seen before counts as the average."""

    name: str
    levels: list[str]  # the commonest first; "" is a gap
    shares: list[float]

    @property
    def width(self) -> int:
        """How many features it becomes."""
        return len(self.levels) - 1

    def cells(self, column: Column) -> Any:
        """The column's values."""
        labels = column.labels()
        if new := sorted(set(labels.unique()) - {"", *self.levels}):
            warnings.warn(
                f"{column.source}, column {column.header!r}: the model has not seen "
                f"{', '.join(map(repr, new[:5]))}, and takes such people as average",
                stacklevel=2,
            )
        return labels

    def encode(self, cells: Any) -> NDArray[Any]:
        """Features [R, width]."""
        rows = np.vstack([np.eye(len(self.levels)), self.shares]).astype(np.float32)
        return rows[pd.Index(self.levels).get_indexer(cells), 1:]

    def covering(self, column: Column, people: NDArray[np.intp], room: int) -> "Category":
        """The same category, and the `room` commonest new levels that several `people` share."""
        admitted = {"", *privacy.shared_levels(column, people)} - set(self.levels)
        new = [level for level, _ in _levels(column) if level in admitted]
        new = new[: min(room, MAX_CATEGORIES - len(self.levels))]
        return Category(self.name, self.levels + new, self.shares + [0.0] * len(new))


Encoding = list[Number | Category]


def learn(
    table: Table, context: Sequence[str], categories: Collection[str], person: str | None = None
) -> Encoding:
    """How to encode the `context` columns. One that identifies people is refused.

    A column is a number unless it is among `categories` or is mostly text. Without the name of the
    `person` column, every row is another person.
    """
    encoding: Encoding = []
    for name in context:
        column = table[name]
        numeric = header_of(name) not in map(header_of, categories) and column.is_numeric()
        privacy.require_anonymous(table, name, person, numeric=numeric)
        if numeric:
            encoding.append(_number(name, column.numbers(False)))
            continue
        counts = _levels(column)
        if len(counts) > MAX_CATEGORIES:
            raise ValueError(
                f"{column.source}, column {column.header!r}: {len(counts):,} categories are more "
                f"than the limit of {MAX_CATEGORIES}"
            )
        levels, shares = [level for level, _ in counts], [n / len(table) for _, n in counts]
        encoding.append(Category(name, levels, list(map(float, shares))))
    return encoding


def widen(
    encoding: Encoding, table: Table, people: NDArray[np.intp] | None = None
) -> tuple[Encoding, list[int]]:
    """The encoding grown to hold the people of `table`, and where features were inserted.

    A new level that could identify someone is left out, so its people count as average. `people`
    [R] numbers each row's person. Without it every row is another person.
    """
    people = np.arange(len(table)) if people is None else people
    wider, room = [], MAX_FEATURES - sum(old.width for old in encoding)
    for old in encoding:
        wider.append(old.covering(table[old.name], people, room))
        room -= wider[-1].width - old.width
    pairs = zip(encoding, wider, places(encoding), strict=True)
    added = [place.stop for old, new, place in pairs for _ in range(new.width - old.width)]
    # Without features there was one of zeros, which the first new one takes over.
    return wider, added if any(old.width for old in encoding) else added[1:]


def restandardise(encoding: Encoding, table: Table) -> Encoding:
    """The same features, with each number's mean, scale and bounds taken from `table`."""

    def fresh(old: Number) -> Number:
        new = _number(old.name, table[old.name].numbers(False))
        return msgspec.structs.replace(new, gaps=old.gaps)

    return [fresh(one) if isinstance(one, Number) else one for one in encoding]


def _levels(column: Column) -> list[tuple[str, int]]:
    """Each label with its count, the commonest first."""
    counts = column.labels().value_counts()
    return sorted(counts[counts > 0].items(), key=lambda level: (-level[1], level[0]))


def _number(name: str, values: NDArray[Any]) -> Number:
    """A stray 999999 would otherwise set the scale, and leave everyone else alike."""
    known = values[~np.isnan(values)]
    if not len(known):
        return Number(name, 0.0, 1.0, True, (-FARTHEST, FARTHEST))
    low, high = np.quantile(known, 0.02, method="higher"), np.quantile(known, 0.98, method="lower")
    fenced = known.clip(3 * low - 2 * high, 3 * high - 2 * low) if low < high else known
    mean, scale = float(fenced.mean()), float(fenced.std())
    scale = scale if scale > 1e-12 * abs(mean) else abs(mean) or 1.0
    reach = FARTHEST * scale
    bounds = min(float(fenced.min()), mean - reach), max(float(fenced.max()), mean + reach)
    return Number(name, mean, scale, len(known) < len(values), bounds)


def encode(encoding: Encoding, table: Table) -> NDArray[Any]:
    """Contexts [R, F]. Without covariates there is one feature, which is zero."""
    width = sum(covariate.width for covariate in encoding)
    if width > MAX_FEATURES or width * len(table) > MAX_CELLS:
        raise ValueError(
            f"{len(table):,} rows of {width} context features are past the limits of "
            f"{MAX_FEATURES} features and {MAX_CELLS:,} cells"
        )
    contexts = np.zeros((len(table), max(width, 1)), np.float32)
    for covariate, place in zip(encoding, places(encoding), strict=True):
        contexts[:, place] = covariate.encode(covariate.cells(table[covariate.name]))
    return contexts


def places(encoding: Encoding) -> list[slice]:
    """Where each covariate's features stand."""
    ends = np.cumsum([covariate.width for covariate in encoding]).tolist()
    return [slice(end - one.width, end) for one, end in zip(encoding, ends, strict=True)]
