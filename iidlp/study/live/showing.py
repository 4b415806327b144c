"""A study's asks as the user sees them: with the columns of their own tables."""

import re
from collections.abc import Sequence

import pandas as pd

from iidlp.study.data.designs import TableFormat
from iidlp.study.data.tables.columns import header_of
from iidlp.study.live.storage.cells import Cells, loads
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
    keys = {"ask": given, str(spec.person): ask.person, str(spec.question): ask.question}
    (cells,) = loads([ask.cells])
    cells = {
        f"{name}_of_question" if header_of(name) in OWN_COLUMNS else name: cell
        for name, cell in cells.items()
    }
    return keys | cells | {str(spec.answer): label}


def exported(table_format: TableFormat, ask: Ask) -> Cells:
    """The ask's row of an export, without the columns that came with its answer."""
    (context,), fields = loads([ask.context]), ask._asdict()
    return context | shown(table_format, ask) | {name: fields[name] for name in OWN_COLUMNS[1:]}


def proposal(table_format: TableFormat, asks: Sequence[Ask]) -> pd.DataFrame:
    """A row per ask, with the answer last."""
    spec, frame = table_format.spec, pd.DataFrame([shown(table_format, ask) for ask in asks])
    keys = ["ask", spec.person, spec.question]
    middle = [name for name in frame if name not in (*keys, spec.answer)]
    frame = frame.reindex(columns=[*keys, *middle, spec.answer])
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
