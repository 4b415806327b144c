"""From a table's cells to designs and answers.

Between the two a design is a row of V numbers, which is easy to store and to compare: each
option's attributes in turn, then whether each option is on offer.
"""

import dataclasses
import itertools

import jax
import numpy as np

from iidlp.base import compiling, trees
from iidlp.base.blocks import doubled
from iidlp.base.types import Array, Design
from iidlp.models import answers
from iidlp.models.behaviour import Behaviour
from iidlp.models.behaviours.choice import Menu
from iidlp.models.behaviours.lotteries import PROBABILITY_TOLERANCE
from iidlp.study.arrays import Flags, Floats, Integers
from iidlp.study.data import spec_model
from iidlp.study.data.spec import BIDS, Cell, Option, Spec
from iidlp.study.data.tables.columns import Column, Table, label_of


@dataclasses.dataclass(frozen=True)
class TableFormat:
    """How one spec's designs and answers are written in a table, and how they become arrays."""

    spec: Spec
    behaviour: Behaviour
    options: list[Option]  # empty if the answer is a number
    attributes: tuple[str, ...]  # empty if the design is not a menu of options

    @classmethod
    def of(cls, spec: Spec, behaviour: Behaviour) -> "TableFormat":
        """Checks that the spec gives the behaviour what it takes."""
        options, attributes = spec.listed(), spec_model.attributes_of(spec, behaviour)
        if (ready := spec_model.ready_name(behaviour)) == spec_model.PRICE:
            named = {option.name: option for option in options}
            if set(named) != {"decline", "buy"} or not isinstance(spec.design, str):
                raise ValueError(
                    'posted_price needs design = "COLUMN" and the labels of its two options, '
                    'as in options = { buy = "yes", decline = "no" }'
                )
            options = [named["decline"], named["buy"]]
        if ready == BIDS and (
            isinstance(spec.design, dict) or not 1 < len(spec.design_cells()) == len(options) - 1
        ):
            raise ValueError(
                f'{BIDS} needs its bids in rising order, as in design = ["lower", "first", '
                '"higher"], and one more option than bids, from no-no to yes-yes'
            )
        if bool(attributes) == bool(spec.design) or (attributes and not options):
            raise ValueError("the spec must give either options with attributes, or a design")
        if not attributes and (spec.option or any(option.available for option in options)):
            raise ValueError("option and available are for options that have attributes")
        for option in options if ready else []:
            if missing := set(attributes) - set(option.attributes) - {"delay", "probabilities"}:
                raise ValueError(f"the option {option.name} has no {missing.pop()}")
        result = cls(spec, behaviour, options, attributes)
        count = answers.count_for(behaviour, trees.take(result.shape(result.blank(1)), 0))
        if (count or 0) != len(options):
            raise ValueError(
                f"the behaviour gives {count or 'numbers as'} answers, but the spec has "
                f"{len(options)} options"
            )
        return result

    @property
    def names(self) -> list[str]:
        """The names of a design's V numbers."""
        if not self.attributes:
            return self.spec.design_cells()
        parts = list(self.attributes)
        if self._outcomes:
            parts = [
                f"{a}_{n + 1}" for n in range(self._outcomes) for a in ("outcome", "probability")
            ]
        names = [f"{option.name}.{part}" for option in self.options for part in parts]
        return names + [f"{option.name}.available" for option in self.options]

    def blank(self, count: int) -> Floats:
        """Rows [count, V] that stand in for designs where only their shape matters."""
        rising = spec_model.ready_name(self.behaviour) == BIDS
        return np.ones((count, 1)) + rising * np.arange(len(self.names))

    def shape(self, rows: Floats) -> Design:
        """The designs [R, ...] that rows [R, V] stand for."""
        design, count = self.spec.design, len(self.options)
        if isinstance(design, dict):
            return dict(zip(design, rows.T, strict=True))
        if design:
            return rows[:, 0] if isinstance(design, str) and not self.spec.follow_up.bid else rows
        each = (self._outcomes, 2) if self._outcomes else (len(self.attributes),)
        options = rows[:, :-count].reshape(len(rows), count, *each)
        limited = self.spec.option or any(option.available for option in self.options)
        return Menu._make([options, self.offered(rows)]) if limited else options

    def read(self, table: Table, places: Integers | None = None) -> Floats:
        """Rows [R, V]. If each option has a row of its own, `places` [R, K] gives it or -1."""
        if not self.attributes:
            rows = np.stack([table[name].numbers() for name in self.names], 1)
            if spec_model.ready_name(self.behaviour) == BIDS:
                pairs = itertools.pairwise(self.names)
                for (lower, name), rise in zip(pairs, np.diff(rows).T, strict=True):
                    problem = f"is not above {lower!r}: design lists the bids in rising order"
                    table[name].require(rise > 0, problem)
            return rows
        parts, offered = [], []
        for k, option in enumerate(self.options):
            own = table if places is None else table.take(places[:, k])
            present = np.ones(len(own), bool) if places is None else places[:, k] >= 0
            present &= own[option.available].flags() if option.available else True
            values = (self._lottery if self._outcomes else self._plain)(own, option, present)
            parts.append(np.where(present[:, None], values, 0))
            offered.append(present)
        first = next(iter(table.columns.values()))
        first = first if places is None else first.take(places.max(1))
        first.require(np.any(offered, 0), "begins a question with no option on offer")
        return np.column_stack([*parts, *offered])

    def option_of(self, column: Column) -> Integers:
        """The option that each cell names, or -1 where it names none."""
        known = {label: k for k, option in enumerate(self.options) for label in option.labels}
        known = dict.fromkeys(["", *map(label_of, self.spec.no_answer)], -1) | known
        labels = column.labels()
        found = np.array([known.get(label, -2) for label in labels.categories])[labels.codes]
        listed = ", ".join(label for option in self.options for label in option.labels)
        column.require(found > -2, f"is not among the options' labels ({listed}) or no_answer")
        return found

    def answers(self, column: Column, rows: Floats) -> Floats:
        """The answer to each of the designs `rows`, as a float that is NaN if there is none."""
        if not self.options:
            skipped = np.isin(column.labels(), [label_of(label) for label in self.spec.no_answer])
            numbers = column.take(np.where(skipped, -1, np.arange(len(rows)))).numbers(False)
            padded = np.arange(doubled(len(rows), 32)) % len(rows)
            logs = _log_likelihoods(self.behaviour, self.shape(rows[padded]), numbers[padded])
            possible = np.isnan(numbers) | ~np.isnan(logs)[: len(rows)]
            column.require(possible, "is not an answer that the behaviour allows")
            return numbers
        chosen = self.option_of(column)
        self.require_offered(column, chosen, rows)
        return np.where(chosen < 0, np.nan, chosen)

    def require_offered(self, column: Column, chosen: Integers, rows: Floats) -> None:
        """Raises if an option was `chosen` that its design did not offer."""
        offered = self.offered(rows)[np.arange(len(rows)), chosen]
        column.require(offered | (chosen < 0), "is a choice that was not on offer")

    def offered(self, rows: Floats) -> Flags:
        """Whether each option is on offer [R, K]."""
        count = len(self.options)
        return rows[:, -count:] > 0 if self.attributes else np.ones((len(rows), count), bool)

    @property
    def _outcomes(self) -> int:
        """How many outcomes the longest lottery has, or 0 if the options are not lotteries."""
        if not spec_model.ready_name(self.behaviour) or self.attributes != spec_model.LOTTERY:
            return 0
        return max(len(option.attributes["outcomes"]) for option in self.options)

    def _plain(self, table: Table, option: Option, present: Flags) -> Floats:
        values = []
        for name in self.attributes:
            cell, *others = option.attributes.get(name, [0.0])
            if others:
                raise ValueError(f"{name} of {option.name} must be one column or one number")
            values.append(_numbers(table, cell, present))
            if name in ("delay", "variance") and spec_model.ready_name(self.behaviour):
                _require(table, cell, ~(values[-1] < 0) | ~present, f"is a negative {name}")
        return np.stack(values, 1)

    def _lottery(self, table: Table, option: Option, present: Flags) -> Floats:
        """An outcome and its probability may both be empty. The last probability may be implied."""
        outcomes, given = option.attributes["outcomes"], option.attributes.get("probabilities", [])
        if len(outcomes) - len(given) not in (0, 1):
            raise ValueError(
                f"{option.name} needs a probability for each outcome, or all but the last"
            )
        filled = [present & ~np.isnan(_numbers(table, cell, False)) for cell in outcomes]
        chances = [
            np.nan_to_num(_numbers(table, *pair)) for pair in zip(given, filled, strict=False)
        ]
        for cell, chance in zip(given, chances, strict=True):
            _require(table, cell, ((chance >= 0) & (chance <= 1)) | ~present, "is not from 0 to 1")
        total = sum(chances, np.zeros(len(table)))
        if len(given) < len(outcomes):
            chances.append(np.where(total < 1 - 1e-9, 1 - total, 0))
            total = total + chances[-1]
        whole = abs(total - 1) < PROBABILITY_TOLERANCE
        _require(
            table,
            (given or outcomes)[-1],
            whole | ~present,
            "leaves probabilities that do not sum to 1",
        )
        lottery = np.zeros((len(table), self._outcomes, 2))
        for n, (cell, chance) in enumerate(zip(outcomes, chances, strict=True)):
            lottery[:, n] = np.c_[
                np.nan_to_num(_numbers(table, cell, present & (chance > 0))), chance
            ]
        return lottery.reshape(len(table), -1)


@compiling.jit
def _log_likelihoods(behaviour: Behaviour, designs: Design, given: Floats) -> Array:
    return jax.vmap(lambda design, y: answers.probe(behaviour, design).log_prob(y))(designs, given)


def _numbers(table: Table, cell: Cell, needed: Flags | bool) -> Floats:
    return (
        table[cell].numbers(needed) if isinstance(cell, str) else np.full(len(table), float(cell))
    )


def _require(table: Table, cell: Cell, good: Flags, problem: str) -> None:
    if isinstance(cell, str):
        table[cell].require(good, problem)
    elif not good.all():
        raise ValueError(f"{cell:g} in the spec {problem}")
