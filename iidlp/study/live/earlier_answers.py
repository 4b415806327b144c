"""The answers that a study starts with: a pilot's, or those that other studies exported."""

import collections
import dataclasses
import fnmatch
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import msgspec
import numpy as np
import pandas as pd

from iidlp.study import ids
from iidlp.study.data import layouts
from iidlp.study.data.designs import TableFormat
from iidlp.study.data.encoding import Encoding
from iidlp.study.data.layouts import Rows
from iidlp.study.data.spec import Spec
from iidlp.study.data.tables.columns import Table, header_of
from iidlp.study.data.tables.table_files import Source
from iidlp.study.live import showing
from iidlp.study.live.storage import cells, stored
from iidlp.study.live.storage.cells import Cells, dumps
from iidlp.study.live.storage.ledger import EXCLUDED, OWN_COLUMNS, Ask, Question

RULE = "earlier"
"""What an export gives as the rule of an answer that no study asked for."""
UNNAMED = "unnamed person "
"""How the keys begin that are made up for a table without a person column."""


class Earlier(NamedTuple):
    """One table's answers."""

    rows: Rows  # R answered rows, joined to their people and questions
    others: list[Cells]  # [R], the columns of the table that the spec does not use
    is_export: bool
    excluded: frozenset[str] = frozenset()  # the people whom an export marks so


def read(
    table_format: TableFormat,
    layout: Spec,
    source: Source,
    people: Source | None,
    questions: Source | None,
) -> Earlier:
    """Reads an export, or a table that `fit` would read with the spec `layout`.

    `people` and `questions` are joined only if the table lacks their columns.
    """
    table = layouts.read_table(table_format.spec, source, "answers", *OWN_COLUMNS)
    if all(name in table for name in OWN_COLUMNS):
        excluded: frozenset[str] = frozenset()
        if EXCLUDED in table:
            excluded = frozenset(
                table[str(table_format.spec.person)].identifiers()[table[EXCLUDED].flags()]
            )
            table = Table({name: one for name, one in table.columns.items() if name != EXCLUDED})
        if layout.option in table:
            return _from_option_rows(table_format, layout, table)._replace(excluded=excluded)
        return _from_export(table_format, table)._replace(excluded=excluded)
    person = layout.person or (
        table_format.spec.person if table_format.spec.person in table else None
    )
    spec = msgspec.structs.replace(layout, person=person, question=table_format.spec.question)
    used, table_format = (
        [*spec.columns(), *table_format.spec.columns()],
        dataclasses.replace(table_format, spec=spec),
    )
    people = None if all(name in table for name in spec.context) else people
    rows, _ = layouts.read_answers(table_format, source, people, questions)
    if spec.option in table:
        others = cells.of_option_rows(table_format, rows, table)
    elif isinstance(spec.answer, str):
        others = cells.texts(Table({name: rows.table[name] for name in table.columns}), used)
    elif spec.person:
        used += [
            name for one in spec.answer for name in fnmatch.filter(table.columns, header_of(one))
        ]
        others = cells.texts(table.take(rows.table.look_up([spec.person], table)), used)
    else:
        others = {}
    return Earlier(rows, cells.by_row(others, len(rows)), False)


def as_asks(
    table_format: TableFormat,
    encoding: Encoding,
    tables: Sequence[tuple[Earlier, bool]],
    listed: Sequence[Question],
    prefix: str,
) -> list[Ask]:
    """The tables' rows as a study stores them. An ask that several exports hold counts once.

    Args:
        table_format: The study's format.
        encoding: Says which covariates are numbers.
        tables: Each table, and whether the study's pilot may have been fitted to it.
        listed: The study's candidates, which supply the names and captions that a table lacks.
        prefix: Of the study's ids. An ask that has it was made after the pilot was fitted.
    """
    kept: dict[str, Ask] = {}
    times: dict[tuple[object, ...], int] = collections.Counter()
    for number, (table, suspect) in enumerate(tables):
        for place, ask in enumerate(_asks(table_format, encoding, table, listed, number)):
            ask = ask._replace(in_pilot=suspect and not ask.id.startswith(f"{prefix}-"))
            if not ask.id or kept.get(ask.id, ask).person != ask.person:
                # The id follows from the row, so that two studies that start from it agree on it.
                times[content := (ask.person, ask.context, ask.design, ask.answer)] += 1
                own = ids.PLAIN_PREFIX if ask.in_pilot else prefix
                ask = ask._replace(id=ids.ask_id(own, content, times[content]))
            if kept.setdefault(ask.id, ask).answer != ask.answer:
                table.rows.table["ask"].fail(
                    place, "has another answer in an earlier row: drop one"
                )
    return list(kept.values())


