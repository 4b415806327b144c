"""A study's queries. Each takes a connection whose transaction is the caller's.

Those that choosing one question needs use an index, and cost the same in a study of any size.
"""

import datetime
from collections.abc import Iterable, Mapping
from sqlite3 import Connection
from typing import NamedTuple

from iidlp.study.live.storage import schema

OWN_COLUMNS = ("ask", "period", "rule", "fit", "score", "asked_at", "answered_at")
"""What a study adds to the user's columns in an export."""
EXCLUDED = "excluded_from_fits"
"""And what it adds to one that has the people who are excluded."""


class Settings(NamedTuple):
    """What is fixed when a study is made."""

    rule: str
    seed: int
    pilot: bool  # whether fit 1 is a pilot's
    identity: str  # shared only with copies of the file
    prefix: str  # of its asks' ids


class Question(NamedTuple):
    """A candidate."""

    person: str | None  # None if it is for everyone
    question: str  # its name
    design: str  # JSON: the V numbers that the model sees
    cells: str  # JSON: what its row held, to show and to export


class Ask(NamedTuple):
    """A question put to a person, with its latest answer: a row of the view `log`."""

    number: int | None = None  # its place in the log from 1, once it is stored
    id: str = ""
    period: int = 0
    person: str = ""
    context: str = "{}"  # JSON: the person's covariates at the time
    question: str = ""  # This and the next two are as in `Question`.
    design: str = "[]"
    cells: str = "{}"
    rule: str = ""
    fit: int | None = None
    score: float | None = None
    asked_at: str | None = None
    in_pilot: bool = False  # whether the study's pilot was fitted to the answer
    skipped: bool = False  # whether the person declined to answer
    answer: float | None = None  # the option's place from 0, or the number
    answered_at: str | None = None
    answer_cells: str = "{}"  # JSON: the other columns that came with the answer

    @property
    def is_open(self) -> bool:
        """Whether an answer is still expected."""
        return self.answer is None and not self.skipped


class FitRecord(NamedTuple):
    """A stored fit, without its model."""

    fit: int
    last_answer: int  # the number of the latest answer that it has seen
    answers: int
    reliable: bool
    effort: int  # 0 for a fit that format 1 stored
    digest: str


class Counts(NamedTuple):
    """The size of a study."""

    periods: int
    people: int
    asked: int
    answered: int
    pending: int
    answers_in_pilot: int
    excluded: int


_ASK_COLUMNS = Ask._fields.index("answer")  # The fields before this one are the table `asks`.
_RECENT_FITS = 2  # that passed, and as many that failed
_INCLUDED = "person NOT IN (SELECT person FROM exclusions)"
_FITS = f"SELECT {', '.join(FitRecord._fields)} FROM fits"


