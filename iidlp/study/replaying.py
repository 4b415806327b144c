"""Comparing rules offline, on people who have answered many questions."""

import concurrent.futures
import dataclasses
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import joblib
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from tqdm import tqdm

from iidlp.base.status import raise_for_status
from iidlp.design.method import Method
from iidlp.inference.posteriors import Posterior
from iidlp.models.model import Model
from iidlp.simulation.replay import replay_person
from iidlp.study import choices, encoding, fitting, tables
from iidlp.study import rules as rule_table
from iidlp.study.answers import Answers
from iidlp.study.designs import Format
from iidlp.study.fitted import FittedModel
from iidlp.study.learning import fit_answers
from iidlp.study.spec import SpecSource, load_spec
from iidlp.study.tables import Source


@dataclasses.dataclass(frozen=True)
class Split:
    """Who is tested, and which of their answers are held out. Every rule meets the same."""

    seed: int
    tested: NDArray[Any]  # [R], whether the row's person is left out of the fit
    held_out: NDArray[Any]  # [R], whether the row is predicted instead of being on offer

    @classmethod
    def of(cls, seed: int, people: NDArray[Any], share: float) -> "Split":
        """Tests a `share` of the people with several answers, on that share of their answers."""
        random, counts = np.random.default_rng(seed), np.bincount(people)
        eligible = random.permutation(np.flatnonzero(counts > 1))
        if len(eligible) < 2:
            raise ValueError("a replay needs at least two people with more than one answer each")
        chosen = eligible[: int(np.clip(round(share * len(eligible)), 1, len(eligible) - 1))]
        rank = pd.Series(random.random(len(people))).groupby(people).rank().to_numpy()
        kept_back = np.clip(np.round(share * counts), 1, counts - 1)
        tested = np.isin(people, chosen)
        return cls(seed, tested, tested & (rank <= kept_back[people]))


@dataclasses.dataclass(frozen=True, eq=False)
class Replay:
    """`people` has the `nll` of each `rule`, `split`, `person` and count of `questions`."""

    people: pd.DataFrame

    FILES = ("results.csv", "by_person.csv", "replay.png")

    @property
    def curve(self) -> pd.DataFrame:
        """The mean NLL by rule and questions, with a standard error clustered by person."""
        groups = self.people.groupby(["rule", "questions"], sort=False)
        rows = [(*key, *_mean(group["nll"], group["person"])) for key, group in groups]
        return pd.DataFrame(rows, columns=["rule", "questions", "nll", "standard_error"])

    def difference(self, first: tuple[str, int], second: tuple[str, int]) -> tuple[float, float]:
        """The paired mean NLL of one (rule, questions) minus another's, and its clustered error."""
        nll = self.people.pivot(
            index=["split", "person"], columns=["rule", "questions"], values="nll"
        )
        return _mean(nll[first] - nll[second], nll.index.get_level_values("person"))

    def __str__(self) -> str:
        curve = self.curve
        cells = curve["nll"].map("{:.3f}".format) + curve["standard_error"].map(" ± {:.3f}".format)
        table = curve.assign(cell=cells).pivot(index="questions", columns="rule", values="cell")
        return table[curve["rule"].unique()].to_markdown() + "\n"

    def save(self, folder: str | Path) -> None:
        """Writes `results.csv`, `by_person.csv` and `replay.png` to `folder`."""
        from iidlp.study import plots  # Matplotlib is slow to import.

        folder = Path(folder).expanduser()
        tables.write(self.curve, folder / "results.csv")
        tables.write(self.people, folder / "by_person.csv")
        plots.save(plots.replay(self.curve), folder / "replay.png")


