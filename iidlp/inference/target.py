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
    follow for each row of the history, and a person's are those of their first answer. All are of
    order one under the prior.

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

    def log_prior(self, latents: Array) -> Array:
        """The prior's log-density at one vector."""
        latents, scores = jnp.split(latents, [self.population.size])
        return self.population.log_prob(latents) + jax.scipy.stats.norm.logpdf(scores).sum()

    def log_likelihood(self, latents: Array) -> Array:
        """The log-probability of all the answers at one vector. It is differentiable."""
        latents, scores = jnp.split(latents, [self.population.size])
        function, history = self.population.draw(latents), self.history
        if self._effects:
            people = jnp.where(history.mask, history.person, jnp.iinfo(jnp.int32).max)
            order = jnp.argsort(people, stable=True)
            firsts = order[jnp.searchsorted(people[order], people)]
            scores = scores.reshape(history.capacity, self._effects)[firsts]

        def hidden_of(rows: Array) -> Hidden:
            own = scores[rows].T if self._effects else None
            return function(trees.gather(history.context, rows), own)

        return total_log_likelihood(self.model.behaviour, hidden_of, history)

    def posterior(self, latents: Array, log_weights: Array | None = None) -> Posterior:
        """The posterior whose draws are `latents` [S, size], with `log_weights` [S] if unequal."""
        return stored_draws(self.population, latents[:, : self.population.size], log_weights)

    @property
    def _effects(self) -> int:
        return len(self.population.effects.outputs)
