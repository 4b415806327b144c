"""A study's asks as the user sees them: with the columns of their own tables."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from iidlp.study import stored
from iidlp.study.columns import header_of
from iidlp.study.designs import Format
from iidlp.study.ledger import OWN_COLUMNS


def shown(form: Format, ask: Any) -> dict[str, Any]:
    """One ask's keys, its question's cells and its answer's label."""
    spec, answer = form.spec, ask["answer"]
    if form.options and answer is not None:
        answer = form.options[int(answer)].labels[0]
    keys = {"ask": ask["ask"], str(spec.person): ask["person"], str(spec.question): ask["question"]}
    (cells,) = stored.loads([ask["cells"]])
    cells = {name: cell for name, cell in cells.items() if header_of(name) not in OWN_COLUMNS}
    return keys | cells | {str(spec.answer): answer}


def proposal(form: Format, asks: Sequence[Any]) -> pd.DataFrame:
    """A row per ask, with the answer last."""
    spec, frame = form.spec, pd.DataFrame([shown(form, ask) for ask in asks])
    keys = ["ask", spec.person, spec.question]
    middle = [name for name in frame if name not in (*keys, spec.answer)]
    return frame.reindex(columns=[*keys, *middle, spec.answer])


def export(form: Format, log: Sequence[Any]) -> pd.DataFrame:
    """The same, with each person's context then, and how and when they were asked."""
    contexts = pd.DataFrame(stored.loads(row["context"] for row in log), columns=form.spec.context)
    details = pd.DataFrame({name: [row[name] for row in log] for name in OWN_COLUMNS[1:]})
    frame = pd.concat([proposal(form, log), contexts, details], axis=1)
    return frame.loc[:, ~frame.columns.duplicated()]
