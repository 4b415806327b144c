"""Predictions for tables of any length, in chunks of one shape.

A person's draws follow from the seed, their context and their own answers alone. So a prediction
does not change with the table's other rows or their order.
"""

import dataclasses
import functools
import zlib
from collections.abc import Callable, Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import joblib
import numpy as np
import pandas as pd
from tqdm import tqdm

from iidlp.base import compiling, trees
from iidlp.base.blocks import doubled
from iidlp.base.types import Answer, Array, Design, Draws, Hidden, Key
from iidlp.inference.people import draw_people
from iidlp.inference.posteriors import Posterior
from iidlp.inference.predictive import draw_hidden, quantiles, require_level
from iidlp.models import answers as answer_kinds
from iidlp.models.behaviour import Behaviour
from iidlp.models.likelihood import predictive_nll
from iidlp.population.model import Model
from iidlp.study.arrays import Floats, Integers
from iidlp.study.data import encoding as encodings
from iidlp.study.data import layouts
from iidlp.study.data.answers import Answers
from iidlp.study.data.keys import separated
from iidlp.study.data.layouts import Rows
from iidlp.study.data.model_format import ModelFormat
from iidlp.study.data.spec import Spec
from iidlp.study.data.tables import table_files
from iidlp.study.data.tables.columns import Table, header_of
from iidlp.study.data.tables.table_files import Source
from iidlp.study.estimation.spec_fit import SpecFit, quantities

_DRAWS = 1024  # of each person's parameters
_PEOPLE = 128  # in a chunk
_ROWS = 256  # in a block of a chunk's questions
_SMALLEST_HISTORY = 4096  # rows, so that most chunks share one compiled program
_NUMBERS = 2**30  # People's numbers are below this, to fit in 32 bits.


class _Chunk(NamedTuple):
    """Some people, padded to a count that recurs, and the rows that are put to them."""

    draws: Draws
    people: int  # without the padding
    rows: Integers
    owners: Integers  # each row's person, counted within the chunk

    def blocks(self) -> Iterator[tuple[Integers, Integers]]:
        """The rows and their people, in padded blocks."""
        for start in range(0, len(self.rows), _ROWS):
            part = slice(start, start + _ROWS)
            yield np.resize(self.rows[part], _ROWS), np.resize(self.owners[part], _ROWS)


def predict(
    fitted: SpecFit,
    people: Source | None,
    questions: Source | None,
    answers: Source | None,
    level: float,
    seed: int,
) -> pd.DataFrame:
    """See `FittedModel.predict`."""
    table_format, spec = fitted.table_format, fitted.spec
    require_level(level)
    table = layouts.read_table(
        spec, _implied(spec, answers) if people is None else people, "people"
    )
    owners: Integers = np.arange(len(table))
    rows = None
    if questions is not None:
        owners, rows = _pairs(table_format, table, questions)
    elif any(name in table for name in spec.design_columns()):
        rows = layouts.read_questions(table_format, table)
        table, owners = rows.table, np.arange(len(rows))
    contexts, key = encodings.encode(fitted.encoding, table), jax.random.key(seed)
    numbers: Integers = np.arange(len(table))
    own = None
    if answers is not None:
        own, numbers = _earlier(fitted, table, contexts, answers, questions)
    draw = functools.partial(_own_draws, key, fitted, contexts, numbers, own)
    estimates, outcomes = [], np.zeros((len(owners), max(len(table_format.options), 1)))
    for chunk in _chunks(draw, len(contexts), owners):
        estimates.append(_estimates(fitted, chunk.draws, chunk.people, level))
        if rows is None:
            continue
        for part, places in chunk.blocks():
            designs = table_format.shape(rows.designs[part])
            outcomes[part] = _outcomes(key, table_format.behaviour, chunk.draws, places, designs)
    _require_finite(outcomes)
    person = spec.person if spec.person in table else None
    frame = pd.DataFrame({person: table[person].texts()[owners]} if person else {"row": owners + 1})
    if rows is not None:
        if spec.question and spec.question in rows.table:
            frame[spec.question] = rows.table[spec.question].texts()
        else:
            frame = frame.join(pd.DataFrame(table_format.cells(rows.designs)))
        names = [f"p_{option.name}" for option in table_format.options] or ["expected_answer"]
        frame[names] = outcomes.astype(np.float32)
    own_estimates = pd.concat(estimates).iloc[owners].reset_index(drop=True)
    return separated(spec.joined, pd.concat([frame, own_estimates], axis=1))


