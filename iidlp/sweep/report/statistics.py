"""The statistics that a report shows."""

import pandas as pd

from iidlp.sweep import columns
from iidlp.sweep.columns import Shown
from iidlp.sweep.results import last_period, metric_columns, run_columns, swept_columns


def main_metrics(results: pd.DataFrame) -> list[str]:
    """What to table unless told: the test loss, the bounds and the user's own, or else the time."""
    present = metric_columns(last_period(results))
    main = [name for name in ("nll", *columns.BOUNDS) if name in present]
    own = [name for name in present if not columns.is_built_in(name)]
    if "nll" not in present:  # Without an evaluator these too are the user's.
        own += filter(columns.BY_PARAMETER.fullmatch, present)
    return main + own or ["seconds"]


def final_values(results: pd.DataFrame, metric: Shown) -> pd.DataFrame:
    """A metric's `mean`, `spread` and `count` of seeds in the last period, by label and setting."""
    final = with_labels(last_period(results)).dropna(subset=metric.column)
    by_cell = final.groupby(["label", "setting"], observed=True)[metric.column]
    return by_cell.agg(mean="mean", spread=columns.SPREADS[metric.spread][0], count="count")


def with_labels(results: pd.DataFrame) -> pd.DataFrame:
    """Adds `label`: the method with its swept values, as a category in order of appearance."""
    labels = results["method"]
    for name in swept_columns(results):
        labels = labels + f", {name}=" + results[name].astype(str)
    return results.assign(label=pd.Categorical(labels, labels.unique()))


def without_copies(results: pd.DataFrame) -> pd.DataFrame:
    """Adds `label`, in which a method has only those swept fields that change its results.

    Of its rows that differ in no other field, one is kept.
    """
    results = results.reset_index(drop=True)
    labels, runs, measured = results["method"].copy(), run_columns(results), metric_columns(results)
    for name in swept_columns(results):
        others = [*(one for one in runs if one != name), "period"]
        for _, rows in results.groupby("method"):
            places = len(rows.drop_duplicates(others))
            if not len(rows.drop_duplicates([*others, *measured])) == places < len(rows):
                labels.loc[rows.index] += f", {name}=" + rows[name].astype(str)
    labelled = results.assign(label=pd.Categorical(labels, labels.unique()))
    return labelled.drop_duplicates(["label", "setting", "seed", "period"])


def pool_settings(values: pd.Series) -> pd.Series:
    """Each seed's mean over the index level `setting`, or NaN if it lacks a setting.

    Settings that share a seed are not independent, so errors must be taken over these means.
    """
    return values.unstack("setting").mean(axis=1, skipna=False).rename(values.name)


def paired_differences(results: pd.DataFrame, baseline: str, column: str = "nll") -> pd.DataFrame:
    """A metric's final value minus the baseline's with the same setting, seed and swept values.

    Returns `mean` and `sem` by label and setting, and for the setting `pooled`.
    """
    match = [name for name in run_columns(results) if name != "method"]
    final = with_labels(last_period(results)).dropna(subset=column)
    final = final[["label", "method", *match]].assign(value=final[column])
    is_baseline = final["method"] == baseline
    pairs = final[~is_baseline].merge(final[is_baseline], on=match, suffixes=("", "_baseline"))
    pairs["difference"] = pairs["value"] - pairs["value_baseline"]
    if pairs["setting"].nunique() > 1:
        pooled = pool_settings(pairs.set_index(["label", "setting", "seed"])["difference"])
        pairs = pd.concat([pairs, pooled.dropna().reset_index().assign(setting="pooled")])
    grouped = pairs.groupby(["label", "setting"], observed=True, sort=False)["difference"]
    return grouped.agg(["mean", "sem"])
