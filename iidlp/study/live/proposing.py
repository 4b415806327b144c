"""One proposal of a live study: the design loop, run on the part of the log that bears on it."""

import dataclasses
import io
from collections.abc import Iterator, Mapping, Sequence
from sqlite3 import Connection
from typing import NamedTuple

import jax
import numpy as np

from iidlp.base.types import Design, Key, Tree
from iidlp.design import loop
from iidlp.design.method import Method
from iidlp.design.questions import Questions
from iidlp.host import files, plugins
from iidlp.inference.base import Fit
from iidlp.information.estimate import PerPerson
from iidlp.models.history import History
from iidlp.models.panel import growing_capacity
from iidlp.study import rules
from iidlp.study.arrays import Integers
from iidlp.study.data.model_format import ModelFormat
from iidlp.study.estimation.interviewer import Interviewer, example_designs
from iidlp.study.estimation.spec_fit import SpecFit
from iidlp.study.live import interviewing, unlisted
from iidlp.study.live.storage import ledger, stored
from iidlp.study.live.storage.cells import loads
from iidlp.study.live.storage.ledger import Ask, Question
from iidlp.study.live.storage.stored import Candidates

_PENDING_WINDOW = 256  # later asks, after which a joint rule takes an open one to be abandoned
_SAMPLED = 256  # answers whose contexts stand for the population, one for each target of EPIG
_POOL = 64  # random questions from the levels, among which a joint rule chooses
_LEAST_CAPACITY = 1024  # rows of a history: more than one person answers, and cheap to pad to


@dataclasses.dataclass(frozen=True)
class Request:
    """What the caller wants of one period."""

    rule: str
    candidates: Candidates
    count: int  # questions for each person
    repeat: bool


class Pick(NamedTuple):
    """A question chosen for a person."""

    person: str
    question: Question
    score: float | None


class Proposal(NamedTuple):
    """What a rule chose."""

    picks: list[Pick]
    state: bytes | None  # the rule's next state as an `.npz` file, if it has one


@dataclasses.dataclass(frozen=True)
class Cohort:
    """Whom to ask, and the part of the study that bears on them."""

    people: dict[str, str]  # each one's stored context
    own: dict[str, list[Ask]]  # each one's asks
    asked: int  # how many asks the whole study has
    others: Sequence[Ask] = ()  # other people's asks, for a joint rule
    pending: Sequence[Ask] = ()  # the latest open asks, for a joint rule
    roster: Sequence[str] = ()  # for the user's rule, everyone in the order of their numbers
    state: bytes | None = None  # and its stored state

    @classmethod
    def read(cls, connection: Connection, given: Mapping[str, str | None], rule: str) -> "Cohort":
        """Reads a bounded part of the log, unless the rule is the user's, which sees all of it.

        `given` has each person's context, or None where the stored one stands.
        """
        known, last = ledger.people(connection, given), ledger.last_ask(connection)
        people = {person: context or known[person] for person, context in given.items()}
        own = {person: ledger.asks_of(connection, person) for person in people}
        if not rules.is_joint(rule):
            return cls(people, own, last)
        pending = ledger.open_since(connection, last - _PENDING_WINDOW)
        whole = plugins.is_plugin(rule)
        log = ledger.log(connection) if whole else ledger.sample_answered(connection, _SAMPLED)
        others = [ask for ask in log if ask.person not in people]
        roster = list(ledger.everyone(connection)) if whole else []
        return cls(people, own, last, others, pending, roster, ledger.state(connection, rule))

    def overtaken(self, connection: Connection, rule: str, proposal: Proposal) -> set[str]:
        """The people whose picks are out of date, since someone else has written to the study.

        A rule's state belongs to all of its picks, so they stand or fall together.
        """
        asked = ledger.asked_since(connection, self.asked)
        if proposal.state is None:
            return asked
        now = ledger.state(connection, rule), list(ledger.everyone(connection))
        return set(self.people) if asked or now != (self.state, self.roster) else set()


