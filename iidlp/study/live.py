"""A live study, kept in one SQLite file."""

import functools
import io
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import jax
import numpy as np
import pandas as pd

from iidlp.base.types import Key
from iidlp.host import files
from iidlp.inference.predictive import require_level
from iidlp.study import (
    choices,
    database,
    fitting,
    ledger,
    predictions,
    proposing,
    recording,
    refitting,
    rules,
    showing,
    stored,
    summaries,
)
from iidlp.study.columns import header_of
from iidlp.study.designs import Format
from iidlp.study.fitted import FittedModel, from_arrays, load_model, warn_if_unreachable
from iidlp.study.recording import Recorded
from iidlp.study.report import Report
from iidlp.study.spec import SpecSource, load_spec
from iidlp.study.stored import Candidates
from iidlp.study.tables import Source

_PROPOSE, _REFIT = range(2)
_T = TypeVar("_T")


class Study:
    """Who has been asked what, their answers, and the fits that chose the questions.

    Nothing is kept outside the file, so any number of threads and processes may share it, and a
    reopened study goes on as it would have. `Study(path)` opens one that `create` made.
    """

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser().absolute()
        self._load = functools.lru_cache(2)(self._load_fit)
        self.rule, self._seed, self._has_pilot = self._read(ledger.settings)
        first = self._load(1)
        self._form = Format.of(stored.keyed(first.spec), first.model.behaviour)
        self._person = str(self._form.spec.person)

    @classmethod
    def create(
        cls,
        path: str | Path,
        *,
        spec: SpecSource | None = None,
        pilot: FittedModel | str | Path | None = None,
        people: Source | None = None,
        questions: Source | None = None,
        rule: str | None = None,
        seed: int = 0,
    ) -> "Study":
        """Starts a study from a spec's priors or from a pilot's fitted model.

        Args:
            path: The new file.
            spec: The model and its priors. It needs `people` and `questions`, to learn units from.
            pilot: A fitted model or its file. It is the prior of every later fit.
            people: The first people.
            questions: The candidates of every proposal that is given none.
            rule: By default `adaptive` with individual deviations, and `population` without.
            seed: Of every proposal and fit.
        """
        if (spec is None) == (pilot is None):
            raise ValueError("a study starts from either a spec or a pilot's fitted model")
        key = jax.random.key(seed)
        start = pilot if isinstance(pilot, FittedModel | None) else load_model(pilot)
        start = start and refitting.from_pilot(key, start)
        given = start.spec if start else refitting.study_spec(load_spec(spec or {}))
        model, _ = fitting.prepare(given)
        form = Format.of(stored.keyed(given), model.behaviour)
        if taken := set(ledger.OWN_COLUMNS) & set(map(header_of, given.columns())):
            raise ValueError(f"a study has a column {taken.pop()!r} of its own: rename yours")
        rules.get_rule(rule := rule or rules.default_rule(model))
        table = None if people is None else choices.read_table(form.spec, people, "people")
        candidates = Candidates.of([]) if questions is None else Candidates.read(form, questions)
        if start is None:
            if table is None or questions is None:
                raise ValueError("a study without a pilot needs people and questions to start from")
            start = refitting.from_priors(key, given, table, candidates)
        roster = {} if table is None else stored.people_of(form.spec, start.encoding, table)
        warn_if_unreachable(given)
        with database.creating(Path(path).expanduser().absolute()) as connection:
            ledger.start(connection, rule, seed, spec is None, candidates)
            ledger.enrol(connection, roster)
            ledger.add_fit(connection, start.to_bytes(), 0, 0, True)
        return cls(path)

    @property
    def model(self) -> FittedModel:
        """The latest fit."""
        return self._load(self._read(ledger.latest_fit)["fit"])

    def propose(
        self,
        people: Source | None = None,
        questions: Source | None = None,
        *,
        count: int = 1,
        rule: str | None = None,
        repeat: bool = False,
        refit: bool = True,
    ) -> pd.DataFrame:
        """Chooses and stores one period's questions, and returns them with an empty answer column.

        Args:
            people: This period's people, by default everyone. Those known need only their keys.
            questions: This period's candidates, by default those given to `create`.
            count: Questions per person. Someone with fewer candidates left gets fewer.
            rule: In place of the study's.
            repeat: Whether someone may get a question that they have been asked.
            refit: Whether to `refit` first, if there are new answers.
        """
        if count < 1:
            raise ValueError(f"count must be positive, not {count}")
        rules.get_rule(rule := rule or self.rule)
        candidates = (
            self._candidates if questions is None else Candidates.read(self._form, questions)
        )
        cohort = self._cohort(people)
        if refit:
            self._refit()
        return showing.proposal(self._form, self._propose(cohort, candidates, count, rule, repeat))

    def ask(self, person: str | int | Mapping[str, Any]) -> dict[str, Any] | None:
        """One person's next question without refitting, or None if they have had them all.

        `person` is a known key, or a mapping with the key and the context.
        """
        cells = person if isinstance(person, Mapping) else {self._person: person}
        cohort = self._cohort(pd.DataFrame([dict(cells)]))
        asks = self._propose(cohort, self._candidates, 1, self.rule, False)
        return showing.shown(self._form, asks[0]) if asks else None

    def record(self, answers: Source | Mapping[str, Any], *, replace: bool = False) -> Recorded:
        """Stores a table of answers, or one answer as a mapping. They are on disk on return.

        Rows name their question by `ask`, or by person and question. Blank answers stay open, and
        a repeated answer counts once. One that differs from an earlier answer is an error, unless
        it is to `replace` it. After any error nothing has been recorded.
        """
        source = pd.DataFrame([dict(answers)]) if isinstance(answers, Mapping) else answers
        table = choices.read_table(self._form.spec, source, "answers", "ask")
        with database.writing(self.path) as connection:
            return recording.record(connection, self._form, table, replace)

    def refit(self) -> FittedModel:
        """Fits the population to every answer so far, unless the latest fit has seen them all."""
        self._refit()
        return self.model

    def status(self) -> dict[str, Any]:
        """Counts of people, questions and answers, and the fit in use."""
        with database.reading(self.path) as connection:
            fit, counts = ledger.latest_fit(connection), ledger.counts(connection)
        fitted = {"answers_in_fit": fit["answers"], "fit_reliable": bool(fit["reliable"])}
        return {"rule": self.rule, **counts, "fit": fit["fit"], **fitted}

    def export(self) -> pd.DataFrame:
        """Every question asked, with its context and answer, and the rule and fit that chose it."""
        return showing.export(self._form, self._read(ledger.log))

    def estimates(self, level: float = 0.9) -> pd.DataFrame:
        """Each person's hidden parameters with intervals, after a `refit`."""
        require_level(level)
        fitted, log, people = self.refit(), self._read(ledger.answered), self._everyone()
        own = refitting.answers_of(fitted.encoding, log, list(people)) if log else None
        contexts = stored.encode(fitted.encoding, list(people.values()))
        values = predictions.estimate(jax.random.key(self._seed), fitted, contexts, own, level)
        return pd.DataFrame({self._person: list(people)}).join(values)

    def report(self, level: float = 0.9) -> Report:
        """What the answers say of the population of this study's people, after a `refit`."""
        require_level(level)
        fitted = self.refit()
        contexts = stored.encode(fitted.encoding, list(self._everyone().values()))
        draws, curves = summaries.population_draws(fitted, contexts)
        return Report(fitted, self.status(), pd.DataFrame(), draws, curves, None, level)

    def _refit(self) -> None:
        with database.reading(self.path) as connection:
            last = ledger.last_answer(connection)
            if last <= ledger.latest_fit(connection)["last_answer"]:
                return
            log, roster = ledger.answered(connection), list(ledger.people(connection).values())
        key, first = self._key(_REFIT, last), self._load(1)
        fitted, info = refitting.refit(key, first, self._has_pilot, roster, log)
        reliable, saved = fitting.diagnostics(info)["reliable"], fitted.to_bytes()
        with database.writing(self.path) as connection:
            ledger.add_fit(connection, saved, last, len(log), reliable)

    def _propose(
        self,
        given: Mapping[str, str | None],
        candidates: Candidates,
        count: int,
        rule: str,
        repeat: bool,
    ) -> list[Any]:
        """Chooses without the lock, and again for anyone whom someone else asked meanwhile."""
        if not len(candidates.designs):
            raise ValueError("this study has no questions of its own: give some")
        method, together, asks = rules.get_rule(rule), rules.is_joint(rule), []
        while given:
            with database.reading(self.path) as connection:
                fit = ledger.latest_fit(connection)["fit"]
                last, before = ledger.last_ask(connection)
                log = ledger.log(connection, None if together else given)
                known = ledger.people(connection, given)
            people = {person: context or known[person] for person, context in given.items()}
            cohort = proposing.Cohort(people, log)
            arguments = self._key(_PROPOSE, before + 1), self._load(fit), method, cohort, candidates
            picks = list(proposing.pick(*arguments, count, repeat=repeat, together=together))
            with database.writing(self.path) as connection:
                overtaken = ledger.asked_since(connection, last)
                period = ledger.last_ask(connection)[1] + 1
                ledger.enrol(connection, {person: new for person, new in given.items() if new})
                for person, place, score in picks:
                    if person not in overtaken:
                        values = period, person, people[person], *candidates.row(place)[1:]
                        asks.append(ledger.add_ask(connection, [*values, rule, fit, score]))
            given = {person: context for person, context in given.items() if person in overtaken}
        return asks

    def _everyone(self) -> dict[str, str]:
        if not (everyone := self._read(ledger.people)):
            raise ValueError("this study has no people yet: give some")
        return everyone

    def _cohort(self, people: Source | None) -> Mapping[str, str | None]:
        """Each person's context from the table, or None where the stored one stands."""
        spec = self._form.spec
        if people is None:
            return dict.fromkeys(self._everyone())
        table = choices.read_table(spec, people, "people")
        if not spec.context or any(name in table for name in spec.context):
            return stored.people_of(spec, self.model.encoding, table)
        keys = list(table[self._person].identifiers())
        known = self._read(ledger.people, keys)
        table[self._person].require(
            np.array([key in known for key in keys]), "is new, so give their context too"
        )
        return dict.fromkeys(keys)

    @functools.cached_property
    def _candidates(self) -> Candidates:
        return self._read(ledger.candidates)

    def _load_fit(self, number: int) -> FittedModel:
        name, content = f"fit {number} of {self.path}", self._read(ledger.model, number)
        return from_arrays(files.unpack_arrays(io.BytesIO(content), name), name)

    def _read(self, query: Callable[..., _T], *arguments: Any) -> _T:
        with database.reading(self.path) as connection:
            return query(connection, *arguments)

    def _key(self, purpose: int, number: int) -> Key:
        return jax.random.fold_in(jax.random.key(self._seed), 2 * number + purpose)
