"""Who has dropped out of a study, and who seems to answer too fast or at random."""

import collections
import datetime
import math
import statistics
from collections.abc import Sequence

import jax
import numpy as np
import pandas as pd
from scipy import special

from iidlp.base.hardware import preferring_cpu
from iidlp.study.estimation.interviewer import Interviewer, Person
from iidlp.study.live import interviewing
from iidlp.study.live.storage import ledger
from iidlp.study.live.storage import respondents as enrolled
from iidlp.study.live.storage.cells import Cells, loads
from iidlp.study.live.storage.ledger import Ask
from iidlp.study.live.storage.respondents import Progress
from iidlp.study.live.storage.study_file import StudyFile

IDLE = datetime.timedelta(minutes=10)
"""A respondent who has done nothing for so long has dropped out, until they return."""
FINISHED, ACTIVE, DROPPED = STATES = ("finished", "active", "dropped out")
COLUMNS = ("person", "status", "answers", "seconds", "same_place", "random", "flags", "excluded")

_RANDOM_SHARE = 0.1  # of respondents, before their answers are seen
_FAST_SHARE, _FAST_SECONDS = 0.3, 0.5  # of the typical respondent's time, and whatever that is
_SAME_PLACE_CHANCE = 0.002  # that shuffling puts a careful respondent's choices in one place
_FEWEST_ANSWERS = 3


def status_of(progress: Progress) -> str:
    """`finished`, `active` or `dropped out`."""
    if progress.finished:
        return FINISHED
    idle = datetime.datetime.now(datetime.UTC) - datetime.datetime.fromisoformat(progress.seen_at)
    return DROPPED if idle > IDLE else ACTIVE


@preferring_cpu()
def respondents(file: StudyFile, interviewer: Interviewer) -> pd.DataFrame:
    """See `Study.respondents`."""
    with file.snapshot() as connection:
        people, excluded = ledger.everyone(connection), ledger.excluded(connection)
        log, progress = ledger.log(connection), enrolled.progress(connection)
    answered = collections.defaultdict(list)
    for ask in (ask for ask in log if ask.answer is not None):
        answered[ask.person].append(ask)
    served, rows = {one.person: one for one in progress}, []
    for person, context in people.items():
        own = served.get(person)
        row: dict[str, object] = {
            "person": person,
            "status": status_of(own) if own else "not enrolled",
        }
        row |= {"excluded": person in excluded, "code": (own and own.code) or ""}
        rows.append(row | _signs(interviewer, context, answered[person]))
    frame = pd.DataFrame(rows, columns=[*COLUMNS, "code", "one_place"])
    times = frame["seconds"].dropna()
    limit = max(_FAST_SHARE * times.median(), _FAST_SECONDS) if len(times) else _FAST_SECONDS
    signs = pd.DataFrame(
        {
            "fast": frame["seconds"] < limit,
            "random": frame["random"] > 0.5,
            "same place": frame["one_place"] < _SAME_PLACE_CHANCE,
        }
    )
    signs[frame["answers"] < _FEWEST_ANSWERS] = False
    flags = [", ".join(signs.columns[row]) for row in signs.to_numpy(bool)]
    return frame.assign(flags=flags).drop(columns="one_place")


def chance_of_random(interviewer: Interviewer, person: Person) -> float:
    """The posterior probability that someone chose uniformly, and not as a new respondent would."""
    offered = interviewer.fitted.table_format.offered(person.designs).sum(1)
    evidence = float(interviewer.posterior(jax.random.key(0), person).log_evidence)
    return float(special.expit(special.logit(_RANDOM_SHARE) - np.log(offered).sum() - evidence))


def _signs(interviewer: Interviewer, context: str, asks: Sequence[Ask]) -> dict[str, float]:
    table_format, cells = interviewer.fitted.table_format, loads(ask.answer_cells for ask in asks)
    times = [time for row in cells if math.isfinite(time := _number(row, "seconds"))]
    signs = {"answers": len(asks), "seconds": statistics.median(times) if times else np.nan}
    if not (asks and table_format.options):
        return signs
    person = interviewing.person_of(interviewer, context, asks)
    offered = table_format.offered(person.designs).sum(1)
    signs["random"] = chance_of_random(interviewer, person)
    # "None" is never shuffled, and someone who cares may choose it every time.
    declined = len(table_format.options) - 1 if table_format.spec.has_none else None
    places = [
        place
        for row, ask in zip(cells, asks, strict=True)
        if math.isfinite(place := _number(row, "position")) and ask.answer != declined
    ]
    if places and (shuffled := offered.min() - (declined is not None)) > 1:
        most = collections.Counter(places).most_common(1)[0][1]
        signs["same_place"] = most / len(places)
        signs["one_place"] = shuffled * special.bdtrc(most - 1, len(places), 1 / shuffled)
    return signs


def _number(cells: Cells, name: str) -> float:
    try:
        return float(str(cells.get(f"{name}_of_answer", cells.get(name))))
    except ValueError:
        return np.nan
