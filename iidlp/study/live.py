"""A live study, kept in one SQLite file."""

import functools
import io
import sqlite3
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd

from iidlp.base.types import Key
from iidlp.host import files
from iidlp.inference.surfaces import Pilot
from iidlp.study import (
    choices,
    database,
    encoding,
    fitting,
    predictions,
    proposing,
    recording,
    rules,
    stored,
)
from iidlp.study.answers import SAMPLER, Answers, fit_answers
from iidlp.study.columns import header_of
from iidlp.study.designs import Format
from iidlp.study.fitted import FittedModel, from_arrays, load_model
from iidlp.study.recording import Recorded
from iidlp.study.spec import SpecSource, load_spec
from iidlp.study.stored import Candidates
from iidlp.study.tables import Source

MAX_CANDIDATES = 100_000
_PROPOSE, _REFIT = range(2)
_LATEST_FIT = "SELECT fit, last_answer, answers, reliable FROM fits ORDER BY last_answer DESC, fit"
_AMONG = "person IN (SELECT value FROM json_each(?))"
_OWN_COLUMNS = ("ask", "period", "rule", "fit", "score", "asked_at", "answered_at")


class Study:
    """Who has been asked what, their answers, and the fits that chose the questions.

    Nothing is kept outside the file, so any number of threads and processes may share it, and a
    reopened study goes on as it would have. `Study(path)` opens one that `create` made.
    """

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser().absolute()
        self._load = functools.lru_cache(2)(self._load_fit)
        with database.reading(self.path) as connection:
            self.rule, self._seed, self._has_pilot = connection.execute(
                "SELECT * FROM study"
            ).fetchone()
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
        if pilot is None and (people is None or questions is None):
            raise ValueError("a study without a pilot needs people and questions to start from")
        start = pilot if isinstance(pilot, FittedModel | None) else load_model(pilot)
        given = start.spec if start else load_spec(spec or {})
        model, _ = fitting.prepare(given)
        form = Format.of(stored.keyed(given), model.behaviour)
        if taken := set(_OWN_COLUMNS) & set(map(header_of, given.columns())):
            raise ValueError(f"a study has a column {taken.pop()!r} of its own: rename yours")
        rules.get_rule(rule := rule or rules.default_rule(model))
        table = None if people is None else choices.read_table(form.spec, people, "people")
        candidates = Candidates.of([]) if questions is None else _read_candidates(form, questions)
        key = jax.random.key(seed)
        if start is None:
            assert table is not None
            covariates = encoding.learn(table, given.context, given.categories)
            contexts, rows = (
                encoding.encode(covariates, table),
                np.arange(max(len(table), len(candidates.designs))),
            )
            designs = candidates.designs[rows % len(candidates.designs)]
            preview = Answers(rows, contexts[rows % len(contexts)], designs, rows * np.nan)
            start = FittedModel(
                given, covariates, jax.jit(SAMPLER.init)(key, model, preview.history(form))
            )
        roster = {} if table is None else stored.people_of(form.spec, start.encoding, table)
        with database.creating(Path(path).expanduser().absolute()) as connection:
            connection.execute("INSERT INTO study VALUES (?, ?, ?)", (rule, seed, spec is None))
            connection.executemany("INSERT INTO people VALUES (?, ?)", roster.items())
            listed = map(candidates.row, range(len(candidates.designs)))
            connection.executemany("INSERT INTO questions VALUES (?, ?, ?, ?, ?)", listed)
            _add_fit(connection, start, 0, 0, True)
        return cls(path)

    @property
    def model(self) -> FittedModel:
        """The latest fit."""
        return self._load(self.status()["fit"])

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
            self._candidates if questions is None else _read_candidates(self._form, questions)
        )
        cohort = self._cohort(people)
        if refit:
            self.refit()
        return self._frame(self._propose(cohort, candidates, count, rule, repeat))

    def ask(self, person: str | int | Mapping[str, Any]) -> dict[str, Any] | None:
        """One person's next question without refitting, or None if they have had them all.

        `person` is a known key, or a mapping with the key and the context.
        """
        cells = person if isinstance(person, Mapping) else {self._person: person}
        cohort = self._cohort(pd.DataFrame([dict(cells)]))
        asks = self._propose(cohort, self._candidates, 1, self.rule, False)
        return self._shown(asks[0]) if asks else None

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
        with database.reading(self.path) as connection:
            latest = connection.execute(_LATEST_FIT).fetchone()
            (last,) = connection.execute("SELECT ifnull(max(number), 0) FROM answers").fetchone()
            if last == latest["last_answer"]:
                log = []
            else:
                log = connection.execute("SELECT * FROM log WHERE answer NOTNULL").fetchall()
                roster = [row[0] for row in connection.execute("SELECT context FROM people")]
        if not log:
            return self._load(latest["fit"])
        first = self._load(1)
        covariates, pilot = first.encoding, Pilot.of(first.fit) if self._has_pilot else None
        if pilot is None:
            categories = [one.name for one in covariates if isinstance(one, encoding.Category)]
            seen = roster + sorted({row["context"] for row in log} - set(roster))
            covariates = encoding.learn(stored.context_table(seen), first.spec.context, categories)
        data, key = _answers(covariates, log), self._key(_REFIT, last)
        fit, info = fit_answers(key, first.form, first.model, data, pilot)
        with database.writing(self.path) as connection:
            reliable = fitting.diagnostics(info)["reliable"]
            _add_fit(connection, FittedModel(first.spec, covariates, fit), last, len(log), reliable)
        return self.model

    def status(self) -> dict[str, Any]:
        """Counts of people, questions and answers, and the fit in use."""
        with database.reading(self.path) as connection:
            fit = connection.execute(_LATEST_FIT).fetchone()
            counts = connection.execute(
                """SELECT ifnull(max(period), 0) periods, (SELECT count(*) FROM people) people,
                count(*) asked, count(answer) answered, count(*) - count(answer) pending FROM log"""
            ).fetchone()
        fitted = {"answers_in_fit": fit["answers"], "fit_reliable": bool(fit["reliable"])}
        return {"rule": self.rule, **counts, "fit": fit["fit"], **fitted}

    def export(self) -> pd.DataFrame:
        """Every question asked, with its context and answer, and the rule and fit that chose it."""
        with database.reading(self.path) as connection:
            log = connection.execute("SELECT * FROM log ORDER BY ask").fetchall()
        contexts = pd.DataFrame(
            stored.loads(row["context"] for row in log), columns=self._form.spec.context
        )
        details = pd.DataFrame(
            [[row[c] for c in _OWN_COLUMNS[1:]] for row in log], columns=_OWN_COLUMNS[1:]
        )
        return pd.concat([self._frame(log), contexts, details], axis=1)

    def estimates(self, level: float = 0.9) -> pd.DataFrame:
        """Each person's hidden parameters with intervals, from the last fit and their answers."""
        fitted, people = self.model, self._cohort(None)
        with database.reading(self.path) as connection:
            log = connection.execute("SELECT * FROM log WHERE answer NOTNULL").fetchall()
        own = _answers(fitted.encoding, log, list(people)) if log else None
        contexts = stored.encode(fitted.encoding, list(people.values()))
        key, numbers = jax.random.key(self._seed), np.arange(len(people))
        values, *_ = predictions.assess(fitted, key, contexts, numbers, own, None, level)
        return pd.DataFrame({self._person: list(people)}).join(values.reset_index(drop=True))

    def _propose(
        self, people: dict[str, str], candidates: Candidates, count: int, rule: str, repeat: bool
    ) -> list[Any]:
        """Chooses without the lock, and again if someone else asked these people meanwhile."""
        if not len(candidates.designs):
            raise ValueError("this study has no questions of its own: give some")
        method, together, keys = (
            rules.get_rule(rule),
            rules.is_joint(rule),
            stored.dumps(list(people)),
        )
        tally = f"SELECT count(*) FROM asks WHERE {_AMONG}"
        next_period = "SELECT ifnull((SELECT period FROM asks ORDER BY ask DESC), 0) + 1"
        while True:
            with database.reading(self.path) as connection:
                fit = connection.execute(_LATEST_FIT).fetchone()["fit"]
                (period,) = connection.execute(next_period).fetchone()
                (asked,) = connection.execute(tally, [keys]).fetchone()
                query = (
                    f"SELECT * FROM log WHERE {'? NOTNULL' if together else _AMONG} ORDER BY ask"
                )
                cohort = proposing.Cohort(people, connection.execute(query, [keys]).fetchall())
            arguments = self._key(_PROPOSE, period), self._load(fit), method, cohort, candidates
            picks = list(proposing.pick(*arguments, count, repeat=repeat, together=together))
            with database.writing(self.path) as connection:
                if connection.execute(tally, [keys]).fetchone()[0] != asked:
                    continue
                (period,) = connection.execute(next_period).fetchone()
                connection.executemany(
                    "INSERT INTO people VALUES (?, ?) ON CONFLICT DO UPDATE SET context = ?2",
                    people.items(),
                )
                return [
                    connection.execute(
                        """INSERT INTO asks (period, person, context, question, identity, design,
                        cells, rule, fit, score) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)
                        RETURNING *, NULL AS answer""",
                        (
                            period,
                            person,
                            people[person],
                            *candidates.row(place)[1:],
                            rule,
                            fit,
                            score,
                        ),
                    ).fetchall()[0]
                    for person, place, score in picks
                ]

    def _cohort(self, people: Source | None) -> dict[str, str]:
        """Each person's context: from the table if it has any, or else as stored."""
        spec = self._form.spec
        table = None if people is None else choices.read_table(spec, people, "people")
        if table is not None and (not spec.context or any(name in table for name in spec.context)):
            with database.reading(self.path) as connection:
                fit = connection.execute(_LATEST_FIT).fetchone()["fit"]
            return stored.people_of(spec, self._load(fit).encoding, table)
        with database.reading(self.path) as connection:
            if table is None:
                known = dict(connection.execute("SELECT * FROM people ORDER BY rowid"))
            else:
                keys = list(table[self._person].identifiers())
                known = dict(
                    connection.execute(f"SELECT * FROM people WHERE {_AMONG}", [stored.dumps(keys)])
                )
                table[self._person].require(
                    np.array([key in known for key in keys]), "is new, so give their context too"
                )
                known = {key: known[key] for key in keys}
        if not known:
            raise ValueError("this study has no people yet: give some")
        return known

    @functools.cached_property
    def _candidates(self) -> Candidates:
        with database.reading(self.path) as connection:
            rows = connection.execute("SELECT * FROM questions ORDER BY rowid")
            return Candidates.of(list(map(tuple, rows)))

    def _load_fit(self, number: int) -> FittedModel:
        with database.reading(self.path) as connection:
            (content,) = connection.execute(
                "SELECT model FROM fits WHERE fit = ?", [number]
            ).fetchone()
        name = f"fit {number} of {self.path}"
        return from_arrays(files.unpack_arrays(io.BytesIO(content), name), name)

    def _key(self, purpose: int, number: int) -> Key:
        return jax.random.fold_in(jax.random.key(self._seed), 2 * number + purpose)

    def _shown(self, ask: Any) -> dict[str, Any]:
        spec, options, answer = self._form.spec, self._form.options, ask["answer"]
        if options and answer is not None:
            answer = options[int(answer)].labels[0]
        keys = {"ask": ask["ask"], self._person: ask["person"], spec.question: ask["question"]}
        cells = stored.loads([ask["cells"]])[0]
        return (
            keys
            | {k: v for k, v in cells.items() if header_of(k) not in _OWN_COLUMNS}
            | {str(spec.answer): answer}
        )

    def _frame(self, asks: Sequence[Any]) -> pd.DataFrame:
        spec = self._form.spec
        keys, frame = ["ask", spec.person, spec.question], pd.DataFrame(map(self._shown, asks))
        middle = [name for name in frame if name not in (*keys, spec.answer)]
        return frame.reindex(columns=[*keys, *middle, spec.answer])


def _read_candidates(form: Format, questions: Source) -> Candidates:
    candidates = Candidates.read(form, questions)
    if pd.Series(candidates.person).value_counts(dropna=False).max() > MAX_CANDIDATES:
        raise ValueError(f"there are more than {MAX_CANDIDATES:,} candidates, which is the limit")
    return candidates


def _answers(
    covariates: encoding.Encoding, log: Sequence[Any], people: Sequence[str] = ()
) -> Answers:
    """Answered rows of the log, whose people are numbered from those given."""
    numbers, _ = pd.factorize(np.array([*people, *(row["person"] for row in log)], object))
    contexts = stored.encode(covariates, [row["context"] for row in log])
    designs = np.array(stored.loads(row["design"] for row in log))
    return Answers(
        numbers[len(people) :], contexts, designs, np.array([row["answer"] for row in log])
    )


def _add_fit(
    connection: sqlite3.Connection, fitted: FittedModel, last: int, answers: int, reliable: bool
) -> None:
    connection.execute(
        "INSERT INTO fits (last_answer, answers, reliable, model) VALUES (?, ?, ?, ?)",
        (last, answers, reliable, fitted.to_bytes()),
    )
