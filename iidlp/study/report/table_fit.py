"""From tables to a fitted model and its report."""

import jax
import numpy as np
import pandas as pd

from iidlp.base import compiling
from iidlp.inference.predictive import require_level
from iidlp.study.arrays import Flags, Floats, Integers
from iidlp.study.data import encoding, layouts
from iidlp.study.data.answers import Answers
from iidlp.study.data.keys import separated
from iidlp.study.data.model_format import ModelFormat
from iidlp.study.data.spec import SpecSource, load_spec, with_effort
from iidlp.study.data.spec_model import default_prior
from iidlp.study.data.tables.table_files import Source
from iidlp.study.estimation import predictions
from iidlp.study.estimation.estimator import Estimator, likelihood_of
from iidlp.study.estimation.spec_fit import prepare
from iidlp.study.report import classical, priors
from iidlp.study.report.report import Report, posterior_table

_MOST_HELD_OUT = 5000  # people
_MOST_TRAINED_ON = 100_000  # answers, in the fit that is tested
_MOST_SIDE_BY_SIDE = 20_000_000  # context cells, of which each fit holds several copies
_PERSON_DRAWS = 512
_BINS = 8  # of the calibration figure


def fit(
    spec: SpecSource,
    answers: Source,
    *,
    people: Source | None = None,
    questions: Source | None = None,
    held_out: float = 0.2,
    level: float = 0.9,
    seed: int = 0,
    effort: int | None = None,
    allow_unreliable: bool = False,
) -> Report:
    """Fits a choice model to a table of answers, and tests it on held-out respondents.

    With a person column the model is hierarchical: each respondent's parameters are a function of
    their covariates plus a random effect, so a multinomial logit becomes a mixed logit (Train,
    "Discrete Choice Methods with Simulation", 2009). The reported model is fitted to everyone. A
    second fit leaves some respondents out, and predicts their answers.

    Args:
        spec: A TOML or JSON file that names the columns and the model, or the same as a dictionary.
        answers: A file or DataFrame with a row per answer, per option or per respondent.
        people: A table of covariates, joined on the person column.
        questions: A table of designs, joined on the question column.
        held_out: The share of respondents to test on, up to 5,000 of them. Zero skips the test.
        level: The probability that a credible interval holds, such as 0.9.
        seed: Seeds the split and both fits.
        effort: In place of the spec's: the multiple of the default budget that the fit may spend.
        allow_unreliable: Whether the report gives estimates even if the fit fails its checks.

    Returns:
        The fitted model with its estimates, posterior draws and diagnostics. A fit that fails its
        checks warns, and its report has the diagnostics alone.

    Raises:
        ValueError: If the spec or a table is faulty, or a covariate identifies people.

    Example:
        One in four takes the bus, so the coefficient of cost is log(1/3).

        >>> import pandas as pd
        >>> from iidlp import study
        >>> spec = {"behaviour": "multinomial_logit", "inference": "maximum_likelihood"}
        >>> spec["options"] = {"bus": {"cost": "fare"}, "walk": {"cost": 0}}
        >>> answers = pd.DataFrame({"fare": 1, "answer": ["bus", "walk", "walk", "walk"] * 100})
        >>> report = study.fit(spec, answers, held_out=0)
        >>> print(round(report.estimates.loc[("cost", "typical"), "estimate"], 1))
        -1.1
    """
    require_level(level)
    if not 0 <= held_out < 1:
        raise ValueError(f"held_out must be at least 0 and below 1, not {held_out}")
    model, table_format = prepare(spec := with_effort(load_spec(spec), effort))
    rows, unanswered = layouts.read_answers(table_format, answers, people, questions)
    estimator = Estimator(spec, encoding.of_spec(spec, rows.table), default_prior(spec))
    data = Answers.of(table_format, estimator.encoding, rows)
    firsts = data.firsts()
    keys = rows.table[spec.person].identifiers()[firsts] if spec.person else None
    del rows
    count, contexts = len(firsts), data.contexts[firsts]
    rank = np.random.default_rng(seed).permutation(count)[data.people]
    tested = rank < (held := min(round(held_out * count), count - 1, _MOST_HELD_OUT))
    key, test_key = jax.random.split(jax.random.key(seed))

    def test() -> tuple[Floats, Floats, bool]:
        used = rank <= held + count * _MOST_TRAINED_ON / len(data)
        partial = estimator.rough(test_key, data.take(used), tested[used])
        return *predictions.score(test_key, partial, data.take(tested)), partial.reliable

    with compiling.threads(1) as pool:
        testing = pool.submit(test) if tested.any() else None
        if testing and data.contexts.size >= _MOST_SIDE_BY_SIDE:
            testing.result()
        fitted, summary = estimator.checked(key, data, contexts)
    facts: dict[str, str | float] = {
        "people": count,
        "answers": len(data),
        "rows_without_an_answer": unanswered,
        **(fitted.verdict.facts() if fitted.verdict else {}),
    }
    if likelihood := likelihood_of(fitted.fit):
        facts |= classical.facts(likelihood)
        table = classical.table(fitted, likelihood, contexts, summary, level)
    else:
        prior = priors.intervals(priors.drawn(fitted), contexts, summary)
        table = posterior_table(summary, level, prior)
    names = pd.Index([option.name for option in table_format.options], name="option")
    shares = pd.DataFrame({"share": _chosen(table_format, data).mean(0)[: len(names)]}, names)
    calibration = None
    if testing:
        (outcomes, nll, reliable), rest = testing.result(), data.take(tested)
        facts |= _test_facts(table_format, data.take(~tested), rest, nll)
        facts["held_out_fit_reliable"] = reliable
        shares["held_out"] = _chosen(table_format, rest).mean(0)[: len(names)]
        shares["held_out_predicted"] = outcomes.mean(0)[: len(names)]
        calibration = _calibration(table_format, rest, outcomes)

    def estimate_people() -> pd.DataFrame:
        own = data if model.individual else None
        found = predictions.estimate(key, fitted, contexts, own, level, _PERSON_DRAWS)
        return separated(spec.joined, pd.DataFrame({spec.person: keys}, dtype="str").join(found))

    each = estimate_people if spec.person and (model.individual or spec.context) else None
    return Report(fitted, facts, level, allow_unreliable, summary, table, each, shares, calibration)


