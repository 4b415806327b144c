"""What a fit found, as tables, text and files."""

import dataclasses
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd

from iidlp.host import files
from iidlp.study.data.tables import table_files
from iidlp.study.estimation.fitted_model import FittedModel
from iidlp.study.report import summaries

_FIGURES = ("calibration.png", "parameters.png")


@dataclasses.dataclass(frozen=True, eq=False)
class Report:
    """What `fit` found: the model, its estimates and its diagnostics. `print` shows it.

    Attributes:
        model: The model, fitted to every respondent.
        facts: Counts of respondents and answers, the fit's diagnostics, and the negative
            log-likelihood (NLL) per answer of held-out respondents.
        shares: Each option's share of the answers, and for held-out respondents its observed and
            predicted shares.
        draws: A row per posterior draw, with columns (parameter, quantity).
        curves: Draws of each parameter along each covariate, with columns (parameter, covariate,
            value).
        calibration: Held-out predictions and outcomes in bins, or None if nobody was held out.
        level: The probability that a credible interval holds, such as 0.9.

    Example:
        >>> import pandas as pd
        >>> from iidlp import study
        >>> spec = {"behaviour": "multinomial_logit", "inference": "maximum_likelihood"}
        >>> spec["options"] = {"bus": {"cost": "fare"}, "walk": {"cost": 0}}
        >>> answers = pd.DataFrame({"fare": 1, "answer": ["bus", "walk", "walk", "walk"] * 100})
        >>> report = study.fit(spec, answers, held_out=0)
        >>> print(report.shares["share"]["bus"])
        0.25
        >>> print(round(report.interval(lambda p: -10 * p["cost"])["estimate"]))
        11
    """

    model: FittedModel
    facts: dict[str, Any]
    shares: pd.DataFrame
    draws: pd.DataFrame
    curves: pd.DataFrame
    calibration: pd.DataFrame | None
    level: float

    FILES = ("model.npz", "report.md", "estimates.csv", "draws.csv", *_FIGURES)

    @property
    def estimates(self) -> pd.DataFrame:
        """The posterior median (`estimate`), `lower` and `upper`, by (parameter, quantity)."""
        return summaries.intervals(self.draws, self.level)

    def interval(self, function: Callable[[pd.DataFrame], Any]) -> pd.Series:
        """The posterior median and credible interval of a function of the typical parameters.

        Args:
            function: Takes the draws, with a column per parameter, and gives a value for each. A
                value of time is `lambda p: p["time"] / p["cost"]`.

        Returns:
            The `estimate`, `lower` and `upper`.
        """
        values = function(self.draws.xs("typical", axis=1, level="quantity"))
        return summaries.intervals(pd.DataFrame({"value": values}), self.level).iloc[0]

    def __str__(self) -> str:
        facts = [
            f"- {name.replace('_', ' ')}: {value:.7g}"
            if isinstance(value, float)
            else f"- {name.replace('_', ' ')}: {value}"
            for name, value in self.facts.items()
        ]
        parts = ["\n".join(facts)]
        if not self.shares.empty:
            parts.append(self.shares.rename(index=_plain).to_markdown(floatfmt=".3f"))
        parts.append(f"Posterior medians and {self.level:.0%} intervals:")
        estimates = self.estimates.rename(index=_plain).reset_index()
        parts.append(estimates.to_markdown(index=False, floatfmt=".4g"))
        return "\n\n".join(parts) + "\n"

    def save(self, folder: str | Path) -> None:
        """Writes the model, the text, the estimates, the draws and the figures to `folder`."""
        from iidlp.study.report import plots  # Matplotlib is slow to import.

        folder = Path(folder).expanduser()
        self.model.save(folder / "model.npz")
        files.write_text(folder / "report.md", str(self))
        table_files.write(self.estimates.reset_index(), folder / "estimates.csv")
        names = [p if q == "typical" else f"{p} ({q})" for p, q in self.draws.columns]
        table_files.write(self.draws.set_axis(names, axis=1), folder / "draws.csv")
        figures = {}
        if self.calibration is not None:
            figures["calibration.png"] = plots.calibration(self.calibration)
        if not self.curves.empty:
            figures["parameters.png"] = plots.curves(summaries.intervals(self.curves, self.level))
        for name in _FIGURES:
            if name in figures:
                plots.save(figures[name], folder / name)
            else:  # An earlier one would describe another model.
                (folder / name).unlink(missing_ok=True)


def _plain(text: str) -> str:
    """A user's label, escaped where Markdown would see the end of a cell, a tag or a link."""
    return re.sub(r"[|\\]|<(?=[A-Za-z/!?])|\](?=\()", r"\\\g<0>", " ".join(text.splitlines()))
