"""Worlds unlike the paper's, for `--config.settings=experiments.worlds:NAME`.

Those in `PLAIN` each change one thing about a world whose r and log λ are linear in uniform
contexts. Those in `CURVED` and `HELD_OUT` have curved and interacting effects on r, and other
sizes. Nothing was tuned on those in `HELD_OUT`.
"""

import dataclasses
import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp

import iidlp
from iidlp.base import compiling
from iidlp.base.types import Array, Hidden, Key

_REFERENCE_PEOPLE = 10_000  # over whom a curved effect is standardised


@dataclasses.dataclass(frozen=True)
class Unlike:
    """A family of worlds. Calling it with a key draws one."""

    features: int = 16
    relevant: int = 16  # how many of the features r and λ depend on
    correlation: float = 0.0  # between any two features
    interactions: float = 0.0  # the share of r's variance that is in products of features
    rationality_ratio: float = 1.3  # between the 95th and the 5th percentile of λ
    rationality_form: str = (
        "dense"  # log λ is linear in all features, or "sparse" or a "step" in one
    )
    drift: float = 0.0  # of half of the features, in standard deviations over 15 periods
    options: int = 2
    raw_units: bool = False  # returns as fractions, and features of any size and origin
    curve: Callable[[Key, Array], Array] | None = None  # r's shape, from standardised contexts
    noise: float = 0.0  # the standard deviation of each person's own term in r

    @functools.partial(compiling.jit, static_argnames=("self", "periods"))
    def __call__(self, key: Key, periods: int) -> iidlp.World:
        """One world."""
        key, weight_key, level_key, unit_key = jax.random.split(key, 4)
        scale, origin, money = jnp.ones(self.features), jnp.zeros(self.features), 1.0
        if self.raw_units:
            scale, origin = 10 ** jax.random.uniform(
                unit_key, (2, self.features), minval=-2, maxval=4
            )
            origin, money = scale * jnp.log(origin), 0.01
        weights = jax.random.normal(weight_key, (4, self.relevant))
        overlap = (1 - self.correlation) * (weights**2).sum(1) + self.correlation * weights.sum(
            1
        ) ** 2
        weights /= jnp.sqrt(overlap)[:, None]
        level, spread, rationality = jax.random.uniform(
            level_key, (3,), minval=jnp.array([0.2, 0.3, 0.4]), maxval=jnp.array([1.4, 0.8, 1.6])
        )

        def arrivals(key: Key, count: int, period: Array) -> Array:
            noise = 3**0.5 * jax.random.uniform(key, (count, self.features + 1), minval=-1.0)
            scores = (1 - self.correlation) ** 0.5 * noise[:, 1:] + self.correlation**0.5 * noise[
                :, :1
            ]
            moved = jnp.arange(self.features) % 2 * self.drift * (period - 7) / 14
            return origin + scale * (scores + moved)

        def curved(curve: Callable[[Key, Array], Array], scores: Array) -> Array:
            curve_key, people_key = jax.random.split(jax.random.fold_in(weight_key, 1))
            people = arrivals(people_key, _REFERENCE_PEOPLE, jnp.array(7))
            reference = curve(curve_key, (people - origin) / scale)
            return (curve(curve_key, scores) - reference.mean()) / reference.std()

        def truth(key: Key | None, contexts: Array) -> Hidden:
            a, b, c, d = weights @ ((contexts - origin) / scale)[:, : self.relevant].T
            last = ((contexts - origin) / scale)[:, -1]
            d = {"dense": d, "sparse": last, "step": 3.29 / 2 * jnp.sign(last)}[
                self.rationality_form
            ]
            shape = (1 - self.interactions) ** 0.5 * a + self.interactions**0.5 * b * c
            if self.curve is not None:
                shape = curved(self.curve, (contexts - origin) / scale)
            own = jax.random.normal(key, shape.shape) if self.noise and key is not None else 0.0
            return {
                "rationality": rationality * self.rationality_ratio ** (d / 3.29) / money,
                "risk_aversion": (level + spread * shape + self.noise * own) / money,
            }

        def offers(key: Key, count: int, period: Array) -> Array:
            shape, lowest = (count, self.options - 1, 2), jnp.array([1.0, 2.0])
            portfolios = jax.random.uniform(key, shape, minval=lowest, maxval=10.0)
            return iidlp.with_outside_option(portfolios * jnp.array([money, money**2]))

        return iidlp.simulate_world(
            key, iidlp.mean_variance, truth=truth, arrivals=arrivals, offers=offers, periods=periods
        )


