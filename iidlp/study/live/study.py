"""A live study, kept in one SQLite file."""

import functools
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from sqlite3 import Connection

import jax
import pandas as pd

from iidlp.base.hardware import preferring_cpu
from iidlp.host import plugins
from iidlp.inference.predictive import require_level
from iidlp.study import rules
from iidlp.study.data import encoding, keys, layouts
from iidlp.study.data.spec import SpecSource, load_spec
from iidlp.study.data.tables.table_files import Source
from iidlp.study.estimation import predictions, summaries
from iidlp.study.estimation.fitted_model import FittedModel, load_model
from iidlp.study.estimation.verdict import require_reliable
from iidlp.study.live import asking, quality, showing, starting
from iidlp.study.live.fits import Fits
from iidlp.study.live.logbook import Logbook
from iidlp.study.live.proposing import Request
from iidlp.study.live.recording import Recorded
from iidlp.study.live.starting import Sources
from iidlp.study.live.storage import ledger, stored
from iidlp.study.live.storage.cells import Cells
from iidlp.study.live.storage.stored import Candidates
from iidlp.study.live.storage.study_file import StudyFile
from iidlp.study.report import priors
from iidlp.study.report.report import Report, posterior_table


class Study:
    """A live adaptive study: who has been asked what, their answers, and the fits so far.

    Nothing is kept outside the file, so any number of threads and processes may share it, and a
    reopened study goes on as it would have. `Study.create` makes one, and `Study(path)` opens it.

    Args:
        path: The study's file.
        trust: The modules of the study's behaviour and rule, if those are your own `module:name`.
            No other module is imported. `status` needs none, and only proposals need the rule's.

    >>> import tempfile
    >>> import pandas as pd
    >>> spec = {"behaviour": "posted_price", "design": "price", "options": ["buy", "decline"]}
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     live = iidlp.study.Study.create(
    ...         f"{folder}/study.db",
    ...         spec=spec,
    ...         people=pd.DataFrame({"person": ["ann", "bo"]}),
    ...         questions=pd.DataFrame({"price": [5, 10, 20]}),
    ...         rule="random",
    ...     )
    ...     live.record(live.ask("ann") | {"answer": "buy", "seconds": 2.5})
    ...     live.export()[["person", "answer", "seconds"]].values.tolist()
    Recorded(new=1, duplicates=0, replaced=0, blank=0)
    [['ann', 'buy', 2.5]]
    """

    def __init__(self, path: str | Path, *, trust: plugins.Trust = ()) -> None:
        self._file, self._trust = StudyFile(path), trust
        self._fits = Fits(self._file, trust)
        self.path, self.rule = self._file.path, self._file.settings.rule

    @classmethod
    @preferring_cpu()
    def create(
        cls,
        path: str | Path,
        *,
        spec: SpecSource | None = None,
        pilot: FittedModel | str | Path | None = None,
        people: Source | None = None,
        questions: Source | None = None,
        answers: Sources = (),
        new_answers: Sources = (),
        rule: str | None = None,
        seed: int = 0,
        trust: plugins.Trust = (),
        allow_unreliable: bool = False,
    ) -> "Study":
        """Starts a study from a spec's priors or from a pilot's fitted model.

        Args:
            path: The new file.
            spec: The model and its priors. It takes its units from `people` and `questions`, from
                earlier answers, or from its own levels and survey.
            pilot: A fitted model or its file. It is the prior of every later fit.
            people: The first people.
            questions: The candidates of every proposal that is given none. Without any, they are
                made from the attributes' levels, or by a policy that makes its own designs.
            answers: Earlier answers: one or more tables that `fit` reads or `export` wrote. Their
                people join the study, keep their answers and get none of those questions again.
                A pilot is taken to have been fitted to them, so refits leave them out, unless a
                study that started from that pilot collected them.
            new_answers: The same, for answers that the pilot was not fitted to.
            rule: `adaptive`, `population`, `random`, or your own `Policy` or `Method` as
                `module:name`. By default it is `adaptive` for a model with random effects, and
                `population` for one without.
            seed: Of every proposal and fit.
            trust: The module of the behaviour in a pilot's file, if that is your own.
            allow_unreliable: Whether the pilot may be a fit that failed its checks.

        Returns:
            The open study, fitted to any earlier answers.
        """
        if (spec is None) == (pilot is None):
            raise ValueError("a study starts from either a spec or a pilot's fitted model")
        fitted = load_model(pilot, trust=trust) if isinstance(pilot, str | Path) else pilot
        require_reliable(fitted.verdict if fitted else None, allow_unreliable)
        given = fitted.spec if fitted else load_spec(spec or {})
        starting.create(
            Path(path).expanduser(),
            given,
            fitted,
            people=people,
            questions=questions,
            answers=answers,
            new_answers=new_answers,
            rule=rule,
            seed=seed,
        )
        named = list(filter(plugins.is_plugin, [given.behaviour, rule or ""]))
        study = cls(path, trust=named)
        study._fits.refit()
        return study

    @property
    def model(self) -> FittedModel:
        """The fit that chooses questions: the latest that passed its checks."""
        with self._file.reading() as connection:
            in_use = ledger.fit_in_use(connection)
        return self._fits.load(in_use)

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
        """Chooses and stores one period's new questions.

        Args:
            people: This period's people, by default everyone. Those known need only their keys.
            questions: This period's candidates, by default those given to `create`.
            count: Questions per person. Someone with fewer candidates left gets fewer.
            rule: In place of the study's.
            repeat: Whether someone may get a design that they have been asked.
            refit: Whether to `refit` first, if there are new answers.

        Returns:
            A row per question, or per option if the spec's tables have that: its id in `ask`, the
            person, the question's name and columns, and an empty answer column to `record`.
        """
        if count < 1:
            raise ValueError(f"count must be positive, not {count}")
        rules.get_rule(rule := rule or self._own_rule())
        listed = (
            None if questions is None else stored.read_questions(self._fits.table_format, questions)
        )
        candidates = self._candidates if listed is None else Candidates.of(listed)
        cohort = self._cohort(people)
        if refit:
            self._fits.refit()
        self._warn_of_unusual([person for person, context in cohort.items() if context is None])
        asks = asking.ask(self._file, self._fits, cohort, Request(rule, candidates, count, repeat))
        return showing.laid_out(
            self._logbook.layout, showing.proposal(self._fits.table_format, asks)
        )

    def ask(self, person: str | int | Mapping[str, object]) -> Cells | None:
        """One person's current question: their oldest open one, or else a new one.

        It never refits, and it gives the same question until that is answered or skipped.

        Args:
            person: A known key, or a mapping with the key and the context.

        Returns:
            The question as one row, or None if the rule has nothing more to ask them.
        """
        request = Request(self._own_rule(), self._candidates, count=1, repeat=False)
        asks = asking.ask(self._file, self._fits, self._one_person(person), request, reuse=True)
        return showing.shown(self._fits.table_format, asks[0]) if asks else None

    def skip(self, ask: str | int) -> None:
        """Lets `ask` move on from a question that its person declined. A late answer still counts.

        Recording one of the spec's `no_answer` labels does the same.

        Args:
            ask: The question's id.
        """
        with self._file.writing() as connection:
            if not (found := ledger.asks_with_id(connection, str(ask))):
                raise ValueError(f"{ask!r} was not asked in this study")
            ledger.skip(connection, found)

    def record(self, answers: Source | Mapping[str, object], *, replace: bool = False) -> Recorded:
        """Stores answers: all of them, on disk on return, or after an error none.

        Args:
            answers: A table, or one row as a mapping. A row names its question by `ask`, or by
                person and question, and any amounts in it must be those that were shown. Its other
                columns are kept. A blank answer stays open, and a repeated one counts once.
            replace: Whether an answer may differ from an earlier one, which it then replaces.

        Returns:
            How many rows were new, duplicates, replacements and blank.
        """
        return self._logbook.record(answers, replace)

    def refit(self, *, effort: int | None = None) -> FittedModel:
        """Fits the population to every answer so far, unless that has been done.

        A fit that fails its checks is stored with a warning, and questions still come from the last
        one that passed. It is not made again until there are new answers, or more effort.

        Args:
            effort: In place of the spec's, for this fit.

        Returns:
            The latest fit, whose `verdict` says whether it passed.
        """
        self._fits.refit(effort)
        with self._file.reading() as connection:
            latest = ledger.latest_fit(connection)
        return self._fits.load(latest)

    def status(self) -> dict[str, str | int]:
        """The rule, counts of people, questions and answers, the latest fit and the one in use."""
        return self._file.status()

    def export(self, *, excluded: bool = False) -> pd.DataFrame:
        """Every question asked, with its answer, its context and how it was chosen.

        Args:
            excluded: Whether to keep the people who are excluded, with a column that says so.

        Returns:
            A row per question, or per option if the spec's tables have that.
        """
        return self._logbook.export(excluded)

    def respondents(self) -> pd.DataFrame:
        """A row per person, with how far they came and any signs that they took no care."""
        with self._file.reading() as connection:
            in_use = ledger.fit_in_use(connection)
        return quality.respondents(self._file, self._fits.interviewer(in_use))

    def exclude(self, people: str | int | Iterable[str | int], *, undo: bool = False) -> None:
        """Leaves people out of later fits, estimates, proposals and exports. Nothing is deleted.

        Args:
            people: One person's key, or several.
            undo: Whether to take them back instead.
        """
        listed = [people] if isinstance(people, str) or not isinstance(people, Iterable) else people
        self._logbook.exclude(map(str, listed), not undo)

    def estimates(self, level: float = 0.9, *, allow_unreliable: bool = False) -> pd.DataFrame:
        """Each person's parameters given their own answers, after a `refit`.

        Args:
            level: The probability that a credible interval holds.
            allow_unreliable: Whether to give them even if that fit failed its checks.

        Returns:
            A row per person, with each parameter's posterior median and interval.
        """
        require_level(level)
        require_reliable((fitted := self.refit()).verdict, allow_unreliable)
        _, estimate = self._respondents(fitted, level)
        return estimate()

    @preferring_cpu()
    def report(self, level: float = 0.9, *, allow_unreliable: bool = False) -> Report:
        """What the answers say of the population of this study's people, after a `refit`.

        Args:
            level: The probability that a credible interval holds.
            allow_unreliable: Whether the report gives estimates even if that fit failed its checks.

        Returns:
            The same report as `fit` gives, without a test on held-out people.
        """
        require_level(level)
        fitted = self.refit()
        people, estimate = self._respondents(fitted, level)
        contexts = stored.encode(fitted.encoding, people)
        summary = summaries.summarise(fitted, contexts)
        if self._file.settings.pilot:
            pilot = self._fits.load(self._file.first)
            prior = priors.intervals(pilot, stored.encode(pilot.encoding, people), summary)
        else:
            prior = priors.intervals(priors.drawn(fitted), contexts, summary)
        facts = {**self.status(), **(fitted.verdict.facts() if fitted.verdict else {})}
        table = posterior_table(summary, level, prior)
        return Report(fitted, facts, level, allow_unreliable, summary, table, estimate)

    def _respondents(
        self, fitted: FittedModel, level: float
    ) -> tuple[list[str], Callable[[], pd.DataFrame]]:
        """Everyone's stored context, and a function that estimates their parameters as of now."""
        with self._file.snapshot() as connection:
            answered, people = ledger.answered(connection), _everyone(connection)

        @preferring_cpu()
        def estimate() -> pd.DataFrame:
            own = stored.answers_of(fitted.encoding, answered, list(people)) if answered else None
            contexts = stored.encode(fitted.encoding, list(people.values()))
            key = jax.random.key(self._file.settings.seed)
            values = predictions.estimate(key, fitted, contexts, own, level)
            frame = pd.DataFrame({fitted.spec.person: list(people)}).join(values)
            return keys.separated(fitted.spec.joined, frame)

        return list(people.values()), estimate

    def _one_person(self, person: str | int | Mapping[str, object]) -> Mapping[str, str | None]:
        if isinstance(person, Mapping):
            return self._cohort(pd.DataFrame([dict(person)]))
        with self._file.reading() as connection:
            known = ledger.people(connection, [str(person)])
        return dict.fromkeys(known) or self._one_person(
            {str(self._fits.table_format.spec.person): person}
        )

    def _cohort(self, people: Source | None) -> Mapping[str, str | None]:
        """Each person's context from the table, or None where the stored one stands."""
        spec = self._fits.table_format.spec
        if people is None:
            with self._file.reading() as connection:
                return dict.fromkeys(_everyone(connection))
        table = layouts.read_table(spec, people, "people")
        if not spec.context or any(name in table for name in spec.context):
            return stored.people_of(spec, self.model.encoding, table)
        column = table[str(spec.person)]
        with self._file.reading() as connection:
            known = ledger.people(connection, column.identifiers())
        column.require(column.identifiers().isin(list(known)), "is new, so give their context too")
        return dict.fromkeys(known)

    def _warn_of_unusual(self, people: list[str]) -> None:
        """Encoding a table warns of contexts that lie beyond what the model was fitted to."""
        with self._file.reading() as connection:
            contexts = list(ledger.people(connection, people).values())
        if contexts:
            encoding.encode(self.model.encoding, stored.context_table(contexts))

    def _own_rule(self) -> str:
        plugins.require_trusted(self.rule, self._trust, str(self.path))
        return self.rule

    @functools.cached_property
    def _logbook(self) -> Logbook:
        return Logbook.of(self._file, self._trust)

    @functools.cached_property
    def _candidates(self) -> Candidates:
        with self._file.reading() as connection:
            return Candidates.of(ledger.questions(connection))


def _everyone(connection: Connection) -> dict[str, str]:
    if not (everyone := ledger.included(connection)):
        raise ValueError("this study has no people yet: give some")
    return everyone
