"""Worlds unlike the paper's, for `--config.settings=experiments.worlds:NAME`.

Each changes one thing about a plain world whose r and log λ are linear in uniform contexts.
"""

import dataclasses
import functools

import jax
import jax.numpy as jnp

import iidlp
from iidlp.base import compiling
from iidlp.base.types import Array, Hidden, Key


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

        def truth(key: Key | None, contexts: Array) -> Hidden:
            a, b, c, d = weights @ ((contexts - origin) / scale)[:, : self.relevant].T
            last = ((contexts - origin) / scale)[:, -1]
            d = {"dense": d, "sparse": last, "step": 3.29 / 2 * jnp.sign(last)}[
                self.rationality_form
            ]
            shape = (1 - self.interactions) ** 0.5 * a + self.interactions**0.5 * b * c
            return {
                "rationality": rationality * self.rationality_ratio ** (d / 3.29) / money,
                "risk_aversion": (level + spread * shape) / money,
            }

        def offers(key: Key, count: int, period: Array) -> Array:
            shape, lowest = (count, self.options - 1, 2), jnp.array([1.0, 2.0])
            portfolios = jax.random.uniform(key, shape, minval=lowest, maxval=10.0)
            return iidlp.with_outside_option(portfolios * jnp.array([money, money**2]))

        return iidlp.simulate_world(
            key, iidlp.mean_variance, truth=truth, arrivals=arrivals, offers=offers, periods=periods
        )


WORLDS = {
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
globals().update(WORLDS)
