"""Which rows of a text file or a sheet are its title, its header and its data.

Only blank rows, a title, exact copies of the header and the rows that Qualtrics adds to it are left
out. Any other row that cannot be data is refused with its number.
"""

import dataclasses
import re
from collections.abc import Collection, Mapping, Sequence
from typing import NoReturn

import numpy as np
import pandas as pd

from iidlp.study.arrays import Flags
from iidlp.study.data.tables.columns import Column, header_of, text_of

TOP_ROWS = 100
"""How far down a title can push the header."""
SEPARATORS = ",\t;|"
"""In order of preference, where a file does not tell them apart."""

_SUMMARY = r"(?:.*\b(?:sub)?totals?\b.*|totale|totaal|sum|summe|gesamt|mean|average):?"
_QUALTRICS = {
    "startdate": "start date",
    "enddate": "end date",
    "ipaddress": "ip address",
    "recordeddate": "recorded date",
    "responseid": "response id",
}
"""Columns that Qualtrics exports, and what the row below its header calls them."""
_PROBED_COLUMNS = 16  # A row is read whole only if these first columns look like a header.
_FEWEST_TERMS = 3  # Two numbers add up to a third too often by chance.
_ROUNDING = 5e-3  # of a sum or a mean, as a spreadsheet displays it


@dataclasses.dataclass(frozen=True)
class Header:
    """The row that names a table's columns.

    Attributes:
        row: Its number, from 1.
        cells: Its text, without the empty cells at its end.
        matches: How many of the wanted columns it names.
    """

    row: int
    cells: list[str]
    matches: int

    @classmethod
    def find(cls, top: Mapping[int, Sequence[str]], wanted: Collection[str]) -> "Header":
        """The first well-filled row in `top` of those that name the most `wanted` columns."""
        widest = max(map(_count_filled, top.values()), default=0)

        def merit(row: int) -> tuple[int, bool]:
            return _count_named(top[row], wanted), 2 * _count_filled(top[row]) > widest

        if not widest:
            return cls(0, [], 0)
        row = max(top, key=merit)
        cells = [cell.strip() for cell in top[row]]
        while cells and not cells[-1]:
            cells.pop()
        return cls(row, cells, merit(row)[0])

    def require_only_a_title_above(
        self, top: Mapping[int, Sequence[str]], wanted: Collection[str], place: str
    ) -> None:
        """Raises for data above the header. In the error `place` precedes the row's number."""
        above = {row: cells for row, cells in top.items() if row < self.row and any(cells)}
        if not above:
            return
        below = {
            (column, _kind(cell))
            for row, cells in top.items()
            for column, cell in enumerate(cells)
            if row > self.row and cell.strip()
        }
        for row, cells in above.items():
            alike = any((column, _kind(cell)) in below for column, cell in enumerate(cells))
            is_data = alike and 2 * _count_filled(cells) > _count_filled(self.cells)
            words = re.split(f"[{SEPARATORS}]", ",".join(cells))
            is_header = _count_named(words, wanted) > max(_count_filled(words) / 2, 1)
            if is_data or (is_header and row < max(above)):
                raise ValueError(
                    f"{place} {row} looks like part of a table, but is above the header, which is "
                    f"number {self.row}: put one header first"
                )


def qualtrics_rows(columns: Sequence[Column]) -> list[int]:
    """The places of the rows that Qualtrics puts below a header, in files that were joined too.

    One has the questions' texts. In a text file another follows it, with each column's ImportId.
    """
    ids = columns[0].where_text(lambda texts: texts.str.match(r'\{"importid":'))
    texts = np.append(ids[1:], False)
    for place in np.flatnonzero(texts).tolist():  # A row with a number is data.
        texts[place] = not any(_kind(column.text_at(place)) == "0" for column in columns)
    for column in (one for one in columns if header_of(one.header) in _QUALTRICS):
        texts |= column.where_text(lambda cells: cells.isin(_QUALTRICS.values()))
    return np.flatnonzero(ids | texts).tolist()


def repeated_headers(columns: Sequence[Column]) -> list[int]:
    """The places of rows that repeat the header, as where files were joined end to end.

    A second header that differs from the first is refused.
    """
    names = [header_of(column.header) for column in columns]
    spellings = {one.replace("_", gap) for one in names for gap in "_ "} - {""}
    spellings |= {column.header.lower() for column in columns} - {""}
    probed = columns[:_PROBED_COLUMNS]
    counts = sum(column.where_text(lambda texts: texts.isin(spellings)) for column in probed)
    copies = []
    for place in np.flatnonzero(2 * counts > len(set(names[: len(probed)]) - {""})).tolist():
        cells = [header_of(column.text_at(place)) for column in columns]
        if cells == names:
            copies.append(place)
        elif len(set(cells) & set(names) - {""}) > max(len(set(names) - {""}) / 2, 1):
            _refuse(columns[0], place, "is a second header, with other columns than the first")
    return copies


def require_no_totals(columns: Sequence[Column]) -> None:
    """Raises for a row that sums up others.

    One sign could be chance, as "average" may be a category, so it takes two. A row that begins
    with such a word must also have a gap where all other rows are filled, or a number that adds
    up. Without the word, the last row must have both.
    """
    count = len(columns[0].codes)
    begun, worded = np.zeros(count, bool), np.zeros(count, bool)
    for column in columns:
        if not begun.all():
            worded |= ~begun & column.where_text(lambda texts: texts.str.fullmatch(_SUMMARY))
            begun |= column.codes >= 0
    suspected = worded if worded.any() else np.arange(count) == count - 1
    if suspected.all():
        return
    place, ordinary = int(suspected.argmax()), ~suspected
    gaps = [np.array_equal(column.codes < 0, suspected) for column in columns]
    if not (worded.any() or any(gaps)):
        return
    texts = sum(_kind(column.text_at(place)) not in ("", "0") for column in columns)
    # A word that recurs all over the table is a category, unless its rows have a gap in common.
    at_the_end = suspected[place:].all()
    if worded.any():
        sums = (_adds_up(column, place, ordinary, _ROUNDING) for column in columns)
        is_total = (any(gaps) and texts == 1) or (at_the_end and any(sums))
    else:
        sums = (_adds_up(column, place, ordinary, 0) for column in columns)
        is_total = sum(sums) >= (1 if gaps[0] else 2)
    if is_total:
        _refuse(columns[0], place, "looks like a total of other rows: delete it")


def _adds_up(column: Column, place: int, ordinary: Flags, rounding: float) -> bool:
    """Whether a cell is the sum of the `ordinary` cells, or given some `rounding` their mean."""
    if _kind(column.text_at(place)) != "0":
        return False
    numbers = column.rough_numbers()
    terms = pd.Series(numbers[ordinary]).dropna()
    results = [terms.sum(), terms.mean()] if rounding and terms.nunique() > 1 else [terms.sum()]
    enough = np.count_nonzero(terms) >= _FEWEST_TERMS and numbers[place] != 0
    return bool(enough and np.isclose(numbers[place], results, rtol=rounding + 1e-9).any())


def _refuse(column: Column, place: int, problem: str) -> NoReturn:
    raise ValueError(f"{column.source}, row {column.rows[place]} {problem}")


def _kind(cell: str) -> str:
    """A cell's text with every run of digits as 0, so that p7 is like p12 and 1.5 like 30."""
    return re.sub(r"[-+]?\d[\d.,]*", "0", text_of(cell).lower())


def _count_filled(cells: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _count_named(cells: Sequence[str], wanted: Collection[str]) -> int:
    return len(set(map(header_of, set(cells))).intersection(wanted) - {""})
