"""One proposal of a live study: the design loop, on arrays padded to shapes that recur."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from iidlp.base.blocks import doubled
from iidlp.base.types import Key
from iidlp.design import loop
from iidlp.design.method import Method
from iidlp.design.questions import Questions
from iidlp.inference.fitting import Fit
from iidlp.information.estimate import PerPerson
from iidlp.study import stored
from iidlp.study.answers import Answers
from iidlp.study.learning import Learnt
from iidlp.study.stored import Candidates

_MOST_PENDING = 256


@dataclasses.dataclass(frozen=True)
class Cohort:
    """Whom to ask, and the study's earlier questions that bear on them."""

    people: dict[str, str]  # each one's stored context
    log: Sequence[Any]  # rows with a person, context, identity, design and answer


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
) -> Iterator[tuple[str, int, float]]:
    """Yields each question's person, its place among the candidates and its score.

    People are taken one at a time, unless they are to be asked `together`.
    """
    people, log = list(cohort.people), cohort.log
    numbers, _ = pd.factorize(np.array(people + [row["person"] for row in log], object))
    contexts = stored.encode(
        fitted.encoding, [*cohort.people.values(), *(row["context"] for row in log)]
    )
    # Each person has a row without an answer, so that no history is empty.
    designs = [candidates.designs[0]] * len(people) + stored.loads(row["design"] for row in log)
    answers = [None] * len(people) + [row["answer"] for row in log]
    known = Answers(numbers, contexts, np.array(designs), np.array(answers, float))
    own_rows = pd.Series(numbers).groupby(numbers).indices
    offers = candidates.of_people(people)
    width = doubled(max(map(len, offers)), 32)

    def allowed(seat: int) -> NDArray[Any]:
        seen = () if repeat else {log[row - len(people)]["identity"] for row in own_rows[seat][1:]}
        identities = pd.Index(candidates.identity[offers[seat]], object)
        fresh = ~identities.isin(seen) & ~identities.duplicated()
        return np.pad(fresh, (0, width - len(fresh)))

    for seats in [range(len(people))] if together else ([seat] for seat in range(len(people))):
        masks = {seat: mask for seat in seats if (mask := allowed(seat)).any()}
        if not masks:
            continue
        seats, theirs = list(masks), known if together else known.take(own_rows[seats[0]])
        places = np.stack([np.resize(offers[seat], width) for seat in seats], 1)
        own_key = jax.random.fold_in(key, seats[0])
        capacity = doubled(len(theirs), 128)
        history, fit = theirs.history(fitted.form, capacity), Fit(fitted.fit.posterior)
        _, asked, diagnostics = loop.propose(
            own_key,
            loop.init(own_key, fitted.model, method, history, fit=fit),
            jax.device_put(contexts[seats]),
            _offered(fitted, candidates, places),
            people=numbers[seats],
            questions=min(count, width),
            pending=_pending(fitted, known.take(slice(len(people), None))) if together else None,
            allowed=jax.device_put(np.stack(list(masks.values()), 1)),
            refit=False,
        )
        picks, wanted, scores = jax.device_get((asked.candidate, asked.wanted, diagnostics.scores))
        scores = np.broadcast_to(scores.reshape(width, -1), places.shape)
        rows = zip(np.flatnonzero(wanted) // min(count, width), picks[wanted], strict=True)
        for column, choice in rows:
            yield (
                people[seats[column]],
                int(places[choice, column]),
                float(f"{scores[choice, column]:.7g}"),
            )


def _offered(fitted: Learnt, candidates: Candidates, places: NDArray[Any]) -> Any:
    if (places == places[:, :1]).all():
        return fitted.form.shape(candidates.designs[places[:, 0]])
    designs = fitted.form.shape(candidates.designs[places.ravel()])
    return PerPerson(jax.tree.map(lambda x: x.reshape(*places.shape, *x.shape[1:]), designs))


def _pending(fitted: Learnt, asked: Answers) -> Questions:
    rows = asked.take(np.flatnonzero(np.isnan(asked.answers))[-_MOST_PENDING:])
    nothing = np.zeros(len(rows), np.int32)
    designs = fitted.form.shape(rows.designs) if len(rows) else None
    return Questions(*jax.device_put((rows.people, rows.contexts, nothing, designs, nothing == 0)))
