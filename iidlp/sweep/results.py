"""`results.csv`: reading it, and the statistics that reports show."""

from pathlib import Path

import pandas as pd

from iidlp.host import files

FILE = "results.csv"
_REQUIRED = ("setting", "method", "seed", "period", "nll", "seconds")
_NUMBERS = (
    "^(seed|period|nll|excess_nll|seconds|answers|spce|snmc|saturated|unmixed)$"
    "|^(mse|coverage|width)_"
)


def write_results(results: pd.DataFrame, workdir: Path) -> None:
    """Replaces the folder's `results.csv`."""
    with files.replacing(workdir / FILE) as draft:
        results.to_csv(draft, index=False, float_format="%.7g")


def read_results(workdir: Path) -> pd.DataFrame:
    """Reads and checks the folder's `results.csv`."""
    path = workdir / FILE
    try:
        results = pd.read_csv(path, dtype=str, keep_default_na=False, index_col=False)
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from error
    except ValueError as error:
        raise ValueError(f"{path} is not a CSV file in UTF-8: {error}") from error
    results = results.rename(columns=lambda name: "_".join(name.lower().split()))
    results = results.apply(lambda column: column.str.strip())
    if missing := [name for name in _REQUIRED if name not in results]:
        raise ValueError(f"{path} has no column {missing[0]!r} in a comma-separated first line")
    results = results[(results != "").any(axis=1)]
    if results.empty:
        raise ValueError(f"{path} holds no results")
    if (nameless := (results[["setting", "method"]] == "").any(axis=1)).any():
        raise ValueError(f"{path}, row {int(nameless.idxmax()) + 1}: no setting or no method")
    for name in results.filter(regex=_NUMBERS).columns:
        numbers = pd.to_numeric(results[name], errors="coerce")
        wrong = numbers.isna() & ((results[name] != "") | (name in _REQUIRED))
        if wrong.any():
            row = int(wrong.idxmax())
            raise ValueError(
                f"{path}, row {row + 1}: {name} is {results[name][row]!r}, not a number"
            )
        results[name] = numbers
    if (repeated := results.duplicated([*run_columns(results), "period"])).any():
        raise ValueError(f"{path}, row {int(repeated.idxmax()) + 1}: an earlier row is repeated")
    ends = last_period(results)
    longest = ends.groupby(["setting", *swept_columns(results)])["period"].transform("max")
    if (short := ends["period"] < longest).any():
        row = int(short.idxmax()) + 1
        raise ValueError(f"{path}, row {row}: the run stops before the others, so rows are missing")
    return results


def swept_columns(results: pd.DataFrame) -> list[str]:
    """The swept fields, whose columns stand between `method` and `seed`."""
    columns = list(results.columns)
    between = columns[columns.index("method") + 1 : columns.index("seed")]
    return [name for name in between if name not in _REQUIRED]


def run_columns(results: pd.DataFrame) -> list[str]:
    """The columns that name a run."""
    return ["setting", "method", *swept_columns(results), "seed"]


def with_labels(results: pd.DataFrame) -> pd.DataFrame:
    """Adds `label`: the method with its swept values, as a category in order of appearance."""
    labels = results["method"]
    for name in swept_columns(results):
        labels = labels + f", {name}=" + results[name].astype(str)
    return results.assign(label=pd.Categorical(labels, labels.unique()))


def last_period(results: pd.DataFrame) -> pd.DataFrame:
    """Each run's last row."""
    last = results.groupby(run_columns(results))["period"].transform("max")
    return results[results["period"] == last]


def pool_settings(values: pd.Series) -> pd.Series:
    """Each seed's mean over the index level `setting`, or NaN if it lacks a setting.

    Settings that share a seed are not independent, so errors must be taken over these means.
    """
    return values.unstack("setting").mean(axis=1, skipna=False).rename(values.name)


def paired_differences(results: pd.DataFrame, baseline: str) -> pd.DataFrame:
    """Final NLL minus the baseline's with the same setting, seed and swept values.

    Returns `mean` and `sem` by label and setting, and for the setting `pooled`.
    """
    final = with_labels(last_period(results))
    match = [name for name in run_columns(results) if name != "method"]
    is_baseline = final["method"] == baseline
    pairs = final[~is_baseline].merge(final[is_baseline], on=match, suffixes=("", "_baseline"))
    pairs["difference"] = pairs["nll"] - pairs["nll_baseline"]
    if pairs["setting"].nunique() > 1:
        pooled = pool_settings(pairs.set_index(["label", "setting", "seed"])["difference"])
        pairs = pd.concat([pairs, pooled.dropna().reset_index().assign(setting="pooled")])
    grouped = pairs.groupby(["label", "setting"], observed=True, sort=False)["difference"]
    return grouped.agg(["mean", "sem"])
