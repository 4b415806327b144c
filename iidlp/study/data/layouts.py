"""From tables of any layout to one row per question put to one person."""

import dataclasses
import fnmatch
import re

import numpy as np
import pandas as pd

from iidlp.study import ids
from iidlp.study.arrays import Flags, Floats, Integers
from iidlp.study.data import bids, keys
from iidlp.study.data.designs import TableFormat
from iidlp.study.data.spec import NONE, Spec
from iidlp.study.data.tables import table_files
from iidlp.study.data.tables.columns import Column, Table, header_of
from iidlp.study.data.tables.table_files import Source


@dataclasses.dataclass(frozen=True)
class Rows:
    """R rows, each a design that is put to someone, with the other columns of its tables."""

    table: Table
    designs: Floats  # [R, V]
    answers: Floats | None = None  # [R], NaN where there is none

    def __len__(self) -> int:
        return len(self.designs)

    def take(self, index: Integers) -> "Rows":
        """Some of the rows, by their places."""
        answers = None if self.answers is None else self.answers[index]
        return Rows(self.table.take(index), self.designs[index], answers)


def read_table(spec: Spec, source: Source, name: str, *also: str) -> Table:
    """The `people`, the `questions` or other rows, with their key under the spec's name for it."""
    used = [*spec.columns(), *also]
    table = table_files.read(source, f"the table of {name}", used, spec.decimal, spec.encoding)
    table = keys.with_joined(spec.joined, bids.completed(spec, table))
    named = {
        "people": (spec.people_key, spec.person),
        "questions": (spec.questions_key, spec.question),
    }
    own, common = named.get(name, (None, None))
    return (
        table.with_column(common, table[own])
        if own and common and (own in table or common not in table)
        else table
    )


def read_questions(table_format: TableFormat, table: Table, *, answered: bool = False) -> Rows:
    """The questions of a table that holds their designs, and their answers if it is `answered`."""
    spec = table_format.spec
    if spec.option:
        return _from_option_rows(table_format, table, answered)
    designs = table_format.read(table)
    return Rows(
        table, designs, table_format.answers(table[str(spec.answer)], designs) if answered else None
    )


def read_answers(
    table_format: TableFormat,
    answers: Source,
    people: Source | Table | None,
    questions: Source | None,
) -> tuple[Rows, int]:
    """The answered rows, joined to their people and questions, and how many rows had no answer.

    If `people` has been read already, other people's answers are left out.
    """
    spec, table = table_format.spec, read_table(table_format.spec, answers, "answers")
    if isinstance(spec.answer, list) and is_from_a_study(table):  # It has one column of answers.
        spec = (table_format := table_format.keyed()).spec
    if isinstance(people, Table):
        theirs, wanted = (one[_key(spec, "person")].identifiers() for one in (table, people))
        table = table.take(np.flatnonzero(theirs.isin(wanted.unique())))
        if not len(table):
            raise ValueError(f"{table.source} holds no answers by these people")
    elif people is not None:
        people = read_table(spec, people, "people")
    if people is not None:
        table = table.beside(people.take(table.look_up([_key(spec, "person")], people)))
    complete = all(
        name in table for name in [*spec.question_columns(), *filter(None, [spec.option])]
    )
    if isinstance(spec.answer, list):
        if questions is None:
            raise ValueError("with one row per person, the designs come from a table of questions")
        rows = _from_person_rows(table_format, table, read_table(spec, questions, "questions"))
    elif questions is None or (complete and all(name in table for name in spec.context)):
        rows = read_questions(table_format, table, answered=True)
    else:
        rows = _joined(table_format, table, read_table(spec, questions, "questions"))
        rows = Rows(
            rows.table, rows.designs, table_format.answers(table[spec.answer], rows.designs)
        )
    assert rows.answers is not None
    if not len(kept := np.flatnonzero(~np.isnan(rows.answers))):
        raise ValueError(f"{table.source} holds no answers")
    return rows if len(kept) == len(rows) else rows.take(kept), len(rows) - len(kept)


def is_from_a_study(table: Table) -> bool:
    """Whether the table is a proposal or an export, to judge by the ids of its asks."""
    return "ask" in table and bool(table["ask"].where_text(_are_ids).any())


def _are_ids(texts: pd.Index) -> Flags:
    return texts.str.fullmatch(ids.ASK_PATTERN)


def _key(spec: Spec, kind: str) -> str:
    if not (name := {"person": spec.person, "question": spec.question}[kind]):
        raise ValueError(f"to join the tables, the spec must name the {kind} column")
    return name


def _keys_of_question(spec: Spec, table: Table) -> list[str]:
    """Questions differ by person if their table has the person column."""
    return [_key(spec, kind) for kind in ["person"] * (spec.person in table) + ["question"]]


