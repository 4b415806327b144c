"""Designs that a policy made itself, as questions in the columns of the spec."""

from collections.abc import Iterator

import jax
import numpy as np
import pandas as pd

from iidlp.base.types import Design
from iidlp.study.arrays import Floats
from iidlp.study.data.designs import TableFormat
from iidlp.study.data.spec import Cell
from iidlp.study.live.storage import cells, ids, stored
from iidlp.study.live.storage.cells import dumps, loads
from iidlp.study.live.storage.ledger import Question

_TOLERANCE = 1e-5  # relative, between a design and what its columns read back as
_LOTTERY_PARTS = {"outcomes": "outcome", "probabilities": "probability"}


def questions(table_format: TableFormat, designs: Design) -> list[Question]:
    """Each of the designs [R, ...], named after its numbers.

    Raises if the spec's columns cannot show one, as when it changes what the spec holds constant.
    """
    if not len(jax.tree.leaves(designs)[0]):
        return []
    rows = _as_rows(table_format, designs)
    columns = dict(zip(table_format.names, rows.T.tolist(), strict=True))
    if table_format.spec.option:
        shown = map(dumps, cells.by_row(columns, len(rows)))
        made = [
            Question(None, "", *both) for both in zip(stored.design_texts(rows), shown, strict=True)
        ]
    else:
        named = {
            cell: columns[name] for name, cell in _sources(table_format) if isinstance(cell, str)
        }
        made = stored.read_questions(table_format, pd.DataFrame(named))
        wrong = ~np.isclose(loads(one.design for one in made), rows, _TOLERANCE, 1e-7)
        if wrong.any():
            row, place = np.argwhere(wrong)[0]
            raise ValueError(
                f"the rule set {table_format.names[place]} to {rows[row, place]:g}, which the "
                "spec's columns cannot show: give it a column of its own"
            )
    return [one._replace(question=ids.short_name(one.design)) for one in made]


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


def _sources(table_format: TableFormat) -> Iterator[tuple[str, Cell | None]]:
    """Each of `TableFormat.names`, with the column or constant that the spec reads it from."""
    yield from ((name, name) for name in table_format.spec.design_cells())
    for option in table_format.options if table_format.attributes else []:
        for attribute, listed in option.attributes.items():
            if (name := f"{option.name}.{attribute}") in table_format.names:
                yield name, listed[0]
                continue
            for number, cell in enumerate(listed, 1):
                yield f"{option.name}.{_LOTTERY_PARTS[attribute]}_{number}", cell
        yield f"{option.name}.available", option.available