def now() -> str:
    """The time in UTC, as it is stored."""
    return datetime.datetime.now(datetime.UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def start(connection: Connection, settings: Settings, questions: Iterable[Question]) -> None:
    """Stores the settings and the default candidates."""
    connection.execute("INSERT INTO study VALUES (?, ?, ?, ?, ?)", settings)
    connection.executemany("INSERT INTO questions VALUES (?, ?, ?, ?)", questions)


def settings(connection: Connection) -> Settings:
    """The study's settings."""
    return Settings(*connection.execute("SELECT * FROM study").fetchone())


def questions(connection: Connection) -> list[Question]:
    """The default candidates."""
    return [Question(*row) for row in connection.execute("SELECT * FROM questions ORDER BY rowid")]


def enrol(connection: Connection, contexts: Mapping[str, str]) -> None:
    """Adds people, or updates their contexts."""
    connection.executemany("INSERT OR IGNORE INTO people VALUES (?, ?)", contexts.items())
    updates = ((context, person) for person, context in contexts.items())
    connection.executemany("UPDATE people SET context = ? WHERE person = ?", updates)


def everyone(connection: Connection) -> dict[str, str]:
    """Each person's latest context, in the order of their arrival."""
    return dict(connection.execute("SELECT * FROM people ORDER BY rowid"))


def included(connection: Connection) -> dict[str, str]:
    """The same for those who are not excluded."""
    return dict(connection.execute(f"SELECT * FROM people WHERE {_INCLUDED} ORDER BY rowid"))


def excluded(connection: Connection) -> set[str]:
    """The people whose answers are left out of fits."""
    return {person for (person,) in connection.execute("SELECT person FROM exclusions")}


def set_excluded(connection: Connection, person: str, wanted: bool) -> None:
    """Excludes a person, or takes them back.

    Their answers are stored again, so that `last_answer` rises and the latest fit is out of date.
    """
    if wanted:
        query, values = "INSERT OR IGNORE INTO exclusions VALUES (?, ?)", [person, now()]
    else:
        query, values = "DELETE FROM exclusions WHERE person = ?", [person]
    if connection.execute(query, values).rowcount:
        add_answers(connection, _asks(connection, "person = ? AND answer NOTNULL", person))


def people(connection: Connection, among: Iterable[str]) -> dict[str, str]:
    """The latest context of each of these people who is known."""
    query = "SELECT * FROM people WHERE person = ?"
    return dict(row for person in among for row in connection.execute(query, [person]))


def log(connection: Connection) -> list[Ask]:
    """Every ask, in order."""
    return _asks(connection, "1")


def asks_of(connection: Connection, person: str) -> list[Ask]:
    """One person's asks, in order."""
    return _asks(connection, "person = ?", person)


def asks_with_id(connection: Connection, id: str) -> list[Ask]:
    """The ask that has this id, or none."""
    return _asks(connection, "id = ?", id)


def answered(connection: Connection) -> list[Ask]:
    """The asks that have an answer, but for those of people who are excluded."""
    return _asks(connection, f"answer NOTNULL AND {_INCLUDED}")


def open_since(connection: Connection, number: int) -> list[Ask]:
    """The open asks after the one with this number."""
    return _asks(connection, "ask > ? AND answer ISNULL AND NOT skipped", number)


def sample_answered(connection: Connection, most: int) -> list[Ask]:
    """At most so many answered asks, spread evenly over the study."""
    (last,) = connection.execute("SELECT ifnull(max(number), 0) FROM answers").fetchone()
    numbers = sorted({1 + place * last // most for place in range(most)})
    among = f"SELECT ask FROM answers WHERE number IN ({', '.join(map(str, numbers))})"
    return _asks(connection, f"ask IN ({among}) AND answer NOTNULL AND {_INCLUDED}")


def last_ask(connection: Connection) -> int:
    """Its number, or zero."""
    return int(connection.execute("SELECT ifnull(max(ask), 0) FROM asks").fetchone()[0])


def last_period(connection: Connection) -> int:
    """The latest period, or zero."""
    return int(connection.execute("SELECT ifnull(max(period), 0) FROM asks").fetchone()[0])


def asked_since(connection: Connection, number: int) -> set[str]:
    """The people of later asks."""
    rows = connection.execute("SELECT person FROM asks WHERE ask > ?", [number])
    return {person for (person,) in rows}


def add_ask(connection: Connection, ask: Ask) -> Ask:
    """Stores an ask without its answer, and returns it with its number."""
    query = f"INSERT INTO asks VALUES ({', '.join('?' * _ASK_COLUMNS)})"
    return ask._replace(number=connection.execute(query, ask[:_ASK_COLUMNS]).lastrowid)


def add_answers(connection: Connection, asks: Iterable[Ask]) -> None:
    """Stores the answers of stored asks, after any that they had."""
    connection.executemany(
        "INSERT INTO answers (ask, answer, answered_at, answer_cells) VALUES (?, ?, ?, ?)",
        ((ask.number, *ask[_ASK_COLUMNS:]) for ask in asks),
    )


def skip(connection: Connection, asks: Iterable[Ask]) -> None:
    """Marks asks as declined."""
    numbers = ([ask.number] for ask in asks)
    connection.executemany("UPDATE asks SET skipped = 1 WHERE ask = ?", numbers)


def last_answer(connection: Connection) -> int:
    """A number that rises with every change to the answers that the population is fitted to."""
    query = """SELECT number FROM answers CROSS JOIN asks USING (ask)
        WHERE answer NOTNULL AND NOT in_pilot ORDER BY number DESC LIMIT 1"""
    return max((number for (number,) in connection.execute(query)), default=0)


def answer_numbered(connection: Connection, number: int) -> list[tuple[str, float]]:
    """Its ask's id and its value, or nothing if the study has no such answer."""
    query = "SELECT id, answer FROM answers JOIN asks USING (ask) WHERE number = ?"
    return connection.execute(query, [number]).fetchall()


def first_fit(connection: Connection) -> FitRecord:
    """The prior, or the pilot."""
    return FitRecord(*connection.execute(f"{_FITS} WHERE fit = 1").fetchone())


def latest_fit(connection: Connection) -> FitRecord:
    """The fit that has seen the most. Of several, one that passed, or else the most thorough."""
    query = f"""{_FITS} WHERE last_answer = (SELECT max(last_answer) FROM fits)
        ORDER BY reliable DESC, CASE WHEN reliable THEN 0 ELSE effort END DESC, fit LIMIT 1"""
    return FitRecord(*connection.execute(query).fetchone())


def fit_in_use(connection: Connection) -> FitRecord:
    """The reliable fit that has seen the most, or else the first."""
    query = f"{_FITS} WHERE reliable = 1 ORDER BY last_answer DESC, fit LIMIT 1"
    row = connection.execute(query).fetchone()
    return FitRecord(*row) if row else first_fit(connection)


def model(connection: Connection, fit: FitRecord) -> bytes | None:
    """A fit's saved model, or None if the file no longer has that fit."""
    query = "SELECT model FROM fits WHERE fit = ? AND digest = ?"
    return next((saved for (saved,) in connection.execute(query, (fit.fit, fit.digest))), None)


def add_fit(
    connection: Connection, saved: bytes, last: int, answers: int, reliable: bool, effort: int
) -> None:
    """Stores a fit to so many `answers`, the latest of which has the number `last`.

    A model takes up to megabytes. So older ones are dropped, but for those whose number is a power
    of two, those of format 1, and the few that another process may be about to read.
    """
    values = last, answers, reliable, effort, now(), schema.digest_of(saved), saved
    connection.execute("INSERT INTO fits VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)", values)
    recent = f"""SELECT fit FROM fits WHERE reliable = ?
        ORDER BY last_answer DESC, effort DESC LIMIT {_RECENT_FITS}"""
    connection.execute(
        f"""UPDATE fits SET model = NULL WHERE model NOTNULL AND effort AND fit & (fit - 1)
        AND fit NOT IN ({recent}) AND fit NOT IN ({recent}) AND fit NOT IN (?, ?)""",
        (True, False, fit_in_use(connection).fit, latest_fit(connection).fit),
    )


def state(connection: Connection, rule: str) -> bytes | None:
    """A rule's own state, if it has stored one."""
    rows = connection.execute("SELECT state FROM policies WHERE rule = ?", [rule])
    return next((saved for (saved,) in rows), None)


def set_state(connection: Connection, rule: str, saved: bytes) -> None:
    """Replaces a rule's own state."""
    connection.execute("INSERT OR REPLACE INTO policies VALUES (?, ?)", (rule, saved))


def counts(connection: Connection) -> Counts:
    """Counts the whole log."""
    query = """SELECT ifnull(max(period), 0), (SELECT count(*) FROM people), count(*),
        count(answer), total(answer ISNULL AND NOT skipped), total(in_pilot),
        (SELECT count(*) FROM exclusions) FROM log"""
    return Counts(*map(int, connection.execute(query).fetchone()))


def _asks(connection: Connection, condition: str, *values: str | int) -> list[Ask]:
    rows = connection.execute(f"SELECT * FROM log WHERE {condition} ORDER BY ask", values)
    return [Ask(*row) for row in rows]