def keys_of_option_rows(spec: Spec, table: Table) -> list[str]:
    """The columns that the rows of one question share. A study may put a question twice."""
    return _keys_of_question(spec, table) + ["ask"] * is_from_a_study(table)


def _joined(table_format: TableFormat, table: Table, questions: Table) -> Rows:
    """Each row beside its question. A design may draw on the columns of both."""
    shared = _keys_of_question(table_format.spec, questions)
    if not table_format.spec.option:
        return read_questions(
            table_format, table.beside(questions.take(table.look_up(shared, questions)))
        )
    listed = read_questions(table_format, questions)
    rows = listed.take(table.look_up(shared, listed.table))
    return Rows(table.beside(rows.table), rows.designs)


def _from_person_rows(table_format: TableFormat, table: Table, questions: Table) -> Rows:
    """Each of the spec's answer columns is named after its question.

    If a question's key has several columns, that is the last. The others, such as the version of a
    design, are columns of the respondent's row.
    """
    spec, question = table_format.spec, _key(table_format.spec, "question")
    if spec.person:
        table.require_unique([spec.person])
    own = spec.questions_key if spec.questions_key in questions else question
    last = questions[spec.parts(str(own))[-1]]
    known = {header_of(key): key for key in last.identifiers()}
    patterns = {
        name: header_of(pattern)
        for pattern in spec.answer
        for name in fnmatch.filter(table.columns, header_of(pattern)) or [pattern]
    }
    asked = [table[name] for name in patterns]
    names = [_named_by(*pair, known, last) for pair in zip(asked, patterns.values(), strict=True)]
    if repeated := [one for one, name in zip(asked, names, strict=True) if names.count(name) > 1]:
        first, second, *_ = (column.header for column in repeated)
        raise ValueError(f"the answers' columns {first!r} and {second!r} name the same question")
    people = np.tile(np.arange(len(table)), len(asked))
    key = dataclasses.replace(
        asked[0].take(people),
        header=question,
        distinct=pd.Index(names),
        codes=np.arange(len(asked)).repeat(len(table)),
    )
    if versions := spec.parts(question)[:-1]:
        key = keys.joined_column(question, [*(table[one].take(people) for one in versions), key])
    kept = {
        header_of(name) for name in [*spec.context, *spec.question_columns(), spec.person or ""]
    }
    long = {name: column.take(people) for name, column in table.columns.items() if name in kept}
    rows = _joined(table_format, Table(long).with_column(question, key), questions)
    answers = map(table_format.answers, asked, np.split(rows.designs, len(asked)), strict=True)
    return Rows(rows.table, rows.designs, np.concatenate(list(answers)))


def _named_by(column: Column, pattern: str, known: dict[str, str], listed: Column) -> str:
    """A column's question: its whole name, what stands for the `*`, or the number that ends it."""
    header, (before, _, after) = header_of(column.header), pattern.partition("*")
    numbers = (number.lstrip("0") for number in re.findall(r"\d+$", header))
    for name in (header, header.removeprefix(before).removesuffix(after).strip("_"), *numbers):
        if name in known:
            return known[name]
    raise ValueError(f"the answers' column {column.header!r} is not in {listed.source}")


def _from_option_rows(table_format: TableFormat, table: Table, answered: bool) -> Rows:
    """An option without a row is not on offer. The answer marks the chosen row, or names it."""
    spec = table_format.spec
    groups = table.groups(keys_of_option_rows(spec, table))
    column = table[str(spec.option)]
    option = table_format.option_of(column)
    column.require(option >= 0, "names no option")
    cells = groups * len(table_format.options) + option
    column.require(~pd.Index(cells).duplicated(), "is in this question twice")
    places = np.full((groups.max() + 1, len(table_format.options)), -1)
    places[groups, option] = np.arange(len(table))
    firsts = np.unique(groups, return_index=True)[1]
    for name in (name for name in spec.context if name in table):
        codes = table[name].labels().codes
        table[name].require(codes == codes[firsts][groups], "differs within one question")
    designs = table_format.read(table, places)
    if not answered:
        return Rows(table.take(firsts), designs)
    column = table[str(spec.answer)]
    labels = column.labels()
    named = {label for one in table_format.options for label in one.labels}
    constant = (labels.codes == labels.codes[firsts][groups]).all()
    if constant and named & set(labels.unique()):
        return Rows(table.take(firsts), designs, table_format.answers(column.take(firsts), designs))
    marked = column.flags()
    column.require(~(marked & (np.bincount(groups, marked) > 1)[groups]), "is one of two choices")
    table_format.require_offered(column, np.where(marked, option, -1), designs[groups])
    answers = np.full(len(places), np.nan)
    if spec.has_none and (places[:, -1] < 0).all():  # It has no row to mark.
        answers[groups[labels != ""]] = [one.name for one in table_format.options].index(NONE)
    answers[groups[marked]] = option[marked]
    return Rows(table.take(firsts), designs, answers)
