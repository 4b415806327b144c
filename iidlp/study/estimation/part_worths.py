"""A conjoint study's part-worths, importances and willingness to pay, from its parameters."""

from collections.abc import Mapping

import numpy as np

from iidlp.models.behaviours import logit
from iidlp.study.arrays import Floats
from iidlp.study.estimation.spec_fit import SpecModel


def by_level(fitted: SpecModel, parameters: Mapping[str, Floats]) -> dict[str, Floats]:
    """Each attribute's utilities [..., L], from that of its first level, given parameters [...]."""
    utilities, found = logit.utilities(fitted.model.behaviour, parameters), {}
    for name, attribute in fitted.table_format.levelled.items():
        own = np.stack([utilities[one] for one in attribute.coefficients], -1)
        found[name] = own @ (attribute.features - attribute.features[0]).T.astype(own.dtype)
    return found


def importances(fitted: SpecModel, parameters: Mapping[str, Floats]) -> dict[str, Floats]:
    """Each attribute's range of utility [...], as a share of the sum of all ranges."""
    ranges = {}
    for name, worths in by_level(fitted, parameters).items():
        levels = list(np.moveaxis(worths, -1, 0))  # NumPy is slow to reduce a short last axis.
        ranges[name] = np.max(levels, 0) - np.min(levels, 0)
    total = sum(ranges.values())
    return {name: one / total for name, one in ranges.items()}


def utility_of_money(fitted: SpecModel, worths: Mapping[str, Floats]) -> Floats | None:
    """What a unit off the price adds [...], by least squares over its levels' worths."""
    if (price := fitted.spec.price_attribute()) is None:
        return None
    offsets = np.array(price.levels, float) - np.mean(np.array(price.levels, float))
    return -worths[price.name] @ offsets / (offsets @ offsets)
