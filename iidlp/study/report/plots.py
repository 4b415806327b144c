"""The figures of a fit and of a replay."""

from pathlib import Path

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from iidlp.host import files

MOST_COVARIATES = 12
"""More panels than this in a row could not be read."""


def save(figure: Figure, path: Path) -> None:
    """Replaces an image file."""
    with files.replacing(path) as draft:
        figure.savefig(draft, dpi=130)


def calibration(bins: pd.DataFrame) -> Figure:
    """Observed against predicted, for held-out answers in bins of like predictions."""
    figure = Figure(figsize=(4.8, 4.4), layout="constrained")
    axes = figure.subplots()
    for name, rows in bins.groupby("option", sort=False):
        points = rows["predicted"], rows["observed"], rows["error"]
        axes.errorbar(*points, fmt="o-", ms=4, label=_plain(name))
    axes.axline((bins["predicted"].min(),) * 2, slope=1, color="0.6", lw=0.8, zorder=0)
    axes.legend(frameon=False)
    axes.set_title("Held-out people, ± standard error", fontsize="medium")
    _finish(axes, "Predicted", "Observed")
    return figure


def curves(points: pd.DataFrame) -> Figure:
    """Each parameter's typical value against each covariate, with its interval."""
    parameters, covariates = points.index.unique(0), points.index.unique(1)[:MOST_COVARIATES]
    size = 0.6 + 2.6 * len(covariates), 0.6 + 2.1 * len(parameters)
    figure = Figure(figsize=size, layout="constrained")
    grid = figure.subplots(
        len(parameters), len(covariates), sharex="col", sharey="row", squeeze=False
    )
    for (parameter, covariate), rows in points.groupby(level=[0, 1], sort=False):
        if covariate not in covariates:
            continue
        axes = grid[parameters.get_loc(parameter), covariates.get_loc(covariate)]
        places = rows.index.get_level_values(2).tolist()
        if isinstance(places[0], str):
            places = list(map(_plain, places))
            axes.vlines(places, rows["lower"], rows["upper"])
            axes.plot(places, rows["estimate"], "o")
            axes.margins(x=0.2)
            axes.tick_params(axis="x", labelrotation=45)
        else:
            axes.fill_between(places, rows["lower"], rows["upper"], alpha=0.25, lw=0)
            axes.plot(places, rows["estimate"], ".-")
            axes.locator_params(axis="x", nbins=4)
        _finish(axes, covariate, parameter)
        axes.label_outer()
    return figure


def replay(curve: pd.DataFrame) -> Figure:
    """Held-out error against questions asked, for each rule."""
    figure = Figure(figsize=(5.6, 4), layout="constrained")
    axes = figure.subplots()
    for rule, rows in curve.groupby("rule", sort=False):
        axes.plot(rows["questions"], rows["nll"], ".-", label=_plain(rule))
        band = (rows["nll"] + sign * rows["standard_error"] for sign in (-1, 1))
        axes.fill_between(rows["questions"], *band, alpha=0.15, lw=0)
    axes.legend(frameon=False)
    axes.locator_params(axis="x", integer=True)
    _finish(axes, "Questions asked", "NLL of held-out answers")
    return figure


def _plain(text: object) -> str:
    """Text between two dollar signs would be typeset as mathematics."""
    return str(text).replace("$", r"\$")


def _finish(axes: Axes, across: str, up: str) -> None:
    axes.set(xlabel=_plain(across), ylabel=_plain(up))
    axes.spines[["top", "right"]].set_visible(False)
