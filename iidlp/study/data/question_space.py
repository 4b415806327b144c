"""A conjoint spec as the arrays that questions are made from, and those questions as designs."""

import dataclasses

import jax
import numpy as np

from iidlp.base.types import Tree
from iidlp.design.search.profiles import Profiles
from iidlp.study.arrays import Floats, Integers
from iidlp.study.data.attributes import Attribute
from iidlp.study.data.designs import TableFormat
from iidlp.study.data.spec import Spec

_BETTER = {"higher": 1, "positive": 1, "lower": -1, "negative": -1, None: 0}


@dataclasses.dataclass(frozen=True, eq=False)
class QuestionSpace:
    """Every question that a spec's levels make."""

    table_format: TableFormat
    profiles: Profiles
    constants: Floats  # [J, P], as in `profiles` but in double precision

    @classmethod
    def of(cls, table_format: TableFormat) -> "QuestionSpace":
        """Raises if some option has an attribute that is neither a constant nor has levels."""
        spec, levelled, places = table_format.spec, table_format.levelled, table_format.places
        if not levelled:
            raise ValueError("questions can be made only from attributes with levels or ranges")
        counts = np.array([len(one.levels) for one in levelled.values()])
        shape, width = (len(counts), counts.max()), len(table_format.attributes)
        features, ranks = np.zeros((*shape, width)), np.zeros(shape)
        constants = np.zeros((len(table_format.options), width))
        for row, (name, one) in enumerate(levelled.items()):
            features[row, : counts[row], places[name]] = one.features
            ranks[row, : counts[row]] = _ranks(spec, one)
        for place, option in enumerate(table_format.options):
            for name in option.attributes.keys() - levelled.keys():
                if isinstance(cell := option.attributes[name][0], str):
                    raise ValueError(f"give {name} levels or a range, or give a table of questions")
                constants[place, places[name]] = cell
        rules = spec.forbidden_levels()
        forbidden = np.ones((len(rules), *shape), bool)
        for marks, rule in zip(forbidden, rules, strict=True):
            for name, levels in rule.items():
                marks[list(levelled).index(name)] = np.isin(np.arange(shape[1]), levels)
        options = len(table_format.options) - (spec.has_none)
        fields: Tree = counts, features, constants, ranks, forbidden, options
        return cls(table_format, jax.device_put(Profiles(*fields)), constants)

    def rows(self, levels: Integers) -> Floats:
        """Questions [R, K, A] as designs [R, V], with the numbers that reading a table gives."""
        table_format, count = self.table_format, len(levels)
        numbers = np.tile(self.constants, (count, 1, 1))
        for column, (name, one) in enumerate(table_format.levelled.items()):
            own = one.features[levels[..., column]]
            numbers[:, : self.profiles.options, table_format.places[name]] = own
        return np.hstack(
            [numbers.reshape(count, np.prod(numbers.shape[1:])), np.ones((count, numbers.shape[1]))]
        )

    def levels(self, rows: Floats) -> Integers:
        """The nearest levels [R, K, A] to those of designs [R, V]."""
        numbers = self.table_format.by_option(rows)[:, : self.profiles.options, None]
        nearest = [
            abs(numbers[..., self.table_format.places[name]] - one.features).sum(3).argmin(2)
            for name, one in self.table_format.levelled.items()
        ]
        return np.stack(nearest, 2)


def _ranks(spec: Spec, attribute: Attribute) -> Integers:
    """Unless `better` says which way, a coefficient's sign does, and a lower price is better."""
    sign = getattr(spec.parameters.get(attribute.name), "sign", None) if attribute.numeric else None
    is_price = attribute == spec.price_attribute()
    direction = _BETTER[attribute.given.better or sign or ("lower" if is_price else None)]
    order = np.arange(len(attribute.levels))
    return direction * (
        np.argsort(np.argsort(attribute.levels)) if attribute.has_numbers else order
    )
