"""From tables to a fitted model and its report."""

import concurrent.futures
from typing import Any

import jax
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from iidlp.inference.predictive import require_level
from iidlp.study.data import encoding, layouts
from iidlp.study.data.answers import Answers
from iidlp.study.data.designs import TableFormat
from iidlp.study.data.spec import SpecSource, load_spec
from iidlp.study.data.tables.table_files import Source
from iidlp.study.estimation import predictions
from iidlp.study.estimation.fitted_model import FittedModel
from iidlp.study.estimation.spec_fit import diagnostics, fit_answers, prepare
from iidlp.study.report import summaries
from iidlp.study.report.report import Report

_MOST_HELD_OUT = 5000  # people
_MOST_TRAINED_ON = 100_000  # answers, in the fit that is tested
_MOST_SIDE_BY_SIDE = 20_000_000  # context cells, of which each fit holds several copies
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

    Returns:
        The fitted model with its estimates, posterior draws and diagnostics.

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
    model, table_format = prepare(load_spec(spec))
    rows, unanswered = layouts.read_answers(table_format, answers, people, questions)
    covariates = encoding.learn(
        rows.table,
        table_format.spec.context,
        table_format.spec.categories,
        table_format.spec.person,
    )
    data = Answers.of(table_format, covariates, rows)
    del rows
    count = int(data.people.max()) + 1
    rank = np.random.default_rng(seed).permutation(count)[data.people]
    tested = rank < (held := min(round(held_out * count), count - 1, _MOST_HELD_OUT))
    key, test_key = jax.random.split(jax.random.key(seed))

    def test() -> tuple[NDArray[Any], NDArray[Any], bool]:
        used = rank <= held + count * _MOST_TRAINED_ON / len(data)
        trained, info = fit_answers(
            test_key, table_format, model, data.take(used), ignored=tested[used]
        )
        partial = FittedModel(table_format.spec, covariates, trained)
        rest = predictions.score(test_key, partial, data.take(tested))
        return *rest, diagnostics(info)["reliable"]

    threads = 2 if data.contexts.size < _MOST_SIDE_BY_SIDE else 1
    with concurrent.futures.ThreadPoolExecutor(threads) as pool:
        testing = pool.submit(test) if tested.any() else None
        result, info = pool.submit(fit_answers, key, table_format, model, data).result()
    fitted = FittedModel(table_format.spec, covariates, result)
    facts: dict[str, Any] = {
        "people": count,
        "answers": len(data),
        "rows_without_an_answer": unanswered,
    }
    facts |= diagnostics(info)
    if table_format.spec.inference == "maximum_likelihood":
        facts["log_likelihood"] = -float(info.loss) * len(data)
    names = pd.Index([option.name for option in table_format.options], name="option")
    shares, calibration = (
        pd.DataFrame({"share": _chosen(table_format, data).mean(0)[: len(names)]}, names),
        None,
    )
    if testing:
        (outcomes, nll, reliable), rest = testing.result(), data.take(tested)
        facts |= _test_facts(table_format, data.take(~tested), rest, nll) | {
            "held_out_fit_reliable": reliable
        }
        shares["held_out"] = _chosen(table_format, rest).mean(0)[: len(names)]
        shares["held_out_predicted"] = outcomes.mean(0)[: len(names)]
        calibration = _calibration(table_format, rest, outcomes)
    draws, curves = summaries.population_draws(fitted, data.contexts[data.firsts()])
    return Report(fitted, facts, shares, draws, curves, calibration, level)


def clustered_error(values: NDArray[Any], people: NDArray[Any]) -> float:
    """The standard error of the mean of `values`, when each person's may be correlated."""
    totals = pd.Series(values - values.mean()).groupby(people).sum().to_numpy()
    if len(totals) < 2:
        return np.nan
    return float(np.sqrt(totals @ totals * len(totals) / (len(totals) - 1)) / len(values))


def _chosen(table_format: TableFormat, data: Answers) -> NDArray[Any]:
    """[R, K]: whether each option was chosen, or else the answer itself."""
    return (
        data.answers[:, None] == np.arange(len(table_format.options))
        if table_format.options
        else data.answers[:, None]
    )


def _test_facts(
    table_format: TableFormat, trained: Answers, tested: Answers, nll: NDArray[Any]
) -> dict[str, Any]:
    facts = {
        "held_out_people": len(tested.firsts()),
        "held_out_nll": round(float(nll.mean()), 4),
        "held_out_nll_error": round(clustered_error(nll, tested.people), 4),
    }
    if table_format.options:
        offered = table_format.offered(tested.designs) * (
            _chosen(table_format, trained).sum(0) + 0.5
        )
        chances = (offered / offered.sum(1, keepdims=True))[_chosen(table_format, tested)]
        facts["held_out_nll_of_shares_alone"] = round(float(-np.log(chances).mean()), 4)
    return facts


def _calibration(table_format: TableFormat, data: Answers, outcomes: NDArray[Any]) -> pd.DataFrame:
    names, rows = [option.name for option in table_format.options] or ["answer"], []
    for name, predicted, observed in zip(
        names, outcomes.T, _chosen(table_format, data).T, strict=True
    ):
        for part in np.array_split(np.argsort(predicted), min(_BINS, len(data))):
            error = clustered_error(observed[part] * 1.0, data.people[part])
            rows.append((name, predicted[part].mean(), observed[part].mean(), error))
    return pd.DataFrame(rows, columns=["option", "predicted", "observed", "error"])
