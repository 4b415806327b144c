"""A study's questions put to simulated respondents."""

import collections
from collections.abc import Sequence

import jax
import numpy as np

from iidlp.base import compiling
from iidlp.base.types import Array, Design, Hidden, Key
from iidlp.models.behaviour import Behaviour
from iidlp.study import rules
from iidlp.study.live import proposing
from iidlp.study.live.proposing import Cohort, Request
from iidlp.study.live.storage.cells import loads
from iidlp.study.live.storage.ledger import Ask, Question
from iidlp.study.live.storage.stored import Candidates
from iidlp.study.planning import fixed
from iidlp.study.planning.outset import Outset

FIXED = "fixed"
RULES = (rules.ADAPTIVE, rules.RANDOM, FIXED)
_VERSIONS = 10


def rehearse(
    key: Key, outset: Outset, contexts: Sequence[str], truth: Hidden, rule: str, count: int
) -> list[Ask]:
    """Up to `count` answers by each of N people, named by their places, with parameters [N, ...].

    The population is not refitted on the way. The same key gives the same noise under any rule.
    """
    if rule not in RULES:
        raise ValueError(f"unknown rule {rule!r}: choose from {', '.join(RULES)}")
    ask_key, answer_key = jax.random.split(key)
    table_format = outset.interviewer.fitted.table_format.keyed()
    people = {str(place): context for place, context in enumerate(contexts)}
    own: dict[str, list[Ask]] = {person: [] for person in people}
    versions = _versions(ask_key, outset, count) if rule == FIXED else []
    request = Request(rule, Candidates.of(outset.listed), count=1, repeat=False)
    for period in range(count):
        if versions:
            theirs = (versions[place % len(versions)] for place in range(len(people)))
            picks = {str(n): one[period] for n, one in enumerate(theirs) if period < len(one)}
        else:
            given = jax.random.fold_in(ask_key, period), outset.interviewer, table_format
            made = proposing.propose(*given, Cohort(people, own, 0), request)
            picks = {pick.person: pick.question for pick in made.picks}
        if not picks:
            break
        designs, places = table_format.blank(len(people)), list(map(int, picks))
        designs[places] = loads(question.design for question in picks.values())
        given_key, shaped = jax.random.fold_in(answer_key, period), table_format.shape(designs)
        answers = np.asarray(_answers(given_key, table_format.behaviour, truth, shaped), float)
        for person, (_, name, design, _) in picks.items():
            ask = Ask(period=period + 1, person=person, context=people[person], question=name)
            own[person].append(ask._replace(design=design, answer=answers[int(person)]))
    return [ask for asks in own.values() for ask in asks]


def _versions(key: Key, outset: Outset, count: int) -> list[list[Question]]:
    """A listed design's versions are told apart by all but the last column of a question's key."""
    if not outset.listed:
        return [fixed.version_of(one, outset, count) for one in jax.random.split(key, _VERSIONS)]
    spec, versions = outset.interviewer.fitted.spec, collections.defaultdict(list)
    for question in outset.listed:
        version = question.question.rpartition("+")[0] if spec.question in spec.joined else None
        cells = loads([question.cells])[0]
        versions[question.person, version or cells.get("version")].append(question)
    return list(versions.values())


@compiling.jit
def _answers(key: Key, behaviour: Behaviour, truth: Hidden, designs: Design) -> Array:
    keys = jax.random.split(key, len(jax.tree.leaves(designs)[0]))
    return jax.vmap(lambda key, *one: behaviour(*one).sample(seed=key))(keys, truth, designs)
