"""Designs that a policy made itself, as questions in the columns of the spec."""

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from iidlp.base.types import Design
from iidlp.study import cells, ids, stored
from iidlp.study.designs import Format
from iidlp.study.ledger import Question
from iidlp.study.spec import Cell

_TOLERANCE = 1e-5  # relative, between a design and what its columns read back as
_LOTTERY_PARTS = {"outcomes": "outcome", "probabilities": "probability"}


def questions(form: Format, designs: Design) -> list[Question]:
    """Each of the designs [R, ...], named after its numbers.

    Raises if the spec's columns cannot show one, as when it changes what the spec holds constant.
    """
    if not len(jax.tree.leaves(designs)[0]):
        return []
    rows = _as_rows(form, designs)
    columns = dict(zip(form.names, rows.T.tolist(), strict=True))
    if form.spec.option:
        shown = map(stored.dumps, cells.by_row(columns, len(rows)))
        made = [
            Question(None, "", *both) for both in zip(stored.design_texts(rows), shown, strict=True)
        ]
    else:
        named = {cell: columns[name] for name, cell in _sources(form) if isinstance(cell, str)}
        made = stored.read_questions(form, pd.DataFrame(named))
        wrong = ~np.isclose(stored.loads(one.design for one in made), rows, _TOLERANCE, 1e-7)
        if wrong.any():
            row, place = np.argwhere(wrong)[0]
            raise ValueError(
                f"the rule set {form.names[place]} to {rows[row, place]:g}, which the spec's "
                "columns cannot show: give it a column of its own"
            )
    return [one._replace(question=ids.short_name(one.design)) for one in made]


def _as_rows(form: Format, designs: Design) -> NDArray[Any]:
    """The inverse of `Format.shape`, with each number as short as its precision allows."""
    spec = form.spec
    parts = [designs[n] for n in spec.design] if isinstance(spec.design, dict) else [designs]
    columns = [leaf.reshape(len(leaf), -1) for leaf in jax.tree.leaves(parts)]
    numbers = np.hstack([(column + 0).astype(str).astype(float) for column in columns])
    if not form.attributes:
        return numbers
    rows, count = form.blank(len(numbers)), len(form.options)
    rows[:, : numbers.shape[1]] = numbers  # Only a `Menu` says what is on offer.
    rows[:, :-count] *= form.offered(rows).repeat(rows.shape[1] // count - 1, axis=1)
    return rows


def _sources(form: Format) -> Iterator[tuple[str, Cell | None]]:
    """Pairs of a name in `Format.names` and the column or constant that the spec reads it from."""
    yield from ((name, name) for name in form.spec.design_cells())
    for option in form.options if form.attributes else []:
        for attribute, listed in option.attributes.items():
            if (name := f"{option.name}.{attribute}") in form.names:
                yield name, listed[0]
                continue
            for number, cell in enumerate(listed, 1):
                yield f"{option.name}.{_LOTTERY_PARTS[attribute]}_{number}", cell
        yield f"{option.name}.available", option.available
