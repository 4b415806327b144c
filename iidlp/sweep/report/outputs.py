"""Writing a work folder's report."""

import urllib.parse
from pathlib import Path

from iidlp.host import files
from iidlp.sweep import results, work_folder
from iidlp.sweep.report import figures, tables

_DEFAULT_BASELINE = "Random"


def write_report(workdir: Path, baseline: str = "") -> str:
    """Writes the tables and the figures from `results.csv`. It runs none of the user's code.

    Args:
        workdir: The work folder.
        baseline: The method that paired differences are taken from. By default it is the
            configured one, or else Random, or else the first method.

    Returns:
        The tables as Markdown.
    """
    table = results.read_results(workdir)
    methods = list(table["method"].unique())
    if not baseline:
        configured = str(work_folder.read_config(workdir).get("baseline", "")).casefold()
        ranked = sorted(methods, key=lambda m: (m.casefold() != configured, m != _DEFAULT_BASELINE))
        baseline = ranked[0]
    text = tables.summary(table, results.match_baseline(baseline, methods))
    files.write_text(workdir / work_folder.MARKDOWN_TABLE, text)
    files.write_text(workdir / work_folder.LATEX_TABLE, tables.latex(table))
    for setting in table["setting"].unique():
        name = work_folder.CURVES.format(setting=urllib.parse.quote(setting, safe=""))
        figures.save(figures.learning_curves(table, setting), workdir / name)
    if figures.mse_columns(table):
        figures.save(figures.mse_bars(table), workdir / work_folder.FINAL_ERRORS)
    return text
