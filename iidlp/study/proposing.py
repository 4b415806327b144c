"""One proposal of a live study: the design loop, on arrays padded to shapes that recur."""

import dataclasses
from collections.abc import Iterator, Mapping
from sqlite3 import Connection
from typing import Any, NamedTuple

import jax
import numpy as np
from numpy.typing import NDArray

from iidlp.base.blocks import doubled
from iidlp.base.types import Design, Key
from iidlp.design import loop
from iidlp.design.method import Method
from iidlp.design.questions import Questions
from iidlp.host import plugins
from iidlp.inference.fitting import Fit
from iidlp.information.estimate import PerPerson
from iidlp.models.panel import growing_capacity
from iidlp.study import ledger, rules, stored
from iidlp.study.answers import Answers
from iidlp.study.learning import Learnt
from iidlp.study.ledger import Ask, Question
from iidlp.study.stored import Candidates

_MOST_PENDING = 256  # open questions that a joint rule asks around
_PENDING_WINDOW = 1024  # asks, after which an open one is taken to be abandoned
_SAMPLED = 256  # answers whose contexts stand for the population, one for each target of EPIG
_LEAST_CAPACITY = 1024  # rows of a history: more than one person answers, and cheap to pad to


class Pick(NamedTuple):
    """A question chosen for a person."""

    person: str
    question: Question
    score: float | None


@dataclasses.dataclass(frozen=True)
class Cohort:
    """Whom to ask, and the part of the study's log that bears on them."""

    people: dict[str, str]  # each one's stored context
    own: dict[str, list[Ask]]  # each one's asks
    others: list[Ask]  # other people's, for a joint rule
    pending: list[Ask]  # the latest open asks, for a joint rule

    @classmethod
    def read(cls, connection: Connection, given: Mapping[str, str | None], rule: str) -> "Cohort":
        """Reads a bounded part of the log, unless the rule is the user's, which sees all of it.

        `given` has each person's context, or None where the stored one stands.
        """
        known = ledger.people(connection, given)
        people = {person: context or known[person] for person, context in given.items()}
        own = {person: ledger.asks_of(connection, person) for person in people}
        if not rules.is_joint(rule):
            return cls(people, own, [], [])
        whole = plugins.is_plugin(rule)
        others = ledger.log(connection) if whole else ledger.sample_answered(connection, _SAMPLED)
        pending = ledger.open_since(connection, ledger.last_ask(connection) - _PENDING_WINDOW)
        others = [ask for ask in others if ask.person not in people]
        return cls(people, own, others, pending[-_MOST_PENDING:])

    def only(self, people: list[str]) -> "Cohort":
        """The same, for some of the people."""
        contexts, own = ({p: each[p] for p in people} for each in (self.people, self.own))
        return Cohort(contexts, own, self.others, self.pending)  # type: ignore[arg-type]


def pick(
    key: Key,
    fitted: Learnt,
    method: Method,
    cohort: Cohort,
    candidates: Candidates,
    count: int,
    *,
    repeat: bool,
    together: bool,
) -> Iterator[Pick]:
    """Yields up to `count` questions for each person.

    People are taken one at a time, unless they are to be asked `together`.
    """
    offers = {}
    for person, asks in cohort.own.items():
        designs = [] if repeat else stored.loads(ask.design for ask in asks)
        places, fresh = candidates.offer(person, stored.identities(np.array(designs)))
        if fresh.any():
            offers[person] = places, fresh
    groups = [list(offers)] if together and offers else [[person] for person in offers]
    for number, people in enumerate(groups):
        width = doubled(max(len(offers[person][0]) for person in people), 32)
        places = np.stack([np.resize(offers[person][0], width) for person in people], 1)
        allowed = [np.pad(offers[p][1], (0, width - len(offers[p][1]))) for p in people]
        known, pending = _known(fitted, cohort.only(people), candidates)
        own_key, each = jax.random.fold_in(key, number), min(count, width)
        history = known.history(fitted.form, _capacity(len(known)))
        _, asked, diagnostics = loop.propose(
            own_key,
            loop.init(own_key, fitted.model, method, history, fit=Fit(fitted.fit.posterior)),
            jax.device_put(known.contexts[: len(people)]),
            _offered(fitted, candidates, places),
            people=jax.device_put(known.people[: len(people)]),
            questions=each,
            pending=pending,
            allowed=jax.device_put(np.stack(allowed, 1)),
            refit=False,
        )
        picks, wanted, scores = jax.device_get((asked.candidate, asked.wanted, diagnostics.scores))
        scores = np.broadcast_to(scores.reshape(width, -1), places.shape)
        for seat, choice in zip(np.flatnonzero(wanted) // each, picks[wanted], strict=True):
            score = float(f"{scores[choice, seat]:.7g}")
            yield Pick(people[seat], candidates.questions[places[choice, seat]], score)


def _capacity(rows: int) -> int:
    return _LEAST_CAPACITY if rows <= _LEAST_CAPACITY else growing_capacity(rows)


def _known(
    fitted: Learnt, cohort: Cohort, candidates: Candidates
) -> tuple[Answers, Questions | None]:
    """The cohort's history, which opens with an unanswered row for each person, and `pending`."""
    design = candidates.questions[0].design
    asks = [Ask(person=p, context=context, design=design) for p, context in cohort.people.items()]
    earlier = [ask for own in (*cohort.own.values(), cohort.others) for ask in own]
    asks += sorted(earlier, key=lambda ask: ask.number or 0)
    rows = stored.answers_of(fitted.encoding, asks + cohort.pending)
    known, waiting = rows.take(slice(len(asks))), rows.take(slice(len(asks), None))
    if not cohort.pending:
        return known, None
    nothing = np.zeros(len(waiting), np.int32)
    fields = waiting.people, waiting.contexts, nothing, fitted.form.shape(waiting.designs)
    return known, Questions(*jax.device_put((*fields, nothing == 0)))


def _offered(fitted: Learnt, candidates: Candidates, places: NDArray[Any]) -> Design | PerPerson:
    if (places == places[:, :1]).all():
        return fitted.form.shape(candidates.designs[places[:, 0]])
    designs = fitted.form.shape(candidates.designs[places.ravel()])
    return PerPerson(jax.tree.map(lambda x: x.reshape(*places.shape, *x.shape[1:]), designs))
