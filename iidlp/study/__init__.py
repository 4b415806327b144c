"""Real studies: fits to tables, saved models, live respondents and replays."""

from iidlp.study.example import respond, write_example
from iidlp.study.fitted import FittedModel, load_model
from iidlp.study.fitting import fit
from iidlp.study.live import Study
from iidlp.study.recording import Recorded
from iidlp.study.replaying import Replay, replay
from iidlp.study.report import Report

__all__ = [
    "FittedModel",
    "Recorded",
    "Replay",
    "Report",
    "Study",
    "fit",
    "load_model",
    "replay",
    "respond",
    "write_example",
]
