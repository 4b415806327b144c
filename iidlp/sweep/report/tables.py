"""The report's tables, as Markdown and as LaTeX."""

import re

import pandas as pd
import tabulate

from iidlp.sweep.report import statistics
from iidlp.sweep.results import last_period

_WARNINGS = {
    "saturated": "an estimate of the expected information gain saturated and needs more draws",
    "unmixed": "a Markov chain failed its diagnostics",
}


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


def summary(results: pd.DataFrame, baseline: str | None) -> str:
    """Final test NLL and time by method, differences from `baseline`, and a panel's errors."""
    labelled = statistics.with_labels(results)
    final = statistics.with_labels(last_period(results))
    by_cell = final.groupby(["label", "setting"], observed=True)["nll"]
    table = plus_minus(by_cell.agg(["mean", "std"]))
    seconds = final.groupby("label", observed=True)["seconds"].mean().map("{:.3f}".format)
    table.insert(table.shape[1], "seconds", seconds, allow_duplicates=True)
    parts = [
        f"Test NLL after {_span(final['period'])} periods: mean ± sd over {_span(by_cell.size())} "
        "seeds. Seconds are those of one run's design loop, without compilation or evaluation.",
        markdown(table),
    ]
    if baseline and not (differences := statistics.paired_differences(results, baseline)).empty:
        parts += [
            f"Paired difference from {_inert(baseline)}: mean ± standard error. "
            "Below zero is better.",
            markdown(plus_minus(differences, "+.4f")),
        ]
    for column in final.filter(regex="^person_mse_").dropna(axis=1, how="all"):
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


def latex(results: pd.DataFrame) -> str:
    """Final test NLL as a `booktabs` tabular, with each setting's lowest mean in bold."""
    final = statistics.with_labels(last_period(results))
    by_cell = final.groupby(["label", "setting"], observed=True)["nll"]
    cells, best = plus_minus(by_cell.agg(["mean", "std"])), by_cell.mean().unstack().idxmin()

    def typeset(label: str, setting: str) -> str:
        mean, *spread = cells.loc[label, setting].split(" ± ")
        mean = rf"\mathbf{{{mean}}}" if best[setting] == label else mean
        return "$" + r" \pm ".join([mean, *spread]) + "$" if mean else ""

    rows = [[_escaped(label), *(typeset(label, s) for s in cells)] for label in cells.index]
    lines = [" & ".join(row) + r" \\" for row in [["Method", *map(_escaped, cells)], *rows]]
    start = r"\begin{tabular}{l" + "c" * cells.shape[1] + "}"
    rules = "\n".join(
        [start, r"\toprule", lines[0], r"\midrule", *lines[1:], r"\bottomrule", r"\end{tabular}"]
    )
    return f"% Test NLL: mean and sd over {_span(by_cell.size())} seeds. Needs booktabs.\n{rules}\n"


def _inert(name: object) -> str:
    """A name in which Markdown finds no cell border, link, tag or emphasis."""
    return re.sub(r"[\\|<\[*`]", r"\\\g<0>", str(name))


def _escaped(text: str) -> str:
    return "".join(tabulate.LATEX_ESCAPE_RULES.get(letter, letter) for letter in text)


def _span(counts: pd.Series) -> str:
    low, high = int(counts.min()), int(counts.max())
    return str(low) if low == high else f"{low} to {high}"