def _from_option_rows(table_format: TableFormat, layout: Spec, table: Table) -> Earlier:
    """An export with a row per option."""
    answer = layout.answer if isinstance(layout.answer, str) else table_format.spec.answer
    spec = msgspec.structs.replace(table_format.spec, answer=answer)
    table_format = dataclasses.replace(table_format, spec=spec)
    rows = layouts.read_questions(table_format, table, answered=True)
    rows = rows.take(np.flatnonzero(~np.isnan(np.asarray(rows.answers))))
    others = cells.of_option_rows(table_format, rows, table)
    others = {name: values for name, values in others.items() if name not in OWN_COLUMNS}
    return Earlier(rows, cells.by_row(others, len(rows)), True)


def _from_export(table_format: TableFormat, table: Table) -> Earlier:
    """An export with a row per question."""
    spec = table_format.spec
    if spec.option:  # Version 0.1.0 wrote these.
        designs = np.stack([table[name].numbers() for name in table_format.names], 1)
    else:
        designs = table_format.read(table)
    answers = table_format.answers(table[str(spec.answer)], designs)
    rows = Rows(table, designs, answers).take(np.flatnonzero(~np.isnan(answers)))
    others = cells.texts(
        rows.table, [*spec.columns(), *cells.design_columns(table_format), *OWN_COLUMNS]
    )
    return Earlier(rows, cells.by_row(others, len(rows)), True)


def _asks(
    table_format: TableFormat,
    encoding: Encoding,
    earlier: Earlier,
    listed: Sequence[Question],
    number: int,
) -> Iterator[Ask]:
    """The asks of table `number`. Those that no study has given an id have an empty one."""
    (rows, others, is_export, _), spec = earlier, table_format.spec
    assert rows.answers is not None
    table, designs = rows.table, stored.design_texts(rows.designs)
    # Without a person column every row is another person, as in a fit.
    unnamed = (f"{UNNAMED}{number + 1}.{place + 1}" for place in range(len(rows)))
    people = table[str(spec.person)].identifiers() if spec.person in table else unnamed
    names = (
        table[str(spec.question)].identifiers() if spec.question in table else [None] * len(rows)
    )
    known: dict[tuple[str | None, str], Question] = {}
    for question in reversed(listed):
        known[None, question.design] = known[question.question, question.design] = question
    amounts = Table(
        {header_of(name): table[name] for name in spec.question_columns() if not spec.option}
    )
    shown = cells.of_questions(table_format, rows, amounts)
    contexts, answers = stored.contexts_of(encoding, table), rows.answers.tolist()
    origins = _origins(table) if is_export else [Ask(rule=RULE)] * len(rows)
    for place, (ask, person, name) in enumerate(zip(origins, people, names, strict=True)):
        design = designs[place]
        question = known.get((name, design)) or Question(
            None, name or ids.short_name(design), design, dumps(shown[place])
        )
        ask = ask._replace(
            person=person,
            context=contexts[place],
            question=question.question,
            design=design,
            cells=question.cells,
            answer=answers[place],
        )
        added = (
            cells.added_to(showing.exported(table_format, ask), others[place])
            if others[place]
            else {}
        )
        yield ask._replace(answer_cells=dumps(added))


def _origins(export: Table) -> Iterable[Ask]:
    """How and when each row was asked. The numbers of another study's fits mean nothing here."""
    texts = {name: export[name].texts() for name in ("rule", "asked_at", "answered_at")}
    numbers = {"period": export["period"].numbers(), "score": export["score"].numbers(False)}
    for row in pd.DataFrame({"id": export["ask"].labels()} | texts | numbers).itertuples():
        yield Ask(
            id=row.id if ids.is_ask_id(row.id) else "",
            period=int(row.period),
            rule=row.rule,
            score=None if np.isnan(row.score) else row.score,
            asked_at=row.asked_at or None,
            answered_at=row.answered_at or None,
        )
