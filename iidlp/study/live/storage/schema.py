"""The tables of a study's file, and the upgrade from format 1. docs/formats.md describes them."""

import hashlib
from sqlite3 import Connection

from iidlp.study import ids

FORMAT = 2
APPLICATION = int.from_bytes(b"IIDL")

_STATEMENTS = (
    f"PRAGMA application_id = {APPLICATION}",
    f"PRAGMA user_version = {FORMAT}",
    """CREATE TABLE study (
        rule TEXT NOT NULL, seed INTEGER NOT NULL, pilot INTEGER NOT NULL,
        identity TEXT NOT NULL, prefix TEXT NOT NULL)""",
    "CREATE TABLE people (person TEXT PRIMARY KEY, context TEXT NOT NULL)",
    """CREATE TABLE questions (
        person TEXT, question TEXT NOT NULL, design TEXT NOT NULL, cells TEXT NOT NULL)""",
    """CREATE TABLE fits (
        fit INTEGER PRIMARY KEY, last_answer INTEGER NOT NULL, answers INTEGER NOT NULL,
        reliable INTEGER NOT NULL, effort INTEGER NOT NULL, fitted_at TEXT NOT NULL,
        digest TEXT NOT NULL, model BLOB)""",
    """CREATE TABLE asks (
        ask INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, period INTEGER NOT NULL,
        person TEXT NOT NULL REFERENCES people, context TEXT NOT NULL,
        question TEXT NOT NULL, design TEXT NOT NULL, cells TEXT NOT NULL, rule TEXT NOT NULL,
        fit INTEGER REFERENCES fits, score REAL, asked_at TEXT,
        in_pilot INTEGER NOT NULL, skipped INTEGER NOT NULL)""",
    """CREATE TABLE answers (
        number INTEGER PRIMARY KEY, ask INTEGER NOT NULL REFERENCES asks, answer REAL,
        answered_at TEXT, answer_cells TEXT NOT NULL)""",
    "CREATE TABLE policies (rule TEXT PRIMARY KEY, state BLOB NOT NULL)",
    """CREATE TABLE respondents (
        person TEXT PRIMARY KEY, token TEXT NOT NULL UNIQUE,
        earlier INTEGER NOT NULL, enrolled_at TEXT, finished_at TEXT, code TEXT)""",
    "CREATE TABLE wording (spec TEXT NOT NULL)",
    """CREATE TABLE exclusions (
        person TEXT PRIMARY KEY REFERENCES people, excluded_at TEXT NOT NULL)""",
    "CREATE INDEX fits_by_last_answer ON fits (last_answer DESC, fit)",
    "CREATE INDEX good_fits ON fits (reliable, last_answer DESC, fit)",
    "CREATE INDEX asks_by_person ON asks (person)",
    "CREATE INDEX asks_by_period ON asks (period)",
    "CREATE INDEX answers_by_ask ON answers (ask)",
    """CREATE VIEW log AS
        SELECT asks.*, answer, answered_at, ifnull(answer_cells, '{}') AS answer_cells
        FROM asks LEFT JOIN answers
        ON number = (SELECT max(number) FROM answers WHERE answers.ask = asks.ask)""",
)

# Format 1's tables, each read in the columns of format 2. An ask's id stays its number, since
# proposals that hold those numbers may still be out. Its fits get an effort of 0, so that one that
# failed is made again.
_FROM_FORMAT_1 = {
    "study": "rule, seed, pilot",
    "people": "person, context",
    "questions": "person, question, design, cells",
    "fits": "fit, last_answer, answers, reliable, 0, fitted_at, model",
    "asks": """ask, CAST(ask AS TEXT), period, person, context, question, design, cells, rule,
        fit, score, asked_at, 0, 0""",
    "answers": "number, ask, answer, answered_at, '{}'",
}


def create(connection: Connection) -> None:
    """Makes the empty tables."""
    for statement in _STATEMENTS:
        connection.execute(statement)


def digest_of(model: bytes) -> str:
    """What tells one fit from another, in copies of a study too."""
    return hashlib.sha256(model).hexdigest()


def upgrade(connection: Connection) -> None:
    """Rewrites a study of format 1 in format 2, within the caller's transaction.

    The study's identity follows from how it began, so every reader and every copy finds the same.
    """
    connection.execute("DROP VIEW log")
    rows = {}
    for table, columns in _FROM_FORMAT_1.items():
        rows[table] = connection.execute(f"SELECT {columns} FROM {table} ORDER BY rowid").fetchall()
    for table in reversed(_FROM_FORMAT_1):
        connection.execute(f"DROP TABLE {table}")
    rows["fits"] = [(*facts, digest_of(model), model) for *facts, model in rows["fits"]]
    identity = ids.identity_from(rows["study"], rows["questions"], rows["fits"][0][:-1])
    rows["study"] = [(*rows["study"][0], identity, ids.PLAIN_PREFIX)]
    create(connection)
    for table, values in rows.items():
        if values:
            blanks = ", ".join("?" * len(values[0]))
            connection.executemany(f"INSERT INTO {table} VALUES ({blanks})", values)
