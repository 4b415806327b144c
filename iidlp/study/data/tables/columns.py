"""A table's cells as numbers, labels and keys, with errors that name the row and the column."""

import dataclasses
import difflib
import re
import unicodedata
from collections.abc import Callable, Iterable
from typing import Any, NoReturn

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from iidlp.study.arrays import Flags, Floats, Integers

_NO_NUMBER = ("", "na", "n/a", "nan", "null", "none", "#n/a", ".", "-")
_NO_KEY = ("", "NA", "NaN", "#N/A", "NULL")
_WHOLE = re.compile(r"^(\d+)\.0$")
_FLAGS = {"1": 1, "true": 1, "yes": 1, "y": 1, "0": 0, "false": 0, "no": 0, "n": 0, "": 0}
_LIKE_A_NUMBER = "[-+−$€£ ]*[.,]?\\d[\\d.,'’ \u00a0\u202f]*(?:[eE][+-]?\\d+)?[%$€£ ]*"
_LARGEST = 1e18  # Squares of larger numbers overflow single precision.

COMMA_NUMBER = r"[+-]?\d*,\d+(?:[eE][+-]?\d+)?"
GROUPED_NUMBER = r"[+-]?[1-9]\d{0,2},\d{3}"


def text_of(value: object) -> str:
    """A cell as text, in which 1.0 is 1."""
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    return str(value).strip()


def identifier_of(value: object) -> str:
    """A cell as a key, in which case matters and 1.0 is 1, or "" if it stands for a gap."""
    key = _WHOLE.sub(r"\1", text_of(value))
    return "" if key in _NO_KEY else key


def label_of(value: object) -> str:
    """A label or a category as it is compared: without case, stray spaces or a trailing .0."""
    label = " ".join(unicodedata.normalize("NFKC", text_of(value)).casefold().split()).rstrip(".")
    whole, point, fraction = label.replace(",", ".").partition(".")
    zeros = point and whole.lstrip("-").isdigit() and fraction in ("0", "00")
    return whole if zeros else label


def header_of(name: object) -> str:
    """A column's name as it is compared. Spaces and underscores are alike."""
    return "_".join(label_of(name).replace("_", " ").split())


@dataclasses.dataclass(frozen=True)
class Marks:
    """What is known of how a table writes its numbers."""

    decimal: str | None = None
    stated: bool = False  # by the spec, and not inferred
    semicolons: bool = False  # Files with these come from where a point may group thousands.


