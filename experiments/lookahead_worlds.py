"""The worlds of `experiments.lookahead`, for `--config.settings=experiments.lookahead_worlds:NAME`.

In each, tastes depend on customers' covariates through a function that is drawn anew for each seed.

`pricing` and `funds` are surveys that cover a product range, after which one decision is made for
each customer. `plain_pricing` and `plain_funds` make the same decisions after a survey that asks
about nothing else. `rollout` has drifting arrivals.
"""

import functools
import itertools
from collections.abc import Callable

import distrax
import jax
import jax.numpy as jnp
import numpy as np

import iidlp
from iidlp.base import compiling
from iidlp.base.types import Array, Hidden, Key
from iidlp.design.lookahead.offers import portfolio_offer, price_posting

_CURVED = 0.25  # the share of a taste's variance that is not linear in the covariates
_SURVEY = {"people": 30, "test_size": 2000}
_SURVEY_FEATURES = 4

# A subscription: the basic plan and three extras, in money a month.
_BUNDLES = np.array(list(itertools.product([1.0], *[[0.0, 1.0]] * 3)))
_LAUNCHED = np.array([1.0, 1.0, 1.0, 0.0])  # the plan whose price is to be set
_ASKED_PRICES = np.linspace(6.0, 34.0, 8)
_POSTED_PRICES = np.arange(8.0, 33.0)
_UNIT_COST = 6.0

# The platform's five index portfolios: a mean and a variance, and the fee that each earns.
_SHELF = np.array([[3.0, 2.0], [4.5, 3.5], [6.0, 5.5], [7.0, 7.5], [8.0, 10.0]])
_FEES = np.array([0.4, 0.55, 0.7, 0.85, 1.0])
_LABELS = 3  # that a fund on the market may have: sustainable, home market, actively managed
_LABELLED = 0.35  # the share of funds with each

subscription = iidlp.wtp_logit(
    "price", basic=iidlp.real, extras=iidlp.Parameter(iidlp.real, 3), price=iidlp.negative
)


def _fund_choice(
    design: Array, *, rationality: Array, risk_aversion: Array, premiums: Array
) -> distrax.Distribution:
    """Eq. (1), where each of a fund's labels is worth a premium in mean return."""

    def utility(fund: Array) -> Array:
        labels = sum(premiums[label] * fund[2 + label] for label in range(_LABELS))
        return rationality * (fund[0] - risk_aversion * fund[1] + labels)

    return iidlp.logit_choice(utility, design)


def _fund_units(designs: Array) -> Hidden:
    mean, variance = designs[:, 0, :2].mean(0)
    return {"rationality": 1 / mean, "risk_aversion": mean / variance, "premiums": mean / 3}


labelled_funds = iidlp.behaviour(
    rationality=iidlp.positive,
    risk_aversion=iidlp.real,
    premiums=iidlp.Parameter(iidlp.real, _LABELS),
)(_fund_choice).with_units(_fund_units)


def _tastes(key: Key, count: int, contexts: Array) -> Array:
    """`count` random functions [count, N], with mean 0 and sd about 1 over standard contexts."""
    weights = jax.random.normal(key, (3, count, contexts.shape[1]))
    linear, first, second = weights / jnp.linalg.norm(weights, axis=2, keepdims=True) @ contexts.T
    curved = 2.5 * jnp.tanh(first) * jnp.tanh(second)
    return (1 - _CURVED) ** 0.5 * linear + _CURVED**0.5 * curved


def _customers(key: Key, count: int, period: Array) -> Array:
    return jax.random.normal(key, (count, _SURVEY_FEATURES))


def _subscribers(key: Key, contexts: Array) -> Hidden:
    basic, *extras, price = _tastes(key, 5, contexts)
    return {
        "basic": 12 + 3 * basic,
        "extras": jnp.array([5.0, 3.0, 4.0]) + 2 * jnp.stack(extras, 1),
        "price": -0.5 * jnp.exp(0.2 * price),
    }


def _investors(key: Key, contexts: Array) -> Hidden:
    rationality, risk_aversion, *premiums = _tastes(key, 2 + _LABELS, contexts)
    return {
        "rationality": 0.9 * jnp.exp(0.2 * rationality),
        "risk_aversion": 0.9 + 0.4 * risk_aversion,
        "premiums": jnp.array([1.0, 0.5, -0.5]) + 1.5 * jnp.stack(premiums, 1),
    }


def _plans(bundles: np.ndarray, prices: np.ndarray) -> Array:
    """Every bundle at every price, against not subscribing."""
    rows = [[*bundle, price] for bundle, price in itertools.product(bundles, prices)]
    return iidlp.with_outside_option(np.array(rows)[:, None])


