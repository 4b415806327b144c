"""The report's figures: learning curves and final errors."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from iidlp.host import files
from iidlp.sweep import columns, work_folder
from iidlp.sweep.columns import Shown
from iidlp.sweep.report import statistics
from iidlp.sweep.results import last_period, metric_columns

_TAB20 = [mpl.colormaps["tab20"](shade + 2 * hue) for shade in (0, 1) for hue in range(10)]
_DASHES = ("-", "--", ":", "-.")
_PANELS_IN_A_ROW = 4
# So that a dollar sign in a name starts no formula.
_plain_text = mpl.rc_context({"text.parse_math": False})


@_plain_text
def learning_curves(
    results: pd.DataFrame, setting: str, metrics: Sequence[Shown] = (), against: str = "period"
) -> Figure:
    """Each metric's mean over seeds in a band of their spread, against another column's mean."""
    labelled = statistics.without_copies(results)
    rows = labelled[labelled["setting"] == setting]
    metrics = metrics or [columns.shown(name) for name in plotted_metrics(rows)]
    present = metric_columns(rows)
    metrics = [one for one in metrics if one.column in present] or [columns.shown("seconds")]
    down = -(-len(metrics) // _PANELS_IN_A_ROW)
    across = -(-len(metrics) // down)
    figure = Figure(figsize=(4.2 * across + 2, 3.8 * down), layout="constrained")
    for place, metric in enumerate(metrics, 1):
        _draw_curves(figure.add_subplot(down, across, place), rows, metric, against)
    spreads = " or ".join(dict.fromkeys(columns.SPREADS[one.spread][1] for one in metrics))
    figure.suptitle(f"Setting {setting}: mean ± {spreads} over seeds")
    _legend(figure, {str(line.get_label()): line for axes in figure.axes for line in axes.lines})
    return figure


def plotted_metrics(results: pd.DataFrame) -> list[str]:
    """What to plot unless told: what is tabled, and the parameters' errors."""
    errors = mse_columns(last_period(results))
    return list(dict.fromkeys([*statistics.main_metrics(results), *errors]))


def _draw_curves(axes: Axes, rows: pd.DataFrame, metric: Shown, against: str) -> None:
    finite = rows[np.isfinite(rows[metric.column])]
    by_point = finite.groupby(["label", "period"], observed=True)
    curves = by_point[metric.column].agg(mean="mean", spread=columns.SPREADS[metric.spread][0])
    curves["across"] = by_point[against].mean()
    for number, label in enumerate(rows["label"].cat.categories):
        if label in curves.index:
            across, mean, spread = (curves.loc[label, c] for c in ("across", "mean", "spread"))
            colour, dashes = _TAB20[number % 20], _DASHES[number // 10 % 4]
            axes.plot(across, mean, marker=".", label=label, color=colour, linestyle=dashes)
            axes.fill_between(across, mean - spread, mean + spread, alpha=0.12, lw=0, color=colour)
    # Early errors can be many times the late ones, which are the ones to compare.
    if metric.better == "lower" and curves["mean"].min() > 0:
        axes.set(yscale="log", ylim=(curves["mean"].min() * 0.85, curves["mean"].max() * 1.2))
        axes.yaxis.set_major_locator(_log_ticks(*axes.get_ylim()))
        axes.yaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_minor_locator(ticker.NullLocator())
    if against == "period":
        axes.xaxis.set_major_locator(ticker.MaxNLocator(integer=True, min_n_ticks=1))
    elif against == "seconds" and 0 < 10 * curves["across"].min() < curves["across"].max():
        axes.set_xscale("log")
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter(ticker.NullFormatter())
    _finish(axes, columns.shown(against).title, metric.title)


@_plain_text
def mse_bars(results: pd.DataFrame) -> Figure:
    """Each parameter's final mean squared error by setting and method, with standard errors."""
    final = statistics.without_copies(last_period(results))
    metrics, labels = mse_columns(final), final["label"].cat.categories
    settings, width = final["setting"].unique(), 0.84 / len(labels)
    size = max(7, 3 + 0.16 * len(settings) * len(labels)), 0.6 + 2.6 * len(metrics)
    figure = Figure(figsize=size, layout="constrained")
    for axes, metric in zip(
        figure.subplots(len(metrics), squeeze=False)[:, 0], metrics, strict=True
    ):
        for number, label in enumerate(labels):
            rows = final[final["label"] == label].groupby("setting")[metric]
            bars = rows.agg(["mean", "sem"]).reindex(settings)
            centres = np.arange(len(settings)) + (number - (len(labels) - 1) / 2) * width
            style = {"color": _TAB20[number % 20], "error_kw": {"lw": 0.8}}
            axes.bar(centres, bars["mean"], width, yerr=bars["sem"], **style)
        axes.set_xticks(range(len(settings)), settings)
        _finish(axes, "Setting", columns.shown(metric).title)
    figure.suptitle("Error after the last period: mean ± standard error")
    _legend(figure, {label: Patch(color=_TAB20[n % 20]) for n, label in enumerate(labels)})
    return figure


@_plain_text
@mpl.rc_context({"pdf.fonttype": 42})
def save(figure: Figure, stem: Path) -> None:
    """As PNG to look at, and as PDF with the embedded TrueType fonts that publishers ask for."""
    for ending in work_folder.FIGURE_TYPES:
        with files.replacing(Path(f"{stem}.{ending}")) as draft:
            figure.savefig(draft, dpi=130)
        figure.set_layout_engine("none")  # It is laid out by now.


def mse_columns(results: pd.DataFrame) -> list[str]:
    """The errors of those parameters whose true values are known."""
    return [name for name in results.filter(regex="^(person_)?mse_") if results[name].notna().any()]


def _log_ticks(low: float, high: float) -> ticker.Locator:
    if high < 10 * low:
        return ticker.MaxNLocator(7, steps=[1, 2, 5, 10])
    return ticker.LogLocator(subs=(1, 2, 5) if high < 1000 * low else (1,))


def _finish(axes: Axes, across: str, up: str) -> None:
    axes.set(xlabel=across, ylabel=up, axisbelow=True)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", alpha=0.3)


def _legend(figure: Figure, marks: Mapping[str, Artist]) -> None:
    # Left to itself, Matplotlib would pass over a name that starts with an underscore.
    figure.legend(
        marks.values(), list(marks), loc="outside right center", frameon=False, fontsize="small"
    )
