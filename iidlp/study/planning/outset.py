"""What is known before a study: a spec's priors or a pilot's fit, its people and its questions."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from iidlp.base.types import Key
from iidlp.host import plugins
from iidlp.study.data import layouts
from iidlp.study.data.question_space import QuestionSpace
from iidlp.study.data.spec import SpecSource, load_spec
from iidlp.study.data.tables.table_files import Source
from iidlp.study.estimation import spec_fit, unfitted
from iidlp.study.estimation.fitted_model import FittedModel, load_model
from iidlp.study.estimation.interviewer import Interviewer, example_designs
from iidlp.study.estimation.verdict import require_reliable
from iidlp.study.live import refitting
from iidlp.study.live.storage import stored
from iidlp.study.live.storage.cells import loads
from iidlp.study.live.storage.ledger import Question

type Start = SpecSource | FittedModel
"""A spec, or a pilot's fitted model or its `.npz` file."""


class Outset(NamedTuple):
    """A study that has not begun."""

    interviewer: Interviewer
    contexts: list[str]  # as a study stores them, of people like those to come
    listed: list[Question]
    is_pilot: bool

    @classmethod
    def of(
        cls,
        key: Key,
        start: Start,
        people: Source | None,
        questions: Source | None,
        trust: plugins.Trust,
    ) -> "Outset":
        """Without `people`, covariates take the values that the spec's survey gives."""
        if isinstance(start, str | Path) and str(start).lower().endswith(".npz"):
            start = load_model(start, trust=trust)
        spec = refitting.study_spec(
            start.spec if isinstance(start, FittedModel) else load_spec(start)
        )
        table_format = spec_fit.prepare(spec)[1].keyed()
        table = (
            unfitted.imagined_people(spec)
            if people is None
            else layouts.read_table(spec, people, "people")
        )
        listed = [] if questions is None else stored.read_questions(table_format, questions)
        designs = np.array(loads(question.design for question in listed))
        if not listed:
            designs = example_designs(key, QuestionSpace.of(table_format), unfitted.EXAMPLES)
        if isinstance(start, FittedModel):
            require_reliable(start.verdict, False)
            fitted = refitting.from_pilot(key, start)
        else:
            fitted = unfitted.from_priors(key, spec, table, designs)
        contexts = stored.contexts_of(fitted.encoding, table)
        return cls(Interviewer(fitted), contexts, listed, isinstance(start, FittedModel))