@dataclasses.dataclass(frozen=True)
class Column:
    """A column's cells, as codes into its distinct values, so that each is converted once."""

    source: str
    header: str
    distinct: pd.Index  # numbers or stripped text
    codes: Integers  # [R], into `distinct`, or -1 for an empty cell
    rows: Integers  # [R], as the user would look them up
    marks: Marks = Marks()

    def take(self, index: Integers) -> "Column":
        """Some of the rows. An index of -1 gives an empty cell."""
        codes = np.where(index < 0, -1, self.codes[index])
        return dataclasses.replace(self, codes=codes, rows=self.rows[index])

    def require(self, good: Flags, problem: str) -> None:
        """Raises for the first row that is not `good`."""
        if not good.all():
            self.fail(int(np.argmin(good)), problem)

    def fail(self, place: int, problem: str) -> NoReturn:
        """Raises with the row, the column and the cell."""
        cell = "an empty cell" if self.codes[place] < 0 else repr(self.text_at(place)[:60])
        raise ValueError(
            f"{self.source}, row {self.rows[place]}, column {self.header!r}: {cell} {problem}"
        )

    def text_at(self, place: int) -> str:
        """One cell as it stands, or "" if it is empty."""
        return "" if self.codes[place] < 0 else text_of(self.distinct[self.codes[place]])

    def where_text(self, test: Callable[[pd.Index], Flags]) -> Flags:
        """Which rows hold text that passes `test`, which is given the texts in lower case."""
        if self.distinct.dtype.kind in "iuf":
            return np.zeros(len(self.codes), bool)
        return self._by_row(test(self.distinct.str.lower()), False)

    def rough_numbers(self) -> Floats:
        """The cells as numbers, with any comma as a decimal mark, and NaN where that fails."""
        values = self.distinct.astype("str").str.replace(",", ".")
        return self._by_row(pd.to_numeric(values, errors="coerce").to_numpy(float), np.nan)

    def texts(self) -> pd.Categorical:
        """The cells as they stand, with "" for an empty one."""
        return self._converted(text_of)

    def identifiers(self) -> pd.Categorical:
        """The cells as identifiers, in which case matters and 1.0 is 1."""
        keys = self._converted(identifier_of)
        self.require(keys != "", "is not an identifier")
        return keys

    def labels(self) -> pd.Categorical:
        """The cells as labels, with "" for an empty one."""
        return self._converted(label_of)

    def flags(self) -> Flags:
        """The cells as yes or no. An empty one is no."""
        labels = self.labels()
        values = np.array([_FLAGS.get(label, -1) for label in labels.categories])[labels.codes]
        self.require(values >= 0, "is not one of 1, 0, yes, no, true and false")
        return values > 0

    def is_numeric(self) -> bool:
        """Whether most of the filled cells look like numbers, however they are punctuated."""
        if self.distinct.dtype.kind in "iuf":
            return True
        filled = self._by_row(~self.distinct.str.lower().isin(_NO_NUMBER), False)
        digits = self.distinct.str.fullmatch(_LIKE_A_NUMBER)
        return 2 * self._by_row(digits, False).sum() >= filled.sum()

    def numbers(self, needed: Flags | bool = True) -> Floats:
        """The cells as numbers. Those of rows that are not `needed` may be missing, as NaN."""
        values, blank = self.distinct, np.zeros(len(self.distinct), bool)
        if values.dtype.kind not in "iuf":
            blank = values.str.lower().isin(_NO_NUMBER)
            values = self._with_points(values.str.replace("−", "-"))
        numbers = self._by_row(pd.to_numeric(values, errors="coerce").to_numpy(float), np.nan)
        excused = self._by_row(blank, True) & ~np.asarray(needed)
        self.require(excused | ~np.isnan(numbers), "is not a number")
        self.require(~(abs(numbers) > _LARGEST), "is too large")
        return numbers

    def _with_points(self, texts: pd.Index) -> pd.Index:
        """Numbers with a decimal point, and without marks between their thousands."""
        mark, grouping = (",", r"\.") if self.marks.decimal == "," else (r"\.", ",")
        if self.marks.stated:
            grouped = texts.str.fullmatch(rf"[+-]?\d{{1,3}}(?:{grouping}\d{{3}})+(?:{mark}\d*)?")
            texts = texts.where(~grouped, texts.str.replace(grouping, "", regex=True))
        ambiguous = texts.str.fullmatch(GROUPED_NUMBER) & (self.marks.decimal is None)
        if self.marks.decimal == "," or self.marks.semicolons:
            points = texts.str.contains(r"\.\d")
            thousands = texts.str.fullmatch(r"[+-]?[1-9]\d{0,2}\.\d{3}")
            if not self.marks.stated and (points == thousands).all():
                ambiguous |= thousands
            elif self.marks.decimal == ",":
                self.require(
                    ~self._by_row(points, False), "has a point, in a table with decimal commas"
                )
        self.require(
            ~self._by_row(ambiguous, False), 'is ambiguous: set decimal = "," or "." in the spec'
        )
        return texts.str.replace(",", ".") if self.marks.decimal == "," else texts

    def _by_row(self, values: ArrayLike, empty: float) -> NDArray[Any]:
        """Each row's entry of `values`, which are of any type and one for each distinct cell."""
        return np.append(np.asarray(values), empty)[self.codes]

    def _converted(self, convert: Callable[[object], str]) -> pd.Categorical:
        codes, names = pd.factorize(np.array([*map(convert, self.distinct.tolist()), ""], object))
        return pd.Categorical.from_codes(codes[self.codes], names, validate=False)


@dataclasses.dataclass(frozen=True)
class Table:
    """Columns of one length, which may come from several joined files."""

    columns: dict[str, Column]

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())).codes)

    def __contains__(self, name: str | None) -> bool:
        return name is not None and header_of(name) in self.columns

    def __getitem__(self, name: str) -> Column:
        if name in self:
            return self.columns[header_of(name)]
        headers = [column.header for column in self.columns.values()]
        near = difflib.get_close_matches(header_of(name), self.columns, 1)
        advice = f"its columns are {', '.join(headers[:12])[:300]}"
        if near:
            advice = f"did you mean {self.columns[near[0]].header!r}?"
        raise ValueError(f"{self.source} has no column {name!r}: {advice}")

    @property
    def source(self) -> str:
        """Where the columns come from."""
        return " with ".join(dict.fromkeys(column.source for column in self.columns.values()))

    def take(self, index: Integers) -> "Table":
        """Some of the rows, by their places."""
        return Table({name: column.take(index) for name, column in self.columns.items()})

    def beside(self, other: "Table") -> "Table":
        """These columns, and those of `other` that have other names."""
        return Table(self.columns | other.columns | self.columns)

    def with_column(self, name: str, column: Column) -> "Table":
        """The same table with one more column, or one replaced."""
        return Table(self.columns | {header_of(name): column})

    def index(self, names: Iterable[str]) -> pd.MultiIndex:
        """Each row's keys."""
        return pd.MultiIndex.from_arrays([self[name].identifiers() for name in names])

    def groups(self, names: Iterable[str]) -> Integers:
        """A number for each row's keys, counted from 0 in order of appearance."""
        index = self.index(names)
        return pd.factorize(np.ravel_multi_index(index.codes, index.levshape))[0]

    def require_unique(self, names: list[str]) -> None:
        """Raises if two rows have the same keys."""
        self[names[-1]].require(~self.index(names).duplicated(), "is in an earlier row too")

    def look_up(self, names: list[str], other: "Table") -> Integers:
        """For each row, the place of the one row of `other` that has the same keys."""
        other.require_unique(names)
        places = other.index(names).get_indexer(self.index(names))
        self[names[-1]].require(places >= 0, f"is not in {other.source}")
        return places
