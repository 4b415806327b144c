"""Logit choice from a menu of options, and the paper's portfolio model."""

from collections.abc import Callable
from typing import NamedTuple

import distrax
import jax
import jax.numpy as jnp

from iidlp.base.rows import FEW
from iidlp.base.types import Array, Hidden
from iidlp.models.answers import FewOptions
from iidlp.models.behaviour import behaviour
from iidlp.models.constraints import positive, real


class Menu(NamedTuple):
    """A choice set in which some options are not on offer. Without those, pass the array alone.

    Attributes:
        options: [K, attributes]. An unavailable option's row may hold anything, NaN too.
        available: [K], whether each option is on offer.

    >>> menu = iidlp.Menu(jnp.zeros((3, 2)), available=jnp.array([True, False, True]))
    >>> iidlp.logit_choice(jnp.sum, menu).probs.tolist()
    [0.5, 0.0, 0.5]
    """

    options: Array
    available: Array


def offered(design: Array | Menu) -> Array:
    """The attributes of a design's options, with zeros for those not on offer."""
    if isinstance(design, Menu):
        return jnp.where(availability(design), design.options, 0)
    return jnp.asarray(design)


def availability(design: Array | Menu) -> Array:
    """For each attribute of each option, whether the option is on offer."""
    if not isinstance(design, Menu):
        return jnp.ones(jnp.shape(design), bool)
    available, shape = jnp.asarray(design.available, bool), jnp.shape(design.options)
    return jnp.broadcast_to(jnp.expand_dims(available, range(available.ndim, len(shape))), shape)


def logit_choice(utility: Callable[[Array], Array], design: Array | Menu) -> distrax.Distribution:
    """McFadden's (1974) logit: option k is chosen with probability proportional to exp(utility).

    Args:
        utility: Maps one option's attributes to a number.
        design: The options [K, attributes], or a `Menu`.

    Returns:
        The distribution of the chosen option's index. Two options give a `distrax.Bernoulli`,
        which needs one exponential, and any other number a `distrax.Categorical`.

    >>> iidlp.logit_choice(lambda option: jnp.log(option[0]), jnp.array([[3.0], [1.0]])).probs
    Array(0.25, dtype=float32)
    """
    options = offered(design)
    if options.ndim < 2:
        raise ValueError(f"a design must have shape [options, attributes], not {options.shape}")
    barred = jnp.zeros(len(options))
    if isinstance(design, Menu):
        barred = jnp.where(design.available, 0.0, -jnp.inf)
    if len(options) == 2:
        odds = utility(options[1]) - utility(options[0])
        return distrax.Bernoulli(logits=odds + (barred[1] - barred[0]))
    if len(options) <= FEW:
        return FewOptions(
            [utility(option) + bar for option, bar in zip(options, barred, strict=True)]
        )
    return distrax.Categorical(logits=jax.vmap(utility)(options) + barred)


def _portfolio_choice(
    design: Array | Menu, *, rationality: Array, risk_aversion: Array
) -> distrax.Distribution:
    """Eq. (1): p(y = k) ∝ exp(λ (m_k - r v_k)), for portfolios with rows (mean m, variance v)."""

    def utility(portfolio: Array) -> Array:
        if portfolio.shape != (2,):
            raise ValueError(
                f"a portfolio is a mean and a variance, but has {portfolio.size} attributes"
            )
        return rationality * (portfolio[0] - risk_aversion * portfolio[1])

    return logit_choice(utility, design)


def _portfolio_units(designs: Array | Menu) -> Hidden:
    """λ is per unit of mean, and r is a mean per unit of variance."""
    options = offered(designs)
    mean, variance = (options.max(1) - options.min(1)).mean(0)
    return {"rationality": 1 / mean, "risk_aversion": mean / variance}


mean_variance = behaviour(rationality=positive, risk_aversion=real)(_portfolio_choice).with_units(
    _portfolio_units
)
"""Eq. (1), the paper's behaviour, with hidden `rationality` λ > 0 and `risk_aversion` r."""


def with_outside_option(options: Array) -> Array:
    """Appends the outside option, such as not investing, whose attributes are all zero.

    Args:
        options: [..., K - 1, attributes].

    Returns:
        The choice sets [..., K, attributes].

    >>> iidlp.with_outside_option(jnp.array([[5.0, 3.0]])).tolist()
    [[5.0, 3.0], [0.0, 0.0]]
    """
    if (options := jnp.asarray(options)).ndim < 2:
        raise ValueError(f"options must have shape [..., options, attributes], not {options.shape}")
    return jnp.concatenate([options, jnp.zeros_like(options[..., :1, :])], axis=-2)
