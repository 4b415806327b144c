"""The built-in rules for one person at a time, without the design loop's fixed costs."""

import zlib
from collections.abc import Sequence

import jax
import numpy as np

from iidlp.base import compiling
from iidlp.base.types import Key
from iidlp.study import rules
from iidlp.study.data.designs import TableFormat
from iidlp.study.estimation.interviewer import Interviewer, Person, random_designs
from iidlp.study.live import unlisted
from iidlp.study.live.storage import stored
from iidlp.study.live.storage.cells import loads
from iidlp.study.live.storage.ledger import Ask, Question
from iidlp.study.live.storage.stored import Candidates, Offer

type Scored = tuple[Question, float | None]

fold_in = compiling.jit(jax.random.fold_in)
"""One call, where the plain function dispatches several operations."""


def person_of(interviewer: Interviewer, context: str, asks: Sequence[Ask]) -> Person:
    """Someone with this stored context. All of their answers count as given in it."""
    fitted = interviewer.fitted
    designs = np.array(loads(ask.design for ask in asks)) if asks else fitted.table_format.blank(0)
    answers = np.array([ask.answer for ask in asks], float)
    return Person(stored.encode(fitted.encoding, [context])[0], designs, answers)


def key_for(key: Key, person: str) -> Key:
    """People who are asked at the same moment share a period's key."""
    return fold_in(key, np.uint32(zlib.crc32(person.encode())))


def listed(
    key: Key,
    interviewer: Interviewer,
    person: Person,
    rule: str,
    candidates: Candidates,
    offer: Offer,
) -> Scored:
    """One of the person's candidates."""
    if rule == rules.RANDOM:
        random = np.random.default_rng(np.asarray(jax.random.key_data(key)))
        return candidates.questions[random.choice(offer.places[offer.fresh])], None
    place, gain = interviewer.best(key, person, candidates.designs[offer.places], offer.fresh)
    return candidates.questions[offer.places[place]], gain


def made(
    key: Key,
    interviewer: Interviewer,
    person: Person,
    rule: str,
    table_format: TableFormat,
    count: int,
) -> list[Scored]:
    """Up to `count` questions from the attributes' levels."""
    scores: Sequence[float | None]
    if rule == rules.RANDOM:
        designs = random_designs(key, interviewer.space, count, person.designs)
        scores = [None] * len(designs)
    else:
        designs, scores = interviewer.made_for(key, person, count)
    return list(zip(unlisted.of_rows(table_format, designs), scores, strict=True))
