"""Choices with linear utility: the multinomial logit, and buying at a posted price."""

import dataclasses

import distrax
import jax.numpy as jnp

from iidlp.base.types import Array, Hidden
from iidlp.models import choice
from iidlp.models.behaviour import Behaviour, Constraint, behaviour, positive
from iidlp.models.choice import Menu


def multinomial_logit(**coefficients: Constraint) -> Behaviour:
    """p(y = k) ∝ exp(Σₐ βₐ xₖₐ), with one keyword for each attribute's coefficient.

    A design is an array [options, attributes] with the attributes in the order of the keywords, or
    a `Menu`. An option's constant is the coefficient of an attribute that is 1 for it alone.

    >>> travel = iidlp.multinomial_logit(time=iidlp.real, cost=iidlp.negative)
    >>> options = jnp.array([[1.0, 2.0], [3.0, 1.0], [0.0, 0.0]])
    >>> menu = iidlp.Menu(options, available=jnp.array([True, True, False]))
    >>> travel({"time": -1.0, "cost": -2.0}, menu).probs.tolist()
    [0.5, 0.5, 0.0]
    """
    names = tuple(coefficients)
    return behaviour(**coefficients)(Linear(names)).with_units(_PerDifference(names))


@dataclasses.dataclass(frozen=True)
class Linear:
    """The function of a `multinomial_logit` with these attributes."""

    names: tuple[str, ...]

    def __call__(self, design: Array | Menu, /, **coefficients: Array) -> distrax.Distribution:
        """The choice from one design."""

        def utility(option: Array) -> Array:
            if option.shape != (len(self.names),):
                raise ValueError(
                    f"an option must have the attributes {self.names}, but has shape {option.shape}"
                )
            terms = (coefficients[name] * option[a] for a, name in enumerate(self.names))
            return sum(terms, jnp.zeros(()))

        return choice.logit_choice(utility, design)


@dataclasses.dataclass(frozen=True)
class _PerDifference:
    """A coefficient's unit is one over its attribute's typical range within a design."""

    names: tuple[str, ...]

    def __call__(self, designs: Array | Menu) -> Hidden:
        options, on_offer = choice.offered(designs).astype(float), choice.availability(designs)
        ranges = options.max(1, where=on_offer, initial=-jnp.inf) - options.min(
            1, where=on_offer, initial=jnp.inf
        )
        return dict(zip(self.names, 1 / ranges.mean(0, where=ranges > 0), strict=True))


def _purchase(price: Array, *, valuation: Array, sharpness: Array) -> distrax.Distribution:
    return distrax.Bernoulli(logits=sharpness * (valuation - price))


def _price_units(prices: Array) -> Hidden:
    typical = jnp.abs(prices).mean()
    return {"valuation": typical, "sharpness": 5 / typical}


posted_price = behaviour(valuation=positive, sharpness=positive)(_purchase).with_units(_price_units)
"""p(buy) = σ(`sharpness` (`valuation` - price)). A design is a price, and answer 1 is to buy."""
