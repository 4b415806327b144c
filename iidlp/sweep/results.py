"""`results.csv`, which has a row for each run and period: writing, reading and checking it."""

import csv
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from iidlp.host import files
from iidlp.sweep import work_folder
from iidlp.sweep.config import DEFAULTS

_REQUIRED = ("setting", "method", "seed", "period", "nll", "seconds")
_NUMERIC = re.compile(
    "^(seed|period|nll|excess_nll|seconds|answers|spce|snmc|saturated|unmixed)$"
    "|^(mse|person_mse|coverage|width)_"
)


def write_results(results: pd.DataFrame, workdir: Path) -> None:
    """Replaces the folder's `results.csv`."""
    with files.replacing(workdir / work_folder.RESULTS) as draft:
        results.to_csv(draft, index=False, float_format="%.7g")


def read_results(workdir: Path) -> pd.DataFrame:
    """Reads every row of the folder's `results.csv`, or names the line that is at fault."""
    path = workdir / work_folder.RESULTS
    results = _read_cells(path)

    def refuse(wrong: pd.Series, fault: str) -> None:
        if wrong.any():
            raise ValueError(f"{path}, line {wrong.idxmax()}: {fault}")

    refuse((results[["setting", "method"]] == "").any(axis=1), "no setting or no method")
    for name in filter(_NUMERIC.match, results.columns):
        cells, numbers = results[name], pd.to_numeric(results[name], errors="coerce")
        wrong = ~np.isfinite(numbers) if name in _REQUIRED else numbers.isna() & (cells != "")
        refuse(wrong, f"{name} is {cells[wrong.idxmax()]!r}, not a number")
        results[name] = numbers
    runs = run_columns(results)
    refuse(results.duplicated([*runs, "period"]), "an earlier row is repeated")
    scored = results.groupby(["setting", *swept_columns(results)])["period"].transform("nunique")
    short = results.groupby(runs)["period"].transform("size") < scored
    refuse(short, "this run has fewer periods than the others, so rows are missing")
    return results.reset_index(drop=True)


def _read_cells(path: Path) -> pd.DataFrame:
    """The text of the cells, indexed by line. Unlike pandas, it neither cuts nor pads a row."""
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            reader = csv.reader(file, skipinitialspace=True, strict=True)
            stripped = ([cell.strip() for cell in row] for row in reader)
            rows = {reader.line_num: row for row in stripped if any(row)}  # noqa: B035
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from error
    except (UnicodeError, csv.Error) as error:
        raise ValueError(f"{path} is not a CSV file in UTF-8: {error}") from error
    names = ["_".join(name.lower().split()) for name in rows.pop(min(rows, default=0), [])]
    if missing := [name for name in _REQUIRED if name not in names]:
        raise ValueError(f"{path} has no column {missing[0]!r} in a comma-separated first line")
    if repeated := [name for name in names if name and names.count(name) > 1]:
        raise ValueError(f"{path} has two columns named {repeated[0]!r}")
    if not rows:
        raise ValueError(f"{path} holds no results")
    for line, row in rows.items():
        if len(row) < len(names) or any(row[len(names) :]):
            raise ValueError(f"{path}, line {line}: {len(row)} cells under {len(names)} columns")
        if any("\n" in cell for cell in row):
            raise ValueError(f"{path}, line {line}: a quotation mark joins it to an earlier line")
    cells = [row[: len(names)] for row in rows.values()]
    return pd.DataFrame(cells, list(rows), names).drop(columns="", errors="ignore")


def swept_columns(results: pd.DataFrame) -> list[str]:
    """The fields of the configuration, and any other label between `method` and `seed`."""
    columns = list(results.columns)
    between = columns[columns.index("method") + 1 : columns.index("seed")]
    labels = {name for name in between if name not in _REQUIRED and not _NUMERIC.match(name)}
    return [name for name in columns if name in DEFAULTS or name in labels]


def run_columns(results: pd.DataFrame) -> list[str]:
    """The columns that name a run."""
    return ["setting", "method", *swept_columns(results), "seed"]


def last_period(results: pd.DataFrame) -> pd.DataFrame:
    """Each run's last row."""
    last = results.groupby(run_columns(results))["period"].transform("max")
    return results[results["period"] == last]


def match_baseline(baseline: str, methods: Sequence[str]) -> str:
    """The one of `methods` that `baseline` names, in any letter case."""
    for method in methods:
        if method.casefold() == baseline.casefold():
            return method
    known = ", ".join(dict.fromkeys(methods))
    raise ValueError(f"the baseline {baseline!r} is not among the methods: {known}")
