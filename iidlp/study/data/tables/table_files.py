"""Tables in and out: CSV, TSV, workbooks, Parquet and DataFrames."""

import dataclasses
import fnmatch
import re
from collections.abc import Collection
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from iidlp.host import files
from iidlp.study.data.tables import columns, delimited, headers, workbooks
from iidlp.study.data.tables.columns import Column, Marks, Table

type Source = str | Path | pd.DataFrame
"""A file's name, a sheet as `book.xlsx#Sheet`, or a DataFrame."""

MAX_BYTES = 2**30
MAX_ROWS = 5_000_000
_PARQUET = (".parquet", ".pq")
# What a spreadsheet would run as a formula, or turn into another number or a date.
_AT_RISK = r"'*(?:[=+\-@\t\r]|(?:0\d+|\d{16,}|\d+[eE]\d+|\d{1,2}[-/]\d{1,2})$)"


def read(
    source: Source,
    name: str,
    used: Collection[str],
    decimal: str | None = None,
    encoding: str | None = None,
) -> Table:
    """Reads every row of a table's data, or raises an error that names the row at fault.

    Args:
        source: The table.
        name: What errors call a DataFrame.
        used: The columns that the caller may want. The header is the row that names the most.
        decimal: The decimal mark. By default the `used` columns show whether it is a comma.
        encoding: That of a text file, by default UTF-8.
    """
    wanted = set(map(columns.header_of, used))
    if isinstance(source, pd.DataFrame):
        frame, separator, laid_out_by_hand = source, None, False
    else:
        name, (path, sheet) = str(source), workbooks.split_sheet(source)
        frame, separator = _load(path, sheet, wanted, encoding)
        laid_out_by_hand = path.suffix.lower() not in _PARQUET
    if any(columns.header_of(level) in wanted - set(frame) for level in frame.index.names if level):
        frame = frame.reset_index()
    if frame.empty:
        raise ValueError(f"{name} has no rows below its header")
    _require_few(len(frame), name)
    every = _filled_rows([_column(cells, name, decimal) for _, cells in frame.items()])
    every = _filled_rows(every, headers.qualtrics_rows(every))
    if laid_out_by_hand:
        every = _filled_rows(every, headers.repeated_headers(every))
        headers.require_no_totals(every)
    found = _by_header(every, wanted)
    named = (key for pattern in wanted for key in [pattern, *fnmatch.filter(found, pattern)])
    commas = not decimal and any(_has_decimal_commas(found[key]) for key in found.keys() & named)
    marks = Marks("," if commas else decimal, bool(decimal), separator == ";")
    return Table({key: dataclasses.replace(column, marks=marks) for key, column in found.items()})


def as_csv(frame: pd.DataFrame, separator: str = ",") -> str:
    """CSV in which text that a spreadsheet would alter has an apostrophe, which `read` drops."""

    def guard(cell: object) -> object:
        return f"'{cell}" if isinstance(cell, str) and re.match(_AT_RISK, cell) else cell

    safe = frame.apply(lambda cells: cells if cells.dtype.kind in "biuf" else cells.map(guard))
    return safe.rename(columns=guard).to_csv(index=False, sep=separator, lineterminator="\n")


def as_bytes(frame: pd.DataFrame, separator: str = ",") -> bytes:
    """The same as a file. Excel reads one without a byte-order mark in the local code page."""
    text = as_csv(frame, separator)
    return text.encode("utf-8" if text.isascii() else "utf-8-sig")


def write(frame: pd.DataFrame, path: str | Path) -> None:
    """Replaces a `.parquet`, `.tsv` or CSV file."""
    require_writable_kind(path := Path(path).expanduser())
    with files.replacing(path) as draft:
        if path.suffix.lower() in _PARQUET:
            frame.to_parquet(draft, index=False)
        else:
            draft.write_bytes(as_bytes(frame, "\t" if path.suffix.lower() == ".tsv" else ","))


def require_writable_kind(path: Path) -> None:
    """Refuses to write a workbook, which would lose the other sheets of one that is there."""
    if workbooks.split_sheet(path)[0].suffix.lower() in workbooks.SUFFIXES:
        raise ValueError(
            f"cannot write the workbook {path}: name a .csv file, which spreadsheets open, or a "
            ".tsv or .parquet file"
        )


