"""From people's covariates, in any units and with gaps, to the numbers that a network takes."""

import warnings
from collections.abc import Collection, Sequence
from typing import Any

import msgspec
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from iidlp.study.columns import Column, Table, header_of

MAX_CATEGORIES = 200
MAX_FEATURES = 500
MAX_CELLS = 100_000_000
_FARTHEST = 6.0  # standard deviations, as in `Scaling`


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


Encoding = list[Number | Category]


def learn(table: Table, context: Sequence[str], categories: Collection[str]) -> Encoding:
    """A column is a number unless it is among `categories` or is mostly text."""
    encoding: Encoding = []
    for name in context:
        column = table[name]
        if header_of(name) not in map(header_of, categories) and column.is_numeric():
            encoding.append(_number(name, column.numbers(False)))
            continue
        counts = column.labels().value_counts()
        counts = sorted(counts[counts > 0].items(), key=lambda level: (-level[1], level[0]))
        if len(counts) > MAX_CATEGORIES:
            raise ValueError(
                f"{column.source}, column {column.header!r}: {len(counts):,} categories are more "
                f"than the limit of {MAX_CATEGORIES}"
            )
        levels, shares = [level for level, _ in counts], [n / len(table) for _, n in counts]
        encoding.append(Category(name, levels, list(map(float, shares))))
    return encoding


def widen(encoding: Encoding, table: Table) -> Encoding:
    """The same features, with bounds that also hold the people of `table`."""

    def wider(old: Number) -> Number:
        if np.isnan(values := table[old.name].numbers(False)).all():
            return old
        ends = *old.bounds, *_number(old.name, values).bounds
        return msgspec.structs.replace(old, bounds=(min(ends), max(ends)))

    return [wider(one) if isinstance(one, Number) else one for one in encoding]


def _number(name: str, values: NDArray[Any]) -> Number:
    """A stray 999999 would otherwise set the scale, and leave everyone else alike."""
    known = values[~np.isnan(values)]
    if not len(known):
        return Number(name, 0.0, 1.0, True, (-_FARTHEST, _FARTHEST))
    low, high = np.quantile(known, 0.02, method="higher"), np.quantile(known, 0.98, method="lower")
    fenced = known.clip(3 * low - 2 * high, 3 * high - 2 * low) if low < high else known
    mean, scale = float(fenced.mean()), float(fenced.std())
    scale = scale if scale > 1e-12 * abs(mean) else abs(mean) or 1.0
    reach = _FARTHEST * scale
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
