"""Choices between lotteries, by expected utility or by cumulative prospect theory.

A design is an array [options, outcomes, 2] of (outcome, probability), or a `Menu`. A lottery with
fewer outcomes is padded with probability zero. The logit compares certainty equivalents, which
are in money whatever the curvature, so no parameter but `sharpness` has a unit.
"""

import functools

import distrax
import jax
import jax.numpy as jnp

from iidlp.base.rows import FEW
from iidlp.base.types import Array, Hidden
from iidlp.models.behaviour import behaviour
from iidlp.models.behaviours import choice
from iidlp.models.behaviours.catalogue import PROBABILITY_TOLERANCE
from iidlp.models.behaviours.choice import Menu
from iidlp.models.constraints import positive


def _near_one(raw: Array) -> Array:
    return jnp.exp(0.35 * raw)


def _power(base: Array, exponent: Array) -> Array:
    """`base` ** `exponent` for a base of at least zero, with gradients of zero at zero."""
    return jnp.where(base == 0, 0, jnp.exp(exponent * jnp.log(jnp.where(base == 0, 1, base))))


def _prelec(chance: Array, rest: Array, weighting: Array) -> Array:
    """w(p) = exp(-(-log p)^γ). It is steep near 1, so 1 - p is given as a sum of its own."""
    surprise = jnp.log1p(rest / jnp.where(chance == 0, 1, chance))
    return jnp.where(chance == 0, 0, jnp.exp(-_power(surprise, weighting)))


def _ranks(outcomes: Array, chances: Array) -> list[Array]:
    """The chance of a more extreme outcome and of any other, then both with the outcome included.

    Gains are ranked from the best, and losses from the worst.
    """
    place = jnp.arange(len(outcomes))
    beyond = jnp.where(outcomes < 0, -1, 1)[:, None] * (outcomes - outcomes[:, None])
    before = (beyond > 0) | ((beyond == 0) & (place < place[:, None]))
    through = before | (place == place[:, None])
    return [jnp.sum(chances * among, 1) for among in (before, ~before, through, ~through)]


def _certainty_equivalent(
    lottery: Array, curvature: Array, loss_aversion: Array | float, weighting: Array | None
) -> Array:
    if lottery.ndim != 2 or lottery.shape[1] != 2:
        raise ValueError(f"a lottery has rows (outcome, probability), not shape {lottery.shape}")
    outcomes, chances = lottery.astype(float).T
    total = chances.sum()  # zero for an option that is not on offer
    valid = (chances >= 0).all() & ((abs(total - 1) <= PROBABILITY_TOLERANCE) | (total == 0))
    chances = chances / jnp.where(total == 0, 1, total)
    # The result is proportional to the outcomes, and powers of shares cannot overflow.
    stake = jax.lax.stop_gradient(jnp.where(chances > 0, abs(outcomes), 0).max())
    shares = jnp.minimum(abs(outcomes) / jnp.where(stake == 0, 1, stake), 2)

    def term(outcome: Array, share: Array, weight: Array, *ranks: Array) -> Array:
        if weighting is not None:
            weight = _prelec(ranks[2], ranks[3], weighting) - _prelec(ranks[0], ranks[1], weighting)
        return weight * _power(share, curvature) * jnp.where(outcome < 0, -loss_aversion, 1)

    parts = outcomes, shares, chances, *_ranks(outcomes, chances)
    if len(outcomes) <= FEW:
        value = functools.reduce(jnp.add, map(term, *map(jnp.unstack, parts), strict=True))
    else:
        value = term(*parts).sum()
    value = jnp.where(value < 0, value / loss_aversion, value)
    return jnp.where(valid, stake, jnp.nan) * jnp.sign(value) * _power(abs(value), 1 / curvature)


def _lottery_choice(
    design: Array | Menu,
    *,
    curvature: Array,
    sharpness: Array,
    loss_aversion: Array | float = 1.0,
    weighting: Array | None = None,
) -> distrax.Distribution:
    def utility(lottery: Array) -> Array:
        return sharpness * _certainty_equivalent(lottery, curvature, loss_aversion, weighting)

    return choice.logit_choice(utility, design)


def _units(designs: Array | Menu) -> Hidden:
    """A tenth of a typical stake moves the odds by e."""
    expected_sizes = jnp.abs(choice.offered(designs)).prod(-1).sum(-1)
    return {"sharpness": 10 / expected_sizes.max(1).mean()}


power_utility = behaviour(curvature=_near_one, sharpness=positive)(_lottery_choice).with_units(
    _units
)
"""Expected utility with `sign(x) * abs(x) ** curvature`, and a logit in certainty equivalents."""

prospect_theory = behaviour(
    curvature=_near_one, loss_aversion=_near_one, weighting=_near_one, sharpness=positive
)(_lottery_choice).with_units(_units)
"""`power_utility` with losses times `loss_aversion`, and rank-dependent Prelec `weighting`."""
