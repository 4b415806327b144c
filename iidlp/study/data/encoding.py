"""From people's covariates, in any units and with gaps, to the numbers that a network takes."""

import warnings
from collections.abc import Collection, Mapping, Sequence

import msgspec
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from iidlp.study.arrays import Floats, Integers
from iidlp.study.data import privacy
from iidlp.study.data.numbers import Number
from iidlp.study.data.spec import Spec, Transform
from iidlp.study.data.tables.columns import Column, Table, header_of

MAX_CATEGORIES = 200
MAX_FEATURES = 500
MAX_CELLS = 100_000_000


class Category(msgspec.Struct, frozen=True, tag="category"):
    """A feature for each level but the commonest. A level not seen before counts as the average."""

    name: str
    levels: list[str]  # the commonest first; "" is a gap
    shares: list[float]

    @property
    def width(self) -> int:
        """How many features it becomes."""
        return len(self.levels) - 1

    def cells(self, column: Column) -> pd.Categorical:
        """The column's values."""
        labels = column.labels()
        if new := sorted(set(labels.unique()) - {"", *self.levels}):
            warnings.warn(
                f"{column.source}, column {column.header!r}: the model has not seen "
                f"{', '.join(map(repr, new[:5]))}, and takes such people as average",
                stacklevel=2,
            )
        return labels

    def encode(self, cells: pd.Categorical | ArrayLike) -> Floats:
        """Features [R, width]."""
        rows = np.vstack([np.eye(len(self.levels)), self.shares]).astype(np.float32)
        places = {level: place for place, level in enumerate(self.levels)}
        if isinstance(cells, pd.Categorical):
            return self.encode(cells.categories)[cells.codes]
        return rows[[places.get(cell, -1) for cell in np.asarray(cells).tolist()], 1:]

    def covering(self, column: Column, people: Integers, room: int) -> "Category":
        """The same category, and the `room` commonest new levels that several `people` share."""
        admitted = {"", *privacy.shared_levels(column, people)} - set(self.levels)
        new = [level for level, _ in _levels(column) if level in admitted]
        new = new[: min(room, MAX_CATEGORIES - len(self.levels))]
        return Category(self.name, self.levels + new, self.shares + [0.0] * len(new))


Encoding = list[Number | Category]


def of_spec(spec: Spec, table: Table) -> Encoding:
    """How to encode the spec's covariates, judging by the people or the answers in `table`."""
    person = spec.person if spec.person in table else None
    return learn(table, spec.context, spec.categories, person, spec.transform)


def learn(
    table: Table,
    context: Sequence[str],
    categories: Collection[str],
    person: str | None = None,
    transforms: Mapping[str, Transform] = {},
) -> Encoding:
    """How to encode the `context` columns. One that identifies people is refused.

    A column is a number unless it is among `categories` or is mostly text. Without the name of the
    `person` column, every row is another person.
    """
    encoding: Encoding = []
    chosen = {header_of(name): transform for name, transform in transforms.items()}
    for name in context:
        column = table[name]
        numeric = header_of(name) not in map(header_of, categories) and column.is_numeric()
        privacy.require_anonymous(table, name, person, numeric=numeric)
        if numeric:
            encoding.append(Number.of(name, column, chosen.get(header_of(name))))
            continue
        if header_of(name) in chosen:
            raise ValueError(f"{name!r} is a category, so it cannot be in transform")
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
    encoding: Encoding, table: Table, people: Integers | None = None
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
    """The encoding with each number's scales and bounds from `table`, which may show a skew."""
    fresh, room = list(encoding), MAX_FEATURES - sum(old.width for old in encoding)
    for place, old in enumerate(encoding):
        if isinstance(old, Number):
            fresh[place] = old.restandardised(table[old.name], room)
            room -= fresh[place].width - old.width
    return fresh


def _levels(column: Column) -> list[tuple[str, int]]:
    """Each label with its count, the commonest first."""
    counts = column.labels().value_counts()
    return sorted(counts[counts > 0].items(), key=lambda level: (-level[1], level[0]))


def encode(encoding: Encoding, table: Table) -> Floats:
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
