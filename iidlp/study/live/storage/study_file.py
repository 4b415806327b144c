"""An open study's file. It needs neither JAX nor pandas, which take long to import."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from sqlite3 import Connection

from iidlp.study.live.storage import database, ledger
from iidlp.study.live.storage.ledger import FitRecord


class StudyFile:
    """Transactions on one study, which fail if another has taken its place.

    Attributes:
        path: The SQLite file.
        settings: What the study was started with.
        first: Its prior or its pilot.
    """

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser().absolute()
        with database.reading(self.path) as connection:
            self.settings, self.first = ledger.settings(connection), ledger.first_fit(connection)

    @contextlib.contextmanager
    def reading(self) -> Iterator[Connection]:
        """A transaction that only reads."""
        with database.reading(self.path) as connection:
            yield self._checked(connection)

    @contextlib.contextmanager
    def snapshot(self) -> Iterator[Connection]:
        """A copy in memory, from which to read the whole log without holding up a writer."""
        with database.reading(self.path, copied=True) as connection:
            yield self._checked(connection)

    @contextlib.contextmanager
    def writing(self) -> Iterator[Connection]:
        """A transaction that holds the lock."""
        with database.writing(self.path) as connection:
            yield self._checked(connection)

    def status(self) -> dict[str, str | int]:
        """As for `Study.status`."""
        with self.snapshot() as connection:
            fit, counts = ledger.latest_fit(connection), ledger.counts(connection)
            in_use = ledger.fit_in_use(connection)
        fitted = {"fit": fit.fit, "answers_in_fit": fit.answers, "fit_reliable": bool(fit.reliable)}
        return {"rule": self.settings.rule, **counts._asdict(), **fitted, "fit_in_use": in_use.fit}

    def saved(self, fit: FitRecord) -> tuple[bytes, str]:
        """The content of a fit's model file, and what errors should call it."""
        with database.reading(self.path) as connection:
            self._checked(connection)
            if (content := ledger.model(connection, fit)) is None:
                raise self.replaced()
        return content, f"fit {fit.fit} of {self.path}"

    def replaced(self) -> ValueError:
        """The error for a file that is no longer the one that was opened."""
        return ValueError(f"{self.path} was replaced after it was opened: open it again")

    def _checked(self, connection: Connection) -> Connection:
        if ledger.settings(connection).identity != self.settings.identity:
            raise self.replaced()
        return connection
