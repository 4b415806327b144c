"""NumPyro's distributions as distrax's, which the rest of the library works with."""

from typing import TYPE_CHECKING

import distrax
import jax
import jax.numpy as jnp
import numpy as np

from iidlp.base.types import Array, Key

if TYPE_CHECKING:
    import numpyro.distributions

_MOST_LISTED = 100  # successes of a binomial answer


def as_distrax(given: object) -> distrax.Distribution:
    """A distrax or NumPyro distribution as a distrax one. NumPyro's batch axes of one are dropped.

    Bernoulli, categorical and small binomial ones become distrax's own, so that their answers can
    be enumerated.
    """
    if isinstance(given, distrax.Distribution):
        return given
    from numpyro import distributions  # It takes a second to import, and most programs do without.

    if not isinstance(given, distributions.Distribution):
        raise ValueError(f"expected a distrax or NumPyro distribution, not {type(given).__name__}")
    if any(size != 1 for size in given.batch_shape):
        return FromNumPyro(given)
    base = given.base_dist if isinstance(given, distributions.ExpandedDistribution) else given
    match base:
        case distributions.BernoulliLogits():
            return distrax.Bernoulli(logits=jnp.reshape(base.logits, ()))
        case distributions.BernoulliProbs():
            return distrax.Bernoulli(probs=jnp.reshape(base.probs, ()))
        case distributions.CategoricalLogits():
            return distrax.Categorical(logits=base.logits.ravel())
        case distributions.CategoricalProbs():
            return distrax.Categorical(probs=base.probs.ravel())
        case distributions.BinomialProbs() | distributions.BinomialLogits():
            return _binomial(base)
    return FromNumPyro(given)


def _binomial(given: "numpyro.distributions.Distribution") -> distrax.Distribution:
    from numpyro import distributions

    total = given.total_count
    if isinstance(given, distributions.BinomialProbs):
        # Under `vmap` NumPyro's sampler never ends if rounding has put a probability above one.
        given = distributions.BinomialProbs(jnp.clip(given.probs, 0, 1), total)
    if isinstance(total, jax.core.Tracer) or np.max(total) > _MOST_LISTED:
        return FromNumPyro(given)
    return _Count(FromNumPyro(given), int(np.max(total)))


class _Count(distrax.Categorical):
    """A count up to a small total, whose values can be listed."""

    def __init__(self, given: "FromNumPyro", total: int) -> None:
        super().__init__(logits=jax.vmap(given.log_prob)(jnp.arange(total + 1)))
        self.given = given

    def log_prob(self, value: Array) -> Array:
        possible = (value >= 0) & (value < self.num_categories)
        return jnp.where(possible, self.given.log_prob(jnp.where(possible, value, 0)), -jnp.inf)


class FromNumPyro(distrax.Distribution):
    """Any other of NumPyro's distributions."""

    def __init__(self, given: "numpyro.distributions.Distribution") -> None:
        self.given = given

    @property
    def name(self) -> str:
        """That of NumPyro's class."""
        return type(self.given).__name__

    @property
    def event_shape(self) -> tuple[int, ...]:
        """The shape of one value."""
        return self.given.event_shape

    @property
    def batch_shape(self) -> tuple[int, ...]:
        """NumPyro's, unless that holds a single distribution."""
        shape = self.given.batch_shape
        return shape if any(size != 1 for size in shape) else ()

    def _sample_n(self, key: Key, n: int) -> Array:
        return self.given.sample(key, (n,)).reshape(n, *self.batch_shape, *self.event_shape)

    def log_prob(self, value: Array) -> Array:
        """The log-density, or the log-probability of a discrete value."""
        logs = self.given.log_prob(value)
        leading = jnp.shape(value)[: jnp.ndim(value) - len(self.event_shape)]
        return logs if self.batch_shape else logs.reshape(leading)

    def entropy(self) -> Array:
        """In nats."""
        return self.given.entropy().reshape(self.batch_shape)
