"""Reading CSV and its relatives, with each row's own line number."""

import codecs
import csv
import io
import itertools
import re
import statistics
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from iidlp.study.data.tables.headers import SEPARATORS, TOP_ROWS, Header

MAX_COLUMNS = 50_000
_TOP_CHARACTERS = 2**22  # which must hold the header
_LARGEST_BLOCK = 2**31 - 1  # Arrow's. In one block an unclosed quote is still a numbered row.
_OPEN_QUOTE = "opens a quote that is not closed before the next row"


class _Dialect(NamedTuple):
    """The top of a file, as one separator splits it."""

    separator: str
    top: dict[int, list[str]]  # by the line on which each row ends
    header: Header

    def widths(self) -> list[int]:
        """How many cells the filled rows below the header have."""
        rows = (cells for line, cells in self.top.items() if line > self.header.row)
        return [len(cells) for cells in rows if "".join(cells).strip()]

    def merit(self) -> tuple[int, int, int]:
        """The right separator finds the most wanted columns, the most columns, and even rows."""
        width = len(self.header.cells)
        return self.header.matches, width, self.widths().count(width)


def decode(content: bytes, encoding: str | None, name: str) -> str:
    """A file's text, with one kind of line end.

    A UTF-8 byte-order mark overrides `encoding`, since the tables that iidlp writes have one.
    """
    codec = "utf-8-sig" if content.startswith(codecs.BOM_UTF8) else encoding or "UTF-8"
    advice = 'save it as CSV in UTF-8, or name its encoding in the spec, as in encoding = "cp1252"'
    try:
        text = io.TextIOWrapper(io.BytesIO(content), codec).read().removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        line = len((error.object[: error.start] + b".").splitlines())
        raise ValueError(f"{name}, line {line} is not in {codec}: {advice}") from None
    except UnicodeError as error:
        raise ValueError(f"{name} is not in {codec} ({error}): {advice}") from None
    if (place := text.find("\0")) >= 0:
        line = text.count("\n", 0, place) + 1
        raise ValueError(f"{name}, line {line} is damaged, or is not in {codec}: {advice}")
    return text


def parse(text: str, wanted: Collection[str], name: str) -> tuple[pd.DataFrame, str]:
    """The rows below the header as text, indexed by their first lines, and the separator."""
    dialect = max((_dialect(text, one, wanted, name) for one in SEPARATORS), key=_Dialect.merit)
    separator, top, header = dialect
    if not header.cells:
        return pd.DataFrame(), separator
    for first, (last, cells) in zip([0, *top], top.items(), strict=False):
        inner = (count for cell in cells for count in _separators_by_line(cell, separator)[1:])
        if first + 1 < last <= header.row and max(inner, default=0) >= max(len(cells) - 1, 1):
            raise ValueError(f"{name}, line {first + 1} {_OPEN_QUOTE}")
    header.require_only_a_title_above(top, wanted, f"{name}, line")
    # The header and the rows may differ in the empty cells that end them.
    named, widths = len(header.cells), dialect.widths()
    width = widths[0] if widths and widths[0] == statistics.mode(widths) else len(top[header.row])
    width = max(width, named)
    body = "".join(text.split("\n", header.row)[header.row :])
    frame, faults = _split(body, separator, width)
    unnamed = frame.iloc[:, len(top[header.row]) :]
    for _, cells in unnamed.items():
        faults |= dict.fromkeys(frame.index[cells.str.strip() != ""][:1], _ragged(width, named))
    if faults:
        raise ValueError(f"{name}, line {header.row + min(faults)} {faults[min(faults)]}")
    frame.index += header.row
    return frame.set_axis(header.cells + [""] * (width - named), axis=1), separator


def _dialect(text: str, separator: str, wanted: Collection[str], name: str) -> _Dialect:
    lines = io.StringIO(text[:_TOP_CHARACTERS])
    reader, top = csv.reader(lines, delimiter=separator, skipinitialspace=True), {}
    try:
        for cells in itertools.islice(reader, TOP_ROWS):
            top[reader.line_num] = cells
    except csv.Error:  # A cell too long for a header. `_split` reads it, or names its line.
        pass
    if max(map(len, top.values()), default=0) > MAX_COLUMNS:
        raise ValueError(f"{name} has more than {MAX_COLUMNS:,} columns, which is the limit")
    return _Dialect(separator, top, Header.find(top, wanted))


def _split(body: str, separator: str, width: int) -> tuple[pd.DataFrame, dict[int, str]]:
    """The rows of `width` cells by their lines in `body`, and what is wrong with some lines."""
    if f'{separator} "' in body:  # Arrow takes a quote after a space as text.
        body = re.sub(f'(?m)(^|[{separator}]) *("[^"]*(?:""[^"]*)*")', r"\1\2", body)
    skipped: list[int] = []
    ragged: list[pyarrow.csv.InvalidRow] = []  # the first one

    def skip(row: pyarrow.csv.InvalidRow) -> str:
        skipped.append(row.number)
        if not ragged and row.text.replace(separator, "").strip():
            ragged.append(row)
        return "skip"

    content = (body.rstrip("\n") + "\n\n").encode()  # The last row is blank, or a quote is open.
    names = list(map(str, range(width)))
    frame = pyarrow.csv.read_csv(
        pa.BufferReader(content),
        pyarrow.csv.ReadOptions(
            use_threads=False, block_size=min(len(content), _LARGEST_BLOCK), column_names=names
        ),
        pyarrow.csv.ParseOptions(
            delimiter=separator,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=skip,
        ),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.large_string())),
    ).to_pandas()
    records = np.delete(np.arange(len(frame) + len(skipped) + 1), [0, *skipped])
    breaks, faults = np.zeros(len(frame), int), {}
    if len(frame) + len(skipped) < content.count(b"\n"):  # Some cells hold line breaks.
        breaks += sum(cells.str.count("\n").to_numpy() for _, cells in frame.items())
    frame.index = records + breaks.cumsum() - breaks
    for column, (_, cells) in enumerate(frame[breaks > 0].items()):
        for line, cell in cells[cells.str.contains("\n")].items():
            if _holds_rows(cell, separator, column, width):
                faults[line] = _OPEN_QUOTE
    if breaks[-1:].any() and not (skipped and skipped[-1] > records[-1]):
        faults[frame.index[-1]] = _OPEN_QUOTE
    for row in ragged:
        line = row.number + int(breaks[records < row.number].sum())
        faults[line] = (
            _OPEN_QUOTE if row.text.count('"') % 2 else _ragged(row.actual_columns, width)
        )
    return frame.iloc[:-1], faults


def _holds_rows(cell: str, separator: str, column: int, width: int) -> bool:
    """Whether a cell holds a whole row, or the end of one and the start of the next.

    Two stray quotes make such a cell, in the place `column` of `width`.
    """
    first, *rest = _separators_by_line(cell, separator)
    joins_two = first >= width - 1 - column and rest[-1:] == [column]
    return joins_two or (width > 2 and width - 1 in rest[:-1])


def _separators_by_line(cell: str, separator: str) -> list[int]:
    """Counts the separators in a cell's lines, but not those of prose, which a space follows."""
    return [len(re.findall(f"[{separator}](?! )", line)) for line in cell.split("\n")]


def _ragged(cells: int, width: int) -> str:
    return (
        f"has {cells} cell{'s' * (cells != 1)} instead of {width}: every row needs the same number "
        "of cells as the one header"
    )
