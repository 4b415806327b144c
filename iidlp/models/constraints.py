"""Constraints: maps from unconstrained numbers, which learners work with, to parameters."""

import dataclasses
import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from iidlp.base import trees
from iidlp.base.types import Array, Scalar

type Shape = tuple[int, ...]

_LARGEST_EXPONENT = 30.0  # Beyond it, products of parameters overflow single precision.
_BISECTIONS = 40
_EDGE = 0.01  # The share of a bounded range, at each end, that a typical value stays out of.


class Constraint:
    """A one-to-one map from unconstrained ("raw") numbers onto a parameter's support.

    A constraint means the same under every prior and learner. Subclasses must be hashable, as
    frozen dataclasses are, and need only `__call__` if that acts on each number alone and is
    monotonic. Any such function can also stand for a constraint.

    >>> float(iidlp.positive(0.0)), float(iidlp.positive.inverse(1.0)), iidlp.positive.support
    (1.0, 0.0, (0.0, inf))
    """

    def __call__(self, raw: Array) -> Array:
        """The values that `raw` stands for."""
        raise NotImplementedError

    def inverse(self, value: Array) -> Array:
        """The raw numbers that stand for `value`. By default they are found by bisection."""
        rising = self(jnp.ones(())) > self(-jnp.ones(()))

        def halve(number: Array, angle: Array) -> Array:
            short = (self(jnp.sinh(angle)) < value) == rising
            return angle + jnp.where(short, 8.0, -8.0) * 0.5**number

        return jnp.sinh(jax.lax.fori_loop(0, _BISECTIONS, halve, jnp.zeros(jnp.shape(value))))

    def log_jacobian(self, raw: Array) -> Array:
        """The logarithm of the map's Jacobian determinant at one parameter's `raw` numbers."""
        return jnp.log(abs(jax.jvp(self, (raw,), (jnp.ones_like(raw),))[1])).sum()

    @functools.cached_property
    def support(self) -> tuple[float, float]:
        """The least and the greatest value of each number."""
        with jax.ensure_compile_time_eval():
            values = np.asarray(self(jnp.array([-jnp.inf, -1.0, 0.0, 1.0, jnp.inf])))
        return float(np.nanmin(values)), float(np.nanmax(values))

    @property
    def elementwise(self) -> bool:
        """Whether each number is mapped alone. Otherwise those of the last axis go together."""
        return True

    @property
    def linear(self) -> bool:
        """Whether values are proportional to raw numbers."""
        return False

    @property
    def scale_free(self) -> bool:
        """Whether the map says nothing of the parameter's magnitude, so a prior needs a unit."""
        return False

    def raw_shape(self, shape: Shape) -> Shape:
        """The shape of the raw numbers behind a parameter of `shape`."""
        return shape

    def in_units(self, raw: Array, unit: Scalar) -> Array:
        """The map for a parameter whose typical magnitude is `unit`.

        An unbounded range is stretched by `unit`, from its end or else from zero. A bounded one
        cannot be, so there a raw zero comes to stand for `unit`.
        """
        if self._bounded:
            return self(raw + self._raw_of_unit(unit))
        return (
            self._origin + unit * (self(raw) - self._origin) if self._origin else unit * self(raw)
        )

    def inverse_in_units(self, value: Array, unit: Scalar) -> Array:
        """The inverse of `in_units`."""
        if self._bounded:
            return self.inverse(value) - self._raw_of_unit(unit)
        return self.inverse(self._origin + (value - self._origin) / unit)

    @property
    def _bounded(self) -> bool:
        return all(map(math.isfinite, self.support))

    @property
    def _origin(self) -> float:
        return next(filter(math.isfinite, self.support), 0.0)

    def _raw_of_unit(self, unit: Scalar) -> Array:
        low, high = self.support
        margin = _EDGE * (high - low)
        return self.inverse(jnp.clip(unit if high > 0 else -unit, low + margin, high - margin))


@dataclasses.dataclass(frozen=True)
class Real(Constraint):
    """The identity."""

    support, linear, scale_free = (-math.inf, math.inf), True, True

    def __call__(self, raw: Array) -> Array:
        """`raw` itself."""
        return raw

    def inverse(self, value: Array) -> Array:
        """`value` itself."""
        return value


@dataclasses.dataclass(frozen=True)
class HalfLine(Constraint):
    """`end + sign * exp(raw)`, under which a normal random effect is a lognormal one."""

    sign: float = 1.0
    end: float = 0.0

    scale_free = True

    def __call__(self, raw: Array) -> Array:
        """The values."""
        distance = jnp.exp(jnp.minimum(raw, _LARGEST_EXPONENT))
        distance = distance if self.sign > 0 else -distance
        return self.end + distance if self.end else distance

    def inverse(self, value: Array) -> Array:
        """The logarithm of the distance from the end."""
        return jnp.log(self.sign * (value - self.end))

    def log_jacobian(self, raw: Array) -> Array:
        """The sum of `raw`."""
        return jnp.sum(raw)

    @functools.cached_property
    def support(self) -> tuple[float, float]:
        """From the end to an infinity."""
        return (self.end, math.inf) if self.sign > 0 else (-math.inf, self.end)


