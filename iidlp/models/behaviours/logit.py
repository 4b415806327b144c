"""The multinomial logit, in preference space and in willingness-to-pay space."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, cast

import distrax
import jax.numpy as jnp

from iidlp.base import blocks
from iidlp.base.rows import FEW, MOST_TERMS
from iidlp.base.types import Array, Hidden
from iidlp.models.behaviour import Behaviour, behaviour
from iidlp.models.behaviours import choice
from iidlp.models.behaviours.choice import Menu
from iidlp.models.behaviours.lapse import attentive
from iidlp.models.constraints import real
from iidlp.models.parameters import Declaration, Parameters


def multinomial_logit(**coefficients: Declaration) -> Behaviour:
    """The multinomial logit, p(y = k) ∝ exp(Σₐ βₐ xₖₐ). With random effects it is a mixed logit.

    Args:
        **coefficients: The constraint of each attribute's coefficient, or a `Parameter` for those
            of several attributes, such as a conjoint study's part-worths. An option's constant is
            the coefficient of an attribute that is 1 for it alone.

    Returns:
        A behaviour whose design is an array [options, attributes], with the attributes in the
        order of the coefficients, or a `Menu`.

    >>> travel = iidlp.multinomial_logit(time=iidlp.real, cost=iidlp.negative)
    >>> options = jnp.array([[1.0, 2.0], [3.0, 1.0], [0.0, 0.0]])
    >>> menu = iidlp.Menu(options, available=jnp.array([True, True, False]))
    >>> travel({"time": -1.0, "cost": -2.0}, menu).probs.tolist()
    [0.5, 0.5, 0.0]
    """
    declared = Parameters.of(coefficients)
    return behaviour(**coefficients)(Linear(declared)).with_units(_PerDifference(declared))


def wtp_logit(price: str, /, **coefficients: Declaration) -> Behaviour:
    """The logit in willingness-to-pay space (Train and Weeks, 2005): utility is β (p - Σₐ wₐ xₐ).

    Priors and random effects then act on each w, the price that a person would pay for one more
    unit of an attribute, and not on a ratio of coefficients that has long tails.

    Args:
        price: The name of the attribute p, whose parameter is its coefficient β.
        **coefficients: As for `multinomial_logit`, the price included. Its constraint should be
            `negative`. Every other parameter is a w.

    Returns:
        A behaviour with the designs of `multinomial_logit`.

    >>> travel = iidlp.wtp_logit("cost", hours=iidlp.negative, cost=iidlp.negative)
    >>> options = jnp.array([[1.0, 30.0], [2.0, 10.0]])  # An hour less costs 20 more.
    >>> float(travel({"hours": -20.0, "cost": -0.3}, options).probs)
    0.5
    """
    declared = Parameters.of(coefficients)
    if declared[price].shape:
        raise ValueError(f"the coefficient of {price} must be one number")
    units = _PerDifference(declared, price)
    return behaviour(**coefficients)(Linear(declared, price)).with_units(units)


@dataclasses.dataclass(frozen=True)
class Linear:
    """The likelihood of a `multinomial_logit`, or with a `price` of a `wtp_logit`."""

    coefficients: Parameters
    price: str | None = None

    def __call__(self, design: Array | Menu, /, **values: Array) -> distrax.Distribution:
        """The choice from one design."""
        names = self.coefficients.names
        parts = [jnp.ravel(part) for part in self.utilities(values).values()]
        size = sum(map(len, parts))
        vector = parts[0] if len(parts) == 1 else jnp.hstack(parts)

        def utility(option: Array) -> Array:
            if option.shape != (size,):
                raise ValueError(
                    f"an option must have {size} attributes, those of {names}, but has "
                    f"shape {option.shape}"
                )
            if size > MOST_TERMS:
                return jnp.sum(vector * option)
            numbers = (number for part in parts for number in jnp.unstack(part))
            total = functools.reduce(
                jnp.add, map(jnp.multiply, numbers, jnp.unstack(option), strict=True)
            )
            return blocks.stored(total) if size > FEW else total

        return choice.logit_choice(utility, design)

    def utilities[T: Any](self, values: Mapping[str, T]) -> dict[str, T]:
        """The utility of a unit of each attribute, in their order, from the parameters."""
        if self.price is None:
            return {name: values[name] for name in self.coefficients.names}
        per_unit = values[self.price]
        worths = {name: -per_unit * values[name] for name in self.coefficients.names}
        return worths | {self.price: per_unit}


def utilities[T: Any](logit: Behaviour, hidden: Mapping[str, T]) -> dict[str, T]:
    """`Linear.utilities` for a logit that may have lapses or fixed scalar coefficients."""
    like = next(iter(hidden.values()))
    fixed = {name: 0 * like + cast(float, value) for name, value in logit.fixed}
    return cast(Linear, attentive(logit)).utilities({**hidden, **fixed})


@dataclasses.dataclass(frozen=True)
class _PerDifference:
    """A coefficient's unit is one over its attribute's typical range within a design."""

    coefficients: Parameters
    price: str | None = None

    def __call__(self, designs: Array | Menu) -> Hidden:
        options, on_offer = choice.offered(designs).astype(float), choice.availability(designs)
        highest = options.max(1, where=on_offer, initial=-jnp.inf)
        ranges = highest - options.min(1, where=on_offer, initial=jnp.inf)
        plain = self.coefficients.with_constraints(dict.fromkeys(self.coefficients.names, real))
        if ranges.shape[1:] != (plain.size,):
            raise ValueError(f"an option must have {plain.size} attributes, those of {plain.names}")
        units = plain.unstack(1 / ranges.mean(0, where=ranges > 0))
        if self.price is not None:
            per_unit = units[self.price]
            units = {name: unit / per_unit for name, unit in units.items()} | {self.price: per_unit}
        return {name: units[name] for name, one in self.coefficients if one.constraint.elementwise}
