"""A study's SQLite file. Every change is one transaction, and no answer is ever overwritten."""

import contextlib
import sqlite3
from collections.abc import Iterator
from pathlib import Path

FORMAT = 1
_APPLICATION = int.from_bytes(b"IIDL")
_PATIENCE = 120.0  # seconds to wait for another writer
_NOW = "TEXT NOT NULL DEFAULT (strftime('%Y-%m-%dT%H:%M:%SZ'))"

_SCHEMA = (
    f"PRAGMA application_id = {_APPLICATION}",
    f"PRAGMA user_version = {FORMAT}",
    "CREATE TABLE study (rule TEXT NOT NULL, seed INTEGER NOT NULL, pilot INTEGER NOT NULL)",
    "CREATE TABLE people (person TEXT PRIMARY KEY, context TEXT NOT NULL)",
    """CREATE TABLE questions (
        person TEXT, question TEXT NOT NULL, identity TEXT NOT NULL,
        design TEXT NOT NULL, cells TEXT NOT NULL)""",
    f"""CREATE TABLE fits (
        fit INTEGER PRIMARY KEY, last_answer INTEGER NOT NULL, answers INTEGER NOT NULL,
        reliable INTEGER NOT NULL, fitted_at {_NOW}, model BLOB NOT NULL)""",
    f"""CREATE TABLE asks (
        ask INTEGER PRIMARY KEY, period INTEGER NOT NULL,
        person TEXT NOT NULL REFERENCES people, context TEXT NOT NULL,
        question TEXT NOT NULL, identity TEXT NOT NULL, design TEXT NOT NULL, cells TEXT NOT NULL,
        rule TEXT NOT NULL, fit INTEGER NOT NULL REFERENCES fits, score REAL NOT NULL,
        asked_at {_NOW})""",
    f"""CREATE TABLE answers (
        number INTEGER PRIMARY KEY, ask INTEGER NOT NULL REFERENCES asks, answer REAL NOT NULL,
        answered_at {_NOW})""",
    "CREATE INDEX asks_by_person ON asks (person)",
    "CREATE INDEX answers_by_ask ON answers (ask)",
    """CREATE VIEW log AS SELECT asks.*, answer, answered_at FROM asks LEFT JOIN answers
        ON number = (SELECT max(number) FROM answers WHERE answers.ask = asks.ask)""",
)


@contextlib.contextmanager
def reading(path: Path) -> Iterator[sqlite3.Connection]:
    """One consistent view of a study."""
    with _transaction(path, "rw", "BEGIN") as connection:
        yield _checked(connection, path)


@contextlib.contextmanager
def writing(path: Path) -> Iterator[sqlite3.Connection]:
    """Changes that are on disk when the block ends, or never happened."""
    with _transaction(path, "rw", "BEGIN IMMEDIATE") as connection:
        yield _checked(connection, path)


@contextlib.contextmanager
def creating(path: Path) -> Iterator[sqlite3.Connection]:
    """A new study. A file that holds anything is refused."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with _transaction(path, "rwc", "BEGIN IMMEDIATE") as connection:
        if path.stat().st_size:
            raise ValueError(f"{path} exists already")
        for statement in _SCHEMA:
            connection.execute(statement)
        yield connection


@contextlib.contextmanager
def _transaction(path: Path, mode: str, begin: str) -> Iterator[sqlite3.Connection]:
    if mode == "rw" and not path.is_file():
        raise ValueError(f"there is no study {path}")
    try:
        connection = sqlite3.connect(
            f"{path.as_uri()}?mode={mode}", _PATIENCE, isolation_level=None, uri=True
        )
        with contextlib.closing(connection):  # which rolls back what was not committed
            connection.row_factory = sqlite3.Row
            # FULL would leave the journal's removal unsynced, and a power cut could undo a commit.
            connection.execute("PRAGMA synchronous = EXTRA")
            connection.execute(begin)
            yield connection
            connection.execute("COMMIT")
    except sqlite3.DatabaseError as error:
        raise ValueError(f"cannot use the study {path}: {error}") from error


def _checked(connection: sqlite3.Connection, path: Path) -> sqlite3.Connection:
    query = "SELECT * FROM pragma_application_id, pragma_user_version"
    application, version = connection.execute(query).fetchone()
    if application != _APPLICATION:
        raise ValueError(f"{path} is not an iidlp study")
    if version > FORMAT:
        raise ValueError(f"{path} has format {version}, which needs a newer iidlp")
    return connection
