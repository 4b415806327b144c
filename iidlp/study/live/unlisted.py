"""Designs that were made for a person, and are in no list, as questions in the spec's columns."""

import jax
import numpy as np
import pandas as pd

from iidlp.base.types import Design
from iidlp.study import ids
from iidlp.study.arrays import Floats
from iidlp.study.data import keys, layouts
from iidlp.study.data.designs import TableFormat
from iidlp.study.live.storage import cells, stored
from iidlp.study.live.storage.cells import dumps
from iidlp.study.live.storage.ledger import Question

_TOLERANCE = 1e-5  # relative, between a design and what its columns read back as
_VERSION = "adaptive"  # in the other columns of a question's key, if it has several


def of_rows(table_format: TableFormat, rows: Floats) -> list[Question]:
    """Each of the designs [R, V], named after its numbers."""
    shown = map(dumps, cells.by_row(cells.of_designs(table_format, rows), len(rows)))
    versions = [_VERSION] * (len(table_format.spec.parts(str(table_format.spec.question))) - 1)
    return [
        Question(None, keys.join([*versions, ids.short_name(design)]), design, own)
        for design, own in zip(stored.design_texts(rows), shown, strict=True)
    ]


def questions(table_format: TableFormat, designs: Design) -> list[Question]:
    """The same for a policy's designs [R, ...].

    Raises if the spec's columns cannot show one, as when it changes what the spec holds constant.
    """
    if not len(jax.tree.leaves(designs)[0]):
        return []
    rows = _as_rows(table_format, designs)
    if table_format.spec.option:
        return of_rows(table_format, rows)
    columns = pd.DataFrame(cells.of_designs(table_format, rows))
    read = table_format.read(layouts.read_table(table_format.spec, columns, "questions"))
    if (wrong := ~np.isclose(read, rows, _TOLERANCE, 1e-7)).any():
        row, place = np.argwhere(wrong)[0]
        raise ValueError(
            f"the rule set {table_format.names[place]} to {rows[row, place]:g}, which the "
            "spec's columns cannot show: give it a column of its own"
        )
    return of_rows(table_format, read)


def _as_rows(table_format: TableFormat, designs: Design) -> Floats:
    """The inverse of `TableFormat.shape`, with each number as short as its precision allows."""
    spec = table_format.spec
    parts = [designs[n] for n in spec.design] if isinstance(spec.design, dict) else [designs]
    columns = [leaf.reshape(len(leaf), -1) for leaf in jax.tree.leaves(parts)]
    numbers = np.hstack([(column + 0).astype(str).astype(float) for column in columns])
    if not table_format.attributes:
        return numbers
    rows, count = table_format.blank(len(numbers)), len(table_format.options)
    rows[:, : numbers.shape[1]] = numbers  # Only a `Menu` says what is on offer.
    rows[:, :-count] *= table_format.offered(rows).repeat(rows.shape[1] // count - 1, axis=1)
    return rows
