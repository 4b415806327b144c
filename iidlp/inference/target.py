"""What a learner is asked to compute: a model's posterior given a history."""

import jax
import jax.numpy as jnp
from flax import struct

from iidlp.base import trees
from iidlp.base.types import Array, Hidden, Key
from iidlp.inference.posteriors import Posterior, stored_draws
from iidlp.models.history import History
from iidlp.models.likelihood import total_log_likelihood
from iidlp.population.base import Examples, Population, Prior
from iidlp.population.model import Model


class Target(struct.PyTreeNode):
    """A log prior and a log-likelihood over one vector of unconstrained numbers.

    The vector holds the population's W latents. With random effects, E standard normal scores
    follow for each row of the history's buffer, and a person's are those of their first answer. So
    the vector grows with the buffer: see `extended`. All are of order one under the prior.

    Attributes:
        model: The model.
        history: The answers.
        examples: The contexts and designs that the prior takes its units from.
        population: The model's prior in those units.

    >>> prior = {"valuation": distrax.Uniform(0.0, 40.0), "sharpness": distrax.Gamma(4.0, 4.0)}
    >>> history = iidlp.make_history(None, designs=[20.0], answers=[1])
    >>> target = iidlp.Target.of(iidlp.Model(iidlp.posted_price, prior=prior), history)
    >>> latents = target.sample_prior(jax.random.key(0), 1000)
    >>> round(float(jnp.exp(jax.vmap(target.log_likelihood)(latents)).mean()), 1)  # the evidence
    0.5
    """

    model: Model
    history: History
    examples: Examples
    population: Population

    @classmethod
    def of(cls, model: Model, history: History, examples: Examples | None = None) -> "Target":
        """The target whose units are those of `examples`, or by default of the history."""
        examples = examples or Examples.of(history)
        return cls(model, history, examples, model.prior.population(model, examples))

    def under(self, prior: Prior | None) -> "Target":
        """The same target, under another prior if one is given."""
        if prior is None:
            return self
        return Target.of(self.model.with_prior(prior), self.history, self.examples)

    @property
    def size(self) -> int:
        """The vector's length."""
        return self.population.size + self._effects * self.history.capacity

    def sample_prior(self, key: Key, count: int) -> Array:
        """Independent vectors [count, size] from the prior."""
        key, scores_key = jax.random.split(key)
        scores = jax.random.normal(scores_key, (count, self.size - self.population.size))
        return jnp.hstack([self.population.sample(key, count), scores])

    def extended(self, key: Key, latents: Array) -> Array:
        """Vectors [..., size] from those of an earlier target, whose buffer may have been smaller.

        The scores of the new rows are drawn from their prior, so draws of the earlier posterior
        remain draws of it.

        >>> model = iidlp.Model(iidlp.posted_price, individual=["valuation"])
        >>> history = iidlp.empty_history(model, design=20.0, capacity=2)
        >>> early, late = iidlp.Target.of(model, history), iidlp.Target.of(model, history.grow(4))
        >>> early.size, late.extended(jax.random.key(0), jnp.zeros((3, early.size))).shape
        (5, (3, 7))
        """
        *batch, length = latents.shape
        if not self.population.size <= length <= self.size:
            raise ValueError(f"vectors of length {length} cannot be extended to {self.size}")
        scores = jax.random.normal(key, (*batch, self.size - length), latents.dtype)
        return jnp.concatenate([latents, scores], -1)

    def log_prior(self, latents: Array) -> Array:
        """The prior's log-density at one vector."""
        latents, scores = self._split(latents)
        return self.population.log_prob(latents) + jax.scipy.stats.norm.logpdf(scores).sum()

    def log_likelihood(self, latents: Array) -> Array:
        """The log-probability of all the answers at one vector. It is differentiable."""
        latents, scores = self._split(latents)
        function, history = self.population.draw(latents), self.history
        if self._effects:
            order, owners = history.by_person()
            firsts = order.at[jnp.searchsorted(owners, history.person)].get(mode="clip")
            scores = scores.reshape(history.capacity, self._effects)[firsts]

        def hidden_of(rows: Array) -> Hidden:
            own = scores[rows].T if self._effects else None
            return function(trees.gather(history.context, rows), own)

        return total_log_likelihood(self.model.behaviour, hidden_of, history)

    def posterior(self, latents: Array, log_weights: Array | None = None) -> Posterior:
        """The posterior whose draws are `latents` [S, size], with `log_weights` [S] if unequal.

        It keeps the population's part of each. `draw_people` finds people's own effects again.
        """
        if latents.ndim != 2 or latents.shape[1] < self.population.size:
            raise ValueError(f"draws must have shape [S, {self.size}], not {latents.shape}")
        if log_weights is not None and log_weights.shape != latents.shape[:1]:
            raise ValueError(f"{len(latents)} draws need as many weights, not {log_weights.shape}")
        return stored_draws(self.population, latents[:, : self.population.size], log_weights)

    def _split(self, vector: Array) -> list[Array]:
        """The population's latents, and the people's scores."""
        if (shape := jnp.shape(vector)) != (self.size,):
            grown = ", and Target.extended for those of a smaller history" if self._effects else ""
            raise ValueError(
                f"the target takes one vector of length {self.size}, not shape {shape}: use "
                f"jax.vmap for several{grown}"
            )
        return jnp.split(vector, [self.population.size])

    @property
    def _effects(self) -> int:
        return len(self.population.effects.outputs)
