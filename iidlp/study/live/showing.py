"""A study's asks as the user sees them: with the columns of their own tables."""

import re
from collections.abc import Sequence

import pandas as pd

from iidlp.study.data import keys
from iidlp.study.data.designs import TableFormat
from iidlp.study.data.tables.columns import header_of
from iidlp.study.live.storage.cells import Cells, design_columns, loads
from iidlp.study.live.storage.ledger import OWN_COLUMNS, Ask

# Text that loses nothing by becoming a number, as 007 or a 16-digit code would.
_PLAIN_NUMBER = re.compile(r"-?(?:0|[1-9]\d{0,14})(?:\.\d+)?")


def shown(table_format: TableFormat, ask: Ask) -> Cells:
    """One ask's keys, its question's cells and its answer's label."""
    spec, answer = table_format.spec, ask.answer
    label = (
        table_format.options[int(answer)].labels[0]
        if table_format.options and answer is not None
        else answer
    )
    given = int(ask.id) if ask.id.isdigit() else ask.id  # Format 1 numbered its asks.
    named = {"ask": given, str(spec.person): ask.person, str(spec.question): ask.question}
    (cells,) = loads([ask.cells])
    cells = {
        f"{name}_of_question" if header_of(name) in OWN_COLUMNS else name: cell
        for name, cell in cells.items()
    }
    return named | cells | {str(spec.answer): label}


def exported(table_format: TableFormat, ask: Ask) -> Cells:
    """The ask's row of an export, without the columns that came with its answer."""
    (context,), fields = loads([ask.context]), ask._asdict()
    return context | shown(table_format, ask) | {name: fields[name] for name in OWN_COLUMNS[1:]}


def proposal(table_format: TableFormat, asks: Sequence[Ask]) -> pd.DataFrame:
    """A row per ask, with the answer last."""
    spec, frame = table_format.spec, pd.DataFrame([shown(table_format, ask) for ask in asks])
    first = ["ask", spec.person, spec.question]
    middle = [name for name in frame if name not in (*first, spec.answer)]
    frame = frame.reindex(columns=[*first, *middle, spec.answer])
    return frame.astype({"ask": "str"}) if frame["ask"].dtype == object else frame


def export(table_format: TableFormat, log: Sequence[Ask]) -> pd.DataFrame:
    """The same, then what came with each answer, the person's context, and how they were asked."""
    frame = proposal(table_format, log)
    spelt: dict[str, str] = {}  # A name that files spell differently is one column.
    rows = [
        {spelt.setdefault(header_of(name), name): cell for name, cell in row.items()}
        for row in loads(ask.answer_cells for ask in log)
    ]
    given = pd.DataFrame(rows, frame.index, dtype="str")
    for name, column in given.items():
        if name in frame:  # Some questions have this column, and the answers to others brought it.
            frame[name] = frame[name].astype("str").fillna(column)
        elif column.dropna().str.fullmatch(_PLAIN_NUMBER).all():
            frame[name] = pd.to_numeric(column)
        else:
            frame[name] = column
    contexts = pd.DataFrame(loads(ask.context for ask in log), columns=table_format.spec.context)
    details = pd.DataFrame(log, columns=Ask._fields)[list(OWN_COLUMNS[1:])]
    if details["fit"].isna().any():  # No fit of this study chose an earlier answer's question.
        details = details.astype({"fit": "Int64", "score": float})
    frame = pd.concat([frame, contexts, details], axis=1)
    return frame.loc[:, ~frame.columns.duplicated()]


def laid_out(layout: TableFormat, frame: pd.DataFrame) -> pd.DataFrame:
    """A proposal or an export with the keys, and any row per option, of the user's own tables."""
    return keys.separated(
        layout.spec.joined, _by_option(layout, frame) if layout.spec.option else frame
    )


def _by_option(layout: TableFormat, frame: pd.DataFrame) -> pd.DataFrame:
    """A row for each option on offer. The answer column marks the chosen one."""
    spec, answer = layout.spec, str(layout.keyed().spec.answer)
    coded, parts = set(design_columns(layout)), []
    owned = tuple(f"{option.name}." for option in layout.options)
    for option in layout.options:
        read_from = {name: cell for own, name, cell in layout.sources() if own is option}
        columns: dict[str, object] = {}
        for name, values in frame.items():
            if name == answer:
                marks = (values == option.labels[0]).astype("Int64").mask(values.isna())
                columns[spec.answer if isinstance(spec.answer, str) else answer] = marks
            elif isinstance(cell := read_from.get(name), str):
                columns[cell] = values
            elif not name.startswith(owned):
                columns.setdefault(name, values)
            elif name.startswith(f"{option.name}.") and name not in coded:
                columns[name.removeprefix(f"{option.name}.")] = values
            if name == spec.question:
                columns[str(spec.option)] = option.labels[0]
        offered = frame.get(f"{option.name}.available", pd.Series(1, frame.index)) > 0
        parts.append(pd.DataFrame(columns, frame.index)[offered])
    return pd.concat(parts).sort_index(kind="stable").reset_index(drop=True)