def _weighted(key: Key, *terms: Array) -> Array:
    """The sum of `terms`, each with a random sign and a weight from 0.5 to 1.5."""
    weights = jax.random.uniform(key, (len(terms),), minval=-1.0)
    return (weights + jnp.sign(weights) / 2) @ jnp.stack(terms)


def _life_cycle(key: Key, contexts: Array) -> Array:
    """A U in age, diminishing returns to income, and wealth that matters more with age."""
    age, income, wealth, children = contexts.T[:4]
    return _weighted(key, age**2, jnp.log(income + 2), age * wealth, children / 2)


def _few_of_many(key: Key, contexts: Array) -> Array:
    """Five columns of a wide customer table: a wave, a plateau, a hinge and a product."""
    a, b, c, d, e = contexts.T[:5]
    return _weighted(key, jnp.sin(1.5 * a), jnp.tanh(2 * b), jax.nn.relu(c), d * e)


def _tanh_network(key: Key, contexts: Array) -> Array:
    """A random network of eight tanh units, in which every feature matters."""
    features = contexts.shape[1]
    weights = jax.random.normal(key, (features + 2, 8))
    return jnp.tanh(2 * contexts @ weights[2:] / features**0.5 + weights[0]) @ weights[1]


def _friedman(key: Key, contexts: Array) -> Array:
    """Friedman's first benchmark of regression, on five features scaled to [0, 1]."""
    a, b, c, d, e = (contexts.T[:5] / 3**0.5 + 1) / 2
    return 10 * jnp.sin(jnp.pi * a * b) + 20 * (c - 0.5) ** 2 + 10 * d + 5 * e


def _segments(key: Key, contexts: Array) -> Array:
    """Four market segments with soft borders in four features, and a trend in a fifth."""
    membership = jax.nn.softmax(2 * contexts[:, :4] @ jax.random.normal(key, (4, 4)))
    return membership @ jnp.array([-1.5, -0.5, 0.5, 1.5]) + contexts[:, 4] / 3


def _moderated(key: Key, contexts: Array) -> Array:
    """A regression with main effects, a square, and slopes that differ between two groups."""
    a, b, c, d, e, group = contexts.T[:6]
    return _weighted(key, a, b / 2, c / 2, d**2 / 2, a * b / 2, (group > 0) * e)


PLAIN = {
    "interactions": Unlike(relevant=6, interactions=0.6),
    "correlated": Unlike(relevant=5, correlation=0.7),
    "tenfold_rationality": Unlike(rationality_ratio=10.0),
    "sparse_rationality": Unlike(40, 6, rationality_ratio=10.0, rationality_form="sparse"),
    "step_rationality": Unlike(rationality_ratio=5.0, rationality_form="step"),
    "drift": Unlike(drift=3.0),
    "raw_units": Unlike(raw_units=True),
    "four_options": Unlike(options=4),
    "two_features": Unlike(features=2, relevant=2, interactions=0.3),
    "hundred_features": Unlike(features=100, relevant=5),
}
CURVED = {
    "life_cycle": Unlike(6, 4, rationality_ratio=2.0, options=4, curve=_life_cycle),
    "few_of_many": Unlike(40, 5, rationality_ratio=2.0, options=3, curve=_few_of_many),
    "tanh_network": Unlike(rationality_ratio=2.0, curve=_tanh_network, noise=0.1),
}
HELD_OUT = {
    "friedman": Unlike(10, 5, rationality_ratio=2.0, options=3, curve=_friedman),
    "segments": Unlike(8, 8, rationality_ratio=3.0, curve=_segments, noise=0.15),
    "moderated": Unlike(24, 6, rationality_ratio=1.5, options=4, curve=_moderated),
}
WORLDS = PLAIN | CURVED | HELD_OUT
globals().update(WORLDS)
