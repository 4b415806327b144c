"""Encoded answers on the host."""

import dataclasses

import jax
import numpy as np

from iidlp.models.history import History
from iidlp.models.panel import FEW_ROWS, growing_capacity, recurring
from iidlp.study.arrays import Flags, Floats, Integers
from iidlp.study.data import encoding as encodings
from iidlp.study.data.encoding import Encoding
from iidlp.study.data.layouts import Rows
from iidlp.study.data.model_format import ModelFormat


@dataclasses.dataclass(frozen=True)
class Answers:
    """R questions put to people, as NumPy arrays with F features and V numbers in a design."""

    people: Integers  # [R], numbers from 0
    contexts: Floats  # [R, F]
    designs: Floats  # [R, V]
    answers: Floats  # [R], NaN where there is none

    @classmethod
    def of(cls, table_format: ModelFormat, encoding: Encoding, rows: Rows) -> "Answers":
        """Without a person column every row is a person."""
        person = table_format.spec.person
        people = rows.table.groups([person]) if person else np.arange(len(rows))
        answers = np.full(len(rows), np.nan) if rows.answers is None else rows.answers
        return cls(people, encodings.encode(encoding, rows.table), rows.designs, answers)

    def __len__(self) -> int:
        return len(self.people)

    def take(self, index: Integers | Flags | slice) -> "Answers":
        """Some of the rows."""
        return Answers(*(values[index] for values in vars(self).values()))

    def firsts(self) -> Integers:
        """The place of each person's first row, in the order of their numbers."""
        return np.unique(self.people, return_index=True)[1]

    def contexts_vary(self) -> bool:
        """Whether anyone has two contexts."""
        _, firsts, own = np.unique(self.people, return_index=True, return_inverse=True)
        return bool((self.contexts != self.contexts[firsts[own]]).any())

    def history(
        self, table_format: ModelFormat, capacity: int | None = None, *, growing: bool = False
    ) -> History:
        """A history of a capacity that recurs. It is padded with these rows again, unanswered.

        One that is `growing` has room for as many rows again, and more.
        """
        if growing and len(self) > FEW_ROWS:
            capacity = growing_capacity(len(self))
        capacity = capacity or max(FEW_ROWS, recurring(len(self)))
        rows = self.take(np.arange(capacity) % len(self))
        mask = (np.arange(capacity) < len(self)) & ~np.isnan(rows.answers)
        answers = np.nan_to_num(rows.answers).astype(np.int32 if table_format.options else float)
        columns = (
            rows.people.astype(np.int32),
            rows.contexts,
            table_format.shape(rows.designs),
            answers,
        )
        return History(*jax.device_put((*columns, mask, np.int32(len(self)))))
