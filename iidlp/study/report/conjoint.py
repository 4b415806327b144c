"""The tables that a conjoint study's report adds."""

import numpy as np
import pandas as pd

from iidlp.study.data.tables.columns import text_of
from iidlp.study.estimation import part_worths, summaries
from iidlp.study.estimation.spec_fit import SpecFit
from iidlp.study.estimation.summaries import Summary

PART_WORTHS, IMPORTANCES, WILLINGNESS = "Part-worths", "Importances", "Willingness to pay"
LEGENDS = {
    PART_WORTHS: "The typical respondent's utility of each level, from the attribute's first.",
    IMPORTANCES: "Each attribute's share of a respondent's range of utility, averaged over people.",
    WILLINGNESS: "The typical respondent's, for each level in place of the attribute's first.",
}


def tables(fitted: SpecFit, summary: Summary, level: float) -> dict[str, pd.DataFrame]:
    """Estimates and intervals by title. There are none unless the spec has levels.

    Willingness to pay needs a price, and is undefined unless the whole interval of the utility of
    money is positive.
    """
    if not (levelled := fitted.table_format.levelled):
        return {}
    typical = summary.draws.xs("typical", axis=1, level="quantity")
    worths = part_worths.by_level(fitted, {name: typical[name].to_numpy() for name in typical})
    draws = pd.DataFrame(
        {
            (name, text_of(one)): worths[name][:, place]
            for name, attribute in levelled.items()
            for place, one in enumerate(attribute.levels)
        }
    ).rename_axis(columns=["attribute", "level"])
    found = {PART_WORTHS: draws, IMPORTANCES: summary.importances.rename_axis(columns="attribute")}
    if (money := part_worths.utility_of_money(fitted, worths)) is not None:
        known = np.quantile(money, (1 - level) / 2) > 0
        price = getattr(fitted.spec.price_attribute(), "name", None)
        others = draws.loc[:, draws.columns.get_level_values("attribute") != price]
        found[WILLINGNESS] = others.div(money if known else np.nan, axis=0)
    return {name: summaries.intervals(one, level) for name, one in found.items() if not one.empty}