def propose(
    key: Key, interviewer: Interviewer, table_format: ModelFormat, cohort: Cohort, request: Request
) -> Proposal:
    """Runs the rule: for the whole cohort if it is joint, or else for one person at a time."""
    method, joint = rules.get_rule(request.rule), rules.is_joint(request.rule)
    if table_format.levelled and not request.candidates.questions:
        if not joint:
            return Proposal(list(_made(key, interviewer, table_format, cohort, request)), None)
        pool = unlisted.of_rows(table_format, example_designs(key, interviewer.space, _POOL))
        request = dataclasses.replace(request, candidates=Candidates.of(pool))
    if rules.selects(method) and not request.candidates.questions:
        raise ValueError("this study has no questions of its own: give some")
    offers = {}
    for person, asks in cohort.own.items():
        designs = [] if request.repeat else loads(ask.design for ask in asks)
        offer = request.candidates.offer(person, stored.identities(np.array(designs)))
        if offer.fresh.any() or not rules.selects(method):
            offers[person] = offer
    if not joint and request.count == 1 and table_format.options:
        return Proposal(list(_listed(key, interviewer, cohort, offers, request)), None)
    groups = [offers] if joint and offers else [{one: offer} for one, offer in offers.items()]
    given = interviewer.fitted, table_format, method, cohort
    proposals = [
        _run(jax.random.fold_in(key, number), *given, group, request)
        for number, group in enumerate(groups)
    ]
    picks = [pick for proposal in proposals for pick in proposal.picks]
    return Proposal(picks, proposals[-1].state if proposals else None)


def _made(
    key: Key, interviewer: Interviewer, table_format: ModelFormat, cohort: Cohort, request: Request
) -> Iterator[Pick]:
    for name, context in cohort.people.items():
        person = interviewing.person_of(interviewer, context, cohort.own[name])
        given = interviewing.key_for(key, name), interviewer, person, request.rule
        for question, score in interviewing.made(*given, table_format, request.count):
            yield Pick(name, question, _rounded(score))


def _listed(
    key: Key,
    interviewer: Interviewer,
    cohort: Cohort,
    offers: Mapping[str, stored.Offer],
    request: Request,
) -> Iterator[Pick]:
    for name, offer in offers.items():
        person = interviewing.person_of(interviewer, cohort.people[name], cohort.own[name])
        given = interviewing.key_for(key, name), interviewer, person, request.rule
        question, score = interviewing.listed(*given, request.candidates, offer)
        yield Pick(name, question, _rounded(score))


def _rounded(score: float | None) -> float | None:
    return None if score is None else float(f"{score:.7g}")


def _run(
    key: Key,
    fitted: SpecFit,
    table_format: ModelFormat,
    method: Method,
    cohort: Cohort,
    offers: Mapping[str, stored.Offer],
    request: Request,
) -> Proposal:
    """One call of the design loop, for the people of `offers`."""
    people, width = list(offers), max(len(offer.places) for offer in offers.values())
    places = np.stack([np.resize(offer.places, width) for offer in offers.values()], 1)
    fresh = np.stack([np.pad(one.fresh, (0, width - len(one.fresh))) for one in offers.values()], 1)
    history, arrivals, pending = _encoded(fitted, cohort, people)
    state = loop.init(key, fitted.model, method, history, fit=Fit(fitted.fit.posterior))
    state = _resumed(state.replace(asked=jax.device_put(np.int32(cohort.asked))), cohort.state)
    searches = method.chooser.searches
    each = min(request.count, width) if rules.selects(method) else request.count
    state, rows, diagnostics = loop.propose(
        key,
        state,
        arrivals.context,
        _offered(table_format, request.candidates, places) if width else None,
        people=arrivals.person,
        questions=each,
        pending=pending,
        allowed=jax.device_put(fresh) if width and not searches else None,
    )
    asked, scores = jax.device_get((rows, diagnostics.scores))

    def picks() -> Iterator[Pick]:
        wanted = np.flatnonzero(asked.wanted)
        made = [row for row in wanted if searches or asked.candidate[row] < 0]
        new = unlisted.questions(table_format, jax.tree.map(lambda leaf: leaf[made], asked.design))
        questions = dict(zip(made, new, strict=True))
        for row in wanted:
            seat, choice, score = row // each, asked.candidate[row], None
            if scores is not None and choice >= 0:
                score = _rounded(scores[choice] if scores.ndim == 1 else scores[choice, seat])
            question = questions.get(row) or request.candidates.questions[places[choice, seat]]
            yield Pick(people[seat], question, score)

    return Proposal(list(picks()), _saved(state))


