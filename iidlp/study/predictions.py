"""Predictions for tables of any length, in chunks of one shape."""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from iidlp.base import trees
from iidlp.base.blocks import doubled
from iidlp.base.types import Answer, Array, Design, Draws, Hidden, Key
from iidlp.inference.people import draw_people
from iidlp.inference.predictive import draw_hidden, require_level
from iidlp.information.cohort import log_mean
from iidlp.models import answers as answer_kinds
from iidlp.models.behaviour import Behaviour
from iidlp.models.likelihood import under_each_draw
from iidlp.study import choices, expressions, tables
from iidlp.study import encoding as encodings
from iidlp.study.answers import Answers, Learnt
from iidlp.study.choices import Rows
from iidlp.study.columns import Table, header_of
from iidlp.study.designs import Format
from iidlp.study.tables import Source

_DRAWS = 1024
_PEOPLE = 128
_ROWS = 256


def predict(
    fitted: Learnt,
    people: Source,
    questions: Source | None,
    answers: Source | None,
    level: float,
    seed: int,
) -> pd.DataFrame:
    """See `FittedModel.predict`."""
    form, spec = fitted.form, fitted.form.spec
    require_level(level)
    table = choices.read_table(spec, people, "people")
    seats, rows = np.arange(len(table)), None
    if questions is not None:
        seats, rows = _pairs(form, table, questions)
    elif any(name in table for name in spec.design_columns()):
        rows = choices.read_questions(form, table)
        table, seats = rows.table, np.arange(len(rows))
    own, numbers = None, np.arange(len(table))
    if answers is not None:
        if not (spec.person and fitted.model.individual):
            raise ValueError("people's own answers matter only to a model with deviations")
        firsts = np.unique(table.groups([spec.person]), return_index=True)[1]
        roster = Table(
            {header_of(name): table[name] for name in [spec.person, *spec.context]}
        ).take(firsts)
        earlier, _ = choices.read_answers(form, answers, roster, questions)
        own = Answers.of(form, fitted.encoding, earlier)
        known = pd.Index(earlier.table[spec.person].identifiers()[own.firsts()], dtype="str")
        numbers = known.get_indexer(table[spec.person].identifiers())
        numbers = np.where(numbers < 0, len(known) + np.arange(len(table)), numbers)
    contexts = encodings.encode(fitted.encoding, table)
    asked = None if rows is None else Answers(seats, seats, rows.designs, np.zeros(len(seats)))
    estimates, outcomes, _ = assess(
        fitted, jax.random.key(seed), contexts, numbers, own, asked, level
    )
    person = spec.person if spec.person in table else None
    frame = pd.DataFrame({person: table[person].texts()[seats]} if person else {"row": seats + 1})
    if rows is not None:
        named = spec.question in rows.table and spec.question
        frame = frame.assign(**{named: rows.table[named].texts()} if named else {})
        frame = frame.join(pd.DataFrame(rows.designs, columns=form.names)) if not named else frame
        names = [f"p_{option.name}" for option in form.options] or ["expected_answer"]
        frame[names] = outcomes.astype(np.float32)
    return pd.concat([frame, estimates.iloc[seats].reset_index(drop=True)], axis=1)


def assess(
    fitted: Learnt,
    key: Key,
    contexts: NDArray[Any],
    numbers: NDArray[Any],
    own: Answers | None,
    asked: Answers | None,
    level: float | None,
) -> tuple[pd.DataFrame, NDArray[Any], NDArray[Any]]:
    """Estimates [N] of people, then for the rows `asked` their outcomes [R, K] and NLL [R].

    `numbers` name the people in `own`, and the people of `asked` are places in `contexts`.
    Without a `level` there are no estimates.
    """
    form, behaviour, estimates = fitted.form, fitted.model.behaviour, []
    seats = np.zeros(0, int) if asked is None else asked.people
    outcomes, nll = np.zeros((len(seats), max(len(form.options), 1))), np.zeros(len(seats))
    for first, draws, places in _chunks(fitted, key, contexts, numbers, own, seats):
        if level is not None:
            estimates.append(_estimates(fitted, draws, level).iloc[: len(contexts) - first])
        for start in range(0, len(places), _ROWS):
            assert asked is not None
            part = np.resize(places[start : start + _ROWS], _ROWS)
            answers = asked.answers[part].astype(np.int32 if form.options else float)
            rows = seats[part] - first, form.shape(asked.designs[part]), answers
            outcomes[part], nll[part] = _outcomes(key, behaviour, draws, *rows)
    if not np.isfinite(outcomes).all():
        row = int(np.argmin(np.isfinite(outcomes).all(1))) + 1
        raise ValueError(f"the behaviour gives no finite prediction for question {row}")
    return pd.concat(estimates) if estimates else pd.DataFrame(), outcomes, nll


