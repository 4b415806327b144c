"""What respondents do: enrol, get a question and answer it, from any thread."""

import base64
import collections
import dataclasses
import hashlib
import secrets
import time
import urllib.parse
from pathlib import Path
from sqlite3 import Connection

import numpy as np
import pandas as pd

from iidlp.base.hardware import preferring_cpu
from iidlp.host import plugins
from iidlp.study import ids
from iidlp.study.data.spec import Spec
from iidlp.study.data.tables import table_files
from iidlp.study.data.tables.columns import header_of, identifier_of, label_of
from iidlp.study.estimation.interviewer import LEAST_ROWS
from iidlp.study.live import asking, interviewing, proposing
from iidlp.study.live.earlier_answers import UNNAMED
from iidlp.study.live.fits import PROPOSE, Fits
from iidlp.study.live.proposing import Cohort, Request
from iidlp.study.live.storage import ledger, respondents, stored
from iidlp.study.live.storage.cells import dumps, loads
from iidlp.study.live.storage.ledger import Ask, FitRecord
from iidlp.study.live.storage.respondents import Respondent
from iidlp.study.live.storage.shared_file import SharedFile
from iidlp.study.live.storage.stored import Candidates
from iidlp.study.serve import covariates, ending, messages, wording
from iidlp.study.serve.display import Display
from iidlp.study.serve.messages import RefusalError

_LINK_KEYS = ["PROLIFIC_PID", "workerId", "participant", "person", "id"]
_TIMED = 50_000  # open questions, whose time on the screen the server remembers