def estimate(
    key: Key,
    fitted: SpecFit,
    contexts: Floats,
    own: Answers | None,
    level: float,
    draws: int = _DRAWS,
) -> pd.DataFrame:
    """The parameters of people who are numbered from 0 in `own`, with intervals."""
    numbers = np.arange(len(contexts))

    def chunk(first: int) -> pd.DataFrame:
        count = min(_PEOPLE, len(contexts) - first)
        part = first + np.arange(_PEOPLE) % count
        found = _own_draws(key, fitted, contexts, numbers, own, part, draws)
        return _estimates(fitted, found, count, level)

    firsts = range(0, len(contexts), _PEOPLE)
    parts = [chunk(0)]  # which compiles for the others
    with compiling.threads(joblib.cpu_count()) as pool:
        rest = pool.map(chunk, firsts[1:])
        parts += tqdm(rest, "Respondents", len(firsts) - 1, leave=False, disable=None, delay=1)
    return pd.concat(parts, ignore_index=True)


def score(key: Key, fitted: SpecFit, data: Answers) -> tuple[Floats, Floats]:
    """Each row's predicted outcomes [R, K] and NLL [R], taking its person as a new one."""
    table_format = fitted.table_format
    new = np.r_[True, (np.diff(data.people) != 0) | np.diff(data.contexts, axis=0).any(1)]
    outcomes, nll = np.zeros((len(data), max(len(table_format.options), 1))), np.zeros(len(data))
    answers = data.answers.astype(np.int32 if table_format.options else float)
    contexts = data.contexts[new]

    def draw(part: Integers) -> Draws:
        """Only averages over people are reported, in which independent errors cancel."""
        chunk_key = jax.random.fold_in(key, part[0])
        return draw_hidden(chunk_key, fitted.model, fitted.fit.posterior, contexts[part], _DRAWS)

    for chunk in _chunks(draw, len(contexts), new.cumsum() - 1):
        for part, places in chunk.blocks():
            rows = (
                table_format.behaviour,
                chunk.draws,
                places,
                table_format.shape(data.designs[part]),
            )
            outcomes[part], nll[part] = _outcomes(key, *rows), _nll(*rows, answers[part])
    _require_finite(outcomes)
    return outcomes, nll


def median_and_interval(draws: Floats, level: float) -> Floats:
    """[3, ...] from draws [S, ...], in their own precision."""
    require_level(level, len(draws))
    return np.quantile(draws, quantiles(level, len(draws)), axis=0)


def _implied(spec: Spec, answers: Source | None) -> pd.DataFrame:
    """The people of a model without covariates: those who answered, or else one new person."""
    if spec.context:
        raise ValueError("the model has covariates, so give a table of people")
    if answers is None or not spec.person:
        return pd.DataFrame({"new person": [1]})
    keys = layouts.read_table(spec, answers, "answers")[spec.person].identifiers()
    return pd.DataFrame({spec.person: list(keys.unique())})


def _earlier(
    fitted: SpecFit,
    people: Table,
    contexts: Floats,
    answers: Source,
    questions: Source | None,
) -> tuple[Answers, Integers]:
    """These people's answers, and each person's number in them."""
    spec = fitted.spec
    if not (spec.person and fitted.model.individual):
        raise ValueError("people's own answers matter only to a model with random effects")
    # Answers without a context of their own take the same one of a person's in any order of rows.
    order = np.lexsort(contexts.T)
    firsts = order[np.unique(people.groups([spec.person])[order], return_index=True)[1]]
    roster = Table({header_of(name): people[name] for name in [spec.person, *spec.context]})
    earlier, _ = layouts.read_answers(fitted.table_format, answers, roster.take(firsts), questions)
    own = Answers.of(fitted.table_format, fitted.encoding, earlier)
    known = pd.Index(earlier.table[spec.person].identifiers()[own.firsts()], dtype="str")
    numbers = known.get_indexer(people[spec.person].identifiers())
    return own, np.where(numbers < 0, len(known) + np.arange(len(people)), numbers)


def _chunks(draw: Callable[[Integers], Draws], people: int, owners: Integers) -> Iterator[_Chunk]:
    """`draw` takes some places among the `people`, and `owners` are each row's place there."""
    order = np.argsort(owners, kind="stable")
    firsts = np.arange(0, people, _PEOPLE)
    groups = np.split(order, np.searchsorted(owners[order], firsts[1:]))
    for first, rows in zip(firsts.tolist(), groups, strict=True):
        count = min(_PEOPLE, people - first)
        yield _Chunk(draw(first + np.arange(_PEOPLE) % count), count, rows, owners[rows] - first)


def _own_draws(
    key: Key,
    fitted: SpecFit,
    contexts: Floats,
    numbers: Integers,
    own: Answers | None,
    part: Integers,
    draws: int = _DRAWS,
) -> Draws:
    """Draws [S, N] for the places `part` of `contexts`, whose people have `numbers` in `own`."""
    cohort = key, fitted.model, fitted.fit.posterior, contexts[part]
    if not (theirs := own and own.take(np.isin(own.people, numbers[part]))):
        return _new_people(*cohort, draws)
    theirs, renumbered = _numbered_by_content(theirs)
    people = np.array([renumbered.get(number, -1) for number in numbers[part].tolist()])
    history = theirs.history(fitted.table_format, doubled(len(theirs), _SMALLEST_HISTORY))
    # The padding repeats people. As people without answers it costs nothing.
    padding = np.arange(len(part)) != part - part[0]
    known = draw_people(*cohort, np.where(padding, -1, people), history, draws)
    if (people >= 0).all():
        return known
    return jax.tree.map(
        lambda theirs, new: np.where((people >= 0).reshape(-1, *[1] * (new.ndim - 2)), theirs, new),
        known,
        _new_people(*cohort, draws),
    )