def _encoded(
    fitted: SpecFit, cohort: Cohort, people: Sequence[str]
) -> tuple[History, Questions, Questions | None]:
    """The history that bears on `people`, a row with the context of each, and the open asks."""
    asks = [ask for person in people for ask in cohort.own[person]]
    asks = sorted([*asks, *cohort.others], key=lambda ask: ask.number or 0)
    blank = stored.design_texts(fitted.table_format.blank(1))[0]
    arrivals = [Ask(person=one, context=cohort.people[one], design=blank) for one in people]
    numbered = list(dict.fromkeys([*cohort.roster, *people]))
    rows = stored.answers_of(fitted.encoding, [*asks, *arrivals, *cohort.pending], numbered)
    size, end = len(asks), len(asks) + len(people)
    capacity = _LEAST_CAPACITY if size <= _LEAST_CAPACITY else growing_capacity(size)
    # An empty history still needs a row to take its shapes from.
    history = rows.take(slice(max(size, 1))).history(fitted.table_format, capacity)

    def questions(part: slice) -> Questions:
        some = rows.take(part)
        picks, designs = np.zeros(len(some), np.int32), fitted.table_format.shape(some.designs)
        return Questions(some.people, some.contexts, picks, designs, picks == 0)  # type: ignore[arg-type]

    pending = questions(slice(end, None)) if cohort.pending else None
    return (
        history.replace(size=jax.device_put(np.int32(size))),
        questions(slice(size, end)),
        pending,
    )


def _offered(
    table_format: ModelFormat, candidates: Candidates, places: Integers
) -> Design | PerPerson:
    if (places == places[:, :1]).all():
        return table_format.shape(candidates.designs[places[:, 0]])
    designs = table_format.shape(candidates.designs[places.ravel()])
    return PerPerson(jax.tree.map(lambda x: x.reshape(*places.shape, *x.shape[1:]), designs))


def _saved(state: loop.State) -> bytes | None:
    """Whether the rule has stopped, and its arrays by their paths. None if it has neither."""
    leaves = jax.tree.leaves_with_path(state.policy_state)
    if not (leaves or state.stopped):
        return None
    arrays: dict[str, Tree] = {
        f"state{jax.tree_util.keystr(path)}": jax.random.key_data(leaf) if _is_key(leaf) else leaf
        for path, leaf in leaves
    }
    np.savez(content := io.BytesIO(), stopped=state.stopped, **arrays)
    return content.getvalue()


def _resumed(state: loop.State, saved: bytes | None) -> loop.State:
    """A new `state` with what `_saved` stored, which must have the same structure."""
    if saved is None:
        return state
    arrays = files.unpack_arrays(io.BytesIO(saved), "the rule's stored state")

    def restored(path: jax.tree_util.KeyPath, new: jax.Array) -> jax.Array:
        name = f"state{jax.tree_util.keystr(path)}"
        like = jax.random.key_data(new) if _is_key(new) else new
        if name not in arrays or arrays[name].shape != like.shape:
            raise ValueError(
                f"the rule's {name} now has shape {like.shape}, unlike what the study stored: "
                "give a rule whose state has changed a new name"
            )
        old = jax.device_put(arrays[name].astype(like.dtype))
        return jax.random.wrap_key_data(old, impl=jax.random.key_impl(new)) if _is_key(new) else old

    policy_state = jax.tree.map_with_path(restored, state.policy_state)
    return state.replace(stopped=jax.device_put(arrays["stopped"]), policy_state=policy_state)


def _is_key(leaf: jax.Array) -> bool:
    return jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)
