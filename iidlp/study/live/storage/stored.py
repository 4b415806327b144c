"""People and questions as a study stores them: as JSON cells, which any later fit can read."""

import collections
import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from iidlp.study.arrays import Flags, Floats, Integers
from iidlp.study.data import encoding as encodings
from iidlp.study.data import layouts
from iidlp.study.data.answers import Answers
from iidlp.study.data.designs import TableFormat
from iidlp.study.data.encoding import Encoding
from iidlp.study.data.spec import Spec
from iidlp.study.data.tables import table_files
from iidlp.study.data.tables.columns import Table
from iidlp.study.data.tables.table_files import Source
from iidlp.study.live.storage import cells
from iidlp.study.live.storage.cells import dumps, loads
from iidlp.study.live.storage.ledger import Ask, Question

MAX_CANDIDATES = 100_000
"""For one person."""


def design_texts(designs: Floats) -> list[str]:
    """Designs [R, V] as they are stored."""
    return list(map(dumps, (designs + 0.0).tolist()))


def identities(designs: Floats) -> list[bytes]:
    """Keys that are equal for two of the designs [R, V] if they are the same question.

    Single precision forgives the last digits, which change when a table is saved and read again.
    """
    return [row.tobytes() for row in np.asarray(designs, np.float32) + np.float32(0)]


def contexts_of(encoding: Encoding, table: Table) -> list[str]:
    """Each row's context. A number is stored as one, and a category as its label."""
    values = {one.name: np.asarray(one.cells(table[one.name])).tolist() for one in encoding}
    return list(map(dumps, cells.by_row(values, len(table))))


def people_of(spec: Spec, encoding: Encoding, table: Table) -> dict[str, str]:
    """The context of each person in a table of people."""
    table.require_unique([person := str(spec.person)])
    return dict(zip(table[person].identifiers(), contexts_of(encoding, table), strict=True))


def context_table(contexts: Sequence[str]) -> Table:
    """The table of some stored contexts."""
    frame = pd.DataFrame(loads(contexts)).assign(**{"stored context": 0})
    return table_files.read(frame, "the study", [], ".")


def encode(encoding: Encoding, contexts: Sequence[str]) -> Floats:
    """Stored contexts as features [R, F]. They were cleaned and checked when they were stored."""
    distinct: dict[str, int] = {}
    codes = [distinct.setdefault(context, len(distinct)) for context in contexts]
    rows, width = loads(distinct), sum(covariate.width for covariate in encoding)
    features = np.zeros((len(rows), max(width, 1)), np.float32)
    for covariate, place in zip(encoding, encodings.places(encoding), strict=True):
        values = [np.nan if row[covariate.name] is None else row[covariate.name] for row in rows]
        features[:, place] = covariate.encode(np.array(values))
    return features[codes]


def answers_of(encoding: Encoding, asks: Sequence[Ask], people: Sequence[str] = ()) -> Answers:
    """Encoded asks, whose people are numbered from those given."""
    numbers, _ = pd.factorize(np.array([*people, *(ask.person for ask in asks)], object))
    return Answers(
        people=numbers[len(people) :],
        contexts=encode(encoding, [ask.context for ask in asks]),
        designs=np.array(loads(ask.design for ask in asks)),
        answers=np.array([ask.answer for ask in asks], float),
    )


def read_questions(table_format: TableFormat, source: Source) -> list[Question]:
    """A table's questions. Without a question column, a question's name is its place from 1."""
    listed = layouts.read_table(table_format.spec, source, "questions")
    rows = layouts.read_questions(table_format, listed)
    table, person, question = (
        rows.table,
        str(table_format.spec.person),
        str(table_format.spec.question),
    )
    owners = list(table[person].identifiers()) if person in table else [None] * len(rows)
    if max(collections.Counter(owners).values()) > MAX_CANDIDATES:
        raise ValueError(f"there are more than {MAX_CANDIDATES:,} candidates, which is the limit")
    names = [str(place + 1) for place in range(len(rows))]
    if question in table:
        table.require_unique([person, question] if person in table else [question])
        names = list(table[question].identifiers())
    shown = map(dumps, cells.of_questions(table_format, rows, listed))
    return list(map(Question, owners, names, design_texts(rows.designs), shown, strict=True))


class Offer(NamedTuple):
    """One person's candidates."""

    places: Integers  # among all the candidates
    fresh: Flags  # whether each is new to the person


@dataclasses.dataclass(frozen=True)
class Candidates:
    """D questions, among which nobody has the same design twice."""

    questions: list[Question]
    designs: Floats  # [D, V]
    offers: Mapping[str | None, Integers]  # each person's places, or under None everyone's
    ranks: dict[tuple[str | None, bytes], int]  # where in an offer a design's identity stands

    @classmethod
    def of(cls, listed: Sequence[Question]) -> "Candidates":
        """A design that is listed under several names keeps the first."""
        designs = np.array(loads(question.design for question in listed), float)
        offers: dict[str | None, list[int]] = collections.defaultdict(list)
        ranks: dict[tuple[str | None, bytes], int] = {}
        kept: list[int] = []
        for place, (question, identity) in enumerate(zip(listed, identities(designs), strict=True)):
            if (question.person, identity) not in ranks:
                ranks[question.person, identity] = len(offers[question.person])
                offers[question.person].append(len(kept))
                kept.append(place)
        places = {person: np.array(offer) for person, offer in offers.items()}
        return cls([listed[place] for place in kept], designs[kept], places, ranks)

    def offer(self, person: str, seen: Iterable[bytes]) -> Offer:
        """A person's candidates, given the identities of the designs that they have `seen`."""
        owner = None if None in self.offers else person
        places = self.offers.get(owner, np.zeros(0, int))
        fresh = np.ones(len(places), bool)
        fresh[[self.ranks[owner, one] for one in seen if (owner, one) in self.ranks]] = False
        return Offer(places, fresh)