@dataclasses.dataclass(frozen=True)
class Between(Constraint):
    """The constraint of a parameter between two bounds: a stretched logistic function.

    Args:
        low: The lower bound.
        high: The upper bound.

    >>> float(iidlp.Between(2.0, 6.0)(0.0))
    4.0
    """

    low: float
    high: float

    def __post_init__(self) -> None:
        if not -math.inf < self.low < self.high < math.inf:
            raise ValueError(f"bounds must be finite and rising, not {self.low} and {self.high}")

    def __call__(self, raw: Array) -> Array:
        """The values."""
        return self.low + (self.high - self.low) * jax.nn.sigmoid(raw)

    def inverse(self, value: Array) -> Array:
        """The log-odds of the value's place in the range."""
        return jnp.log(value - self.low) - jnp.log(self.high - value)

    def log_jacobian(self, raw: Array) -> Array:
        """The log-density of the logistic distribution, plus that of the range's width."""
        tails = jax.nn.log_sigmoid(raw) + jax.nn.log_sigmoid(-raw)
        return jnp.sum(math.log(self.high - self.low) + tails)

    @functools.cached_property
    def support(self) -> tuple[float, float]:
        """The bounds."""
        return self.low, self.high


@dataclasses.dataclass(frozen=True)
class Simplex(Constraint):
    """K shares that sum to one, from K - 1 isometric log-ratios, which treat all shares alike."""

    support, elementwise = (0.0, 1.0), False

    def __call__(self, raw: Array) -> Array:
        """The shares [..., K] of `raw` [..., K - 1]."""
        return jax.nn.softmax(self._logits(raw))

    def inverse(self, value: Array) -> Array:
        """The log-ratios [..., K - 1]."""
        return jnp.matmul(jnp.log(value), _contrasts(value.shape[-1]).T, precision="highest")

    def log_jacobian(self, raw: Array) -> Array:
        """That of the map to the first K - 1 shares."""
        count = raw.shape[-1] + 1
        return jnp.sum(jax.nn.log_softmax(self._logits(raw)) + math.log(count) / (2 * count))

    def raw_shape(self, shape: Shape) -> Shape:
        """One number fewer on the last axis."""
        if not shape or shape[-1] < 2:
            raise ValueError("shares need a shape of at least two, as in Parameter(simplex, 3)")
        return *shape[:-1], shape[-1] - 1

    def _logits(self, raw: Array) -> Array:
        return jnp.matmul(raw, _contrasts(raw.shape[-1] + 1), precision="highest")


def _contrasts(count: int) -> np.ndarray:
    """Helmert's orthonormal basis [K - 1, K] of the vectors that sum to zero."""
    order = np.arange(1, count)[:, None]
    signs = (np.arange(count) < order) - order * (np.arange(count) == order)
    return signs / np.sqrt(order * (order + 1))


@dataclasses.dataclass(frozen=True)
class Function(Constraint):
    """A user's function of each raw number."""

    function: Callable[[Array], Array]

    def __call__(self, raw: Array) -> Array:
        """The values."""
        return self.function(raw)


@dataclasses.dataclass(frozen=True)
class InUnits(Constraint):
    """Another constraint's `in_units`, for units that are known."""

    base: Constraint
    unit: tuple[float, ...]
    shape: Shape = ()

    def __call__(self, raw: Array) -> Array:
        """The values."""
        return self.base.in_units(raw, trees.as_float(np.reshape(self.unit, self.shape)))

    @functools.cached_property
    def support(self) -> tuple[float, float]:
        """The base's."""
        return self.base.support

    @property
    def linear(self) -> bool:
        """As the base is."""
        return self.base.linear


@dataclasses.dataclass(frozen=True)
class Standardised(Constraint):
    """Another constraint, whose raw numbers are `centre + scale * raw`, number by number."""

    base: Constraint
    centre: tuple[float, ...]
    scale: tuple[float, ...]
    shape: Shape = ()  # of one parameter's raw numbers

    @classmethod
    def of(cls, base: Constraint, centre: np.ndarray, scale: np.ndarray) -> "Standardised":
        """From arrays in the shape of one parameter's raw numbers."""
        return cls(base, tuple(centre.ravel().tolist()), tuple(scale.ravel().tolist()), scale.shape)

    def __call__(self, raw: Array) -> Array:
        """The values."""
        return self.base(self._unstandardised(raw))

    def inverse(self, value: Array) -> Array:
        """The standardised raw numbers."""
        centre, scale = self._arrays
        return (self.base.inverse(value) - centre) / scale

    def log_jacobian(self, raw: Array) -> Array:
        """The base's, plus the logarithms of the scales."""
        return self.base.log_jacobian(self._unstandardised(raw)) + np.log(self.scale).sum()

    @functools.cached_property
    def support(self) -> tuple[float, float]:
        """The base's."""
        return self.base.support

    @property
    def elementwise(self) -> bool:
        """As the base is."""
        return self.base.elementwise

    def raw_shape(self, shape: Shape) -> Shape:
        """The base's."""
        return self.base.raw_shape(shape)

    @property
    def _arrays(self) -> list[Array]:
        return [trees.as_float(np.reshape(part, self.shape)) for part in (self.centre, self.scale)]

    def _unstandardised(self, raw: Array) -> Array:
        centre, scale = self._arrays
        return centre + scale * raw


real = Real()
"""The constraint of a parameter that may take any value: the identity."""
positive = HalfLine(1.0)
"""The constraint of a parameter above zero: the exponential."""
negative = HalfLine(-1.0)
"""The constraint of a parameter below zero, such as a price's coefficient: minus exp."""
unit_interval = Between(0.0, 1.0)
"""The constraint of a parameter between zero and one: the logistic function."""
simplex = Simplex()
"""The constraint of shares that sum to one along the last axis: a softmax."""