def replay(
    spec: SpecSource,
    answers: Source,
    *,
    people: Source | None = None,
    questions: Source | None = None,
    rules: Sequence[str] = ("adaptive", "random"),
    most: int = 10,
    splits: int = 2,
    held_out: float = 1 / 3,
    seed: int = 0,
    population: FittedModel | tuple[Model, Posterior] | None = None,
) -> Replay:
    """Fits some people, then lets each rule ask the others their own recorded questions.

    Args:
        spec: As for `fit`. It must name a person column, and have individual deviations.
        answers: As for `fit`.
        people: As for `fit`.
        questions: As for `fit`.
        rules: `adaptive`, `random`, or a `Method` as `module:name`.
        most: How many questions each person is asked.
        splits: How many times to split the people and their answers afresh.
        held_out: The share of people who are tested, and of their answers that are predicted.
        seed: That of the first split.
        population: In place of a fit to the other people: a fitted model, or a model and its
            `Individuals` that take no context.
    """
    model, form = fitting.prepare(load_spec(spec))
    rules = [rules] if isinstance(rules, str) else rules
    methods = {name: rule_table.get_rule(name) for name in rules}
    if not (model.individual and form.spec.person):
        raise ValueError("a replay needs a person column and individual deviations")
    if rule_table.POPULATION in methods:
        raise ValueError("a replay keeps the population frozen, so it cannot judge that rule")
    if min(most, splits, len(methods)) < 1 or not 0 < held_out < 1:
        raise ValueError("most, splits and rules must be at least 1, and held_out between 0 and 1")
    rows, _ = choices.read_answers(form, answers, people, questions)
    given: tuple[Model, Posterior] | None
    if isinstance(population, FittedModel):
        if not population.model.individual or population.form.names != form.names:
            raise ValueError("the population needs individual deviations, and the spec's options")
        covariates, given = population.encoding, (population.model, population.fit.posterior)
    else:
        context, given = [] if population else form.spec.context, population
        covariates = encoding.learn(rows.table, context, form.spec.categories, form.spec.person)
    data = Answers.of(form, covariates, rows)
    if data.contexts_vary():
        raise ValueError("a replay reorders answers, so each person must have one context")

    def run(seed: int) -> pd.DataFrame:
        split = Split.of(seed, data.people, held_out)
        known = given
        if known is None:
            fit, _ = fit_answers(jax.random.key(seed), form, model, data, ignored=split.tested)
            known = model, fit.posterior
        one_rule = functools.partial(_replay_split, form, *known, data, split, most)
        return pd.concat(one_rule(method).assign(rule=name) for name, method in methods.items())

    with concurrent.futures.ThreadPoolExecutor(joblib.cpu_count()) as pool:
        parts = pool.map(run, range(seed, seed + splits))
        frame = pd.concat(tqdm(parts, total=splits, unit="split", disable=None), ignore_index=True)
    names = np.asarray(rows.table[form.spec.person].identifiers()[data.firsts()])
    return Replay(frame.assign(person=names[frame["person"]]))


def _replay_split(
    form: Format,
    model: Model,
    posterior: Posterior,
    data: Answers,
    split: Split,
    most: int,
    method: Method,
) -> pd.DataFrame:
    """One rule's rows of `Replay.people` for one split, with people by their numbers."""
    places, key = np.flatnonzero(split.tested), jax.random.key(split.seed)
    groups, curves = pd.Series(places).groupby(data.people[places]), {}
    # One pair of sizes for everyone compiles once.
    sizes = [
        np.bincount(data.people[split.tested & part]).max()
        for part in (~split.held_out, split.held_out)
    ]
    for person, own in groups:
        parts = own[~split.held_out[own]], own[split.held_out[own]]
        pool, test = (
            data.take(part).history(form, size) for part, size in zip(parts, sizes, strict=True)
        )
        nll, status = replay_person(
            jax.random.fold_in(key, person), model, posterior, method, pool, test, most
        )
        raise_for_status(status)
        curves[person] = np.asarray(nll, float)
    frame = pd.DataFrame(curves).rename_axis(index="questions", columns="person")
    return frame.melt(value_name="nll", ignore_index=False).reset_index().assign(split=split.seed)


def _mean(values: pd.Series, people: Any) -> tuple[float, float]:
    return float(values.mean()), fitting.clustered_error(values.to_numpy(), np.asarray(people))
