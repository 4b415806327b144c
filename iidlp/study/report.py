"""What a fit found, as tables, text and files."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd

from iidlp.host import files
from iidlp.study import summaries, tables
from iidlp.study.fitted import FittedModel

_FIGURES = ("calibration.png", "parameters.png")


@dataclasses.dataclass(frozen=True, eq=False)
class Report:
    """A fitted model and its description. `print` shows it.

    Attributes:
        model: Fitted to everyone.
        facts: Counts of people and answers, the fit's diagnostics and the held-out NLL.
        shares: Each option's share of the answers, and for held-out people its predicted share.
        draws: Posterior draws, with columns (parameter, quantity).
        curves: Draws of each parameter along each covariate.
        calibration: Held-out predictions in bins, or None.
        level: Of the intervals.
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
        """Each quantity's posterior median and interval, by (parameter, quantity)."""
        return summaries.intervals(self.draws, self.level)

    def interval(self, function: Callable[[pd.DataFrame], Any]) -> pd.Series:
        """The median and interval of a function of the typical person's parameters.

        For a value of time: `report.interval(lambda p: p["time"] / p["cost"])`.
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
            parts.append(self.shares.to_markdown(floatfmt=".3f"))
        parts.append(f"Posterior medians and {self.level:.0%} intervals:")
        parts.append(self.estimates.reset_index().to_markdown(index=False, floatfmt=".4g"))
        return "\n\n".join(parts) + "\n"

    def save(self, folder: str | Path) -> None:
        """Writes the model, the text, the estimates, the draws and the figures to `folder`."""
        from iidlp.study import plots  # Matplotlib is slow to import.

        folder = Path(folder).expanduser()
        self.model.save(folder / "model.npz")
        files.write_text(folder / "report.md", str(self))
        tables.write(self.estimates.reset_index(), folder / "estimates.csv")
        names = [p if q == "typical" else f"{p} ({q})" for p, q in self.draws.columns]
        tables.write(self.draws.set_axis(names, axis=1), folder / "draws.csv")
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
