"""A study's SQLite file. Every change is one transaction, and no answer is ever overwritten.

The SQL here and in `ledger` is plain on purpose: it needs SQLite 3.12 and no extension.
"""

import contextlib
import sqlite3
from collections.abc import Iterator
from pathlib import Path

from iidlp.study.live.storage import schema

_TIMEOUT = 120.0  # seconds to wait for another writer


@contextlib.contextmanager
def reading(path: Path, *, copied: bool = False) -> Iterator[sqlite3.Connection]:
    """One consistent view of a study. An earlier format is upgraded in memory, not on disk.

    A reader holds up every writer. So a long read is of a view that was `copied` to memory.
    """
    with contextlib.ExitStack() as stack:
        with _transaction(_existing(path), "BEGIN") as connection:
            current = _format(connection, path) == schema.FORMAT
            if current and not copied:
                yield connection
                return
            copy = stack.enter_context(contextlib.closing(sqlite3.connect(":memory:")))
            connection.backup(copy)
        with _explained(path):
            if not current:
                schema.upgrade(copy)
            yield copy


@contextlib.contextmanager
def writing(path: Path, kept: sqlite3.Connection | None = None) -> Iterator[sqlite3.Connection]:
    """Changes that are on disk when the block ends, or never happened, an upgrade included.

    It uses a connection of its own, or one that the caller has `kept` from `connect`.
    """
    with _transaction(_existing(path), "BEGIN IMMEDIATE", kept) as connection:
        if _format(connection, path) < schema.FORMAT:
            schema.upgrade(connection)
        yield connection


def connect(path: Path) -> sqlite3.Connection:
    """A connection for one thread at a time."""
    # A plain absolute path needs no escaping, and may be a Windows network path. A URI may not.
    connection = sqlite3.connect(
        path.absolute(), timeout=_TIMEOUT, isolation_level=None, check_same_thread=False
    )
    # FULL would leave the journal's removal unsynced, and a power cut could undo a commit.
    connection.execute("PRAGMA synchronous = EXTRA")
    return connection


@contextlib.contextmanager
def creating(path: Path) -> Iterator[sqlite3.Connection]:
    """A new study. A file that holds anything is refused."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with _transaction(path, "BEGIN IMMEDIATE") as connection:
        if path.stat().st_size:
            raise ValueError(f"{path} exists already")
        schema.create(connection)
        yield connection


def _existing(path: Path) -> Path:
    if not path.is_file():
        raise ValueError(f"there is no study {path}")
    return path


@contextlib.contextmanager
def _transaction(
    path: Path, begin: str, kept: sqlite3.Connection | None = None
) -> Iterator[sqlite3.Connection]:
    with _explained(path), contextlib.ExitStack() as stack:
        connection = kept or stack.enter_context(contextlib.closing(connect(path)))
        stack.callback(connection.rollback)  # which does nothing after a commit
        connection.execute(begin)
        yield connection
        connection.execute("COMMIT")


@contextlib.contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.DatabaseError as error:
        raise ValueError(f"cannot use the study {path}: {error}") from error


def _format(connection: sqlite3.Connection, path: Path) -> int:
    if connection.execute("PRAGMA application_id").fetchone()[0] != schema.APPLICATION:
        raise ValueError(f"{path} is not an iidlp study")
    (version,) = connection.execute("PRAGMA user_version").fetchone()
    if version > schema.FORMAT:
        raise ValueError(f"{path} has format {version}, which needs a newer iidlp")
    return int(version)
