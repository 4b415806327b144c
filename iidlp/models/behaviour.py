"""A behaviour: how one person with known hidden parameters answers one design."""

import dataclasses
import math
from collections.abc import Callable, Iterable
from typing import TypeAlias

import distrax
import jax
import jax.numpy as jnp

from iidlp.base import trees
from iidlp.base.types import Array, Design, Hidden

Constraint: TypeAlias = Callable[[Array], Array]
"""Maps a network output, which may be any real number, to a parameter's range."""


def real(raw: Array) -> Array:
    """The constraint of a parameter that may take any value."""
    return raw


def positive(raw: Array) -> Array:
    """The constraint of a parameter above zero: softplus."""
    return jax.nn.softplus(raw)


def negative(raw: Array) -> Array:
    """The constraint of a parameter below zero, such as the coefficient of a price."""
    return -positive(raw)


def unit_interval(raw: Array) -> Array:
    """The constraint of a parameter between zero and one: the logistic function."""
    return jax.nn.sigmoid(raw)


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Behaviour:
    """A likelihood with named, constrained parameters. Build one with `behaviour`."""

    function: Callable[..., distrax.Distribution]
    constraints: tuple[tuple[str, Constraint], ...]
    units: Callable[[Design], Hidden] | None = None
    fixed: tuple[tuple[str, float], ...] = ()
    priors: tuple[tuple[str, tuple[float, float]], ...] = ()

    @property
    def parameters(self) -> tuple[str, ...]:
        """The names of the hidden parameters, in the order declared."""
        return tuple(name for name, _ in self.constraints)

    def __call__(self, hidden: Hidden, design: Design) -> distrax.Distribution:
        """The distribution of one person's answer to one design."""
        if missing := [name for name in self.parameters if name not in hidden]:
            raise ValueError(f"the behaviour needs the hidden parameters {missing}")
        values = {name: trees.as_float(value) for name, value in self.fixed}
        distribution = self.function(design, **values, **{n: hidden[n] for n in self.parameters})
        if not isinstance(distribution, distrax.Distribution):
            raise ValueError(
                f"a behaviour must return a distrax distribution, not {type(distribution).__name__}"
            )
        if any(jax.tree.leaves(distribution.batch_shape)):
            raise ValueError(
                "a behaviour must return the distribution of one answer, but its batch shape is "
                f"{distribution.batch_shape}: check the design's shape, and wrap an answer with "
                "several parts in distrax.Independent"
            )
        return distribution

    def constrain(self, raw: Hidden) -> Hidden:
        """Maps network outputs to hidden parameters."""
        return {name: constraint(raw[name]) for name, constraint in self.constraints}

    def generic_outputs(self) -> Hidden:
        """Network outputs at which to probe shapes and validity. Zero can be a special case."""
        return {name: trees.as_float(0.137) for name in self.parameters}

    def unconstrained(self) -> "Behaviour":
        """The same likelihood with every constraint dropped, as in the authors' code."""
        return dataclasses.replace(self, constraints=tuple((n, real) for n in self.parameters))

    def with_units(self, units: Callable[[Design], Hidden]) -> "Behaviour":
        """The same behaviour, whose `Bayes` priors follow the units of the designs.

        `units(designs)` takes some designs [R, ...] and returns a typical magnitude for each
        parameter that has a unit: a typical price for a valuation, say. Without it the priors
        are much wider, and the first periods learn less.
        """
        return dataclasses.replace(self, units=units)

    def units_of(self, designs: Design) -> Hidden:
        """The units that `designs` [R, ...] give. One that they leave undefined is 1."""
        given = {} if self.units is None else self.units(designs)
        return {
            name: jnp.where((unit > 0) & (unit < jnp.inf), trees.as_float(unit), 1.0)
            for name, unit in given.items()
            if name in self.parameters
        }

    def scaled_to(self, designs: Design) -> "Behaviour":
        """The same behaviour, with outputs of order one standing for the units of `designs`.

        `Bayes` and `Newton` do this themselves. It makes the paper's fits, whose priors are on
        the weights, indifferent to the currency too.
        """
        if self.units is None:
            raise ValueError("the behaviour has no units: declare them with with_units")
        units = self.units_of(trees.as_arrays(designs))
        constraints = tuple(
            (name, _Scaled(kind, float(units[name])) if name in units else kind)
            for name, kind in self.constraints
        )
        return dataclasses.replace(self, constraints=constraints)

    def fix(self, /, **values: float) -> "Behaviour":
        """The same behaviour with some parameters known, and so no longer hidden.

        >>> iidlp.prospect_theory.fix(loss_aversion=2.25, weighting=1.0).parameters
        ('curvature', 'sharpness')
        """
        for name, value in values.items():
            self._require_in_range(name, value, closed=True)
        constraints = tuple(pair for pair in self.constraints if pair[0] not in values)
        if not constraints:
            raise ValueError("every parameter is fixed, so there is nothing to learn")
        return dataclasses.replace(
            self,
            constraints=constraints,
            fixed=self.fixed + tuple((name, float(value)) for name, value in values.items()),
            priors=tuple(pair for pair in self.priors if pair[0] not in values),
        )

    def with_priors(self, /, **intervals: tuple[float, float]) -> "Behaviour":
        """The same behaviour, with 90% prior intervals for the typical person's parameters.

        They are in the parameters' own units, and `Bayes` and `Newton` use them.
        """
        for name, (low, high) in intervals.items():
            for end in (low, high):
                self._require_in_range(name, end, closed=False)
            if not low < high:
                raise ValueError(f"the prior of {name} must be (low, high), not ({low}, {high})")
        given = {name: (float(low), float(high)) for name, (low, high) in intervals.items()}
        return dataclasses.replace(self, priors=tuple((dict(self.priors) | given).items()))

    def require_parameters(self, names: Iterable[str]) -> None:
        """Raises unless each name is that of a hidden parameter."""
        for name in names:
            if name not in self.parameters:
                known = ", ".join(self.parameters)
                raise ValueError(f"unknown parameter {name!r}: choose from {known}")

    def range_of(self, name: str) -> tuple[float, float]:
        """The least and the greatest value of a parameter."""
        self.require_parameters([name])
        with jax.ensure_compile_time_eval():
            ends = dict(self.constraints)[name](jnp.array([-jnp.inf, jnp.inf])).tolist()
        return min(ends), max(ends)

    def _require_in_range(self, name: str, value: float, *, closed: bool) -> None:
        low, high = self.range_of(name)
        outside = value < low or value > high or (not closed and value in (low, high))
        if outside or not math.isfinite(value):
            raise ValueError(f"{name} lies between {low:g} and {high:g}, so it cannot be {value}")


@dataclasses.dataclass(frozen=True)
class _Scaled:
    constraint: Constraint
    unit: float

    def __call__(self, raw: Array) -> Array:
        return self.unit * self.constraint(raw)


def behaviour(
    **constraints: Constraint,
) -> Callable[[Callable[..., distrax.Distribution]], Behaviour]:
    """Declares a behaviour, with one keyword for each scalar hidden parameter.

    The decorated function takes one design, then the hidden parameters by keyword, and returns a
    distrax distribution over one answer.

    >>> @iidlp.behaviour(valuation=iidlp.real, sharpness=iidlp.positive)
    ... def purchase(price, *, valuation, sharpness):
    ...     return distrax.Bernoulli(logits=sharpness * (valuation - price))
    >>> float(purchase({"valuation": 3.0, "sharpness": 2.0}, 3.0).probs)
    0.5
    """
    if not constraints or not all(map(callable, constraints.values())):
        raise ValueError("name each hidden parameter with its constraint, as in x=iidlp.real")
    return lambda function: Behaviour(function, tuple(constraints.items()))
