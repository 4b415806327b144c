"""Matching a table of answers to a study's questions, and storing all of it or none."""

import collections
from collections.abc import Sequence
from sqlite3 import Connection
from typing import NamedTuple

import numpy as np
import pandas as pd

from iidlp.study.data import layouts
from iidlp.study.data.designs import TableFormat
from iidlp.study.data.tables import table_files
from iidlp.study.data.tables.columns import Table, label_of
from iidlp.study.live import showing
from iidlp.study.live.storage import cells, ledger
from iidlp.study.live.storage.cells import Cells, dumps, loads
from iidlp.study.live.storage.ledger import Ask


class Recorded(NamedTuple):
    """What `Study.record` did with a table's rows. Each row is counted once.

    Attributes:
        new: Answers to questions that had none.
        duplicates: Answers that the study had already.
        replaced: Answers that took the place of different ones.
        blank: Rows whose answer is empty or among the spec's `no_answer`.

    >>> counts = iidlp.study.Recorded(new=20, duplicates=40, replaced=0, blank=0)
    >>> sum(counts)
    60
    """

    new: int
    duplicates: int
    replaced: int
    blank: int


def record(
    connection: Connection, table_format: TableFormat, table: Table, replace: bool
) -> Recorded:
    """Adds the table's answers within the caller's transaction, which an error must undo."""
    spec, asks = table_format.spec, _matching(connection, table_format, table)
    _require_as_shown(table_format, table, asks)
    column = table[str(spec.answer)]
    answers = table_format.answers(column, np.array(loads(ask.design for ask in asks))).tolist()
    declined = column.labels().isin([label_of(label) for label in spec.no_answer if label != ""])
    used = ["ask", spec.person, spec.question, spec.answer, *cells.design_columns(table_format)]
    others = cells.texts(table, list(map(str, used)))
    counts: dict[str, int] = collections.Counter()
    changed: dict[str, Ask] = {}
    for place, given in enumerate(cells.by_row(others, len(table))):
        before, answer = changed.get(asks[place].id, asks[place]), answers[place]
        kind = _kind(before, answer)
        if kind == "replaced" and not replace:
            column.fail(
                place,
                f"differs from an earlier answer to ask {before.id}: nothing was recorded, so mend "
                "the row or record with replace",
            )
        counts[kind] += 1
        overwrite = kind == "new" or (replace and kind != "blank")
        after = _with_cells(table_format, before, given, overwrite)
        if kind in ("new", "replaced"):
            after = after._replace(answer=answer, answered_at=ledger.now())
        if after != before:
            changed[after.id] = after
    ledger.add_answers(connection, changed.values())
    ledger.skip(connection, (ask for ask, skipped in zip(asks, declined, strict=True) if skipped))
    return Recorded(*(counts[name] for name in Recorded._fields))


def by_question(table_format: TableFormat, layout: TableFormat, table: Table) -> Table:
    """A table with a row per option as one with a row per question, laid out as a proposal.

    Its answer column is that of `table_format`, or else that of the spec's `layout`.
    """
    spec, layout = (
        table_format.spec,
        table_format if str(table_format.spec.answer) in table else layout,
    )
    rows = layouts.read_questions(layout, table, answered=True)
    assert rows.answers is not None
    frame = pd.DataFrame(
        cells.of_questions(layout, rows, table), rows.table[str(spec.question)].rows
    )
    for key in filter(table.__contains__, map(str, (spec.person, spec.question))):
        frame[key] = rows.table[key].texts()
    labels = [option.labels[0] for option in table_format.options]
    frame[spec.answer] = ["" if np.isnan(one) else labels[int(one)] for one in rows.answers]
    return table_files.read(frame, table.source, [], ".")


def _kind(ask: Ask, answer: float) -> str:
    """The field of `Recorded` that counts this answer."""
    if np.isnan(answer):
        return "blank"
    if ask.answer is None:
        return "new"
    return "duplicates" if answer == ask.answer else "replaced"


def _with_cells(table_format: TableFormat, ask: Ask, given: Cells, overwrite: bool) -> Ask:
    """The ask with a row's other columns. Those that it has stay, unless `overwrite`."""
    if not given:
        return ask
    (old,), new = (
        loads([ask.answer_cells]),
        cells.added_to(showing.exported(table_format, ask), given),
    )
    return ask._replace(answer_cells=dumps(old | new if overwrite else old | new | old))


def _matching(connection: Connection, table_format: TableFormat, table: Table) -> list[Ask]:
    """Each row's ask: by its id if the table has those, or else by person and question."""
    person, question = str(table_format.spec.person), str(table_format.spec.question)
    if "ask" not in table:
        people, names = (table[key].identifiers() for key in (person, question))
        logs, asks = {key: ledger.asks_of(connection, key) for key in set(people)}, []
        for place, (key, name) in enumerate(zip(people, names, strict=True)):
            found = [ask for ask in logs[key] if ask.question == name]
            if len(found) != 1:
                twice = "was asked of this person twice: give the ask column"
                table[question].fail(place, twice if found else f"was not asked of {key!r}")
            asks += found
        return asks
    asks = []
    for place, given in enumerate(table["ask"].labels()):
        if not (found := ledger.asks_with_id(connection, given)):
            table["ask"].fail(place, "was not asked in this study: is this another study's file?")
        asks += found
    keys = [(person, "person", [ask.person for ask in asks])]
    keys += [(question, "question", [ask.question for ask in asks])]
    for name, kind, expected in (key for key in keys if key[0] in table):
        for place, given in enumerate(table[name].identifiers()):
            if given != expected[place]:
                table[name].fail(place, f"is not the {kind} of that ask, {expected[place]!r}")
    return asks


def _require_as_shown(table_format: TableFormat, table: Table, asks: Sequence[Ask]) -> None:
    """Raises if a row's amounts, or what it has on offer, are not those of its ask."""
    spec, shown = table_format.spec, loads(ask.cells for ask in asks)
    problem = "is not what was shown, {}: the row was edited, or is from another study's file"

    def require(name: str, values: Sequence[cells.Cell]) -> None:
        for place, text in enumerate(table[name].texts() if name in table else []):
            if text and not cells.is_same(text, values[place]):
                table[name].fail(place, problem.format(values[place]))

    for name in cells.design_columns(table_format) if spec.option else spec.design_columns():
        require(name, [row.get(name) for row in shown])
    offered = table_format.offered(np.array(loads(ask.design for ask in asks)))
    for place, option in enumerate(table_format.options):
        if option.available and option.available in table and not spec.option:
            column = table[option.available]
            same = (column.flags() == offered[:, place]) | (column.texts() == "")
            column.require(same, problem.format("on offer or not"))
