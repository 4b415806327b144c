"""A study's queries. Each takes a connection whose transaction is the caller's."""

from collections.abc import Iterable, Mapping, Sequence
from sqlite3 import Connection, Row
from typing import Any

from iidlp.study import stored
from iidlp.study.stored import Candidates

OWN_COLUMNS = ("ask", "period", "rule", "fit", "score", "asked_at", "answered_at")
_AMONG = "person IN (SELECT value FROM json_each(?))"


def start(connection: Connection, rule: str, seed: int, pilot: bool, questions: Candidates) -> None:
    """Stores the settings and the default candidates."""
    connection.execute("INSERT INTO study VALUES (?, ?, ?)", (rule, seed, pilot))
    rows = map(questions.row, range(len(questions.designs)))
    connection.executemany("INSERT INTO questions VALUES (?, ?, ?, ?, ?)", rows)


def settings(connection: Connection) -> Row:
    """The rule, the seed and whether there is a pilot."""
    return connection.execute("SELECT * FROM study").fetchone()


def candidates(connection: Connection) -> Candidates:
    """The default candidates."""
    rows = connection.execute("SELECT * FROM questions ORDER BY rowid")
    return Candidates.of(list(map(tuple, rows)))


def enrol(connection: Connection, contexts: Mapping[str, str]) -> None:
    """Adds people, or updates their contexts."""
    connection.executemany(
        "INSERT INTO people VALUES (?, ?) ON CONFLICT DO UPDATE SET context = excluded.context",
        contexts.items(),
    )


def people(connection: Connection, among: Iterable[str] | None = None) -> dict[str, str]:
    """Each person's latest context, in the order of their arrival."""
    return dict(_select(connection, "people", among, "rowid"))  # type: ignore[arg-type]


def log(connection: Connection, among: Iterable[str] | None = None) -> list[Row]:
    """The asks in order, each with its answer or None."""
    return _select(connection, "log", among, "ask")


def answered(connection: Connection) -> list[Row]:
    """The asks that have an answer."""
    return connection.execute("SELECT * FROM log WHERE answer NOTNULL ORDER BY ask").fetchall()


def last_ask(connection: Connection) -> tuple[int, int]:
    """Its number and its period, or zeros."""
    return connection.execute("SELECT ask, period FROM asks ORDER BY ask DESC").fetchone() or (0, 0)


def asked_since(connection: Connection, ask: int) -> set[str]:
    """The people of later asks."""
    return {row[0] for row in connection.execute("SELECT person FROM asks WHERE ask > ?", [ask])}


def add_ask(connection: Connection, values: Sequence[Any]) -> Row:
    """Stores one ask and returns its row of the log."""
    return connection.execute(
        """INSERT INTO asks (period, person, context, question, identity, design, cells, rule, fit,
        score) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?) RETURNING *, NULL AS answer""",
        values,
    ).fetchall()[0]


def last_answer(connection: Connection) -> int:
    """Its number, which rises with every change to the answers."""
    return connection.execute("SELECT ifnull(max(number), 0) FROM answers").fetchone()[0]


def latest_fit(connection: Connection) -> Row:
    """The fit that has seen the most, without its model."""
    query = "SELECT fit, last_answer, answers, reliable FROM fits ORDER BY last_answer DESC, fit"
    return connection.execute(query).fetchone()


def model(connection: Connection, fit: int) -> bytes:
    """A fit's saved model."""
    return connection.execute("SELECT model FROM fits WHERE fit = ?", [fit]).fetchone()[0]


def add_fit(connection: Connection, saved: bytes, last: int, answers: int, reliable: bool) -> None:
    """Stores a fit to so many `answers`, the latest of which has the number `last`."""
    connection.execute(
        "INSERT INTO fits (last_answer, answers, reliable, model) VALUES (?, ?, ?, ?)",
        (last, answers, reliable, saved),
    )


def counts(connection: Connection) -> Row:
    """Of periods, people, asks and answers."""
    return connection.execute(
        """SELECT ifnull(max(period), 0) periods, (SELECT count(*) FROM people) people,
        count(*) asked, count(answer) answered, count(*) - count(answer) pending FROM log"""
    ).fetchone()


def _select(
    connection: Connection, table: str, among: Iterable[str] | None, order: str
) -> list[Row]:
    if among is None:
        return connection.execute(f"SELECT * FROM {table} ORDER BY {order}").fetchall()
    query = f"SELECT * FROM {table} WHERE {_AMONG} ORDER BY {order}"
    return connection.execute(query, [stored.dumps(list(among))]).fetchall()
