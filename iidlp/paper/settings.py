"""The paper's settings A to E, with the true network redrawn for every seed."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import struct

from iidlp.base import compiling, trees
from iidlp.base.types import Array, Hidden, Key, Scalar
from iidlp.design.search.space import portfolio_space
from iidlp.models.behaviours.choice import mean_variance, with_outside_option
from iidlp.simulation.world import World, simulate_world

_REFERENCE_PEOPLE = 10_000
_DEEPEST, _WIDEST = 3, 16  # layers and units, of any setting's true network
_RISK_AVERSION = (-1.5, 1.5)
_MEAN, _VARIANCE = (1.0, 10.0), (2.0, 10.0)


class _Weights(NamedTuple):
    """Uniform numbers [layers, ...]. They give worlds like the paper's, which names no law."""

    numbers: Array

    @classmethod
    def draw(cls, key: Key, features: int) -> "_Weights":
        """Enough for any setting, in one draw, since each draw is slow to compile."""
        shape = ((features + 2) * _WIDEST + 2,)
        keys = trees.numbered_keys(key, _DEEPEST)
        return cls(jax.vmap(lambda key: jax.random.uniform(key, shape, minval=-1.0))(keys))

    def layer(self, number: int, inputs: int, outputs: int) -> tuple[Array, Array]:
        """A kernel and a bias."""
        drawn = self.numbers[number, : (inputs + 1) * outputs].reshape(inputs + 1, outputs)
        return drawn[1:], drawn[0]


def _extremes(weights: _Weights, contexts: Array, noise: Array) -> Array:
    """Setting A: the smaller and the larger of two noisy affine functions."""
    kernel, bias = weights.layer(0, contexts.shape[1], 2)
    pair = contexts @ kernel + bias + noise
    return jax.nn.sigmoid(jnp.stack([pair.min(1), pair.max(1)], 1))


def _three_layers(weights: _Weights, contexts: Array, noise: Array) -> Array:
    """Setting B: logistic layers of 6, 4 and 2 units."""
    units = contexts
    for number, width in enumerate((6, 4, 2)):
        kernel, bias = weights.layer(number, units.shape[1], width)
        units = jax.nn.sigmoid(units @ kernel + bias)
    return units


def _two_layers(weights: _Weights, contexts: Array, noise: Array) -> Array:
    """Settings C, D and E: 16 logistic units, whose bias is added after them, then two more."""
    first, shift = weights.layer(0, contexts.shape[1], _WIDEST)
    second, bias = weights.layer(1, _WIDEST, 2)
    return jax.nn.sigmoid((jax.nn.sigmoid(contexts @ first) + shift) @ second + bias + noise)


_FORMS = (_extremes, _three_layers, _two_layers)


class _Truths(struct.PyTreeNode):
    """The distribution of a setting's true hidden parameters. All settings share one program."""

    form: int  # which of `_FORMS` gives λ and r [N, 2] before scaling
    noise: float
    rationality: tuple[float, float]
    random_effect: Scalar = 0.0  # the standard deviation of one on r

    def __call__(self, key: Key, contexts: Array) -> Hidden:
        truth_key, noise_key = jax.random.split(key)
        return self.draw(truth_key, contexts.shape[1])(noise_key, contexts)

    def draw(self, key: Key, features: int) -> Callable[[Key | None, Array], Hidden]:
        weight_key, people_key, noise_key = jax.random.split(key, 3)
        weights = _Weights.draw(weight_key, features)

        def raw(key: Key | None, contexts: Array) -> Array:
            shape = (len(contexts), 2)
            noise = jnp.zeros(shape) if key is None else jax.random.normal(key, shape)
            return jax.lax.switch(self.form, _FORMS, weights, contexts, self.noise * noise)

        people = jax.random.uniform(people_key, (_REFERENCE_PEOPLE, features), minval=-1.0)
        reference = raw(noise_key, people)
        least, most = reference.min(0), reference.max(0)
        low, high = jnp.array([self.rationality, _RISK_AVERSION]).T

        def truth(key: Key | None, contexts: Array) -> Hidden:
            share = jnp.clip((raw(key, contexts) - least) / (most - least), 0, 1)
            rationality, risk_aversion = (low + (high - low) * share).T
            if key is not None:
                effects = jax.random.normal(jax.random.fold_in(key, 1), risk_aversion.shape)
                risk_aversion += self.random_effect * effects
            return {"rationality": rationality, "risk_aversion": risk_aversion}

        return truth


