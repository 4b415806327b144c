"""Real studies: fits to tables, saved models, live respondents and replays."""

from iidlp.study.estimation.fitted_model import FittedModel, load_model
from iidlp.study.estimation.verdict import UnreliableFitError, Verdict
from iidlp.study.example import respond, write_example
from iidlp.study.live.recording import Recorded
from iidlp.study.live.study import Study
from iidlp.study.report.replay import Replay, replay
from iidlp.study.report.report import Report
from iidlp.study.report.table_fit import fit

__all__ = [
    "FittedModel",
    "Recorded",
    "Replay",
    "Report",
    "Study",
    "UnreliableFitError",
    "Verdict",
    "fit",
    "load_model",
    "replay",
    "respond",
    "write_example",
]
