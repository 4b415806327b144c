"""Matching a table of answers to a study's questions, and storing all of it or none."""

import collections
import sqlite3
from typing import Any, NamedTuple

import numpy as np

from iidlp.study import stored
from iidlp.study.columns import Table
from iidlp.study.designs import Format


class Recorded(NamedTuple):
    """What became of a table's rows."""

    new: int
    duplicates: int
    replaced: int
    blank: int


def record(connection: sqlite3.Connection, form: Format, table: Table, replace: bool) -> Recorded:
    """Adds the table's answers within the caller's transaction, which an error must undo."""
    asks, column = _matching(connection, form, table), table[str(form.spec.answer)]
    answers = form.answers(column, np.array(stored.loads(ask["design"] for ask in asks)))
    latest = {ask["ask"]: ask["answer"] for ask in asks}
    counts: dict[str, int] = collections.Counter()
    changes: dict[int, float] = {}
    for place, (ask, answer) in enumerate(
        zip((a["ask"] for a in asks), answers.tolist(), strict=True)
    ):
        if np.isnan(answer) or answer == latest[ask]:
            counts["blank" if np.isnan(answer) else "duplicates"] += 1
            continue
        if latest[ask] is not None and not replace:
            column.fail(
                place,
                f"differs from an earlier answer to ask {ask}: nothing was recorded, so mend the "
                "row or record with replace",
            )
        counts["new" if latest[ask] is None else "replaced"] += 1
        latest[ask] = changes[ask] = answer
    connection.executemany("INSERT INTO answers (ask, answer) VALUES (?, ?)", changes.items())
    return Recorded(*(counts[name] for name in Recorded._fields))


def _matching(connection: sqlite3.Connection, form: Format, table: Table) -> list[Any]:
    """Each row's ask: by its number if the table has those, or else by person and question."""
    keys = {"ask": "ask", "person": str(form.spec.person), "question": str(form.spec.question)}
    used = [key for key in keys if keys[key] in table] if "ask" in table else ["person", "question"]
    columns = {key: table[keys[key]] for key in used}
    given = {key: column.identifiers() for key, column in columns.items()}
    if "ask" in columns:
        given["ask"] = columns["ask"].numbers().tolist()
    lookup = ["ask"] if "ask" in columns else used
    query = f"SELECT * FROM log WHERE {' AND '.join(f'{key} = ?' for key in lookup)}"
    asks = []
    for place, values in enumerate(zip(*given.values(), strict=True)):
        found = connection.execute(query, values[: len(lookup)]).fetchall()
        if not found:
            whom = "in this study" if "ask" in columns else f"of {values[0]!r}"
            columns[lookup[-1]].fail(place, f"was not asked {whom}")
        if len(found) > 1:
            columns["question"].fail(place, "was asked of this person twice: give the ask column")
        for key, value in zip(used, values, strict=True):
            if found[0][key] != value:
                columns[key].fail(place, f"is not the {key} of that ask, {found[0][key]!r}")
        asks.append(found[0])
    return asks