def _funds(labels: int, key: Key, count: int, period: Array) -> Array:
    """The paper's portfolios, each with some labels at random, against not investing."""
    size_key, label_key = jax.random.split(key)
    sizes = jax.random.uniform(size_key, (count, 1, 2), minval=jnp.array([1.0, 2.0]), maxval=10.0)
    marks = jax.random.bernoulli(label_key, _LABELLED, (count, 1, labels))
    return iidlp.with_outside_option(jnp.concatenate([sizes, marks], 2))


def _in_turn(designs: Array) -> Callable[[Key, int, Array], Array]:
    """Offers from a fixed list, in a random order."""
    return lambda key, count, period: jax.random.permutation(key, designs)[:count]


_compiled = functools.partial(compiling.jit, static_argnames="periods")


@_compiled
def pricing(key: Key, periods: int) -> iidlp.World:
    """A conjoint survey of a subscription's 8 bundles at 8 prices, and then one bundle's price."""
    truth_key, key = jax.random.split(key)
    launch = _plans(_LAUNCHED[None], _POSTED_PRICES)
    return iidlp.simulate_world(
        key,
        subscription,
        truth=lambda _, contexts: _subscribers(truth_key, contexts),
        arrivals=_customers,
        offers=_in_turn(_plans(_BUNDLES, _ASKED_PRICES)),
        candidates=len(_BUNDLES) * len(_ASKED_PRICES),
        problem=price_posting(
            _POSTED_PRICES, _UNIT_COST, behaviour=subscription, offers=launch, sale=0
        ),
        periods=periods,
        **_SURVEY,
    )


@_compiled
def funds(key: Key, periods: int) -> iidlp.World:
    """A survey about funds on the market, and then one of the platform's own to offer."""
    truth_key, key = jax.random.split(key)
    shelf = np.pad(_SHELF, [(0, 0), (0, _LABELS)])
    return iidlp.simulate_world(
        key,
        labelled_funds,
        truth=lambda _, contexts: _investors(truth_key, contexts),
        arrivals=_customers,
        offers=functools.partial(_funds, _LABELS),
        candidates=50,
        problem=portfolio_offer(shelf, _FEES, behaviour=labelled_funds),
        periods=periods,
        **_SURVEY,
    )


@_compiled
def plain_pricing(key: Key, periods: int) -> iidlp.World:
    """`pricing`, where the survey asks only about the bundle that is launched."""
    truth_key, key = jax.random.split(key)

    def truth(_: Key | None, contexts: Array) -> Hidden:
        tastes = _subscribers(truth_key, contexts)
        valuation = tastes["basic"] + tastes["extras"] @ _LAUNCHED[1:]
        return {"valuation": valuation, "sharpness": -tastes["price"]}

    return iidlp.simulate_world(
        key,
        iidlp.posted_price,
        truth=truth,
        arrivals=_customers,
        offers=_in_turn(jnp.asarray(_ASKED_PRICES)),
        candidates=len(_ASKED_PRICES),
        problem=price_posting(_POSTED_PRICES, _UNIT_COST),
        periods=periods,
        **_SURVEY,
    )


@_compiled
def plain_funds(key: Key, periods: int) -> iidlp.World:
    """`funds` with the paper's behaviour, where no fund has a label."""
    truth_key, key = jax.random.split(key)

    def truth(_: Key | None, contexts: Array) -> Hidden:
        tastes = _investors(truth_key, contexts)
        return {name: tastes[name] for name in iidlp.mean_variance.parameters}

    return iidlp.simulate_world(
        key,
        iidlp.mean_variance,
        truth=truth,
        arrivals=_customers,
        offers=functools.partial(_funds, 0),
        candidates=50,
        problem=portfolio_offer(_SHELF, _FEES),
        periods=periods,
        **_SURVEY,
    )


@_compiled
def rollout(key: Key, periods: int) -> iidlp.World:
    """A platform lets in its waiting list, from early adopters to the mainstream it will serve.

    There are 100 arrivals a period, with 8 covariates. The means of half of those move by two
    standard deviations from the first period to the last, where they settle.
    """
    truth_key, key = jax.random.split(key)
    moving = np.arange(8) % 2

    def arrivals(key: Key, count: int, period: Array) -> Array:
        shift = 2 * period / max(periods - 1, 1) - 1
        return jax.random.normal(key, (count, len(moving))) + shift * moving

    def truth(_: Key | None, contexts: Array) -> Hidden:
        tastes = _investors(truth_key, contexts)
        return {name: tastes[name] for name in iidlp.mean_variance.parameters}

    return iidlp.simulate_world(
        key,
        iidlp.mean_variance,
        truth=truth,
        arrivals=arrivals,
        served=lambda key, count: arrivals(key, count, jnp.asarray(periods - 1)),
        offers=functools.partial(_funds, 0),
        periods=periods,
        people=100,
    )
