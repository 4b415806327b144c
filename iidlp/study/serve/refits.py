"""Refits in a process of their own, so that no respondent waits for one.

The server starts a `Refitter`. Its process runs `work`, which prints a line of JSON at each change,
refits at once for each line that it reads, and ends when its input does, as when the server dies.
"""

import contextlib
import logging
import os
import subprocess
import sys
import threading
import time
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TextIO

import msgspec

from iidlp.base.hardware import preferring_cpu
from iidlp.host import plugins
from iidlp.study.estimation import summaries
from iidlp.study.live.fits import Fits
from iidlp.study.live.storage import ledger, stored
from iidlp.study.live.storage.ledger import FitRecord
from iidlp.study.live.storage.study_file import StudyFile
from iidlp.study.report import conjoint

_FEWEST_NEW, _GROWTH = 50, 0.1  # answers that bring a refit on, as a count and as a share
_QUIET = 30.0  # seconds without an answer, after which any change does
_PAUSE, _RETRY = 1.0, 30.0  # seconds between looks at the study, and after a failure
_LEVEL = 0.9
_LOG = logging.getLogger(__name__)


class Health(msgspec.Struct):
    """The state of the fits, for the researcher's page."""

    refitting: bool = False
    problem: str | None = None  # why the latest fit failed its checks, or could not be made
    facts: dict[str, Any] = {}  # the latest fit's diagnostics
    fit: int | None = None  # the one that the tables are of
    tables: dict[str, list[dict[str, Any]]] = {}


class Refitter:
    """Keeps a process at `work`, and calls `changed` whenever that has something new.

    Attributes:
        health: What it reported last.
    """

    def __init__(self, command: Sequence[str], changed: Callable[[], None]) -> None:
        self._command, self._changed, self.health = command, changed, Health()
        self._process: subprocess.Popen[bytes] | None = None
        self._stopped = threading.Event()
        threading.Thread(target=self._follow, daemon=True).start()

    def hurry(self) -> None:
        """Asks for a refit now, if the answers have changed."""
        with contextlib.suppress(OSError, ValueError):  # One that has died is started again.
            if self._process and self._process.stdin:
                self._process.stdin.write(b"\n")
                self._process.stdin.flush()

    def stop(self) -> None:
        """Abandons any fit that is under way."""
        self._stopped.set()
        if self._process:
            self._process.kill()

    def _follow(self) -> None:
        while not self._stopped.is_set():
            pipe = subprocess.PIPE
            with subprocess.Popen(self._command, stdin=pipe, stdout=pipe) as process:
                self._process = process
                for line in process.stdout or ():
                    self._take(line)
            problem = f"the process that refits ended with status {process.returncode}"
            self.health = msgspec.structs.replace(self.health, refitting=False, problem=problem)
            self._stopped.wait(_RETRY)

    def _take(self, line: bytes) -> None:
        health = self.health
        try:
            health = msgspec.json.decode(line, type=Health)
            self._changed()
        except Exception as error:  # The last fit goes on choosing questions.
            _LOG.exception("the new fit cannot be used")
            health = msgspec.structs.replace(health, problem=f"the new fit cannot be used: {error}")
        self.health = health


def work(path: str | Path, trust: plugins.Trust) -> None:
    """Refits a study as its answers grow, until standard input ends."""
    output = os.fdopen(os.dup(sys.stdout.fileno()), "w", encoding="utf-8")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # The user's behaviour may print.
    warnings.simplefilter("ignore")  # A failed fit shows on the researcher's page.
    hurried, file = threading.Event(), StudyFile(path)
    threading.Thread(target=_listen, args=[hurried], daemon=True).start()
    fits, health, reported = Fits(file, trust), Health(), None
    seen, changed_at = 0, time.monotonic()
    while True:
        try:
            with file.reading() as connection:
                last, latest = ledger.last_answer(connection), ledger.latest_fit(connection)
            if latest != reported:
                reported = latest  # A summary that fails must not stop the refits.
                _send(output, health := health_of(file, fits))
            if last != seen:
                seen, changed_at = last, time.monotonic()
            wanted = hurried.is_set() or time.monotonic() - changed_at > _QUIET
            hurried.clear()
            if is_due(latest, last, wanted):
                _send(output, msgspec.structs.replace(health, refitting=True))
                fits.refit()
                continue
        except Exception as error:
            _LOG.exception("the refit failed")
            _send(output, msgspec.structs.replace(health, problem=f"the refit failed: {error}"))
            hurried.wait(_RETRY)
        hurried.wait(_PAUSE)


def is_due(latest: FitRecord, last_answer: int, wanted: bool) -> bool:
    """Whether to refit: after enough new answers, or after any if a fit is `wanted`."""
    new = last_answer - latest.last_answer
    return new >= (1 if wanted else max(_FEWEST_NEW, _GROWTH * latest.answers))


@preferring_cpu()
def health_of(file: StudyFile, fits: Fits) -> Health:
    """The latest fit's checks, and the estimates of the last one that passed."""
    with file.snapshot() as connection:
        latest, in_use = ledger.latest_fit(connection), ledger.fit_in_use(connection)
        people = list(ledger.included(connection).values())
    verdict, fitted = fits.load(latest).verdict, fits.load(in_use)
    health = Health(facts=dict(verdict.facts()) if verdict else {}, fit=in_use.fit)
    health.problem = verdict.problem if verdict and not verdict.reliable else None
    if people and (in_use.answers or file.settings.pilot):
        summary = summaries.summarise(fitted, stored.encode(fitted.encoding, people))
        table = summaries.intervals(summary.draws, _LEVEL)
        tables = conjoint.tables(fitted, summary, _LEVEL)
        tables["Parameters"] = table[summaries.kinds(table.index).isin(["main", "effect"])]
        health.tables = {name: one.reset_index().to_dict("records") for name, one in tables.items()}
    return health


def _listen(hurried: threading.Event) -> None:
    for _ in sys.stdin:
        hurried.set()
    os._exit(0)  # SQLite undoes a write that this cuts short.


def _send(output: TextIO, health: Health) -> None:
    print(msgspec.json.encode(health).decode(), file=output, flush=True)