@functools.partial(compiling.jit, static_argnames="count")
def _new_people(
    key: Key, model: Model, posterior: Posterior, contexts: Floats, count: int
) -> Draws:
    """Draws [S, N] for people without answers. Each is drawn as if alone, with the same key."""

    def alone(context: Floats) -> Draws:
        draws = draw_hidden(key, model, posterior, context[None], count)
        return jax.tree.map(lambda leaf: leaf[:, 0], draws)

    return jax.vmap(alone, out_axes=1)(contexts)


def _numbered_by_content(data: Answers) -> tuple[Answers, dict[int, int]]:
    """The answers with each person's sorted, and numbered by their checksum; and the new numbers.

    A person's number chooses their random key. People with the same answers become one.
    """
    cells = np.column_stack([data.answers, data.designs, data.contexts]) + 0.0  # -0 is 0
    order = np.lexsort((*cells.T, data.people))
    old, starts = np.unique(data.people[order], return_index=True)
    renumbered, contents, kept = {}, dict[int, bytes](), {}
    for person, rows in zip(old.tolist(), np.split(order, starts[1:]), strict=True):
        content = cells[rows].tobytes()
        number = zlib.crc32(content) % _NUMBERS
        while contents.setdefault(number, content) != content:  # Two checksums rarely collide.
            number += 1
        renumbered[person], kept[number] = number, rows
    merged = data.take(np.concatenate(list(kept.values())))
    people = np.repeat(list(kept), [len(rows) for rows in kept.values()])
    return dataclasses.replace(merged, people=people), renumbered


def _estimates(fitted: SpecFit, draws: Draws, people: int, level: float) -> pd.DataFrame:
    """A row for each of the first so many `people` of `draws`."""
    columns: dict[str, Floats] = {}
    for name, values in quantities(fitted.spec, fitted.model.behaviour, draws).items():
        ends = median_and_interval(values[:, :people].astype(float), level)
        columns |= dict(zip((name, f"{name}_lower", f"{name}_upper"), ends, strict=True))
    return pd.DataFrame(columns, dtype=np.float32)


@compiling.jit
def _outcomes(
    key: Key, behaviour: Behaviour, draws: Draws, owners: Integers, designs: Design
) -> Array:
    """Each row's chance of each answer, or its mean answer."""
    keys = trees.numbered_keys(key, trees.length(draws, "draws"))

    def outcome(key: Key, hidden: Hidden, design: Design) -> list[Array]:
        answer = behaviour(hidden, design)
        if answer_kinds.count_answers(answer):
            return answer_kinds.probabilities_and_entropy(answer)[0]
        return [jnp.reshape(answer.sample(seed=key), 1).astype(float)]

    each = jax.vmap(jax.vmap(outcome, (0, 0, None), 1), (None, 0, 0))
    return jnp.hstack([part.mean(-1) for part in each(keys, _by_row(draws, owners), designs)])


@compiling.jit
def _nll(
    behaviour: Behaviour, draws: Draws, owners: Integers, designs: Design, given: Answer
) -> Array:
    return predictive_nll(behaviour, _by_row(draws, owners), designs, given)


def _by_row(draws: Draws, owners: Integers) -> Hidden:
    return jax.tree.map(lambda leaf: leaf.swapaxes(0, 1)[owners], draws)


def _require_finite(outcomes: Floats) -> None:
    if not (finite := np.isfinite(outcomes).all(1)).all():
        raise ValueError(
            f"the behaviour gives no finite prediction for question {finite.argmin() + 1}"
        )


def _pairs(table_format: ModelFormat, people: Table, questions: Source) -> tuple[Integers, Rows]:
    """Each pair's place among the people, and its question."""
    listed = layouts.read_table(table_format.spec, questions, "questions")
    rows = layouts.read_questions(table_format, listed) if table_format.spec.option else None
    listed = rows.table if rows else listed
    if (person := table_format.spec.person) and person in listed:
        owners, places = listed.look_up([person], people), np.arange(len(listed))
    elif len(people) * len(listed) > table_files.MAX_ROWS:
        raise ValueError(
            f"{len(people):,} people times {len(listed):,} questions are more than the limit of "
            f"{table_files.MAX_ROWS:,} rows"
        )
    else:
        owners, places = np.divmod(np.arange(len(people) * len(listed)), len(listed))
    if rows:
        return owners, rows.take(places)
    return owners, layouts.read_questions(
        table_format, listed.take(places).beside(people.take(owners))
    )
