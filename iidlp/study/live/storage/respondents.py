"""The queries about those who answer through a server."""

from sqlite3 import Connection
from typing import NamedTuple


class Respondent(NamedTuple):
    """A person who has enrolled."""

    person: str
    token: str  # its SHA-256
    earlier: int  # questions that they had answered or skipped before
    enrolled_at: str
    finished_at: str | None
    code: str  # what they are given at the end, unless the survey has one code for all


class Progress(NamedTuple):
    """How far a respondent has come."""

    person: str
    answered: int  # or skipped, since they enrolled
    seen_at: str  # when they last did anything
    finished: bool
    code: str


def with_token(connection: Connection, token: str) -> Respondent | None:
    """The respondent whose token has this SHA-256."""
    return _one(connection, "token", token)


def named(connection: Connection, person: str) -> Respondent | None:
    """The respondent who is this person."""
    return _one(connection, "person", person)


def count(connection: Connection) -> int:
    """How many have enrolled. None is ever deleted."""
    return int(connection.execute("SELECT ifnull(max(rowid), 0) FROM respondents").fetchone()[0])


def add(connection: Connection, respondent: Respondent) -> None:
    """Stores a new respondent, who is among the study's people."""
    connection.execute("INSERT INTO respondents VALUES (?, ?, ?, ?, ?, ?)", respondent)


def set_token(connection: Connection, person: str, token: str) -> None:
    """Replaces the SHA-256 of a respondent's token."""
    connection.execute("UPDATE respondents SET token = ? WHERE person = ?", (token, person))


def finish(connection: Connection, person: str, time: str) -> None:
    """Marks a respondent as finished, which a later fit cannot undo."""
    connection.execute("UPDATE respondents SET finished_at = ? WHERE person = ?", (time, person))


def progress(connection: Connection) -> list[Progress]:
    """Everyone's, in the order of their enrolment."""
    query = """SELECT person, count(CASE WHEN answer NOTNULL OR skipped THEN 1 END) - earlier,
        max(enrolled_at, ifnull(max(asked_at), ''), ifnull(max(answered_at), '')),
        finished_at NOTNULL, code
        FROM respondents LEFT JOIN log USING (person) GROUP BY person ORDER BY respondents.rowid"""
    return [Progress(*row) for row in connection.execute(query)]


def _one(connection: Connection, column: str, value: str) -> Respondent | None:
    row = connection.execute(f"SELECT * FROM respondents WHERE {column} = ?", [value]).fetchone()
    return Respondent(*row) if row else None
