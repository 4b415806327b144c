"""The statistics that a report shows."""

import pandas as pd

from iidlp.sweep.results import last_period, run_columns, swept_columns


def with_labels(results: pd.DataFrame) -> pd.DataFrame:
    """Adds `label`: the method with its swept values, as a category in order of appearance."""
    labels = results["method"]
    for name in swept_columns(results):
        labels = labels + f", {name}=" + results[name].astype(str)
    return results.assign(label=pd.Categorical(labels, labels.unique()))


def pool_settings(values: pd.Series) -> pd.Series:
    """Each seed's mean over the index level `setting`, or NaN if it lacks a setting.

    Settings that share a seed are not independent, so errors must be taken over these means.
    """
    return values.unstack("setting").mean(axis=1, skipna=False).rename(values.name)


def paired_differences(results: pd.DataFrame, baseline: str) -> pd.DataFrame:
    """The final test loss minus the baseline's with the same setting, seed and swept values.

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
