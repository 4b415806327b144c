"""Choices between amounts of money at different delays."""

import dataclasses
from collections.abc import Callable

import distrax
import jax.numpy as jnp

from iidlp.base.types import Array, Hidden
from iidlp.models.behaviour import Behaviour, behaviour
from iidlp.models.behaviours import choice
from iidlp.models.behaviours.choice import Menu
from iidlp.models.constraints import positive


@dataclasses.dataclass(frozen=True)
class _PresentValue:
    discount: Callable[[Array], Array]  # of the rate times the delay

    def __call__(
        self, design: Array | Menu, *, rate: Array, sharpness: Array
    ) -> distrax.Distribution:
        def utility(option: Array) -> Array:
            if option.shape != (2,):
                raise ValueError(
                    f"an option is an amount and a delay, but has shape {option.shape}"
                )
            amount, delay = option[0], jnp.where(option[1] < 0, jnp.nan, option[1])
            return sharpness * amount * self.discount(rate * delay)

        return choice.logit_choice(utility, design)


def _hyperbolic(wait: Array) -> Array:
    return 1 / (1 + wait)


def _exponential(wait: Array) -> Array:
    return jnp.exp(-wait)


def _units(designs: Array | Menu) -> Hidden:
    """A typical wait costs about half, and a tenth of a typical amount moves the odds by e."""
    amount, delay = jnp.abs(choice.offered(designs)).max(1).mean(0)
    return {"rate": 1 / delay, "sharpness": 10 / amount}


def _discounting(discount: Callable[[Array], Array]) -> Behaviour:
    return behaviour(rate=positive, sharpness=positive)(_PresentValue(discount)).with_units(_units)


hyperbolic_discounting = _discounting(_hyperbolic)
"""p(y = k) ∝ exp(`sharpness` aₖ / (1 + `rate` tₖ)), for options with rows (amount a, delay t)."""

exponential_discounting = _discounting(_exponential)
"""p(y = k) ∝ exp(`sharpness` aₖ exp(-`rate` tₖ)), for options with rows (amount a, delay t)."""
