"""A new study's file: its first fit, its people, its candidates and any earlier answers."""

import secrets
from collections.abc import Sequence
from pathlib import Path

import jax
import numpy as np
import pandas as pd

from iidlp.study import ids, rules
from iidlp.study.data import layouts
from iidlp.study.data.question_space import QuestionSpace
from iidlp.study.data.spec import Spec
from iidlp.study.data.tables.columns import header_of
from iidlp.study.data.tables.table_files import Source
from iidlp.study.estimation import spec_fit
from iidlp.study.estimation.fitted_model import FittedModel, warn_if_unreachable
from iidlp.study.estimation.interviewer import example_designs
from iidlp.study.estimation.unfitted import EXAMPLES, from_priors, imagined_people
from iidlp.study.live import earlier_answers, refitting
from iidlp.study.live.storage import database, ledger, stored
from iidlp.study.live.storage.cells import loads

type Sources = Source | Sequence[Source]
"""One table, or several."""


def create(
    path: Path,
    spec: Spec,
    pilot: FittedModel | None,
    *,
    people: Source | None,
    questions: Source | None,
    answers: Sources,
    new_answers: Sources,
    rule: str | None,
    seed: int,
) -> None:
    """Checks everything, and then writes the file. `Study.create` describes the arguments."""
    key, given = jax.random.key(seed), refitting.study_spec(spec)
    model, table_format = spec_fit.prepare(given)
    table_format = table_format.keyed()
    if taken := set(ledger.OWN_COLUMNS) & set(map(header_of, given.columns())):
        raise ValueError(f"a study has a column {taken.pop()!r} of its own: rename yours")
    method = rules.get_rule(rule := rule or rules.default_rule(model))
    table = None if people is None else layouts.read_table(table_format.spec, people, "people")
    listed = [] if questions is None else stored.read_questions(table_format, questions)
    tables = [
        (earlier_answers.read(table_format, spec, source, people, questions), suspect)
        for sources, suspect in ((answers, pilot is not None), (new_answers, False))
        for source in ([sources] if isinstance(sources, str | Path | pd.DataFrame) else sources)
    ]
    made = None
    if table_format.levelled and not listed:
        made = example_designs(key, QuestionSpace.of(table_format), EXAMPLES)
    if pilot is None:
        rows = max((one.rows for one, _ in tables), key=len, default=None)
        sample = table or (rows.table if rows else imagined_people(given))
        designs = np.array(loads(q.design for q in listed) or (rows.designs if rows else []))
        if not len(designs) and made is not None:
            designs = made
        if not (len(designs) or rules.selects(method)):  # The first answers will give the units.
            designs = table_format.blank(1)
        if not len(designs):
            raise ValueError(
                "a study without a pilot needs questions, attributes with levels, or answers to "
                "start from"
            )
        first, prefix = from_priors(key, given, sample, designs), ids.PLAIN_PREFIX
    else:
        first, prefix = refitting.from_pilot(key, pilot), _name_of(pilot)
    asks = earlier_answers.as_asks(table_format, first.encoding, tables, listed, prefix)
    roster = {
        ask.person: ask.context
        for ask in asks
        if not ask.person.startswith(earlier_answers.UNNAMED)
    }
    roster |= {} if table is None else stored.people_of(table_format.spec, first.encoding, table)
    warn_if_unreachable(given)
    # Two studies with the same seed ask the same questions, but must not take each other's answers.
    identity = ids.identity_from(secrets.token_hex())
    with database.creating(path) as connection:
        settings = ledger.Settings(rule, seed, pilot is not None, identity, prefix)
        ledger.start(connection, settings, listed)
        ledger.enrol(connection, roster)
        ledger.add_fit(connection, first.to_bytes(), 0, 0, first.reliable, given.effort)
        ledger.add_answers(connection, [ledger.add_ask(connection, ask) for ask in asks])
        for person in {person for one, _ in tables for person in one.excluded} & roster.keys():
            ledger.set_excluded(connection, person, True)


def _name_of(pilot: FittedModel) -> str:
    """The same for a model and for its saved file."""
    return ids.short_name([np.asarray(pilot.stored.latents, np.float32).tobytes()])
