from .estimation.fitted_model import FittedModel, load_model
from .estimation.verdict import UnreliableFitError, Verdict
from .example import respond, write_example
from .live.recording import Recorded
from .live.study import Study
from .planning.fixed import efficient_design
from .planning.precision import precision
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
    "efficient_design",
    "fit",
    "load_model",
    "precision",
    "replay",
    "respond",
    "write_example",
]
