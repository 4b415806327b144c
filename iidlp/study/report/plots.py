"""The figures of a fit and of a replay."""

from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from iidlp.host import files
from iidlp.study.arrays import Floats
from iidlp.study.estimation import summaries
from iidlp.study.estimation.summaries import Summary

MOST_COVARIATES = 12
"""More panels than this in a row could not be read."""
_MOST_PANELS, _ACROSS = 32, 4  # of the figures that have a panel for each quantity
_MOST_EFFECTS = 24  # rows of a panel
_WIDE = 30.0  # Positive values that span this ratio get a logarithmic axis.


def save(figure: Figure, path: Path) -> None:
    """Replaces an image file."""
    with files.replacing(path) as draft:
        figure.savefig(draft, dpi=120)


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
            if _is_wide(np.array(places)) and places[0] > 0:
                axes.set_xscale("log")
            else:
                axes.locator_params(axis="x", nbins=4)
        _finish(axes, covariate, parameter)
        axes.label_outer()
    return figure


def effects(estimates: pd.DataFrame, curves: pd.DataFrame, level: float) -> Figure:
    """Each parameter's typical value and percentiles, and what each covariate changes of it."""
    panels, kinds = {}, summaries.kinds(estimates.index)
    shown = (kinds == "percentile") | (estimates.index.get_level_values(1) == "typical")
    for parameter, rows in estimates[shown].groupby(level=0, sort=False):
        panels[parameter] = rows.droplevel(0)
        if not curves.empty and parameter in curves:
            changes = summaries.intervals(_changes(curves[parameter]), level)
            panels[parameter] = pd.concat([panels[parameter], changes])[:_MOST_EFFECTS]
    labels = list(dict.fromkeys(label for rows in panels.values() for label in rows.index))
    figure, grid = _panels(list(panels), 0.8 + 0.22 * len(labels), 0.08 * max(map(len, labels)))
    for place, (axes, rows) in enumerate(zip(grid, panels.values(), strict=False)):
        rows = rows.reindex(labels).replace([-np.inf, np.inf], np.nan)
        axes.axvline(0, color="0.7", lw=0.8)
        axes.hlines(range(len(rows)), rows["lower"], rows["upper"])
        axes.plot(rows["estimate"], range(len(rows)), "o", ms=4)
        for end, marker in (("upper", "<"), ("lower", ">")):  # of a one-sided limit
            axes.plot(
                rows[end].where(rows["estimate"].isna()), range(len(rows)), marker, color="C0"
            )
        axes.set_yticks(range(len(labels)), ["" if place % _ACROSS else _plain(x) for x in labels])
        axes.set_ylim(len(labels) - 0.5, -0.5)
        axes.locator_params(axis="x", nbins=4)
    return figure


def heterogeneity(population: pd.DataFrame, people: pd.DataFrame | None) -> Figure:
    """How each parameter is distributed over the population, and over the `people`'s estimates."""
    figure, grid = _panels(list(population), 2.0)
    for axes, name in zip(grid, population, strict=False):
        if not len(values := population[name].to_numpy()[np.isfinite(population[name])]):
            continue
        ends = np.quantile(values, [0.01, 0.99])
        sign, wide = 1.0, _is_wide(ends)
        if wide:
            sign = np.sign(ends[0])
            axes.set_xscale("log")
            axes.set_title(_plain(name) if sign > 0 else f"minus {_plain(name)}", fontsize="medium")
        else:
            axes.locator_params(axis="x", nbins=4)
        low, high = np.sort(sign * ends)
        edges = np.geomspace(low, high, 25) if wide else np.linspace(low, high, 25)
        axes.stairs(_shares(sign * values, edges), edges, fill=True, alpha=0.3, label="population")
        if people is not None:
            medians = sign * people[name].to_numpy()
            axes.stairs(_shares(medians, edges), edges, color="C1", label="respondents' medians")
        axes.set_yticks([])
    figure.legend(
        *grid[0].get_legend_handles_labels(),
        loc="upper center",
        ncols=2,
        frameon=False,
        fontsize="small",
        borderpad=0,
    )
    return figure


def traces(summary: Summary, chains: int) -> Figure:
    """Each chain's draws of the worst quantities that failed, and of the main estimates."""
    draws = summary.draws
    main = draws.columns[summaries.kinds(draws.columns) == "main"]
    shown = list(dict.fromkeys([*summary.unmixed.index[:_ACROSS], *main]))
    figure, grid = _panels([", ".join(names) for names in shown], 1.7)
    for axes, names in zip(grid, shown, strict=False):
        axes.plot(draws[names].to_numpy().reshape(chains, -1).T, lw=0.4, alpha=0.8)
        axes.locator_params(nbins=3)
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


def _panels(titles: list[str], height: float, labels: float = 0.0) -> tuple[Figure, list[Axes]]:
    """A titled panel for each, in rows, with `labels` inches of room on the left.

    The margins are fixed, since measuring the text would take as long as drawing the figure.
    """
    titles = titles[:_MOST_PANELS]
    across, down = min(len(titles), _ACROSS), -(-len(titles) // _ACROSS)
    left = 0.5 + max(labels, 0.2)
    wide, tall = left + 2.7 * across, 0.3 + height * down
    figure = Figure(figsize=(wide, tall))
    margins = {
        "left": left / wide,
        "right": 1 - 0.2 / wide,
        "top": 1 - 0.55 / tall,
        "bottom": 0.35 / tall,
    }
    cells = figure.add_gridspec(down, across, wspace=0.3, hspace=0.65 / (height - 0.65), **margins)
    grid = [figure.add_subplot(cells[place]) for place in range(len(titles))]
    for axes, title in zip(grid, titles, strict=True):
        axes.set_title(_plain(title), fontsize="medium", y=1)
        axes.tick_params(labelsize="small")
        axes.spines[["top", "right"]].set_visible(False)
    return figure, grid


def _changes(curves: pd.DataFrame) -> pd.DataFrame:
    """From a category's first level to each other, and from a number's low value to a high one."""
    changes = {}
    for covariate in curves.columns.unique(0):
        along = curves[covariate]
        first, *others = along.columns
        if not isinstance(first, str):
            first, *others = along.columns[[1, -2] if len(others) > 3 else [0, -1]]
        for other in others:
            ends = [
                end if isinstance(end, str) else f"{float(f'{end:.4g}'):.7g}"
                for end in (other, first)
            ]
            changes[f"{covariate}: {' - '.join(ends)}"[:48]] = along[other] - along[first]
    return pd.DataFrame(changes)


def _is_wide(values: Floats) -> bool:
    one_sign = values.min() > 0 or values.max() < 0
    return bool(one_sign and abs(values).max() > _WIDE * abs(values).min())


def _shares(values: Floats, edges: Floats) -> Floats:
    return np.histogram(values, edges)[0] / len(values)


def _plain(text: object) -> str:
    """Text between two dollar signs would be typeset as mathematics."""
    return str(text).replace("$", r"\$")


def _finish(axes: Axes, across: str, up: str) -> None:
    axes.set(xlabel=_plain(across), ylabel=_plain(up))
    axes.spines[["top", "right"]].set_visible(False)
