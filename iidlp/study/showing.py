"""A study's asks as the user sees them: with the columns of their own tables."""

import re
from collections.abc import Sequence
from typing import Any

import pandas as pd

from iidlp.study import stored
from iidlp.study.cells import Cells
from iidlp.study.columns import header_of
from iidlp.study.designs import Format
from iidlp.study.ledger import OWN_COLUMNS, Ask

# Text that loses nothing by becoming a number, as 007 or a 16-digit code would.
_PLAIN_NUMBER = re.compile(r"-?(?:0|[1-9]\d{0,14})(?:\.\d+)?")


def shown(form: Format, ask: Ask) -> dict[str, Any]:
    """One ask's keys, its question's cells and its answer's label."""
    spec, answer = form.spec, ask.answer
    label = form.options[int(answer)].labels[0] if form.options and answer is not None else answer
    given = int(ask.id) if ask.id.isdigit() else ask.id  # Format 1 numbered its asks.
    keys = {"ask": given, str(spec.person): ask.person, str(spec.question): ask.question}
    (cells,) = stored.loads([ask.cells])
    cells = {
        f"{name}_of_question" if header_of(name) in OWN_COLUMNS else name: cell
        for name, cell in cells.items()
    }
    return keys | cells | {str(spec.answer): label}


def exported(form: Format, ask: Ask) -> Cells:
    """The ask's row of an export, without the columns that came with its answer."""
    (context,), fields = stored.loads([ask.context]), ask._asdict()
    return context | shown(form, ask) | {name: fields[name] for name in OWN_COLUMNS[1:]}


def proposal(form: Format, asks: Sequence[Ask]) -> pd.DataFrame:
    """A row per ask, with the answer last."""
    spec, frame = form.spec, pd.DataFrame([shown(form, ask) for ask in asks])
    keys = ["ask", spec.person, spec.question]
    middle = [name for name in frame if name not in (*keys, spec.answer)]
    frame = frame.reindex(columns=[*keys, *middle, spec.answer])
    return frame.astype({"ask": "str"}) if frame["ask"].dtype == object else frame


def export(form: Format, log: Sequence[Ask]) -> pd.DataFrame:
    """The same, then what came with each answer, the person's context, and how they were asked."""
    frame = proposal(form, log)
    spelt: dict[str, str] = {}  # A name that files spell differently is one column.
    rows = [
        {spelt.setdefault(header_of(name), name): cell for name, cell in row.items()}
        for row in stored.loads(ask.answer_cells for ask in log)
    ]
    given = pd.DataFrame(rows, frame.index, dtype="str")
    for name, column in given.items():
        if name in frame:  # Some questions have this column, and the answers to others brought it.
            frame[name] = frame[name].astype("str").fillna(column)
        elif column.dropna().str.fullmatch(_PLAIN_NUMBER).all():
            frame[name] = pd.to_numeric(column)
        else:
            frame[name] = column
    contexts = pd.DataFrame(stored.loads(ask.context for ask in log), columns=form.spec.context)
    details = pd.DataFrame(log, columns=Ask._fields)[list(OWN_COLUMNS[1:])]
    if details["fit"].isna().any():  # No fit of this study chose an earlier answer's question.
        details = details.astype({"fit": "Int64", "score": float})
    frame = pd.concat([frame, contexts, details], axis=1)
    return frame.loc[:, ~frame.columns.duplicated()]