def median_and_interval(draws: NDArray[Any], level: float) -> NDArray[Any]:
    """[3, ...] from draws [S, ...]. A ratio of parameters has a median, but may have no mean."""
    return np.quantile(draws, [0.5, (1 - level) / 2, (1 + level) / 2], axis=0, method="weibull")


def with_derived(fitted: Learnt, hidden: Hidden) -> dict[str, NDArray[Any]]:
    """Values of the parameters, in the behaviour's order, and of the spec's functions of them."""
    behaviour = fitted.model.behaviour
    values = {name: np.asarray(hidden[name], float) for name in behaviour.parameters}
    for name, expression in fitted.form.spec.derived.items():
        values[name] = expressions.evaluate(expression, values | dict(behaviour.fixed))
    return values


def _chunks(
    fitted: Learnt,
    key: Key,
    contexts: NDArray[Any],
    numbers: NDArray[Any],
    own: Answers | None,
    seats: NDArray[Any],
) -> Iterator[tuple[int, Draws, NDArray[Any]]]:
    """For each chunk of people: the first one's place, their draws, and their rows' places."""
    order = np.argsort(seats, kind="stable")
    firsts = np.arange(0, len(contexts), _PEOPLE)
    groups = np.split(order, np.searchsorted(seats[order], firsts[1:]))
    for first, places in zip(firsts.tolist(), groups, strict=True):
        part = np.resize(np.arange(first, min(first + _PEOPLE, len(contexts))), _PEOPLE)
        cohort = jax.random.fold_in(key, first), fitted.model, fitted.fit.posterior, contexts[part]
        theirs = own and own.take(np.isin(own.people, numbers[part]))
        if theirs:
            history = theirs.history(fitted.form, doubled(len(theirs), 512))
            # The padding is strangers, who cost nothing.
            people = np.where(part == first + np.arange(_PEOPLE), numbers[part], -1)
            yield first, draw_people(*cohort, people, history, _DRAWS), places
        else:
            yield first, draw_hidden(*cohort, _DRAWS), places


def _estimates(fitted: Learnt, draws: Draws, level: float) -> pd.DataFrame:
    columns: dict[str, Any] = {}
    for name, values in with_derived(fitted, draws).items():
        ends = median_and_interval(values, level)
        columns |= dict(zip((name, f"{name}_lower", f"{name}_upper"), ends, strict=True))
    return pd.DataFrame(columns, dtype=np.float32)


@jax.jit
def _outcomes(
    key: Key, behaviour: Behaviour, draws: Draws, seats: Array, designs: Design, answers: Answer
) -> tuple[Array, Array]:
    """Each row's chance of each answer or its mean answer, and the NLL of its given answer."""
    draws = jax.tree.map(lambda leaf: leaf.T[seats], draws)
    keys = trees.numbered_keys(key, trees.length(draws, "draws", axis=1))

    def outcome(key: Key, hidden: Hidden, design: Design) -> list[Array]:
        answer = behaviour(hidden, design)
        if answer_kinds.count_answers(answer):
            return answer_kinds.probabilities_and_entropy(answer)[0]
        return [jnp.reshape(answer.sample(seed=key), 1).astype(float)]

    each = jax.vmap(jax.vmap(outcome, (0, 0, None), 1), (None, 0, 0))(keys, draws, designs)
    logs = under_each_draw(behaviour, draws, designs, answers)
    return jnp.hstack([part.mean(-1) for part in each]), -jax.vmap(log_mean)(logs)


def _pairs(form: Format, people: Table, questions: Source) -> tuple[NDArray[Any], Rows]:
    """Each pair's place among the people, and its question."""
    listed = choices.read_table(form.spec, questions, "questions")
    rows = choices.read_questions(form, listed) if form.spec.option else None
    listed = rows.table if rows else listed
    if (person := form.spec.person) and person in listed:
        seats, places = listed.look_up([person], people), np.arange(len(listed))
    elif len(people) * len(listed) > tables.MAX_ROWS:
        raise ValueError(
            f"{len(people):,} people times {len(listed):,} questions are more than the limit of "
            f"{tables.MAX_ROWS:,} rows"
        )
    else:
        seats, places = np.divmod(np.arange(len(people) * len(listed)), len(listed))
    if rows:
        return seats, rows.take(places)
    return seats, choices.read_questions(form, listed.take(places).beside(people.take(seats)))
