"""Reading one sheet of an Excel or OpenDocument workbook."""

import re
import warnings
from collections.abc import Collection
from pathlib import Path

import pandas as pd
import python_calamine as calamine

from iidlp.study.data.tables.columns import text_of
from iidlp.study.data.tables.headers import TOP_ROWS, Header

SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
MAX_CELLS = 30_000_000
"""In a sheet, since each becomes a Python object."""


def split_sheet(source: str | Path) -> tuple[Path, str | None]:
    """The file and the sheet of `book.xlsx#Sheet`. Any other name is a file's alone."""
    suffixes = "|".join(map(re.escape, SUFFIXES))
    named = re.fullmatch(rf"(?is)(.+?(?:{suffixes}))#([^/\\]+)", str(source))
    return (Path(named[1]).expanduser(), named[2]) if named else (Path(source).expanduser(), None)


def read(path: Path, sheet: str | None, wanted: Collection[str]) -> pd.DataFrame:
    """The rows below a sheet's header, indexed by their numbers.

    Unless `sheet` is named, it must be the only one that holds a table.
    """
    try:
        with calamine.load_workbook(path) as book:
            if sheet is not None and sheet not in book.sheet_names:
                raise ValueError(f"{path} has no sheet {sheet!r}, only {book.sheet_names}")
            worksheets = [
                one.name
                for one in book.sheets_metadata
                if one.typ == calamine.SheetTypeEnum.WorkSheet and sheet in (None, one.name)
            ]
            sheets = {name: _cells(book, name, path) for name in worksheets}
    except calamine.CalamineError as error:
        raise ValueError(f"cannot read {path} as a workbook: {error}") from None
    if not (sheets := {name: cells for name, cells in sheets.items() if not cells.empty}):
        return pd.DataFrame()
    tops = {name: _top(cells) for name, cells in sheets.items()}
    headers = {name: Header.find(top, wanted) for name, top in tops.items()}
    chosen = max(headers, key=lambda name: (headers[name].matches, len(headers[name].cells)))
    header = headers[chosen]
    for other in (name for name in sheets if name != chosen):
        widest = sheets[other].notna().sum(axis=1).max()
        if headers[other].matches or widest >= min(2, len(header.cells)):
            raise ValueError(
                f"{path} has tables in the sheets {chosen!r} and {other!r}: put all rows in one, "
                f'or name the one to read, as in "{path}#{chosen}"'
            )
        warnings.warn(f"{path}: the sheet {other!r} is taken for notes, and not read", stacklevel=2)
    header.require_only_a_title_above(tops[chosen], wanted, f"{path}, row")
    rows = sheets[chosen].loc[header.row + 1 :].infer_objects()
    return rows.set_axis(header.cells + [""] * (rows.shape[1] - len(header.cells)), axis=1)


def _cells(book: calamine.CalamineWorkbook, name: str, path: Path) -> pd.DataFrame:
    """A sheet's filled rows by their numbers. An error, such as #DIV/0!, is text and not a gap."""
    merges = path.suffix.lower() != ".ods"  # of which calamine does not report them
    sheet = book.get_sheet_by_name(name, load_merged_cells=merges)
    height, width = (end + 1 for end in sheet.end or (0, 0))
    if height * width > MAX_CELLS:
        raise ValueError(
            f"{path}, sheet {name!r} reaches row {height:,} and column {width:,}, which is more "
            f"than the limit of {MAX_CELLS:,} cells"
        )
    rows = sheet.to_python(skip_empty_area=False, preserve_errors=True, empty_as_none=True)
    cells = pd.DataFrame(rows, pd.RangeIndex(1, len(rows) + 1), dtype=object)
    filled = cells.notna().any(axis=1)
    # A cell that spans several rows is stored in the first, but is shown for all.
    for (first, column), (last, _) in sheet.merged_cell_ranges if merges else []:
        if first < len(cells) and column < cells.shape[1]:
            cells.iloc[first : last + 1, column] = cells.iat[first, column]
    return cells[filled].map(lambda cell: cell.value if type(cell) is calamine.CellError else cell)


def _top(cells: pd.DataFrame) -> dict[int, list[str]]:
    texts = cells.head(TOP_ROWS).map(lambda cell: "" if pd.isna(cell) else text_of(cell))
    return dict(zip(texts.index, texts.to_numpy().tolist(), strict=True))