def _load(
    path: Path, sheet: str | None, wanted: set[str], encoding: str | None
) -> tuple[pd.DataFrame, str | None]:
    """The rows below a file's header, indexed by their numbers, and a text file's separator."""
    if not path.is_file():
        raise ValueError(f"there is no file {path}")
    _require_small(path.stat().st_size, path)
    parquet = path.suffix.lower() in _PARQUET
    try:
        if path.suffix.lower() in workbooks.SUFFIXES:
            return workbooks.read(path, sheet, wanted), None
        if parquet:
            with pyarrow.parquet.ParquetFile(path) as file:
                _require_few(file.metadata.num_rows, path)
                frame = file.read().to_pandas(integer_object_nulls=True, ignore_metadata=True)
            return frame.set_axis(frame.index + 1), None
        with pa.input_stream(path) as stream:  # which unpacks a .gz file
            content = stream.read(MAX_BYTES + 1)
        _require_small(len(content), path)
        text = delimited.decode(content, encoding, str(path))
        _require_few(text.count("\n") - headers.TOP_ROWS, path)
        return delimited.parse(text, wanted, str(path))
    except (pa.ArrowException, OSError) as error:
        raise ValueError(f"cannot read {path}{' as Parquet' * parquet}: {error}") from None


def _require_small(size: int, path: Path) -> None:
    if size > MAX_BYTES:
        raise ValueError(f"{path} is larger than {MAX_BYTES // 2**30} GiB, which is the limit")


def _require_few(rows: int, name: str | Path) -> None:
    if rows > MAX_ROWS:
        raise ValueError(f"{name} has more than {MAX_ROWS:,} rows, which is the limit")


def _filled_rows(every: list[Column], but: Collection[int] = ()) -> list[Column]:
    """The columns without their blank rows, and without the rows at the places `but`."""
    kept = np.any([column.codes >= 0 for column in every], axis=0)
    kept[list(but)] = False
    if not kept.any():
        raise ValueError(f"{every[0].source} has no rows below its header")
    places = np.flatnonzero(kept)
    return every if kept.all() else [column.take(places) for column in every]


def _by_header(every: list[Column], wanted: set[str]) -> dict[str, Column]:
    """The columns that have a header, the first of each. No row may lie wholly outside them."""
    found: dict[str, Column] = {}
    for column in every:
        key = columns.header_of(column.header)
        if key in found and key in wanted:
            raise ValueError(f"{column.source} has two columns named {column.header!r}")
        if key:
            found.setdefault(key, column)
    inside = np.any([column.codes >= 0 for column in found.values()], axis=0)
    for column in every:
        column.require(inside | (column.codes < 0), "is in a row with nothing under a header")
    return found


def _tidy(texts: pd.Index) -> pd.Index:
    """Cells without stray spaces or byte-order marks, and without `as_csv`'s apostrophes."""
    texts = texts.astype("str").str.removeprefix("\ufeff").str.strip()
    return texts.where(~texts.str.match("'" + _AT_RISK), texts.str[1:])


def _column(cells: pd.Series, source: str, decimal: str | None) -> Column:
    def text(cell: object) -> str:
        """A true number among text takes the stated mark, lest its point mean thousands."""
        written = columns.text_of(cell)
        return written.replace(".", decimal or ".") if isinstance(cell, float) else written

    if cells.dtype == object:  # which may hold anything
        cells = cells.map(text, na_action="ignore").astype("str")
    codes, distinct = pd.factorize(cells)
    if distinct.dtype.kind not in "iuf":
        distinct = _tidy(distinct if distinct.dtype == "str" else distinct.map(text))
        codes = np.where(np.append(distinct == "", True)[codes], -1, codes)
    header = re.sub(f"^'(?={_AT_RISK})", "", str(cells.name))
    return Column(source, header, distinct, codes.astype(np.int32), cells.index.to_numpy())


def _has_decimal_commas(column: Column) -> bool:
    if column.distinct.dtype.kind in "iuf":
        return False
    matches = column.distinct.str.fullmatch
    return bool((matches(columns.COMMA_NUMBER) & ~matches(columns.GROUPED_NUMBER)).any())
