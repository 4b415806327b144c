"""Reading and writing CSV, TSV and Parquet files."""

import dataclasses
import fnmatch
import glob
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any, TypeAlias

import duckdb
import numpy as np
import pandas as pd

from iidlp.host import files
from iidlp.study import columns
from iidlp.study.columns import Column, Marks, Table

Source: TypeAlias = str | Path | pd.DataFrame
"""A file's name, or a DataFrame."""

MAX_BYTES = 2**30
MAX_ROWS = 5_000_000
_HEADER_ROWS = 20  # How far down a title can push the header.
_OFFLINE = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
_CSV = """(?, header = false, all_varchar = true, comment = '', quote = '"', escape = '"',
    hive_partitioning = false)"""
# What a spreadsheet would run as a formula, or turn into another number or a date.
_AT_RISK = r"'*(?:[=+\-@\t\r]|(?:0\d+|\d{16,}|\d+[eE]\d+|\d{1,2}[-/]\d{1,2})$)"


def read(source: Source, name: str, used: Collection[str], decimal: str | None = None) -> Table:
    """A table whose header is the row that names the most of the `used` columns.

    `name` stands for a DataFrame in errors. Unless `decimal` says, the used columns show whether
    commas are decimal marks.
    """
    wanted = set(map(columns.header_of, used))
    frame, semicolons = source, False
    if not isinstance(frame, pd.DataFrame):
        name, (frame, semicolons) = str(source), _load(Path(frame).expanduser(), wanted)
    if len(frame) > MAX_ROWS:
        raise ValueError(f"{name} has more than {MAX_ROWS:,} rows, which is the limit")
    if any(columns.header_of(level) in wanted - set(frame) for level in frame.index.names if level):
        frame = frame.reset_index()
    found: dict[str, Column] = {}
    for place, header in enumerate(frame.columns):
        key = columns.header_of(header)
        if key in found and key in wanted:
            raise ValueError(f"{name} has two columns named {header!r}")
        if key:
            found.setdefault(key, _column(frame.iloc[:, place], name))
    filled = np.flatnonzero(sum(column.codes >= 0 for column in found.values()))
    if not len(filled):
        raise ValueError(f"{name} has no rows below its header")
    named = (key for pattern in wanted for key in [pattern, *fnmatch.filter(found, pattern)])
    commas = not decimal and any(_has_decimal_commas(found[key]) for key in found.keys() & named)
    marks = Marks("," if commas else decimal, bool(decimal), semicolons)
    table = Table({key: dataclasses.replace(column, marks=marks) for key, column in found.items()})
    return table if len(filled) == len(frame) else table.take(filled)


def as_csv(frame: pd.DataFrame, separator: str = ",") -> str:
    """CSV in which text that a spreadsheet would alter has an apostrophe, which `read` drops."""

    def guard(cell: object) -> object:
        return f"'{cell}" if isinstance(cell, str) and re.match(_AT_RISK, cell) else cell

    safe = frame.apply(lambda cells: cells if cells.dtype.kind in "biuf" else cells.map(guard))
    return safe.rename(columns=guard).to_csv(index=False, sep=separator, lineterminator="\n")


def write(frame: pd.DataFrame, path: str | Path) -> None:
    """Replaces a `.parquet`, `.tsv` or CSV file."""
    path = Path(path).expanduser()
    with files.replacing(path) as draft:
        if is_parquet(path):
            frame.to_parquet(draft, index=False)
        else:
            text = as_csv(frame, "\t" if path.suffix.lower() == ".tsv" else ",")
            # Excel reads a file without a byte-order mark in the local code page.
            draft.write_bytes(text.encode("utf-8" if text.isascii() else "utf-8-sig"))


def is_parquet(path: Path) -> bool:
    """Whether a table's file is Parquet, and not text. A workbook is refused."""
    if path.suffix.lower() in (".xlsx", ".xls", ".ods"):
        raise ValueError(f"{path} is a workbook, but tables are CSV in UTF-8, TSV or Parquet")
    return path.suffix.lower() in (".parquet", ".pq")


def _load(path: Path, wanted: set[str]) -> tuple[pd.DataFrame, bool]:
    """The file's rows below its header, indexed by row number, and whether it has semicolons."""
    if not path.is_file():
        raise ValueError(f"there is no file {path}")
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"{path} is larger than {MAX_BYTES // 2**30} GiB, which is the limit")
    parquet, name = is_parquet(path), glob.escape(str(path.resolve()))
    reader = "read_parquet(?, hive_partitioning = false)" if parquet else "read_csv" + _CSV
    try:
        with duckdb.connect(config=_OFFLINE) as connection:  # type: ignore[arg-type]
            query = f"FROM {reader} LIMIT {MAX_ROWS + _HEADER_ROWS + 1}"
            cells = connection.sql(query, params=[name]).to_arrow_table()
            dialect = f"SELECT Delimiter = ';' FROM sniff_csv{_CSV}"
            semicolons = (
                not parquet
                and len(cells) > 0
                and connection.execute(dialect, [name]).fetchall()[0][0]
            )
    except duckdb.Error as error:
        reason = " ".join(str(error).partition("\n\n")[0].split())[:300]
        kind = "Parquet" if parquet else "CSV in UTF-8, with one kind of line end"
        raise ValueError(f"cannot read {path} as {kind}: {reason}") from None
    frame = cells.to_pandas(integer_object_nulls=True)
    frame.index += 1
    if parquet or frame.empty:
        return frame, False
    top = frame.head(_HEADER_ROWS).fillna("").apply(_tidy)
    named = top.map(columns.header_of).isin(wanted).sum(axis=1) * (1 + top.shape[1])
    header = (named + (top != "").sum(axis=1)).idxmax()
    return frame.loc[header + 1 :].set_axis(top.loc[header], axis=1), semicolons


def _tidy(texts: Any) -> Any:
    """Cells without stray spaces, and without the apostrophes that `as_csv` adds."""
    texts = texts.astype("str").str.strip()
    return texts.where(~texts.str.match("'" + _AT_RISK), texts.str[1:])


def _column(cells: pd.Series, source: str) -> Column:
    if cells.dtype == object:  # which may hold anything
        cells = cells.map(columns.text_of, na_action="ignore").astype("str")
    codes, distinct = pd.factorize(cells)
    if distinct.dtype.kind not in "iuf":
        distinct = _tidy(distinct if distinct.dtype == "str" else distinct.map(columns.text_of))
        codes = np.where(np.append(distinct == "", True)[codes], -1, codes)
    return Column(source, str(cells.name), distinct, codes.astype(np.int32), cells.index.to_numpy())


def _has_decimal_commas(column: Column) -> bool:
    if column.distinct.dtype.kind in "iuf":
        return False
    matches = column.distinct.str.fullmatch
    return bool((matches(columns.COMMA_NUMBER) & ~matches(columns.GROUPED_NUMBER)).any())
