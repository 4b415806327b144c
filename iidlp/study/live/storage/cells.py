"""The cells that travel with a question or an answer: amounts, captions, response times."""

import decimal
import math
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import msgspec
import numpy as np

from iidlp.study.arrays import Floats
from iidlp.study.data.designs import TableFormat
from iidlp.study.data.layouts import Rows, keys_of_option_rows
from iidlp.study.data.spec import Spec
from iidlp.study.data.tables.columns import Table, header_of, label_of, text_of

type Cell = str | float | None
type Cells = dict[str, Cell]
"""One row, by the names of its columns."""

_LARGEST = float(np.finfo(np.float32).max)
_FEWEST_DIGITS = 6  # significant digits in a spreadsheet's General format, and in C's %g
_FEWEST_DECIMALS = 2  # in its Number and Currency formats
_ORNAMENTS = str.maketrans("−", "-", "$€£¥%'’ \u00a0\u202f")
# The same digits with a decimal point and with a decimal comma, each with grouped thousands.
_NOTATIONS = [
    (
        re.compile(
            rf"[+-]?(?:\d{{1,3}}(?:[{group}]\d{{3}})+|\d*)(?:[{mark}]\d*)?(?:[eE][+-]?\d\d?)?"
        ),
        str.maketrans(mark, ".", group),
    )
    for mark, group in (".,", ",.")
]


def dumps(value: object) -> str:
    """JSON, in which NaN is null."""
    return msgspec.json.encode(value).decode()


def loads(texts: Iterable[str]) -> list[Any]:
    """Each of many JSON texts."""
    return msgspec.json.decode(f"[{','.join(texts)}]")


def by_row(columns: Mapping[str, Sequence[Cell]], count: int) -> list[Cells]:
    """The `count` rows of some columns."""
    return [{name: values[row] for name, values in columns.items()} for row in range(count)]


def design_columns(table_format: TableFormat) -> list[str]:
    """The columns in which a proposal shows a design."""
    if table_format.spec.option:
        return list(table_format.cells(table_format.blank(1)))
    return table_format.spec.question_columns()


def of_designs(table_format: TableFormat, designs: Floats) -> dict[str, Sequence[Cell]]:
    """Those columns for designs [R, V]."""
    named = table_format.cells(designs)
    if table_format.spec.option:
        return dict(named)
    return {
        cell: [int(x) if isinstance(x, float) and x.is_integer() else x for x in named[name]]
        for _, name, cell in table_format.sources()
        if isinstance(cell, str)
    }


def of_questions(table_format: TableFormat, rows: Rows, table: Table) -> list[Cells]:
    """What is shown of each of the questions `rows`, which were read from `table`."""
    spec = table_format.spec
    if spec.option:
        amounts = of_designs(table_format, rows.designs)
        return by_row(amounts | of_option_rows(table_format, rows, table), len(rows))
    hidden = {header_of(name) for name in (spec.person, spec.question, spec.answer, *spec.context)}
    numeric, spelt = set(map(header_of, spec.design_columns())), _spellings(spec)
    decoded = of_designs(table_format, rows.designs) if table_format.levelled else {}
    shown: dict[str, Sequence[Cell]] = {}
    for name in table.columns:
        column = rows.table[name]
        if table_format.levelled and name in numeric:
            shown[spelt[name]] = decoded[spelt[name]]
        elif name in numeric:
            numbers = column.numbers(False).tolist()
            shown[spelt[name]] = [int(x) if x.is_integer() else x for x in numbers]
        elif name not in hidden:
            shown[spelt.get(name, column.header)] = list(column.texts())
    return by_row(shown, len(rows))


def texts(table: Table, without: Collection[str]) -> dict[str, Sequence[Cell]]:
    """A table's columns as text, apart from those named."""
    left_out = set(map(header_of, without))
    kept = (column for name, column in table.columns.items() if name not in left_out)
    return {column.header: list(column.texts()) for column in kept}


def of_option_rows(
    table_format: TableFormat, rows: Rows, table: Table
) -> dict[str, Sequence[Cell]]:
    """For each of `rows`, the columns of a table with a row per option that the spec does not use.

    A column that differs within a question becomes one for each option, such as `car.picture`.
    """
    spec = table_format.spec
    if spec.option not in table:
        return {}
    keys = keys_of_option_rows(spec, table)
    groups, options = table.groups(keys), table_format.option_of(table[str(spec.option)])
    firsts = np.unique(groups, return_index=True)[1]
    wanted = rows.table.look_up(keys, table.take(firsts))
    columns: dict[str, Sequence[Cell]] = {}
    for name, values in texts(table, spec.columns()).items():
        column = np.array(values, object)
        if (column == column[firsts][groups]).all():
            columns[name] = column[firsts][wanted].tolist()
            continue
        grid = np.full((len(table_format.options), len(firsts)), "", object)
        grid[options, groups] = column
        for option, own in zip(table_format.options, grid, strict=True):
            columns[f"{option.name}.{name}"] = own[wanted].tolist()
    return columns


def added_to(known: Cells, given: Cells) -> Cells:
    """The filled cells of an answer's row that say something which is not `known` of its ask.

    One that differs from a known column of its name is kept as `NAME_of_answer`.
    """
    values, added = {header_of(name): value for name, value in known.items()}, {}
    for name, cell in given.items():
        if cell == "":
            continue
        if (header := header_of(name)) not in values:
            added[name] = cell
        elif not is_same(str(cell), values[header]):
            added[f"{name}_of_answer"] = cell
    return added


def is_same(text: str, value: Cell) -> bool:
    """Whether a cell's text is `value`, as it stands or as a spreadsheet may have saved it."""
    written = "" if value is None else text_of(value)
    if text == written or label_of(text) == label_of(written):
        return True
    pairs = ((given, shown) for given in _readings(text) for shown in _readings(written))
    return any(_is_rounding(given, float(shown)) for given, shown in pairs)


def _readings(text: str) -> list[decimal.Decimal]:
    """The numbers that a cell may mean, such as both 1234 and 1.234 for `$1,234`."""
    digits = re.sub(r"^\((.*)\)$", r"-\1", text.translate(_ORNAMENTS))
    numbers = [
        decimal.Decimal(digits.translate(plain))
        for notation, plain in _NOTATIONS
        if notation.fullmatch(digits) and re.match(r"[+-]?[.,]?\d", digits)
    ]
    return [number.scaleb(-2) if text.endswith("%") else number for number in numbers]


def _is_rounding(given: decimal.Decimal, shown: float) -> bool:
    """Whether `given` is `shown` to six digits, or to two decimals that leave it two digits."""
    if shown == 0 or abs(shown) > _LARGEST:
        return float(given) == shown
    leading = math.floor(math.log10(abs(shown)))
    fewest = min(_FEWEST_DIGITS - 1 - leading, max(_FEWEST_DECIMALS, 1 - leading))
    decimals = max(-int(given.normalize().as_tuple().exponent), fewest)
    slack = abs(float(np.spacing(np.float32(shown))))  # for a program that keeps 32-bit floats
    return abs(float(given) - shown) < 0.5 * 10.0**-decimals + slack / 2


def _spellings(spec: Spec) -> dict[str, str]:
    return {header_of(name): name for name in spec.columns()}
