"""A behaviour: how one person with known hidden parameters answers one design."""

import dataclasses
from collections.abc import Callable
from typing import TypeAlias

import distrax
import jax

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

    @property
    def parameters(self) -> tuple[str, ...]:
        """The names of the hidden parameters, in the order declared."""
        return tuple(name for name, _ in self.constraints)

    def __call__(self, hidden: Hidden, design: Design) -> distrax.Distribution:
        """The distribution of one person's answer to one design."""
        if missing := [name for name in self.parameters if name not in hidden]:
            raise ValueError(f"the behaviour needs the hidden parameters {missing}")
        distribution = self.function(design, **{name: hidden[name] for name in self.parameters})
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