def clustered_error(values: Floats, people: Integers) -> float:
    """The standard error of the mean of `values`, when each person's may be correlated."""
    totals = pd.Series(values - values.mean()).groupby(people).sum().to_numpy()
    if len(totals) < 2:
        return np.nan
    return float(np.sqrt(totals @ totals * len(totals) / (len(totals) - 1)) / len(values))


def _chosen(table_format: ModelFormat, data: Answers) -> Flags | Floats:
    """[R, K]: whether each option was chosen, or else the answer itself."""
    return (
        data.answers[:, None] == np.arange(len(table_format.options))
        if table_format.options
        else data.answers[:, None]
    )


def _test_facts(
    table_format: ModelFormat, trained: Answers, tested: Answers, nll: Floats
) -> dict[str, float]:
    facts: dict[str, float] = {
        "held_out_people": len(tested.firsts()),
        "held_out_nll": round(float(nll.mean()), 4),
        "held_out_nll_error": round(clustered_error(nll, tested.people), 4),
    }
    if table_format.options:
        offered = table_format.offered(tested.designs) * (
            _chosen(table_format, trained).sum(0) + 0.5
        )
        chances = (offered / offered.sum(1, keepdims=True))[_chosen(table_format, tested) > 0]
        facts["held_out_nll_of_shares_alone"] = round(float(-np.log(chances).mean()), 4)
    return facts


def _calibration(table_format: ModelFormat, data: Answers, outcomes: Floats) -> pd.DataFrame:
    names, rows = [option.name for option in table_format.options] or ["answer"], []
    for name, predicted, observed in zip(
        names, outcomes.T, _chosen(table_format, data).T, strict=True
    ):
        for part in np.array_split(np.argsort(predicted), min(_BINS, len(data))):
            error = clustered_error(observed[part] * 1.0, data.people[part])
            rows.append((name, predicted[part].mean(), observed[part].mean(), error))
    return pd.DataFrame(rows, columns=["option", "predicted", "observed", "error"])
