"""Recording a study's answers and exporting them. With a built-in behaviour it needs no JAX."""

import io
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import pandas as pd

from iidlp.host import files, plugins
from iidlp.models.behaviours.catalogue import ATTRIBUTES
from iidlp.study.data import layouts
from iidlp.study.data.designs import TableFormat
from iidlp.study.data.tables.columns import Table
from iidlp.study.data.tables.table_files import Source
from iidlp.study.estimation import model_header
from iidlp.study.live import recording, showing
from iidlp.study.live.recording import Recorded
from iidlp.study.live.storage import ledger
from iidlp.study.live.storage.study_file import StudyFile


class UnknownPersonError(ValueError):
    """A key that is nobody's in the study."""


class Logbook(NamedTuple):
    """A study's file, and how its spec lays out a table."""

    file: StudyFile
    layout: TableFormat

    @classmethod
    def of(cls, file: StudyFile, trust: plugins.Trust) -> "Logbook":
        """Loads the model only if its behaviour is the user's own."""
        content, name = file.saved(file.first)
        arrays = files.unpack_arrays(io.BytesIO(content), name)
        spec = model_header.decode(arrays.get("record"), model_header.Header, name).spec
        if plugins.is_plugin(spec.behaviour):
            from iidlp.study.estimation import model_file

            return cls(file, model_file.from_arrays(arrays, name, trust).table_format)
        ready = spec.behaviour if spec.behaviour in ATTRIBUTES else None
        return cls(file, TableFormat.of(spec, ready))

    def record(self, answers: Source | Mapping[str, object], replace: bool) -> Recorded:
        """As for `Study.record`."""
        source = pd.DataFrame([dict(answers)]) if isinstance(answers, Mapping) else answers
        keyed = self.layout.keyed()
        spec = self.layout.spec
        table = layouts.read_table(keyed.spec, source, "answers", "ask", *spec.columns())
        if spec.option in table and all(name in table for name in spec.design_columns()):
            table = recording.by_question(keyed, self.layout, table)
        elif spec.option and isinstance(spec.answer, str) and spec.answer in table:
            # With a row per question the answer may be under the spec's name for it.
            column, own = str(keyed.spec.answer), table[spec.answer]
            if column not in table or (table[column].texts() == "").all():
                others = {name: one for name, one in table.columns.items() if one is not own}
                table = Table(others).with_column(column, own)
        with self.file.writing() as connection:
            return recording.record(connection, keyed, table, replace)

    def export(self, excluded: bool = False) -> pd.DataFrame:
        """As for `Study.export`."""
        with self.file.snapshot() as connection:
            log, left_out = ledger.log(connection), ledger.excluded(connection)
        log = [ask for ask in log if excluded or ask.person not in left_out]
        frame = showing.export(self.layout.keyed(), log)
        if excluded:
            frame[ledger.EXCLUDED] = [ask.person in left_out for ask in log]
        return showing.laid_out(self.layout, frame)

    def exclude(self, people: Iterable[str], excluded: bool) -> None:
        """As for `Study.exclude`."""
        with self.file.writing() as connection:
            for person in people:
                if not ledger.people(connection, [person]):
                    raise UnknownPersonError(f"{person!r} is not in this study: nothing changed")
                ledger.set_excluded(connection, person, excluded)
