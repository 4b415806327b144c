"""The report's figures: learning curves and final errors."""

from collections.abc import Mapping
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
from iidlp.sweep import work_folder
from iidlp.sweep.report import statistics
from iidlp.sweep.results import last_period

_TAB20 = [mpl.colormaps["tab20"](shade + 2 * hue) for shade in (0, 1) for hue in range(10)]
_DASHES = ("-", "--", ":", "-.")
# So that a dollar sign in a name starts no formula.
_plain_text = mpl.rc_context({"text.parse_math": False})


@_plain_text
def learning_curves(results: pd.DataFrame, setting: str) -> Figure:
    """Each metric against the period, as a mean over seeds in a band of one standard deviation."""
    labelled = statistics.with_labels(results)
    rows = labelled[labelled["setting"] == setting]
    metrics = ["nll", *mse_columns(rows)]
    figure = Figure(figsize=(4.2 * len(metrics) + 2, 3.8), layout="constrained")
    for axes, metric in zip(
        figure.subplots(1, len(metrics), squeeze=False)[0], metrics, strict=True
    ):
        curves = rows.groupby(["label", "period"], observed=True)[metric].agg(["mean", "std"])
        for number, label in enumerate(labelled["label"].cat.categories):
            if label in curves.index:
                mean, spread = (curves.loc[label, column] for column in ("mean", "std"))
                colour, dashes = _TAB20[number % 20], _DASHES[number // 10 % 4]
                axes.plot(mean, marker=".", label=label, color=colour, linestyle=dashes)
                band = mean - spread, mean + spread
                axes.fill_between(mean.index, *band, alpha=0.12, lw=0, color=colour)
        # Early errors can be many times the late ones, which are the ones to compare.
        axes.set(yscale="log", ylim=(curves["mean"].min() * 0.85, curves["mean"].max() * 1.2))
        axes.yaxis.set_major_locator(_log_ticks(*axes.get_ylim()))
        axes.yaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_minor_locator(ticker.NullLocator())
        axes.xaxis.set_major_locator(ticker.MaxNLocator(integer=True, min_n_ticks=1))
        _finish(axes, "Period", metric)
    figure.suptitle(f"Setting {setting}: mean ± sd over seeds")
    _legend(figure, {str(line.get_label()): line for line in figure.axes[0].lines})
    return figure


@_plain_text
def mse_bars(results: pd.DataFrame) -> Figure:
    """Each parameter's final mean squared error by setting and method, with standard errors."""
    final = statistics.with_labels(last_period(results))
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
        _finish(axes, "Setting", metric)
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


def _finish(axes: Axes, across: str, metric: str) -> None:
    name = "Test NLL" if metric == "nll" else metric.replace("mse_", "MSE of ", 1).replace("_", " ")
    axes.set(xlabel=across, ylabel=name, axisbelow=True)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", alpha=0.3)


def _legend(figure: Figure, marks: Mapping[str, Artist]) -> None:
    # Left to itself, Matplotlib would pass over a name that starts with an underscore.
    figure.legend(
        marks.values(), list(marks), loc="outside right center", frameon=False, fontsize="small"
    )
