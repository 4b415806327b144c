"""A numeric covariate as standardised features: itself, a transform of it, or if skewed both."""

import warnings
from typing import Literal, NamedTuple

import msgspec
import numpy as np

from iidlp.population.scaling import FARTHEST
from iidlp.study.arrays import Floats, Integers
from iidlp.study.data.spec import Transform
from iidlp.study.data.tables.columns import Column

_MOST_CODES = 12  # So few distinct values are a scale's points or brackets, and not amounts.
_SKEWED = 2.0  # One tail reaches this many times as far from the median as the other.
_ROUNDING = 1e-5  # of a feature in single precision, within which a zero stays one
_MOST_ALIKE = 0.99  # A logarithm that has this correlation with its number adds nothing.


class _Extent(NamedTuple):
    mean: float
    scale: float
    bounds: tuple[float, float]


class Transformed(msgspec.Struct, frozen=True):
    """A standardised function of a number.

    `asinh` is that of the number over `knee`. It is a logarithm above the knee, and linear through
    zero.
    """

    function: Literal["log", "sqrt", "asinh"]
    knee: float = 1.0
    mean: float = 0.0
    scale: float = 1.0

    def forward(self, values: Floats) -> Floats:
        """The feature of each value."""
        function = {"log": np.log, "sqrt": np.sqrt, "asinh": np.arcsinh}[self.function]
        return (function(values / self.knee) - self.mean) / self.scale

    def inverse(self, scores: Floats) -> Floats:
        """The value of each feature."""
        raw = self.mean + self.scale * np.asarray(scores, float)
        raw = np.where(abs(raw) < _ROUNDING * self.scale, 0, raw)
        if self.function == "sqrt":
            return self.knee * raw.clip(0) ** 2
        return self.knee * (np.exp if self.function == "log" else np.sinh)(raw.clip(-100, 100))


class Number(msgspec.Struct, frozen=True, tag="number", omit_defaults=True):
    """A number's features: itself, its transform and whether it is missing, of those that it has.

    A gap counts as the mean of each of the others.
    """

    name: str
    mean: float
    scale: float
    gaps: bool
    bounds: tuple[float, float]  # A value beyond these counts as the nearer one.
    transformed: Transformed | None = None
    transform: Transform | None = None  # the spec's. A log or a root replaces the number itself.

    @classmethod
    def of(cls, name: str, column: Column, transform: Transform | None = None) -> "Number":
        """Measures a column. Without a `transform`, a skewed number gets its logarithm too."""
        values = _allowed(column, transform)
        known = values[~np.isnan(values)]
        if transform in ("log", "sqrt"):
            return _measured(name, values, Transformed(transform), transform)
        skewed = transform is None and _is_skewed(known)
        return _measured(name, values, _logarithm(known) if skewed else None, transform)

    @property
    def width(self) -> int:
        """How many features it becomes."""
        return self._linear + bool(self.transformed) + self.gaps

    def cells(self, column: Column) -> Floats:
        """The column's values."""
        values = _allowed(column, self.transform)
        if len(far := np.flatnonzero((values < self.bounds[0]) | (values > self.bounds[1]))):
            warnings.warn(
                f"{column.source}, column {column.header!r}: {values[far[0]]:g} is far from the "
                f"values fitted, and counts as {values[far[0]].clip(*self.bounds):.4g}",
                stacklevel=2,
            )
        return values

    def encode(self, cells: Floats) -> Floats:
        """Features [R, width]."""
        values = cells.clip(*self.bounds)
        scores = [(values - self.mean) / self.scale] * self._linear
        scores += [self.transformed.forward(values)] if self.transformed else []
        return np.column_stack([*map(np.nan_to_num, scores), np.isnan(cells)])[:, : self.width]

    def decode(self, features: Floats) -> Floats:
        """The values [R] that have these features [R, width], with NaN for a gap."""
        values = self.mean + self.scale * features[:, 0].astype(float)
        if self.transformed:
            values = self.transformed.inverse(features[:, int(self._linear)])
        return np.where(self.gaps & (features[:, -1] == 1), np.nan, values)

    def covering(self, column: Column, people: Integers, room: int) -> "Number":
        """The same features, with the bounds of `column` too, and given `room` its gaps."""
        if np.isnan(values := _allowed(column, self.transform)).all():
            return self
        other = _measured(self.name, values, self.transformed, self.transform)
        ends, gaps = self.bounds + other.bounds, self.gaps or (other.gaps and room > 0)
        return msgspec.structs.replace(self, bounds=(min(ends), max(ends)), gaps=gaps)

    def restandardised(self, column: Column, room: int) -> "Number":
        """Measured again on `column`. It loses no feature, and given `room` may gain its log."""
        new = Number.of(self.name, column, self.transform)
        if not (new.transformed and (self.transformed or room > 0)):
            new = _measured(self.name, column.numbers(False), self.transformed, self.transform)
        return msgspec.structs.replace(new, gaps=self.gaps)

    @property
    def _linear(self) -> bool:
        return self.transform in (None, "none")


