"""What a fit found, as tables, text and files."""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd
from numpy.typing import ArrayLike

from iidlp.host import files
from iidlp.study.data.tables import table_files
from iidlp.study.estimation import summaries
from iidlp.study.estimation.estimator import MOST_SAMPLED
from iidlp.study.estimation.fitted_model import FittedModel
from iidlp.study.estimation.summaries import Summary
from iidlp.study.estimation.verdict import require_reliable
from iidlp.study.report import conjoint, text

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_CONJOINT = {
    conjoint.PART_WORTHS: "part_worths.csv",
    conjoint.IMPORTANCES: "importances.csv",
    conjoint.WILLINGNESS: "willingness_to_pay.csv",
}
_TABLES = ("estimates.csv", "draws.csv", "person_estimates.csv", *_CONJOINT.values())
_FIGURES = ("calibration.png", "parameters.png", "effects.png", "heterogeneity.png", "traces.png")
_MOST_UNMIXED = 20  # rows of a failed fit's diagnostics


@dataclasses.dataclass(frozen=True, eq=False)
class Report:
    """What `fit` found: the model, its estimates and its diagnostics. `print` shows it.

    If the fit failed its checks, it gives diagnostics alone, and whatever holds estimates raises
    `UnreliableFitError`, unless it was made with `allow_unreliable`.

    Attributes:
        model: The model, fitted to every respondent.
        facts: Counts of respondents and answers, the fit's diagnostics, and the negative
            log-likelihood (NLL) per answer of held-out respondents.
        level: The probability that an interval holds, such as 0.9.
        allow_unreliable: Whether it gives the estimates of a failed fit.
        shares: Each option's share of the answers, and for held-out respondents its observed and
            predicted shares.
        calibration: Held-out predictions and outcomes in bins, or None if nobody was held out.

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
    facts: dict[str, str | float]
    level: float
    allow_unreliable: bool
    _summary: Summary
    _table: pd.DataFrame
    _estimate_people: Callable[[], pd.DataFrame] | None
    shares: pd.DataFrame = dataclasses.field(default_factory=pd.DataFrame)
    calibration: pd.DataFrame | None = None

    FILES = ("model.npz", "report.md", *_TABLES, *_FIGURES)

    @property
    def estimates(self) -> pd.DataFrame:
        """The `estimate`, `lower` and `upper`, by (parameter, quantity).

        The estimate is the posterior median, or the maximum-likelihood estimate.
        """
        return self.table[["estimate", "lower", "upper"]]

    @property
    def table(self) -> pd.DataFrame:
        """`estimates`, and beside them those of these columns that the fit has.

        They are `r_hat`, `bulk_ess` and `tail_ess` from sampling, the prior's 90% interval as
        `prior_lower` and `prior_upper`, and from maximum likelihood `standard_error` and
        `clustered_error`.
        """
        self._require_reliable()
        return self._table.copy()

    @property
    def draws(self) -> pd.DataFrame:
        """A row per draw, chain after chain, with columns (parameter, quantity)."""
        self._require_reliable()
        return self._summary.draws

    @property
    def curves(self) -> pd.DataFrame:
        """Draws of each parameter along each covariate, by (parameter, covariate, value)."""
        self._require_reliable()
        return self._summary.curves

    @property
    def part_worths(self) -> pd.DataFrame:
        """The typical respondent's utility by (attribute, level), from each first level."""
        return self._of_conjoint(conjoint.PART_WORTHS)

    @property
    def importances(self) -> pd.DataFrame:
        """Each attribute's share of a respondent's range of utility, averaged over people."""
        return self._of_conjoint(conjoint.IMPORTANCES)

    @property
    def willingness_to_pay(self) -> pd.DataFrame:
        """The part-worths in units of the price. They are NaN unless a lower price is preferred."""
        return self._of_conjoint(conjoint.WILLINGNESS)

    @functools.cached_property
    def people(self) -> pd.DataFrame:
        """Each respondent's parameters given their own answers, with intervals."""
        self._require_reliable()
        if self._estimate_people is None:
            raise ValueError("respondents' estimates need a person column, and people who differ")
        return self._estimate_people()

    def interval(self, function: Callable[[pd.DataFrame], ArrayLike]) -> pd.Series:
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
        parts, verdict = [], self.model.verdict
        if verdict and not verdict.reliable:
            parts += [f"**{text.plain(verdict.problem)}**"]
        if not self._withheld:
            for title, table in self._conjoint.items():
                parts += [f"## {title}", conjoint.LEGENDS[title], text.rows(table)]
            parts += text.estimates(self._table, self.level)
        elif not (unmixed := self._summary.unmixed).empty:
            parts += ["## Quantities that failed", text.rows(unmixed[:_MOST_UNMIXED])]
        parts += ["## Data and fit", text.facts(self.facts)]
        if not self.shares.empty:
            parts.append(self.shares.rename(index=text.plain).to_markdown(floatfmt=".3f"))
        return "\n\n".join(parts + text.prior(self._table)) + "\n"

    def save(self, folder: str | Path, *, person_estimates: bool = True) -> None:
        """Writes the model, the text, the tables and the figures.

        Of a failed fit it writes the model, the diagnostics and the traces.

        Args:
            folder: Where to write. Files of an earlier report are replaced or removed.
            person_estimates: Whether to write `people` too, given at most 30,000 answers. With many
                random effects that can take as long as the fit, so it comes last.
        """
        from iidlp.study.report import plots  # Matplotlib is slow to import.

        folder = Path(folder).expanduser()
        self.model.save(folder / "model.npz")
        files.write_text(folder / "report.md", str(self))
        stale = {*_TABLES, *_FIGURES}
        try:
            for name, content in self._contents(person_estimates):
                (plots.save if name in _FIGURES else table_files.write)(content, folder / name)
                stale.remove(name)
        finally:
            for name in stale:  # An earlier one would describe another model.
                (folder / name).unlink(missing_ok=True)

    def _contents(self, person_estimates: bool) -> Iterator[tuple[str, "pd.DataFrame | Figure"]]:
        from iidlp.study.report import plots

        summary, verdict = self._summary, self.model.verdict
        if verdict and verdict.chains:
            yield "traces.png", plots.traces(summary, verdict.chains)
        if self._withheld:
            return
        names = [p if q == "typical" else f"{p} ({q})" for p, q in summary.draws]
        yield "estimates.csv", self.table.reset_index()
        for title, table in self._conjoint.items():
            yield _CONJOINT[title], table.reset_index()
        yield "draws.csv", summary.draws.set_axis(names, axis=1).astype("float32")
        yield "effects.png", plots.effects(self.estimates, summary.curves, self.level)
        if self.calibration is not None:
            yield "calibration.png", plots.calibration(self.calibration)
        if not summary.curves.empty:
            yield "parameters.png", plots.curves(summaries.intervals(summary.curves, self.level))
        people, few = None, int(self.facts.get("answers", 0)) <= MOST_SAMPLED
        if person_estimates and few and self._estimate_people:
            yield "person_estimates.csv", (people := self.people)
        if varying := [name for name, quantity in summary.draws if quantity == "10th percentile"]:
            yield "heterogeneity.png", plots.heterogeneity(summary.new_people[varying], people)

    @functools.cached_property
    def _conjoint(self) -> dict[str, pd.DataFrame]:
        return conjoint.tables(self.model, self._summary, self.level)

    def _of_conjoint(self, title: str) -> pd.DataFrame:
        self._require_reliable()
        if title not in self._conjoint:
            price = ", and a price among them" * (title == conjoint.WILLINGNESS)
            raise ValueError(f"for {title.lower()} the spec needs attributes with levels{price}")
        return self._conjoint[title].copy()

    @property
    def _withheld(self) -> bool:
        return not (self.model.reliable or self.allow_unreliable)

    def _require_reliable(self) -> None:
        require_reliable(self.model.verdict, self.allow_unreliable)


def posterior_table(summary: Summary, level: float, prior: pd.DataFrame) -> pd.DataFrame:
    """`Report.table` for a posterior, with the intervals of its `prior`."""
    table = summaries.intervals(summary.draws, level)
    if summary.diagnostics is not None:
        table = table.join(summary.diagnostics.drop(columns="passed"))
    return table.join(prior)
