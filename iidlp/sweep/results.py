"""`results.csv`, which has a row for each run and period: writing, reading and checking it."""

import csv
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from iidlp.host import files
from iidlp.sweep import columns, work_folder
from iidlp.sweep.columns import REQUIRED

_MISSING = ("", "na", "nan")  # as pandas, R and NumPy write it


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
    runs = run_columns(results)
    for name in results.columns.drop([name for name in runs if name != "seed"]):
        cells, numbers = results[name], pd.to_numeric(results[name], errors="coerce")
        given = ~cells.str.lower().isin(_MISSING)
        # A column of the user's is a metric if it is mostly numbers, and otherwise holds notes.
        if not columns.is_built_in(name) and 2 * numbers.count() < given.sum():
            warnings.warn(f"{name} in {path} is not numbers, so it is passed over", stacklevel=2)
            continue
        wrong = given & numbers.isna()
        if name in (*REQUIRED, "nll"):  # A run that was evaluated has a loss in every period.
            evaluated = given.groupby([results[one] for one in runs]).transform("any")
            wrong = ~np.isfinite(numbers) & (evaluated | (name in REQUIRED))
        refuse(wrong, f"{name} is {cells[wrong.idxmax()]!r}, not a number")
        results[name] = numbers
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
    names = [columns.spelt(name) for name in rows.pop(min(rows, default=0), [])]
    if missing := [name for name in REQUIRED if name not in names]:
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
    names = list(results.columns)
    between = names[names.index("method") + 1 : names.index("seed")]
    labels = {name for name in between if name not in REQUIRED and not columns.is_built_in(name)}
    return [name for name in names if columns.is_field(name) or name in labels]


def metric_columns(results: pd.DataFrame) -> list[str]:
    """The columns that hold measurements in some run."""
    numbers = results.drop(columns=run_columns(results)).select_dtypes("number")
    return list(numbers.dropna(axis=1, how="all"))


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
