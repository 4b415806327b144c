"""Writing a work folder's report."""

import urllib.parse
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd

from iidlp.host import files
from iidlp.sweep import columns, results, work_folder
from iidlp.sweep.columns import Shown
from iidlp.sweep.report import figures, statistics, tables

_DEFAULT_BASELINE = "Random"


def write_report(
    workdir: Path, baseline: str = "", show: Sequence[str] = (), against: str = "", spread: str = ""
) -> str:
    """Writes the tables and the figures from `results.csv`. It runs none of the user's code.

    An option that is empty takes its value from the folder's configuration.

    Args:
        workdir: The work folder.
        baseline: The method that paired differences are taken from. If none is configured either,
            it is Random, or else the first method.
        show: The columns to table and plot, each as `NAME`, `NAME:higher` or `NAME:lower`.
        against: A column to plot them against, as well as the period.
        spread: `sd` or `se`, in place of each metric's usual measure of spread.

    Returns:
        The tables as Markdown.
    """
    table, configured = results.read_results(workdir), work_folder.read_config(workdir)
    methods = list(table["method"].unique())
    if not baseline:
        wanted = str(configured.get("baseline", "")).casefold()
        baseline = min(methods, key=lambda m: (m.casefold() != wanted, m != _DEFAULT_BASELINE))
    columns.require_spread(spread := spread or str(configured.get("spread", "")))
    usual = {one.column: one for one in _configured(configured, "show", table)}

    def shown(texts: Sequence[str]) -> list[Shown]:
        found = {}
        for text, one in zip(texts, map(columns.shown, texts), strict=True):
            _require(one.column, table)
            one = one if ":" in text else usual.get(one.column, one)
            found[one.column] = one._replace(spread=spread or one.spread)
        return list(found.values())

    tabled = shown(show or list(usual) or statistics.main_metrics(table))
    plotted = shown(show or list(usual) or figures.plotted_metrics(table))
    across = shown([against]) if against else _configured(configured, "against", table)

    text = tables.summary(table, results.match_baseline(baseline, methods), tabled)
    files.write_text(workdir / work_folder.MARKDOWN_TABLE, text)
    files.write_text(workdir / work_folder.LATEX_TABLE, tables.latex(table, tabled[0]))
    for metric in tabled:
        name = work_folder.METRIC_TABLE.format(column=_in_a_name(metric.column))
        files.write_text(workdir / name, tables.latex(table, metric))
    for setting in table["setting"].unique():
        name = work_folder.CURVES.format(setting=_in_a_name(setting))
        for column in dict.fromkeys(["period", *(one.column for one in across)]):
            stem = name if column == "period" else f"{name}_by_{_in_a_name(column)}"
            figures.save(figures.learning_curves(table, setting, plotted, column), workdir / stem)
    if figures.mse_columns(table):
        figures.save(figures.mse_bars(table), workdir / work_folder.FINAL_ERRORS)
    return text


def _configured(configured: Mapping[str, object], field: str, table: pd.DataFrame) -> list[Shown]:
    """The columns that a field names, less any that the results lack because runs failed."""
    named, found = configured.get(field) or [], []
    for text in named if isinstance(named, list) else [named]:
        try:
            _require((one := columns.shown(str(text))).column, table)
            found.append(one)
        except ValueError as error:
            warnings.warn(f"in the folder's {field}, {error}", stacklevel=2)
    return found


def _require(column: str, table: pd.DataFrame) -> None:
    columns.require(column, results.metric_columns(results.last_period(table)))


def _in_a_name(text: str) -> str:
    return urllib.parse.quote(text, safe="")
