"""Hard fits under the defaults, beside reference values that other software gave.

python -m experiments.cases DATA_FOLDER [--seeds=3] [--cases=a,b] [--tables=DIR] [--workdir=DIR]

docs/real-data.md says which files the folder holds, and where the references come from.
"""

import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import distrax
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from absl import app, flags
from jax import Array, nn

import iidlp
from experiments import launch, swissmetro
from iidlp import study
from iidlp.cli import runtime
from iidlp.study.data.tables import table_files

_SD, _SD_OF_LOG = "deviation sd", "deviation sd of log"
_ROUTE = ["tt", "tc", "hw", "ch"]
_BRANDS, _FEATURES = (
    [f"brand{n}" for n in range(1, 5)],
    ["pixels", "zoom", "video", "swivel", "wifi"],
)


@iidlp.behaviour(location=iidlp.real, scale=iidlp.positive)
def bids_without_units(bids: Array, *, location: Array, scale: Array) -> distrax.Distribution:
    """`follow_up_bids` as a user might write it."""
    edges = jnp.concatenate([jnp.zeros(1), nn.sigmoid((bids - location) / scale), jnp.ones(1)])
    return distrax.Categorical(probs=jnp.maximum(edges[1:] - edges[:-1], 1e-12))


NARROW_PRICES = {
    "behaviour": "posted_price",
    "person": "person",
    "context": ["age"],
    "design": "price",
    "options": {"buy": "yes", "decline": "no"},
    "parameters": {"sharpness": "shared"},
}
SKEWED_INCOME = {
    "behaviour": "hyperbolic_discounting",
    "person": "person",
    "answer": "choice",
    "context": ["income"],
    "options": {
        "now": {"amount": "amount_now"},
        "later": {"amount": "amount_later", "delay": "days"},
    },
    "parameters": {"sharpness": "shared"},
}
_PARK = {
    "behaviour": "follow_up_bids",
    "answer": "answers",
    "context": ["age", "sex", "income"],
    "design": ["bidl", "bid1", "bidh"],
    "options": ["nn", "ny", "yn", "yy"],
    "parameters": {"scale": "shared"},
}
_SWISS = {
    "behaviour": "multinomial_logit",
    "person": "ID",
    "answer": "choice",
    "options": {k: {name: name + k for name in _ROUTE} for k in "12"},
    "parameters": {name: {"sign": "negative"} for name in _ROUTE},
}
_CAMERA = {
    "behaviour": "multinomial_logit",
    "person": "xsurvnum",
    "options": {k: {a: f"{a}_{k}" for a in [*_BRANDS, *_FEATURES, "price"]} for k in "1234"}
    | {"5": {}},
}
_METRO = swissmetro.LOGIT | {"person": "ID"}
_ML = {"inference": "maximum_likelihood"}


def narrow_prices(seed: int = 0) -> pd.DataFrame:
    """60 people with valuations of 100 ± 1/6 and a sharpness of 15, at 8 prices within ± 0.5."""
    random = np.random.default_rng(seed)
    people = pd.DataFrame({"person": range(60), "age": random.integers(18, 80, 60)})
    rows = people.merge(pd.DataFrame({"price": np.linspace(99.5, 100.5, 8)}), "cross")
    margin = random.normal(100, 1 / 6, 60)[rows["person"]] - rows["price"]
    return rows.assign(answer=np.where(15 * margin > random.logistic(size=480), "yes", "no"))


def skewed_income(seed: int = 0) -> pd.DataFrame:
    """300 people with lognormal incomes, whose discount rates fall as its power of -0.8."""
    random, person = np.random.default_rng(seed), np.arange(300).repeat(10)
    income = random.lognormal(10.8, 1.2, 300)
    rate = np.exp(random.normal(-4.5 - 0.8 * (np.log(income) - 10.8), 0.5))[person]
    later, days = random.uniform(25, 90, 3000), random.uniform(7, 180, 3000)
    now = later / (1 + np.exp(random.uniform(-8, -1.5, 3000)) * days)
    waits = 0.4 * (later / (1 + rate * days) - now) > random.logistic(size=3000)
    columns = {"amount_now": now, "amount_later": later, "days": days}
    rows = pd.DataFrame({"person": person, "income": income[person]} | columns)
    return rows.assign(choice=np.where(waits, "later", "now"))


