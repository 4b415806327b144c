"""People and questions as a study stores them: as JSON cells, which any later fit can read."""

import dataclasses
import hashlib
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from iidlp.study import choices, tables
from iidlp.study import encoding as encodings
from iidlp.study.columns import Table, header_of
from iidlp.study.designs import Format
from iidlp.study.encoding import Encoding
from iidlp.study.spec import Spec
from iidlp.study.tables import Source

MAX_CANDIDATES = 100_000


def keyed(spec: Spec) -> Spec:
    """A study needs a name for its questions' keys, and records a row per answer."""
    answer = spec.answer if isinstance(spec.answer, str) and not spec.option else "answer"
    return msgspec.structs.replace(spec, answer=answer, question=spec.question or "question")


def dumps(value: Any) -> str:
    """JSON, in which NaN is null."""
    return msgspec.json.encode(value).decode()


def loads(texts: Iterable[str]) -> list[Any]:
    """Each of many JSON texts."""
    return msgspec.json.decode(f"[{','.join(texts)}]")


def people_of(spec: Spec, encoding: Encoding, table: Table) -> dict[str, str]:
    """Each person's context. A number is stored as one, and a category as its label."""
    column = table[str(spec.person)]
    table.require_unique([str(spec.person)])
    cells = {one.name: np.asarray(one.cells(table[one.name])).tolist() for one in encoding}
    contexts = [dumps({name: cells[name][row] for name in cells}) for row in range(len(table))]
    return dict(zip(column.identifiers(), contexts, strict=True))


def context_table(contexts: Sequence[str]) -> Table:
    """The table of some stored contexts."""
    frame = pd.DataFrame(loads(contexts)).assign(**{"stored context": 0})
    return tables.read(frame, "the study", [], ".")


def encode(encoding: Encoding, contexts: Sequence[str]) -> NDArray[Any]:
    """Stored contexts as features [R, F]."""
    codes, distinct = pd.factorize(np.array(contexts, object))
    return encodings.encode(encoding, context_table(list(distinct)))[codes]


@dataclasses.dataclass(frozen=True)
class Candidates:
    """D questions. All but `designs` are the columns of the study's table of them."""

    person: NDArray[Any]  # None if the question is for everyone
    question: NDArray[Any]
    identity: NDArray[Any]  # equal for two questions with the same name and design
    design: NDArray[Any]
    cells: NDArray[Any]  # what the question's row held, to show and to export
    designs: NDArray[Any]  # [D, V]

    @classmethod
    def of(cls, rows: Sequence[Sequence[Any]]) -> "Candidates":
        """From the stored columns, row by row."""
        columns = np.array(rows, object).reshape(-1, 5).T
        return cls(*columns, np.array(loads(columns[3]), float))  # type: ignore[call-arg]

    @classmethod
    def read(cls, form: Format, source: Source) -> "Candidates":
        """From a table. Without a question column, a question's name is its place from 1."""
        spec = form.spec
        rows = choices.read_questions(form, choices.read_table(spec, source, "questions"))
        table, person, question = rows.table, str(spec.person), str(spec.question)
        owners = list(table[person].identifiers()) if person in table else [None] * len(rows)
        if pd.Series(owners).value_counts(dropna=False).max() > MAX_CANDIDATES:
            raise ValueError(
                f"there are more than {MAX_CANDIDATES:,} candidates, which is the limit"
            )
        names = [str(place + 1) for place in range(len(rows))]
        if named := question in table:
            table.require_unique([person, question] if person in table else [question])
            names = list(table[question].identifiers())
        designs = list(map(dumps, (rows.designs + 0.0).tolist()))
        identities = [
            hashlib.sha256(dumps([named and name, design]).encode()).hexdigest()[:16]
            for name, design in zip(names, designs, strict=True)
        ]
        shown = _shown(form, rows)
        cells = [dumps({name: shown[name][row] for name in shown}) for row in range(len(rows))]
        return cls.of(list(zip(owners, names, identities, designs, cells, strict=True)))

    def row(self, place: int) -> tuple[Any, ...]:
        """One question's stored columns."""
        columns = self.person, self.question, self.identity, self.design, self.cells
        return tuple(column[place] for column in columns)

    def of_people(self, people: Sequence[str]) -> list[NDArray[Any]]:
        """The places of each person's candidates."""
        if self.person[0] is None:
            return [np.arange(len(self.person))] * len(people)
        places = pd.Series(self.person).groupby(self.person).indices
        return [places.get(person, np.zeros(0, int)) for person in people]


def _shown(form: Format, rows: choices.Rows) -> dict[str, list[Any]]:
    spec = form.spec
    if spec.option:
        return dict(zip(form.names, rows.designs.T.tolist(), strict=True))
    hidden = {header_of(name) for name in (spec.person, spec.question, spec.answer, *spec.context)}
    numeric, shown = set(map(header_of, spec.design_columns())), {}
    spelt = {header_of(name): name for name in spec.columns()}
    for name, column in rows.table.columns.items():
        if name in numeric:
            numbers = column.numbers(False).tolist()
            shown[spelt.get(name, column.header)] = [
                int(x) if x.is_integer() else x for x in numbers
            ]
        elif name not in hidden:
            shown[spelt.get(name, column.header)] = list(column.texts())
    return shown
