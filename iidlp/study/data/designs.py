"""From a table's cells to designs and answers.

Between the two a design is a row of V numbers, which is easy to store and to compare: each
option's attributes in turn, then whether each option is on offer.
"""

import dataclasses
import functools
import itertools
from collections.abc import Iterator
from typing import Self

import msgspec
import numpy as np

from iidlp.models.behaviours.catalogue import (
    ATTRIBUTES,
    BIDS,
    LOTTERY,
    PRICE,
    PROBABILITY_TOLERANCE,
)
from iidlp.study.arrays import Flags, Floats, Integers
from iidlp.study.data.attributes import Attribute
from iidlp.study.data.spec import NONE, Cell, Option, Spec
from iidlp.study.data.tables.columns import Column, Table, label_of

_LOTTERY_PARTS = {"outcomes": "outcome", "probabilities": "probability"}


@dataclasses.dataclass(frozen=True)
class TableFormat:
    """How one spec's designs and answers are written in a table. It needs no JAX."""

    spec: Spec
    ready: str | None  # the ready behaviour that the spec's is, whatever has been fixed or added
    options: list[Option]  # empty if the answer is a number
    attributes: tuple[str, ...]  # of an option, once coded; empty if the design is not a menu

    @staticmethod
    def of(spec: Spec, ready: str | None, taken: tuple[str, ...] | None = None) -> "TableFormat":
        """Checks the spec. A behaviour that is not `ready` may name the attributes `taken`."""
        options = spec.listed()
        given = tuple(name for own in spec.coefficients().values() for name in own)
        attributes = ATTRIBUTES[ready] if ready else taken or given
        if unknown := [name for name in given if name not in attributes]:
            known = " and ".join(attributes)
            advice = f"its options have {known}" if known else "name the price as design"
            raise ValueError(f"{spec.behaviour} has no attribute {unknown[0]!r}: {advice}")
        if ready == PRICE:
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
        return TableFormat(spec, ready, options, attributes)

    def keyed(self) -> Self:
        """As a study has it, with a name for its questions' keys and a row per answer."""
        spec = self.spec
        answer = spec.answer if isinstance(spec.answer, str) and not spec.option else "answer"
        named = msgspec.structs.replace(spec, answer=answer, question=spec.question or "question")
        return dataclasses.replace(self, spec=named)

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

    @functools.cached_property
    def levelled(self) -> dict[str, Attribute]:
        """The spec's attributes that have levels."""
        return self.spec.levelled()

    @functools.cached_property
    def places(self) -> dict[str, slice]:
        """Where each of the spec's attributes stands among an option's numbers."""
        own = self.spec.coefficients() if self.levelled else {a: [a] for a in self.attributes}
        ends = itertools.accumulate(map(len, own.values()))
        return {a: slice(end - len(own[a]), end) for a, end in zip(own, ends, strict=True)}

    def by_option(self, rows: Floats) -> Floats:
        """The options' numbers [R, K, ...] in rows [R, V]."""
        count = len(self.options)
        each = (self._outcomes, 2) if self._outcomes else (len(self.attributes),)
        return rows[:, :-count].reshape(len(rows), count, *each)

    def cells(self, rows: Floats) -> dict[str, list[Cell | None]]:
        """What rows [R, V] hold, by the names that `sources` gives. Levels are decoded."""
        if not self.levelled:
            return dict(zip(self.names, rows.T.tolist(), strict=True))
        numbers, offered = self.by_option(rows), self.offered(rows)
        found: dict[str, list[Cell | None]] = {}
        for k, option in enumerate(self.options):
            for name in option.attributes:
                own, levelled = numbers[:, k, self.places[name]], self.levelled.get(name)
                values = levelled.cells(own) if levelled else own[:, 0].tolist()
                pairs = zip(values, offered[:, k], strict=True)
                found[f"{option.name}.{name}"] = [one if shown else None for one, shown in pairs]
            found[f"{option.name}.available"] = offered[:, k].astype(int).tolist()
        return found

    def sources(self) -> Iterator[tuple[Option | None, str, Cell | None]]:
        """Each of `cells`, with its option and the column or constant that it is read from."""
        yield from ((None, name, name) for name in self.spec.design_cells())
        for option in self.options if self.attributes else []:
            for attribute, listed in option.attributes.items():
                if not self._outcomes:
                    yield option, f"{option.name}.{attribute}", listed[0]
                for number, cell in enumerate(listed if self._outcomes else [], 1):
                    yield option, f"{option.name}.{_LOTTERY_PARTS[attribute]}_{number}", cell
            yield option, f"{option.name}.available", option.available

    def blank(self, count: int) -> Floats:
        """Rows [count, V] that stand in for designs where only their shape matters."""
        rising = self.ready == BIDS
        return np.ones((count, 1)) + rising * np.arange(len(self.names))

    def read(self, table: Table, places: Integers | None = None) -> Floats:
        """Rows [R, V]. If each option has a row of its own, `places` [R, K] gives it or -1."""
        if not self.attributes:
            rows = np.stack([table[name].numbers() for name in self.names], 1)
            if self.ready == BIDS:
                pairs = itertools.pairwise(self.names)
                for (lower, name), rise in zip(pairs, np.diff(rows).T, strict=True):
                    problem = f"is not above {lower!r}: design lists the bids in rising order"
                    table[name].require(rise > 0, problem)
            return rows
        parts, offered = [], []
        for k, option in enumerate(self.options):
            own = table if places is None else table.take(places[:, k])
            present = np.ones(len(own), bool) if places is None else places[:, k] >= 0
            if option.name == NONE and self.spec.has_none and not present.any():
                present[:] = True  # A design file has no rows for it.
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
            possible = np.isnan(numbers) | self._possible(numbers, rows)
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

    def _possible(self, numbers: Floats, rows: Floats) -> Flags:
        raise NotImplementedError("only a ModelFormat has the behaviour, which a number needs")

    @property
    def _outcomes(self) -> int:
        """How many outcomes the longest lottery has, or 0 if the options are not lotteries."""
        if not self.ready or self.attributes != LOTTERY:
            return 0
        return max(len(option.attributes["outcomes"]) for option in self.options)

    def _plain(self, table: Table, option: Option, present: Flags) -> Floats:
        values = []
        for name, place in self.places.items():
            if name not in option.attributes:
                values.append(np.zeros((len(table), place.stop - place.start)))
                continue
            cell, *others = option.attributes[name]
            if others:
                raise ValueError(f"{name} of {option.name} must be one column or one number")
            if name in self.levelled:
                values.append(self.levelled[name].read(table[str(cell)], present))
                continue
            values.append(_numbers(table, cell, present))
            if name in ("delay", "variance") and self.ready:
                _require(table, cell, ~(values[-1] < 0) | ~present, f"is a negative {name}")
        return np.column_stack(values)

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


def _numbers(table: Table, cell: Cell, needed: Flags | bool) -> Floats:
    return (
        table[cell].numbers(needed) if isinstance(cell, str) else np.full(len(table), float(cell))
    )


def _require(table: Table, cell: Cell, good: Flags, problem: str) -> None:
    if isinstance(cell, str):
        table[cell].require(good, problem)
    elif not good.all():
        raise ValueError(f"{cell:g} in the spec {problem}")
