"""A report's tables as Markdown."""

import re
from collections.abc import Mapping

import numpy as np
import pandas as pd
from tabulate import tabulate

from iidlp.study.estimation import summaries
from iidlp.study.report import priors

_SECTIONS = {
    "effect": "Effects of covariates",
    "percentile": "Variation between respondents",
    "correlation": "Correlations of random effects",
}
_COLUMNS = {
    "estimate": ("estimate", "{:.{digits}g}"),
    "standard_error": ("s.e.", "{:.3g}"),
    "clustered_error": ("clustered s.e.", "{:.3g}"),
    "lower": ("lower", "{:.{digits}g}"),
    "upper": ("upper", "{:.{digits}g}"),
    "r_hat": ("R-hat", "{:.3f}"),
    "bulk_ess": ("bulk ESS", "{:.0f}"),
    "tail_ess": ("tail ESS", "{:.0f}"),
    "prior_lower": ("prior lower", "{:.{digits}g}"),
    "prior_upper": ("prior upper", "{:.{digits}g}"),
}
_PRIOR = ["prior_lower", "prior_upper"]


def estimates(table: pd.DataFrame, level: float) -> list[str]:
    """The paragraphs that give a report's `table`, the main estimates first."""
    if "standard_error" in table:
        title = "Maximum-likelihood estimates"
        legend = (
            f"Standard errors (s.e.) are classical, and clustered by person. The {level:.0%} "
            "confidence intervals are classical, and limits are from the profile likelihood."
        )
    else:
        title, legend = "Estimates", f"Posterior medians and {level:.0%} intervals."
        if "r_hat" in table:
            legend += " R-hat should be below 1.01, and effective sample sizes (ESS) above 400."
    kinds, shown = summaries.kinds(table.index), table.drop(columns=_PRIOR, errors="ignore")
    parts = [f"## {title}", legend, rows(shown[kinds == "main"])]
    for kind, heading in _SECTIONS.items():
        parts += [f"## {heading}", rows(shown[kinds == kind])] if kind in kinds else []
    return parts


def prior(table: pd.DataFrame) -> list[str]:
    """The paragraphs that give the prior intervals in a report's `table`, if it has them."""
    if not set(_PRIOR) <= set(table):
        return []
    kinds, legend = (
        summaries.kinds(table.index),
        f"{priors.LEVEL:.0%} intervals before these answers.",
    )
    if "correlation" in kinds:
        low, high = (
            table.loc[kinds == "correlation", _PRIOR].agg(["min", "max"]).to_numpy().diagonal()
        )
        legend += f" Those of the correlations lie within {low:.2f} to {high:.2f}."
    return ["## Priors", legend, rows(table.loc[kinds.isin(["main", "effect"]), _PRIOR])]


def facts(values: Mapping[str, str | float]) -> str:
    """A list of names and values."""
    return "\n".join(
        f"- {name.replace('_', ' ')}: {format(value, '.7g' if isinstance(value, float) else '')}"
        for name, value in values.items()
    )


def rows(table: pd.DataFrame) -> str:
    """A table of quantities. Where there is only a limit, that stands for the estimate."""
    cells = {name: table.index.get_level_values(name).map(plain) for name in table.index.names}
    digits = _digits(table.filter(regex="lower|upper"))
    for name, (header, pattern) in _COLUMNS.items():
        if name in table:
            cells[header] = [
                pattern.format(value, digits=count) if np.isfinite(value) else ""
                for value, count in zip(table[name], digits, strict=True)
            ]
    if "estimate" in table:
        ends = zip(cells["estimate"], cells["lower"], cells["upper"], strict=True)
        cells["estimate"] = [_or_limit(*three) for three in ends]
    sides = ["left"] * table.index.nlevels + ["right"] * (len(cells) - table.index.nlevels)
    return tabulate(cells, "keys", "pipe", disable_numparse=True, colalign=sides)


def plain(text: str) -> str:
    """A user's label, escaped where Markdown would see the end of a cell, a tag or a link."""
    return re.sub(r"[|\\]|<(?=[A-Za-z/!?])|\](?=\()", r"\\\g<0>", " ".join(text.splitlines()))


def _digits(ends: pd.DataFrame) -> pd.Series:
    """Four significant digits for each row, or as many as show two of its interval's width."""
    ratios = (ends.abs().max(axis=1) / (ends.max(axis=1) - ends.min(axis=1))).fillna(1)
    return np.ceil(np.log10(ratios.clip(100, 1e6)) + 2).astype(int)


def _or_limit(estimate: str, lower: str, upper: str) -> str:
    if estimate or bool(lower) == bool(upper):
        return estimate or "undefined"
    return f"below {upper}" if upper else f"above {lower}"