def _allowed(column: Column, transform: Transform | None) -> Floats:
    values = column.numbers(False)
    if transform == "log":
        column.require(~(values <= 0), 'has no logarithm: use "sqrt", or leave it out of transform')
    if transform == "sqrt":
        column.require(~(values < 0), "has no square root: leave it out of transform")
    return values


def _is_skewed(known: Floats) -> bool:
    """Whether amounts have a long tail away from zero. No change of their unit affects this."""
    if len(np.unique(known)) <= _MOST_CODES:
        return False
    low, median, high = np.quantile(known * np.copysign(1, known.mean()), [0.05, 0.5, 0.95])
    if not high - median > _SKEWED * (median - low):
        return False
    inner = known.clip(*np.quantile(known, [0.01, 0.99]))
    return bool(np.corrcoef(inner, _logarithm(known).forward(inner))[0, 1] < _MOST_ALIKE)


def _logarithm(known: Floats) -> Transformed:
    """Its knee lies well below numbers of one sign, and otherwise among the smallest."""
    sizes, one_sign = abs(known[known != 0]), (known > 0).all() or (known < 0).all()
    knee = np.quantile(sizes, 0.02) / 4 if one_sign else np.quantile(sizes, 0.1)
    return Transformed("asinh", float(knee))


def _measured(
    name: str, values: Floats, transformed: Transformed | None, transform: Transform | None
) -> Number:
    known = values[~np.isnan(values)]
    mean, scale, bounds = _extent(known)
    if transformed:
        plain = Transformed(transformed.function, transformed.knee)
        own = _extent(scores := plain.forward(known))
        transformed = msgspec.structs.replace(plain, mean=own.mean, scale=own.scale)
        if transform:
            low, high = plain.inverse(np.array(own.bounds))
        else:  # The tail may be as long as a lognormal's, whose logarithm is within 4 sd.
            ends = np.quantile(scores, [0.02, 0.98]) if len(known) else np.zeros(2)
            reach = plain.inverse(ends + np.diff(ends) * [-0.5, 0.5])
            low, high = min(bounds[0], reach[0]), max(bounds[1], reach[1])
            low = max(low, 0.0) if (known >= 0).all() else low
        bounds = float(low), float(high)
    gaps = len(known) < len(values)
    return Number(name, mean, scale, gaps, bounds, transformed, transform)


def _extent(known: Floats) -> _Extent:
    """A stray 999999 would otherwise set the scale, and leave everyone else alike."""
    if not len(known):
        return _Extent(0.0, 1.0, (-FARTHEST, FARTHEST))
    low, high = np.quantile(known, 0.02, method="higher"), np.quantile(known, 0.98, method="lower")
    fenced = known.clip(3 * low - 2 * high, 3 * high - 2 * low) if low < high else known
    mean, scale = float(fenced.mean()), float(fenced.std())
    scale = scale if scale > 1e-12 * abs(mean) else abs(mean) or 1.0
    reach = FARTHEST * scale
    bounds = min(float(fenced.min()), mean - reach), max(float(fenced.max()), mean + reach)
    return _Extent(mean, scale, bounds)
