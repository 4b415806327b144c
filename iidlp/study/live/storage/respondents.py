"""The queries about those who answer through a server."""

from sqlite3 import Connection
from typing import NamedTuple


class Respondent(NamedTuple):
    """A person who has a token."""

    person: str
    token: str  # its SHA-256
    earlier: int = 0  # questions that they had answered or skipped before they enrolled
    enrolled_at: str | None = None  # None until they use a link that was made for them
    finished_at: str | None = None
    code: str | None = None  # the completion code that they were given


class Progress(NamedTuple):
    """How far a respondent has come."""

    person: str
    answered: int  # or skipped, since they enrolled
    seen_at: str  # when they last did anything
    finished: bool
    code: str | None


def with_token(connection: Connection, token: str) -> Respondent | None:
    """The respondent whose token has this SHA-256."""
    return _one(connection, "token", token)


def named(connection: Connection, person: str) -> Respondent | None:
    """The respondent who is this person."""
    return _one(connection, "person", person)


def count(connection: Connection) -> int:
    """How many have a token. None is ever deleted."""
    return int(connection.execute("SELECT ifnull(max(rowid), 0) FROM respondents").fetchone()[0])


def add(connection: Connection, respondent: Respondent) -> None:
    """Stores a new respondent."""
    connection.execute("INSERT INTO respondents VALUES (?, ?, ?, ?, ?, ?)", respondent)


def set_token(connection: Connection, person: str, token: str) -> None:
    """Replaces the SHA-256 of a respondent's token."""
    connection.execute("UPDATE respondents SET token = ? WHERE person = ?", (token, person))


def start(connection: Connection, person: str, earlier: int, time: str) -> None:
    """Marks a respondent as enrolled. They are among the study's people by now."""
    query = "UPDATE respondents SET earlier = ?, enrolled_at = ? WHERE person = ?"
    connection.execute(query, (earlier, time, person))


def finish(connection: Connection, person: str, time: str, code: str) -> None:
    """Marks a respondent as finished, unless they are. A later fit cannot undo that."""
    query = "UPDATE respondents SET finished_at = ?, code = ? WHERE person = ? AND code ISNULL"
    connection.execute(query, (time, code, person))


def wording(connection: Connection) -> str | None:
    """The spec, as JSON, whose wording the server was last given."""
    return next((spec for (spec,) in connection.execute("SELECT spec FROM wording")), None)


def set_wording(connection: Connection, spec: str) -> None:
    """Replaces that spec."""
    connection.execute("DELETE FROM wording")
    connection.execute("INSERT INTO wording VALUES (?)", [spec])


def progress(connection: Connection) -> list[Progress]:
    """Everyone's, in the order of their enrolment."""
    query = """SELECT person, count(CASE WHEN answer NOTNULL OR skipped THEN 1 END) - earlier,
        max(enrolled_at, ifnull(max(asked_at), ''), ifnull(max(answered_at), '')),
        finished_at NOTNULL, code
        FROM respondents LEFT JOIN log USING (person) WHERE enrolled_at NOTNULL
        GROUP BY person ORDER BY respondents.rowid"""
    return [Progress(*row) for row in connection.execute(query)]


def _one(connection: Connection, column: str, value: str) -> Respondent | None:
    row = connection.execute(f"SELECT * FROM respondents WHERE {column} = ?", [value]).fetchone()
    return Respondent(*row) if row else None
