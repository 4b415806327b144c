from .estimation.fitted_model import FittedModel, load_model
from .estimation.verdict import UnreliableFitError, Verdict
from .example import respond, write_example
from .live.recording import Recorded
from .live.study import Study
from .report.replay import Replay, replay
from .report.report import Report
from .report.table_fit import fit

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