class Fieldwork:
    """One study in the field. Nothing that a restart would lose matters to it.

    Args:
        path: The study's file.
        spec: A new wording, which is stored.
        trust: As for `Study`.
        invited_only: Whether only the researcher may add respondents.
        most_respondents: How many there may be, if that is limited.

    Attributes:
        fit: The fit that chooses questions. `adopt` changes it, from one thread.
    """

    def __init__(
        self,
        path: str | Path,
        *,
        spec: Spec | None = None,
        trust: plugins.Trust = (),
        invited_only: bool = False,
        most_respondents: int | None = None,
    ) -> None:
        self.file = SharedFile(path)
        plugins.require_trusted(self.file.settings.rule, trust, str(self.file.path))
        self.fits = Fits(self.file, trust)
        first, self._format = self.fits.load(self.file.first), self.fits.table_format
        worded = wording.in_force(self.file, first.spec, spec)
        self.survey, self._stop_sd = worded.survey, ending.limits(worded.survey, first)
        self._display = Display(dataclasses.replace(self._format, spec=worded))
        self._fields = covariates.fields(self.survey, first.encoding)
        self._invited_only, self._most = invited_only, most_respondents
        self._shown_at: collections.OrderedDict[str, float] = collections.OrderedDict()
        with self.file.reading() as connection:
            candidates, self.fit = (
                Candidates.of(ledger.questions(connection)),
                ledger.fit_in_use(connection),
            )
        self._request = Request(self.file.settings.rule, candidates, count=1, repeat=False)
        own = [name for row in loads(one.cells for one in candidates.questions) for name in row]
        self._taken = set(map(header_of, {*own, *worded.columns()}))
        self._rehearse(self.fit)
        if spec:
            wording.keep(self.file, worded)

    def adopt(self) -> None:
        """Moves to the latest fit that passed, once it can choose a question without compiling."""
        with self.file.reading() as connection:
            fit = ledger.fit_in_use(connection)
        if fit != self.fit:
            self._rehearse(fit)
            self.fit = fit

    def welcome(self) -> messages.Welcome:
        """What a page needs before anyone has enrolled. It holds no completion code."""
        survey = self.survey
        return messages.Welcome(
            study=ids.short_name(self.file.settings.identity),
            title=survey.title,
            intro=survey.intro,
            language=survey.language,
            link_keys=[survey.link_key] if survey.link_key else _LINK_KEYS,
            link_key_needed=survey.link_key is not None,
            invited_only=self._invited_only,
            context=self._fields,
            words=self._display.words,
        )

    def enrol(self, given: messages.Enrolment) -> str:
        """A token for someone who has none and has given no answers."""
        if self._invited_only:
            raise RefusalError(403, "this study takes only those who have a link of their own")
        person, token = _key(given.person), secrets.token_urlsafe(32)
        if given.nonce:
            seed = dumps([self.file.settings.identity, person, given.nonce]).encode()
            token = base64.urlsafe_b64encode(hashlib.sha256(seed).digest()).decode().rstrip("=")
        with self.file.writing() as connection:
            known = respondents.named(connection, person)
            if known and known.token == _digest(token):
                return token
            if known or any(not ask.is_open for ask in ledger.asks_of(connection, person)):
                raise RefusalError(
                    409, "this person has begun already: ask the researcher for a link"
                )
            self._add(connection, person, token)
            self._start(connection, person, given.context)
        return token

    def invite(self, given: messages.Invitation) -> str:
        """A token for anyone. It takes the place of any that they had."""
        person, token = _key(given.person), secrets.token_urlsafe(32)
        with self.file.writing() as connection:
            if respondents.named(connection, person):
                respondents.set_token(connection, person, _digest(token))
            else:
                self._add(connection, person, token)
            if given.context:
                self._meet(connection, person, given.context)
        return token

    def start(self, token: str, given: messages.Start) -> None:
        """Enrols someone who has a link of their own, unless that has been done."""
        with self.file.writing() as connection:
            if not (respondent := _respondent(connection, token)).enrolled_at:
                self._start(connection, respondent.person, given.context)

    @preferring_cpu()
    def question(self, token: str) -> messages.Question | messages.Done:
        """The respondent's open question, a new one, or their end."""
        with self.file.writing() as connection:
            if not (respondent := _respondent(connection, token)).enrolled_at:
                self._start(connection, respondent.person, {})
                respondent = _respondent(connection, token)
            asks = ledger.asks_of(connection, person := respondent.person)
        closed, fit = sum(not ask.is_open for ask in asks) - respondent.earlier, self.fit
        if respondent.finished_at or closed >= self.survey.questions:
            return self._finish(respondent)
        if not (waiting := [ask for ask in asks if ask.is_open]):
            if (
                self._stop_sd
                and closed >= self.survey.least_questions
                and self._is_known(fit, asks)
            ):
                return self._finish(respondent)
            given = self.file, self.fits, {person: None}, self._request
            if not (waiting := asking.ask(*given, reuse=True, using=fit)):
                return self._finish(respondent)
        self._shown_at.setdefault(waiting[0].id, time.monotonic())
        if len(self._shown_at) > _TIMED:
            self._shown_at.popitem(last=False)
        return self._display.question(waiting[0], closed + 1)

    def answer(self, token: str, given: messages.Answer) -> bool:
        """Stores an answer, and says whether it was new. A first answer is never replaced."""
        with self.file.writing() as connection:
            person = _respondent(connection, token).person
            found = ledger.asks_with_id(connection, str(given.ask))
            if not found or (ask := found[0]).person != person:
                raise RefusalError(404, "this respondent was not asked that")
            answer = self._read(ask, given.answer)
            if ask.answer is not None or (ask.skipped and answer is None):
                if answer != ask.answer:
                    raise RefusalError(409, "that question has another answer already")
                return False
            if answer is None:
                ledger.skip(connection, [ask])
            else:
                noted = self._circumstances(ask, answer, given).items()
                cells = dumps({n + "_of_answer" * (n in self._taken): cell for n, cell in noted})
                ledger.add_answers(
                    connection,
                    [ask._replace(answer=answer, answered_at=ledger.now(), answer_cells=cells)],
                )
        self._shown_at.pop(ask.id, None)
        return True

    def _add(self, connection: Connection, person: str, token: str) -> None:
        if self._most is not None and respondents.count(connection) >= self._most:
            raise RefusalError(403, f"the study is full, at {self._most:,} respondents")
        respondents.add(connection, Respondent(person, _digest(token)))

    def _meet(self, connection: Connection, person: str, context: messages.Context) -> None:
        """Someone whom the study knows keeps their context."""
        if not ledger.people(connection, [person]):
            cells = covariates.stored_context(self.survey, self._fields, context)
            ledger.enrol(connection, {person: cells})

    def _start(self, connection: Connection, person: str, context: messages.Context) -> None:
        self._meet(connection, person, context)
        earlier = sum(not ask.is_open for ask in ledger.asks_of(connection, person))
        respondents.start(connection, person, earlier, ledger.now())

    def _finish(self, respondent: Respondent) -> messages.Done:
        own = ids.completion_code(self.file.settings.identity, respondent.token)
        code, redirect = respondent.code or self.survey.completion_code or own, self.survey.redirect
        if not respondent.finished_at:
            with self.file.writing() as connection:
                respondents.finish(connection, respondent.person, ledger.now(), code)
        for name, value in {"{person}": respondent.person, "{code}": code}.items():
            redirect = redirect and redirect.replace(name, urllib.parse.quote(value, safe=""))
        return messages.Done(text=self.survey.thanks, code=code, redirect=redirect)

    def _is_known(self, fit: FitRecord, asks: list[Ask]) -> bool:
        interviewer = self.fits.interviewer(fit)
        person = interviewing.person_of(interviewer, asks[-1].context, asks)
        return ending.is_known(interviewer, person, self._stop_sd)

    def _read(self, ask: Ask, given: messages.Value) -> float | None:
        """An option's place or a number, or None for one of the spec's `no_answer` labels."""
        spec = self._format.spec
        if label_of(given) in map(label_of, spec.no_answer):
            return None
        if self._format.options:
            return float(self._place(self._display.order(ask), given))
        try:
            table = table_files.read(pd.DataFrame({"answer": [given]}), "the answer", [], ".")
            (number,) = self._format.answers(table["answer"], np.array(loads([ask.design])))
        except ValueError:
            number = np.nan
        if np.isnan(number):
            raise RefusalError(422, "the answer must be a number that this question allows")
        return float(number)

    def _place(self, offered: list[int], label: messages.Value) -> int:
        options = self._format.options
        for place in offered:
            if label_of(label) in options[place].labels:
                return place
        listed = ", ".join(options[place].labels[0] for place in offered)
        raise RefusalError(422, f"{label!r} is not among the options on offer ({listed})")

    def _circumstances(self, ask: Ask, answer: float, given: messages.Answer) -> dict[str, str]:
        """The response time, the order of the options, and where the chosen one stood."""
        cells, seconds = {}, given.seconds
        if seconds is None and (shown_at := self._shown_at.get(ask.id)):
            seconds = time.monotonic() - shown_at
        if seconds is not None:
            cells["seconds"] = f"{seconds:.3f}"
        if not self._format.attributes:
            return cells
        order = served = self._display.order(ask)
        if given.order is not None:
            order = [self._place(served, label) for label in given.order]
            if sorted(order) != sorted(served):
                raise RefusalError(422, "order must list each option on offer once")
        cells["order"] = "|".join(self._format.options[place].labels[0] for place in order)
        if self._display.shuffles:
            cells["position"] = str(order.index(int(answer)) + 1)
        return cells

    @preferring_cpu()
    def _rehearse(self, fit: FitRecord) -> None:
        """Chooses questions for nobody, with each size of history that a respondent may reach."""
        interviewer, offers = self.fits.interviewer(fit), self._request.candidates.offers
        blank = {field.name: None if field.numeric else "" for field in self._fields}
        person, context = next(iter(offers), None) or UNNAMED, dumps(blank)
        design, count = stored.design_texts(self._format.blank(1))[0], 1
        while count <= self.survey.questions:
            asks = [Ask(person=person, context=context, design=design, answer=0.0)] * count
            cohort, key = Cohort({person: context}, {person: asks}, 0), self.fits.key(PROPOSE, 0)
            proposing.propose(key, interviewer, self._format, cohort, self._request)
            if self._stop_sd:
                self._is_known(fit, asks)
            count = max(2 * count - 1, LEAST_ROWS + 1)


def _key(given: str | int) -> str:
    """A person's key as a table would give it, so that an export reads back."""
    key = identifier_of(given)
    if not key or not key.isprintable() or key.startswith((UNNAMED, "{{%", "${")):
        raise RefusalError(
            422, "person must be an id, not empty text or a survey tool's placeholder"
        )
    return key


def _digest(token: str) -> str:
    return hashlib.sha256(token.encode()).hexdigest()


def _respondent(connection: Connection, token: str) -> Respondent:
    if (found := respondents.with_token(connection, _digest(token))) is None:
        raise RefusalError(404, "no respondent has this token")
    return found
