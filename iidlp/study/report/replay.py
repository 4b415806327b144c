"""Comparing rules offline, on people who have answered many questions."""

import dataclasses
import functools
from collections.abc import Sequence
from pathlib import Path

import jax
import joblib
import numpy as np
import pandas as pd
from tqdm import tqdm

from iidlp.base import compiling
from iidlp.base.status import raise_for_status
from iidlp.design.method import Method
from iidlp.inference.posteriors import Posterior
from iidlp.population.model import Model
from iidlp.simulation.replay import replay_person
from iidlp.study import rules as rule_table
from iidlp.study.arrays import Flags, Integers
from iidlp.study.data import encoding, layouts
from iidlp.study.data.answers import Answers
from iidlp.study.data.model_format import ModelFormat
from iidlp.study.data.spec import SpecSource, load_spec
from iidlp.study.data.spec_model import default_prior
from iidlp.study.data.tables import table_files
from iidlp.study.data.tables.table_files import Source
from iidlp.study.estimation import spec_fit
from iidlp.study.estimation.estimator import Estimator
from iidlp.study.estimation.fitted_model import FittedModel
from iidlp.study.report import table_fit


@dataclasses.dataclass(frozen=True)
class Split:
    """Who is tested, and which of their answers are held out. Every rule meets the same."""

    seed: int
    tested: Flags  # [R], whether the row's person is left out of the fit
    held_out: Flags  # [R], whether the row is predicted instead of being on offer

    @classmethod
    def of(cls, seed: int, people: Integers, share: float) -> "Split":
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
    """What `replay` found: how well each rule's first questions predict held-out answers.

    Attributes:
        people: The negative log-likelihood per held-out answer (`nll`) for each `rule`, `split`,
            `person` and number of `questions` asked so far.

    Example:
        >>> import pandas as pd
        >>> from iidlp.study import Replay
        >>> rows = {"rule": ["adaptive"] * 2 + ["random"] * 2, "person": ["ann", "bo"] * 2}
        >>> nll = [0.25, 0.5, 0.5, 1.25]
        >>> result = Replay(pd.DataFrame(rows).assign(split=0, questions=3, nll=nll))
        >>> result.difference(("adaptive", 3), ("random", 3))
        (-0.5, 0.25)
    """

    people: pd.DataFrame

    FILES = ("results.csv", "by_person.csv", "differences.csv", "replay.png")

    @property
    def curve(self) -> pd.DataFrame:
        """The mean NLL by rule and questions, with a standard error clustered by person."""
        groups = self.people.groupby(["rule", "questions"], sort=False)
        rows = [(*key, *_mean(group["nll"], group["person"])) for key, group in groups]
        return pd.DataFrame(rows, columns=["rule", "questions", "nll", "standard_error"])

    @property
    def differences(self) -> pd.DataFrame:
        """Each other rule's NLL minus a `baseline`'s, after the same number of `questions`.

        The baseline is `random`, or else the last rule. Both meet the same respondents and answers,
        so the `standard_error` of a `difference` is well below those of the curve.
        """
        points = self.people[["rule", "questions"]].drop_duplicates()
        rules = points["rule"].unique().tolist()
        baseline = "random" if "random" in rules else rules[-1]
        known = points.loc[points["rule"] == baseline, "questions"]
        rows = [
            (rule, baseline, asked, *self.difference((rule, asked), (baseline, asked)))
            for rule, asked in points[points["questions"].isin(known)].itertuples(index=False)
            if rule != baseline
        ]
        columns = ["rule", "baseline", "questions", "difference", "standard_error"]
        return pd.DataFrame(rows, columns=columns)

    def difference(self, first: tuple[str, int], second: tuple[str, int]) -> tuple[float, float]:
        """Compares two points of the curve on the same respondents and held-out answers.

        Args:
            first: A rule and a number of questions, such as `("adaptive", 4)`.
            second: Another.

        Returns:
            The first's mean NLL minus the second's, and its standard error clustered by person.
        """
        nll = self._by_person
        return _mean(nll[first] - nll[second], nll.index.get_level_values("person"))

    def __str__(self) -> str:
        curve, paired = self.curve, self.differences
        paired["rule"] = [f"{one.rule} minus {one.baseline}" for one in paired.itertuples()]
        cells = {}
        for rows, value, pattern in ((curve, "nll", "{:.3f}"), (paired, "difference", "{:+.3f}")):
            for rule, own in rows.set_index("questions").groupby("rule", sort=False):
                errors = own["standard_error"].map(" ± {:.3f}".format)
                cells[rule] = own[value].map(pattern.format) + errors
        return pd.DataFrame(cells).to_markdown() + "\n"

    @functools.cached_property
    def _by_person(self) -> pd.DataFrame:
        keys = {"index": ["split", "person"], "columns": ["rule", "questions"]}
        return self.people.pivot(**keys, values="nll")

    def save(self, folder: str | Path) -> None:
        """Writes `results.csv`, `by_person.csv`, `differences.csv` and `replay.png` to `folder`."""
        from iidlp.study.report import plots  # Matplotlib is slow to import.

        folder = Path(folder).expanduser()
        table_files.write(self.curve, folder / "results.csv")
        table_files.write(self.people, folder / "by_person.csv")
        table_files.write(self.differences, folder / "differences.csv")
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
    """Compares design rules offline, on respondents who have each answered many questions.

    The population is fitted to some respondents. Each of the others has some answers held out,
    and each rule asks them their remaining questions one by one and gets their recorded answers.
    After every question their held-out answers are predicted.

    Args:
        spec: As for `fit`. It must name a person column, and have random effects.
        answers: As for `fit`.
        people: As for `fit`.
        questions: As for `fit`.
        rules: `adaptive`, `random`, or a `Method` as `module:name`.
        most: How many questions each respondent is asked.
        splits: How many times to split the respondents and their answers afresh.
        held_out: The share of respondents who are tested, and of their answers that are predicted.
        seed: Seeds the first split. Each later one takes the next number.
        population: In place of a fit to the other respondents: a fitted model, or a model and its
            `Individuals` that take no context.

    Returns:
        The prediction error by rule and number of questions.

    Example:
        >>> import pandas as pd
        >>> from iidlp import study
        >>> spec = {"behaviour": "multinomial_logit", "person": "id", "inference": "newton"}
        >>> spec["options"] = {"bus": {"cost": "fare"}, "walk": {"cost": 0}}
        >>> answers = pd.DataFrame({"id": sorted([*range(6)] * 3), "fare": [1, 2, 3] * 6})
        >>> answers["answer"] = ["bus", "walk"] * 9
        >>> result = study.replay(spec, answers, rules=["random"], most=2, splits=1)
        >>> result.curve["questions"].tolist()
        [0, 1, 2]
    """
    model, table_format = spec_fit.prepare(spec := load_spec(spec))
    rules = [rules] if isinstance(rules, str) else rules
    methods = {name: rule_table.get_rule(name) for name in rules}
    if not (model.individual and spec.person):
        raise ValueError("a replay needs a person column and random effects")
    if rule_table.POPULATION in methods:
        raise ValueError("a replay keeps the population frozen, so it cannot judge that rule")
    if min(most, splits, len(methods)) < 1 or not 0 < held_out < 1:
        raise ValueError("most, splits and rules must be at least 1, and held_out between 0 and 1")
    rows, _ = layouts.read_answers(table_format, answers, people, questions)
    given: tuple[Model, Posterior] | None
    if isinstance(population, FittedModel):
        if not population.model.individual or population.table_format.names != table_format.names:
            raise ValueError("the population needs random effects, and the spec's options")
        population.warn_if_unreliable()
        covariates, given = population.encoding, (population.model, population.fit.posterior)
    else:
        covariates, given = [] if population else encoding.of_spec(spec, rows.table), population
    data = Answers.of(table_format, covariates, rows)
    if data.contexts_vary():
        raise ValueError("a replay reorders answers, so each person must have one context")

    estimator = Estimator(spec, covariates, default_prior(spec))

    def run(seed: int) -> pd.DataFrame:
        split = Split.of(seed, data.people, held_out)
        known = given
        if known is None:
            fitted = estimator.rough(jax.random.key(seed), data, split.tested)
            fitted.warn_if_unreliable()
            known = model, fitted.fit.posterior
        one_rule = functools.partial(_replay_split, table_format, *known, data, split, most)
        return pd.concat(one_rule(method).assign(rule=name) for name, method in methods.items())

    with compiling.threads(joblib.cpu_count()) as pool:
        parts = pool.map(run, range(seed, seed + splits))
        frame = pd.concat(tqdm(parts, total=splits, unit="split", disable=None), ignore_index=True)
    names = np.asarray(rows.table[spec.person].identifiers()[data.firsts()])
    return Replay(frame.assign(person=names[frame["person"]]))


def _replay_split(
    table_format: ModelFormat,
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
            data.take(part).history(table_format, int(size))
            for part, size in zip(parts, sizes, strict=True)
        )
        nll, status = replay_person(
            jax.random.fold_in(key, person), model, posterior, method, pool, test, most
        )
        raise_for_status(status)
        curves[person] = np.asarray(nll, float)
    frame = pd.DataFrame(curves).rename_axis(index="questions", columns="person")
    return frame.melt(value_name="nll", ignore_index=False).reset_index().assign(split=split.seed)


def _mean(values: pd.Series, people: pd.Series | pd.Index) -> tuple[float, float]:
    return float(values.mean()), table_fit.clustered_error(values.to_numpy(), np.asarray(people))