def _camera(folder: Path) -> pd.DataFrame:
    """A row per answer. The five price levels are 0.79 to 2.79, and the fifth option is none."""
    design = pd.read_csv(folder / "camera_design.csv", index_col=["version", "scenario", "concept"])
    brands = {name: 1 * (design["brand"] == n) for n, name in enumerate(_BRANDS, 1)}
    wide = (design[_FEATURES] - 1).assign(**brands, price=0.29 + design["price_lin"] / 2).unstack()
    wide.columns = [f"{attribute}_{concept}" for attribute, concept in wide.columns]
    answers = pd.read_csv(folder / "camera_answers.csv")
    long = pd.wide_to_long(answers, "Task", "xsurvnum", "scenario").reset_index()
    return long.rename(columns={"Task": "answer"}).join(wide, ["version", "scenario"])


def _simulated(make: Callable[[], pd.DataFrame]) -> Callable[[Path], pd.DataFrame]:
    return lambda _: (
        pd.read_csv(Path(_TABLES.value, f"{make.__name__}.csv")) if _TABLES.value else make()
    )


def _file(name: str) -> Callable[[Path], pd.DataFrame]:
    return lambda folder: pd.read_csv(folder / name)


def _metro(folder: Path) -> pd.DataFrame:
    return swissmetro.textbook_rows(str(folder / "swissmetro.dat"))


def _each(
    names: list[str], quantity: str, values: list[float] | None = None
) -> dict[tuple[str, str], float]:
    return {(name, quantity): values[k] if values else np.nan for k, name in enumerate(names)}


class Case(NamedTuple):
    """A spec, its table, and the reference of each quantity that is shown, or NaN."""

    spec: dict[str, object]
    table: Callable[[Path], pd.DataFrame]
    references: dict[tuple[str, str], float]


_AT_A_MILLION, _LOG_LIKELIHOOD = ("rate", "at an income of a million"), ("fit", "log-likelihood")
_OF_PARK = {("location", "income: per unit"): 4.90, ("location", "sex: male - female"): 5.12}
_OF_SWISS = _each(_ROUTE, "typical", [-0.23, -0.56, -0.080, -2.8])
_OF_SWISS |= _each(_ROUTE, _SD_OF_LOG, [1.21, 1.81, 1.22, 1.30])
_OF_METRO = {
    k: v for q in ("typical", _SD) for k, v in _each(["train", "car", "time", "cost"], q).items()
}
_OF_CAMERA = [1.45, 1.15, 1.22, 0.91, 0.90, 1.09, 0.86, 0.51, 0.81, -2.03]
CASES = {
    "narrow_prices": Case(
        NARROW_PRICES,
        _simulated(narrow_prices),
        _each(["valuation", "sharpness"], "typical", [100, 15])
        | {("valuation", _SD_OF_LOG): 1 / 600},
    ),
    "skewed_income": Case(
        SKEWED_INCOME, _simulated(skewed_income), {_AT_A_MILLION: 0.001, ("rate", _SD_OF_LOG): 0.5}
    ),
    "park": Case(_PARK, _file("natural_park.csv"), _OF_PARK),
    "park_without_units": Case(
        _PARK | {"behaviour": bids_without_units}, _file("natural_park.csv"), _OF_PARK
    ),
    "park_ml": Case(_PARK | _ML, _file("natural_park.csv"), _OF_PARK),
    "swiss": Case(_SWISS, _file("swiss_route.csv"), _OF_SWISS),
    "swiss_newton": Case(_SWISS | {"inference": "newton"}, _file("swiss_route.csv"), _OF_SWISS),
    "swiss_ml": Case(
        _SWISS | _ML, _file("swiss_route.csv"), _OF_SWISS | {_LOG_LIKELIHOOD: -1409.2}
    ),
    "camera": Case(_CAMERA, _camera, _each([*_BRANDS, *_FEATURES, "price"], "typical", _OF_CAMERA)),
    "swissmetro": Case(_METRO | {"inference": "sampling"}, _metro, _OF_METRO),
    "swissmetro_newton": Case(_METRO | {"inference": "newton"}, _metro, _OF_METRO),
}

