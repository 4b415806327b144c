"""The report's tables, as Markdown and as LaTeX."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
import tabulate

from iidlp.sweep import columns
from iidlp.sweep.columns import Shown
from iidlp.sweep.report import statistics
from iidlp.sweep.results import last_period

_WARNINGS = {
    "saturated": "an estimate of the expected information gain saturated and needs more draws",
    "unmixed": "a Markov chain failed its diagnostics",
}
_BETTER = {"lower": " Below zero is better.", "higher": " Above zero is better.", "": ""}
_MOST_DECIMALS = 6


def plus_minus(summary: pd.DataFrame, style: str = ".3f") -> pd.DataFrame:
    """Cells `a ± b` with a column per setting, from two columns indexed by label and setting."""
    cells = [
        f"{centre:{style}}" + ("" if pd.isna(spread) else f" ± {spread:{style.lstrip('+')}}")
        for centre, spread in summary.itertuples(index=False)
    ]
    table = pd.Series(cells, summary.index).unstack(fill_value="")
    return table[summary.index.unique("setting")].rename_axis(index="method", columns=None)


def markdown(table: pd.DataFrame) -> str:
    """A table whose cells are left as they were formatted, and whose names stay text."""
    return table.rename(index=_inert, columns=_inert).to_markdown(disable_numparse=True)


def summary(results: pd.DataFrame, baseline: str | None, metrics: Sequence[Shown] = ()) -> str:
    """Each metric's final value by method, and its differences from `baseline`.

    The first table has the time too. A panel's errors and any warnings follow the last.
    """
    metrics = metrics or [columns.shown(name) for name in statistics.main_metrics(results)]
    labelled = statistics.with_labels(results)
    final = statistics.with_labels(last_period(results))
    parts: list[str] = []
    for metric in metrics:
        cells = statistics.final_values(results, metric)
        table = plus_minus(cells[["mean", "spread"]], _style(cells))
        periods = _span(final.dropna(subset=metric.column)["period"])
        caption = (
            f"{_inert(metric.title)} after {periods} periods: "
            f"mean ± {columns.SPREADS[metric.spread][1]} over {_span(cells['count'])} seeds."
        )
        if not parts:
            caption += (
                " Seconds are those of one run's design loop, without compilation or evaluation."
            )
        if not parts and metric.column != "seconds":
            seconds = final.groupby("label", observed=True)["seconds"].mean().map("{:.3f}".format)
            table = table.reindex(seconds.index.rename("method"), fill_value="")
            table.insert(table.shape[1], "seconds", seconds, allow_duplicates=True)
        parts += [caption, markdown(table)]
        differences = statistics.paired_differences(results, baseline or "", metric.column)
        if not differences.empty:
            parts += [
                f"Paired difference from {_inert(baseline)}: mean ± standard error."
                + _BETTER[metric.better],
                markdown(plus_minus(differences, "+" + _style(cells, more=1))),
            ]
    rest = final.drop(columns=[metric.column for metric in metrics])
    for column in rest.filter(regex="^person_mse_").dropna(axis=1, how="all"):
        errors = final.dropna(subset=column).groupby(["label", "setting"], observed=True)[column]
        parts += [
            f"Mean squared error of the respondents' own {_inert(column[len('person_mse_') :])}, "
            "given their answers: mean ± sd.",
            markdown(plus_minus(errors.agg(["mean", "std"]), ".3g")),
        ]
    for column, warning in _WARNINGS.items():
        if column in labelled and labelled[column].any():
            shares = labelled.groupby("label", observed=True)[column].mean()
            listed = ", ".join(
                f"{_inert(name)} {share:.1%}" for name, share in shares[shares > 0].items()
            )
            parts.append(f"Periods in which {warning}: {listed}.")
    return "\n\n".join(parts) + "\n"


def latex(results: pd.DataFrame, metric: Shown) -> str:
    """A metric's final values as a `booktabs` tabular, with each setting's best mean in bold."""
    values = statistics.final_values(results, metric)
    cells = plus_minus(values[["mean", "spread"]], _style(values))
    means = values["mean"].unstack()
    best = {"lower": means.min(), "higher": means.max()}.get(metric.better)

    def typeset(label: str, setting: str) -> str:
        cell = re.sub(r"e\+?(-?)0*(\d+)", r"\\times 10^{\1\2}", cells.loc[label, setting])
        mean, *spread = cell.replace("inf", r"\infty").split(" ± ")
        if best is not None and means.loc[label, setting] == best[setting]:
            mean = rf"\mathbf{{{mean}}}"
        return "$" + r" \pm ".join([mean, *spread]) + "$" if mean else ""

    rows = [[_escaped(label), *(typeset(label, s) for s in cells)] for label in cells.index]
    lines = [" & ".join(row) + r" \\" for row in [["Method", *map(_escaped, cells)], *rows]]
    start = r"\begin{tabular}{l" + "c" * cells.shape[1] + "}"
    rules = "\n".join(
        [start, r"\toprule", lines[0], r"\midrule", *lines[1:], r"\bottomrule", r"\end{tabular}"]
    )
    spread, seeds = columns.SPREADS[metric.spread][1], _span(values["count"])
    return f"% {metric.title}: mean and {spread} over {seeds} seeds. Needs booktabs.\n{rules}\n"


def _style(cells: pd.DataFrame, more: int = 0) -> str:
    """A format with three decimals, or enough for three digits of the smallest cell, and `more`."""
    sizes = cells[["mean", "spread"]].abs().max(axis=1)
    decimals = max(3, 2 - int(np.floor(np.log10(np.min(sizes[sizes > 0].to_numpy(), initial=1)))))
    return f".{decimals + more}f" if decimals <= _MOST_DECIMALS else ".2e"


def _inert(name: object) -> str:
    """A name in which Markdown finds no cell border, link, tag or emphasis."""
    return re.sub(r"[\\|<\[*`]", r"\\\g<0>", str(name))


def _escaped(text: str) -> str:
    return "".join(tabulate.LATEX_ESCAPE_RULES.get(letter, letter) for letter in text)


def _span(counts: pd.Series) -> str:
    low, high = int(counts.min()), int(counts.max())
    return str(low) if low == high else f"{low} to {high}"
