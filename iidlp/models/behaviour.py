"""A behaviour: how one person with known hidden parameters answers one design."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

import distrax
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from iidlp.base import trees
from iidlp.base.types import Array, Design, Hidden
from iidlp.models.constraints import InUnits, real
from iidlp.models.distributions import as_distrax
from iidlp.models.parameters import Declaration, Parameters

type Likelihood = Callable[..., object]
"""Maps a design and hidden parameters by keyword to a distrax or NumPyro distribution."""
type Value = float | tuple["Value", ...]
"""A number, or an array as nested tuples, which can be hashed."""

_GENERIC_OUTPUT = 0.137  # Zero can be a special case of a likelihood.


class Band(NamedTuple):
    """In place of a unit: a parameter that lies within about `width` of `typical`.

    >>> def units(prices):
    ...     return {"valuation": iidlp.Band(prices.mean(), prices.std()), "sharpness": 1.0}
    >>> model = iidlp.Model(iidlp.posted_price.with_units(units))
    >>> prior = iidlp.prior_of(model, designs=[999.0, 1001.0])
    >>> bool(iidlp.draw_hidden(jax.random.key(0), model, prior)["valuation"].min() > 990)
    True
    """

    typical: Array
    width: Array


type Units = Callable[[Design], Mapping[str, Array | Band]]
"""From some designs [R, ...] to the magnitudes of the parameters that have units."""


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Behaviour:
    """A likelihood with named, constrained parameters. Build one with `behaviour`.

    Calling it with one person's parameters and one design gives the distribution of their answer.

    Attributes:
        function: The likelihood.
        declared: Each hidden parameter's shape and constraint.
        units: From `with_units`.
        fixed: The known parameters, from `fix`.
        priors: The intervals from `with_priors`.

    >>> float(iidlp.posted_price({"valuation": 3.0, "sharpness": 2.0}, 3.0).probs)
    0.5
    """

    function: Likelihood
    declared: Parameters
    units: Units | None = None
    fixed: tuple[tuple[str, Value], ...] = ()
    priors: tuple[tuple[str, tuple[float, float]], ...] = ()

    @property
    def parameters(self) -> tuple[str, ...]:
        """The names of the hidden parameters, in the order declared."""
        return self.declared.names

    def __call__(self, hidden: Hidden, design: Design) -> distrax.Distribution:
        """The distribution of one person's answer to one design."""
        for name, one in self.declared:
            if name not in hidden:
                raise ValueError(f"the behaviour needs the hidden parameter {name!r}")
            if (shape := np.shape(hidden[name])) != one.shape:
                raise ValueError(f"one person's {name} must have shape {one.shape}, not {shape}")
        values = {name: trees.as_float(value) for name, value in self.fixed}
        values |= {name: hidden[name] for name in self.parameters}
        distribution = as_distrax(self.function(design, **values))
        if any(jax.tree.leaves(distribution.batch_shape)):
            raise ValueError(
                "a behaviour must return the distribution of one answer, but its batch shape is "
                f"{distribution.batch_shape}: check the design's shape, and wrap an answer with "
                "several parts in distrax.Independent, or call NumPyro's to_event"
            )
        return distribution

    def constrain(self, raw: Hidden) -> Hidden:
        """Maps each parameter's unconstrained numbers to its value."""
        return {name: one.constraint(raw[name]) for name, one in self.declared}

    def generic_outputs(self) -> Hidden:
        """One person's unconstrained numbers at which to probe shapes and validity."""
        return {
            name: trees.as_float(
                _GENERIC_OUTPUT * np.linspace(1, 2, one.size).reshape(one.raw_shape)
            )
            for name, one in self.declared
        }

    def unconstrained(self) -> "Behaviour":
        """The same likelihood with every constraint dropped, as in the authors' code."""
        declared = self.declared.with_constraints(dict.fromkeys(self.parameters, real))
        return dataclasses.replace(self, declared=declared)

    def with_units(self, units: Units) -> "Behaviour":
        """The same behaviour, whose default prior follows the units of the designs.

        Without units the prior takes them from the answers, so it is much wider until there are
        some, and the first periods learn less.

        Args:
            units: Takes some designs [R, ...] and returns a typical magnitude for each parameter
                that has a unit: a typical price for a valuation, say. `Constraint.in_units` says
                what that does under any constraint. A `Band` also says how far it may stray.
        """
        return dataclasses.replace(self, units=units)

    def units_of(self, designs: Design) -> Hidden:
        """The units that `designs` [R, ...] give, in the parameters' shapes, or 1 if none."""
        units = {}
        for name, given in self._given_units(designs).items():
            unit = (
                jnp.maximum(abs(given.typical), given.width) if isinstance(given, Band) else given
            )
            units[name] = jnp.where((unit > 0) & (unit < jnp.inf), unit, 1.0)
        return units

    def bands_of(self, designs: Design) -> dict[str, Band]:
        """The bands that `designs` [R, ...] give, in the parameters' shapes."""
        return {n: one for n, one in self._given_units(designs).items() if isinstance(one, Band)}

    def _given_units(self, designs: Design) -> dict[str, Array | Band]:
        given, shaped = {} if self.units is None else self.units(designs), {}
        for name in (name for name in self.parameters if name in given):
            self._require_elementwise(name, "a unit")
            fill = functools.partial(jnp.full, self.declared[name].shape, dtype=float)
            shaped[name] = jax.tree.map(fill, trees.as_arrays(given[name]))
        return shaped

    def scaled_to(self, designs: Design) -> "Behaviour":
        """The same behaviour, with outputs of order one standing for the units of `designs`.

        The default prior does this itself. It makes the paper's learners, whose priors are on a
        network's weights, indifferent to the currency too.
        """
        if self.units is None:
            raise ValueError("the behaviour has no units: declare them with with_units")
        constraints = {
            name: InUnits(self.declared[name].constraint, tuple(unit.ravel().tolist()), unit.shape)
            for name, unit in self.units_of(trees.as_arrays(designs)).items()
        }
        declared = self.declared.with_constraints(constraints)
        return dataclasses.replace(self, declared=declared, units=None)

    def fix(self, /, **values: ArrayLike) -> "Behaviour":
        """The same behaviour with some parameters known, and so no longer hidden.

        >>> iidlp.prospect_theory.fix(loss_aversion=2.25, weighting=1.0).parameters
        ('curvature', 'sharpness')
        """
        fixed = []
        for name, value in values.items():
            self._require_in_range(name, value, closed=True)
            array = np.broadcast_to(np.asarray(value, float), self.declared[name].shape)
            if not (self.declared[name].constraint.elementwise or np.allclose(array.sum(-1), 1)):
                raise ValueError(f"the shares of {name} must sum to one, unlike {value}")
            fixed.append((name, _nested(array)))
        if not (left := [name for name in self.parameters if name not in values]):
            raise ValueError("every parameter is fixed, so there is nothing to learn")
        return dataclasses.replace(
            self,
            declared=self.declared.only(left),
            fixed=self.fixed + tuple(fixed),
            priors=tuple(pair for pair in self.priors if pair[0] in left),
        )

    def with_priors(self, /, **intervals: tuple[float, float]) -> "Behaviour":
        """The same behaviour, with 90% intervals for the typical person under the default prior.

        They are in the parameters' own units, and hold for each number of one that has a shape.
        """
        for name, (low, high) in intervals.items():
            self._require_elementwise(name, "a prior interval")
            for end in (low, high):
                self._require_in_range(name, end, closed=False)
            if not low < high:
                raise ValueError(f"the prior of {name} must be (low, high), not ({low}, {high})")
        given = {name: (float(low), float(high)) for name, (low, high) in intervals.items()}
        return dataclasses.replace(self, priors=tuple((dict(self.priors) | given).items()))

    def require_parameters(self, names: Iterable[str]) -> None:
        """Raises unless each name is that of a hidden parameter."""
        self.declared.only(names)

    def range_of(self, name: str) -> tuple[float, float]:
        """The least and the greatest value of a parameter."""
        return self.declared[name].constraint.support

    def _require_elementwise(self, name: str, what: str) -> None:
        if not self.declared[name].constraint.elementwise:
            raise ValueError(
                f"the numbers of {name} depend on each other, so it cannot have {what}"
            )

    def _require_in_range(self, name: str, value: ArrayLike, *, closed: bool) -> None:
        (low, high), values = self.range_of(name), np.asarray(value, float)
        inside = (low <= values) & (values <= high) if closed else (low < values) & (values < high)
        if not np.all(inside & np.isfinite(values)):
            raise ValueError(f"{name} lies between {low:g} and {high:g}, so it cannot be {value}")


def _nested(array: np.ndarray) -> Value:
    return tuple(map(_nested, array)) if array.ndim else float(array)


def behaviour(**parameters: Declaration) -> Callable[[Likelihood], Behaviour]:
    """Declares a behaviour: the likelihood of one person's answer to one design.

    Args:
        **parameters: For each hidden parameter, a `Parameter`, or the constraint of a scalar.

    Returns:
        A decorator for a function that takes one design, then the hidden parameters by keyword,
        and returns a distrax or NumPyro distribution over one answer.

    >>> @iidlp.behaviour(worths=iidlp.Parameter(iidlp.real, 2), noise=iidlp.positive)
    ... def rating(product, *, worths, noise):
    ...     return distrax.Normal(product @ worths, noise)
    >>> float(rating({"worths": jnp.array([1.0, 2.0]), "noise": 0.5}, jnp.ones(2)).mean())
    3.0
    """
    if not parameters:
        raise ValueError("name each hidden parameter with its constraint, as in x=iidlp.real")
    declared = Parameters.of(parameters)
    return lambda function: Behaviour(function, declared)
