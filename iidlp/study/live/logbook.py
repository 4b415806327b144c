"""Recording a study's answers and exporting them. With a built-in behaviour it needs no JAX."""

import io
from collections.abc import Mapping
from typing import NamedTuple

import pandas as pd

from iidlp.host import files, plugins
from iidlp.models.behaviours.catalogue import ATTRIBUTES
from iidlp.study.data import layouts
from iidlp.study.data.designs import TableFormat
from iidlp.study.data.tables.table_files import Source
from iidlp.study.estimation import model_header
from iidlp.study.live import recording, showing
from iidlp.study.live.recording import Recorded
from iidlp.study.live.storage import ledger
from iidlp.study.live.storage.study_file import StudyFile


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
        table = layouts.read_table(keyed.spec, source, "answers", "ask")
        if keyed.spec.option in table and all(n in table for n in keyed.spec.design_columns()):
            table = recording.by_question(keyed, self.layout, table)
        with self.file.writing() as connection:
            return recording.record(connection, keyed, table, replace)

    def export(self) -> pd.DataFrame:
        """As for `Study.export`."""
        with self.file.reading() as connection:
            log = ledger.log(connection)
        return showing.export(self.layout.keyed(), log)