_CASES = flags.DEFINE_list("cases", list(CASES), "Which to fit.")
_TABLES = flags.DEFINE_string(
    "tables", None, "A folder of CSV files in place of the simulated tables."
)


def _fit(case: Case, data: Path, seed: int) -> pd.DataFrame:
    rows, began = case.table(data), time.perf_counter()
    report = study.fit(case.spec, rows, held_out=0, seed=seed, allow_unreliable=True)
    seconds, found = time.perf_counter() - began, report.estimates.reindex(list(case.references))
    if _AT_A_MILLION in case.references:
        key, rich = jax.random.key(0), report.model.encode(pd.DataFrame({"income": [1e6]}))
        draws = iidlp.draw_hidden(key, report.model.model, report.model.stored, rich, 2000)
        found.loc[_AT_A_MILLION] = np.quantile(draws["rate"], [0.5, 0.05, 0.95])
    if _LOG_LIKELIHOOD in case.references:
        value, error = (report.facts[f"log_likelihood{part}"] for part in ("", "_error"))
        found.loc[_LOG_LIKELIHOOD] = value + 1.645 * error * np.array([0, -1, 1])
    verdict = report.model.verdict
    words = "reliable" if verdict.reliable else f"UNRELIABLE: {'; '.join(verdict.failures)}"
    if verdict.chains:
        words += f", R-hat {verdict.r_hat}, ESS {min(verdict.bulk_ess, verdict.tail_ess)}"
    return found.reset_index().assign(verdict=f"{words}, {seconds:.0f} s")


def _section(name: str, data: Path, folder: Path) -> str:
    """A case's fits, of which those that are in the folder are not made again."""
    case, verdicts = CASES[name], []
    table = pd.DataFrame(list(case.references), columns=["parameter", "quantity"])
    table["reference"] = [f"{x:.5g}" if np.isfinite(x) else "" for x in case.references.values()]
    for seed in range(launch.SEEDS.value):
        if not (path := folder / f"{name}.{seed}.parquet").exists():
            table_files.write(_fit(case, data, seed), path)
        found = pd.read_parquet(path)
        table[f"seed {seed}"] = [
            _cell(row.estimate, row.lower, row.upper) for row in found.itertuples()
        ]
        verdicts.append(f"- Seed {seed}: {found['verdict'][0]}")
    parts = f"## {name}", table.to_markdown(index=False, disable_numparse=True), "\n".join(verdicts)
    return "\n\n".join(parts)


def _cell(estimate: float, lower: float, upper: float) -> str:
    """To three digits of the interval's width."""
    digits = int(np.clip(np.nan_to_num(2 - np.floor(np.log10(upper - lower + 1e-9))), 0, 6))
    return f"{estimate:.{digits}f} [{lower:.{digits}f}, {upper:.{digits}f}]"


def main(argv: list[str]) -> None:
    """Prints each case's estimates with their 90% intervals, and each fit's verdict."""
    runtime.configure()
    if unknown := set(_CASES.value) - set(CASES):
        raise app.UsageError(f"unknown case {unknown.pop()!r}: choose from {', '.join(CASES)}")
    folder, data = launch.workdir("cases"), Path(launch.data_path(argv))
    sections = [_section(name, data, folder) for name in _CASES.value]
    launch.publish(folder, "cases.md", "\n\n".join(sections))


if __name__ == "__main__":
    flags.set_default(launch.SEEDS, 3)
    app.run(main)
