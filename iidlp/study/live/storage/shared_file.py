"""A study's file for many threads at once, whose transactions share their waits for the disk."""

import contextlib
import dataclasses
import sqlite3
import threading
import weakref
from collections.abc import Iterator
from concurrent.futures import Future
from pathlib import Path

from iidlp.study.live.storage import database
from iidlp.study.live.storage.study_file import StudyFile

_LARGEST_GROUP = 32  # transactions, after which another process gets its turn


@dataclasses.dataclass
class _Group:
    transaction: contextlib.ExitStack  # which commits on closing
    committed: Future[None] = dataclasses.field(default_factory=Future)
    size: int = 0


class SharedFile(StudyFile):
    """Threads take turns in one transaction, and the last in the queue commits for all.

    Each one's changes are undone alone if it fails, and are on disk when its block ends, as they
    are in a `StudyFile`. A thread must not begin one block inside another.
    """

    def __init__(self, path: str | Path) -> None:
        super().__init__(path)
        self._turn, self._queue = threading.Lock(), set[int]()
        self._group: _Group | None = None
        # SQLite refuses to write through it if the file has been moved or replaced.
        self._connection = database.connect(self.path)
        # As safe as deleting the journal after each commit, and it spares the folder two waits.
        self._connection.execute("PRAGMA journal_mode = TRUNCATE")
        weakref.finalize(self, self._connection.close)

    def reading(self) -> contextlib.AbstractContextManager[sqlite3.Connection]:  # type: ignore[override]
        """What it reads may be another thread's change, so it too ends once that is on disk."""
        return self.writing()

    @contextlib.contextmanager
    def writing(self) -> Iterator[sqlite3.Connection]:
        """One thread's turn."""
        self._queue.add(threading.get_ident())
        with self._turn:
            self._queue.remove(threading.get_ident())
            if (group := self._group) is None:
                stack = contextlib.ExitStack()
                stack.enter_context(database.writing(self.path, self._connection))
                group = self._group = _Group(stack)
            try:
                with _savepoint(self._connection):
                    yield self._checked(self._connection)
            except sqlite3.DatabaseError as error:
                raise ValueError(f"cannot use the study {self.path}: {error}") from error
            finally:
                group.size += 1
                # After some errors, such as a full disk, SQLite undoes the whole transaction.
                intact = self._connection.in_transaction
                if not (self._queue and intact and group.size < _LARGEST_GROUP):
                    self._commit(group)
        group.committed.result()

    def _commit(self, group: _Group) -> None:
        self._group = None
        try:
            group.transaction.close()
        except ValueError as error:
            group.committed.set_exception(error)
        else:
            group.committed.set_result(None)


@contextlib.contextmanager
def _savepoint(connection: sqlite3.Connection) -> Iterator[None]:
    connection.execute("SAVEPOINT turn")
    try:
        yield
    except BaseException:
        if connection.in_transaction:
            connection.execute("ROLLBACK TO turn")
        raise
    finally:
        if connection.in_transaction:
            connection.execute("RELEASE turn")
