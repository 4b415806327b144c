"""A study's stored fits: reading them, and making the next."""

import functools
import io

import jax

from iidlp.base.hardware import preferring_cpu
from iidlp.base.types import Key
from iidlp.host import files, plugins
from iidlp.study.data.model_format import ModelFormat
from iidlp.study.data.spec import with_effort
from iidlp.study.estimation.fitted_model import FittedModel, from_arrays
from iidlp.study.estimation.interviewer import Interviewer
from iidlp.study.live import refitting
from iidlp.study.live.interviewing import fold_in
from iidlp.study.live.storage import ledger
from iidlp.study.live.storage.ledger import FitRecord
from iidlp.study.live.storage.study_file import StudyFile

PROPOSE, REFIT = range(2)
"""What a random key is for."""


class Fits:
    """The fits of one file. The few that were read last are kept.

    Attributes:
        load: Gives the model of a stored fit.
        interviewer: Gives that model's `Interviewer`.
    """

    def __init__(self, file: StudyFile, trust: plugins.Trust) -> None:
        self._file, self._trust = file, trust
        self.load = functools.lru_cache(3)(self._load)
        self.interviewer = functools.lru_cache(3)(self._interviewer)

    @functools.cached_property
    def table_format(self) -> ModelFormat:
        """The study's, with a row per answer."""
        return self.load(self._file.first).table_format.keyed()

    def key(self, purpose: int, number: int) -> Key:
        """The random key of a period, or of a fit."""
        return fold_in(self._root, 2 * number + purpose)

    @preferring_cpu()
    def refit(self, effort: int | None = None) -> None:
        """Fits the answers of everyone who is not excluded, unless that has been done."""
        first = self.load(self._file.first)
        effort = with_effort(first.spec, effort).effort
        with self._file.reading() as connection:
            last, fit = ledger.last_answer(connection), ledger.latest_fit(connection)
        if not last or (last <= fit.last_answer and (fit.reliable or fit.effort >= effort)):
            return
        with self._file.snapshot() as connection:
            last, roster = ledger.last_answer(connection), ledger.included(connection)
            asks = [ask for ask in ledger.answered(connection) if not ask.in_pilot]
            latest = ledger.answer_numbered(connection, last)
        key, is_pilot = jax.random.fold_in(self.key(REFIT, last), effort), self._file.settings.pilot
        fitted = refitting.refit(key, first, is_pilot, roster, asks, effort) if asks else first
        saved = fitted.to_bytes()
        with self._file.writing() as connection:
            if ledger.answer_numbered(connection, last) != latest:  # A backup was restored.
                raise self._file.replaced()
            ledger.add_fit(connection, saved, last, len(asks), fitted.reliable, effort)

    @functools.cached_property
    @preferring_cpu()
    def _root(self) -> Key:
        return jax.random.key(self._file.settings.seed)

    @preferring_cpu()
    def _load(self, fit: FitRecord) -> FittedModel:
        content, name = self._file.saved(fit)
        return from_arrays(files.unpack_arrays(io.BytesIO(content), name), name, self._trust)

    @preferring_cpu()
    def _interviewer(self, fit: FitRecord) -> Interviewer:
        return Interviewer(self.load(fit))
