"""Choosing a period's questions and storing them, while others may write to the same study."""

from collections.abc import Mapping
from sqlite3 import Connection

from iidlp.base.hardware import preferring_cpu
from iidlp.study import ids
from iidlp.study.live import proposing
from iidlp.study.live.fits import PROPOSE, Fits
from iidlp.study.live.proposing import Cohort, Pick, Proposal, Request
from iidlp.study.live.storage import ledger
from iidlp.study.live.storage.ledger import Ask, FitRecord, Settings
from iidlp.study.live.storage.study_file import StudyFile


@preferring_cpu()
def ask(
    file: StudyFile,
    fits: Fits,
    given: Mapping[str, str | None],
    request: Request,
    *,
    reuse: bool = False,
    using: FitRecord | None = None,
) -> list[Ask]:
    """Chooses without the lock, and again for anyone whom someone else asked meanwhile.

    Args:
        file: The study.
        fits: Its fits.
        given: Each person's context, or None where the stored one stands.
        request: What to choose.
        reuse: Whether the one person given gets their open question, if they have one.
        using: The fit to choose by, in place of the latest that passed its checks.
    """
    asks: list[Ask] = []
    while given:
        with file.reading() as connection:
            fit, before = using or ledger.fit_in_use(connection), ledger.last_period(connection)
            cohort = Cohort.read(connection, given, request.rule)
        waiting = [one for own in cohort.own.values() for one in own if reuse and one.is_open]
        proposal = Proposal([], None)
        if not waiting:
            key, interviewer = fits.key(PROPOSE, before + 1), fits.interviewer(fit)
            proposal = proposing.propose(key, interviewer, fits.table_format, cohort, request)
        if not any([*proposal, *given.values()]):  # There is nothing to store.
            return asks + waiting[:1]
        with file.writing() as connection:
            late = set() if waiting else cohort.overtaken(connection, request.rule, proposal)
            ledger.enrol(connection, {person: new for person, new in given.items() if new})
            picks = [pick for pick in proposal.picks if pick.person not in late]
            asks += waiting[:1] + _store(
                connection, file.settings, cohort, picks, request.rule, fit
            )
            if proposal.state is not None and not late:
                ledger.set_state(connection, request.rule, proposal.state)
        given = {person: context for person, context in given.items() if person in late}
    return asks


def _store(
    connection: Connection,
    settings: Settings,
    cohort: Cohort,
    picks: list[Pick],
    rule: str,
    fit: FitRecord,
) -> list[Ask]:
    """Stores picks as the asks of a new period."""
    period, asks = ledger.last_period(connection) + 1, []
    for place, (person, (_, name, design, cells), score) in enumerate(picks):
        shown = period, person, cohort.people[person], name, design, cells
        own = ids.ask_id(settings.prefix, settings.identity, place, *shown)
        asks.append(
            ledger.add_ask(connection, Ask(None, own, *shown, rule, fit.fit, score, ledger.now()))
        )
    return asks