SETTINGS = {
    "A": _Truths(0, 0.1, (0.6, 0.8)),
    "B": _Truths(1, 0.0, (0.6, 0.8)),
    "C": _Truths(2, 0.1, (0.4, 0.8)),
    "D": _Truths(2, 0.1, (0.6, 0.8)),
    "E": _Truths(2, 0.0, (0.6, 0.8)),
}


def simulate_setting(
    key: Key,
    name: str,
    *,
    periods: int = 15,
    people: int = 50,
    features: int = 16,
    candidates: int = 10,
    options: int = 2,
    test_options: int = 0,
    test_size: int = 5000,
    arrival_drift: Scalar = 0.0,
    candidate_drift: Scalar = 0.0,
    risk: Scalar = 0.0,
    stay: int = 1,
    fixed_candidates: bool = False,
    random_effect: Scalar = 0.0,
) -> World:
    """Draws a world of setting `name`, from A to E. The defaults are the paper's sizes.

    Contexts are uniform on [-1, 1], and each portfolio has a mean on [1, 10] and a variance on
    [2, 10]. λ and r are min-max scaled on 10,000 reference people, so that the truth does not
    depend on the size of the experiment. One key gives C, D and E the same weights and people.

    Args:
        key: Seeds the true network, the people, the candidates and the answers.
        name: The setting.
        periods: T.
        people: N.
        features: F.
        candidates: D.
        options: K, the outside option included.
        test_options: K in the test set. 0 keeps `options`.
        test_size: M.
        arrival_drift: How far every feature's mean moves in each period.
        candidate_drift: The growth of portfolio means and variances per period, in logarithms.
        risk: A search may only propose portfolios whose variance is at least this times their
            squared mean.
        stay: For how many periods a cohort returns before the next replaces it. `periods` or more
            gives one fixed panel.
        fixed_candidates: Whether every period offers the first period's candidates.
        random_effect: The standard deviation of a normal random effect on each respondent's r.

    Returns:
        A `World` for `run_experiment`, with a test set, a space of designs and a prior.

    >>> iidlp.simulate_setting(jax.random.key(0), "A", periods=3, test_size=100).candidates.shape
    (3, 10, 2, 2)
    """
    if name not in SETTINGS:
        raise ValueError(f"unknown setting {name!r}: choose from {', '.join(SETTINGS)}")
    if features < 1 or min(options, test_options or options) < 2:
        raise ValueError("a setting needs at least one feature, and two options in every design")
    if trees.is_known(random_effect) and not random_effect >= 0:
        raise ValueError(f"random_effect is a standard deviation, so it cannot be {random_effect}")
    sizes = _Sizes(
        periods,
        people,
        features,
        candidates,
        options,
        test_options or options,
        test_size,
        stay,
        fixed_candidates,
    )
    truths = SETTINGS[name].replace(random_effect=random_effect)
    return _simulate(key, truths, sizes, arrival_drift, candidate_drift, risk)


class _Sizes(NamedTuple):
    periods: int
    people: int
    features: int
    candidates: int
    options: int
    test_options: int
    test_size: int
    stay: int
    fixed_candidates: bool


@functools.partial(compiling.jit, static_argnames="sizes")
def _simulate(
    key: Key,
    truths: _Truths,
    sizes: _Sizes,
    arrival_drift: Scalar,
    candidate_drift: Scalar,
    risk: Scalar,
) -> World:
    truth_key, key = jax.random.split(key)

    def arrivals(key: Key, count: int, period: Array) -> Array:
        return (
            jax.random.uniform(key, (count, sizes.features), minval=-1.0) + arrival_drift * period
        )

    def offers(options: int, key: Key, count: int, period: Array) -> Array:
        low, high = jnp.array([_MEAN, _VARIANCE]).T
        portfolios = jax.random.uniform(key, (count, options - 1, 2), minval=low, maxval=high)
        return with_outside_option(portfolios * jnp.exp(candidate_drift * period))

    world = simulate_world(
        key,
        mean_variance,
        truth=truths.draw(truth_key, sizes.features),
        arrivals=arrivals,
        offers=functools.partial(offers, sizes.options),
        test_offers=functools.partial(offers, sizes.test_options),
        periods=sizes.periods,
        people=sizes.people,
        candidates=sizes.candidates,
        test_size=sizes.test_size,
        stay=sizes.stay,
        fixed_candidates=sizes.fixed_candidates,
    )
    space = portfolio_space(_MEAN, _VARIANCE, options=sizes.options, risk=risk)
    return world.replace(space=space, prior=truths)
