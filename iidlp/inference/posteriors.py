"""The Posterior contract, and the posteriors that are stored draws.

A posterior gives numbered `PopulationDraw`s. What else it can offer shows in three places: `count`
is None if its draws are fresh and without limit, `probabilities` are not None if they are weighted,
and one over a network's weights may have a density, `log_prob`.
"""

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from iidlp.base import trees
from iidlp.base.types import Array, Design, Hidden, Key, Tree
from iidlp.population.base import Effects, FunctionAt, Population, PopulationDraw
from iidlp.population.model import Model


class Posterior(struct.PyTreeNode):
    """What is believed about the population. A subclass gives `population_draw`.

    >>> class Normal(iidlp.Posterior):
    ...     population: iidlp.Population
    ...     mean: jax.Array
    ...
    ...     def population_draw(self, model, key, index):
    ...         noise = jax.random.normal(jax.random.fold_in(key, index), self.mean.shape)
    ...         return self.population.draw(self.mean + 0.1 * noise)
    >>> model = iidlp.Model(iidlp.posted_price)
    >>> posterior = Normal(model.population(designs=jnp.ones(1)), jnp.zeros(2))
    >>> iidlp.draw_hidden(jax.random.key(0), model, posterior, count=5)["valuation"].shape
    (5, 1)
    """

    def population_draw(self, model: Model, key: Key, index: Array) -> PopulationDraw:
        """Draw number `index` of the sequence that `key` names. Stored draws ignore the key."""
        raise NotImplementedError

    @property
    def count(self) -> int | None:
        """How many draws are stored, or None if each index gives a fresh, independent one."""
        return None

    @property
    def probabilities(self) -> Array | None:
        """The stored draws' weights [count], which sum to one, or None if they are equal."""
        return None

    def indices(self, count: int) -> Array:
        """The numbers of `count` equally weighted draws, or of all that are stored if fewer.

        Weighted draws are resampled systematically, and so may repeat.
        """
        if count < 1:
            raise ValueError(f"the number of draws must be positive, not {count}")
        if self.count is None:
            return jnp.arange(count)
        count = min(count, self.count)
        if self.probabilities is None:
            return jnp.linspace(0, self.count - 1, count).round().astype(int)
        return systematic(self.probabilities, count, 0.5)

    def for_scoring(self) -> "Posterior":
        """The same posterior, with any cheaper way of drawing that suffices to rank designs."""
        return self

    def latent_draws(self) -> tuple[Population, Array]:
        """The prior, and equally weighted draws [S, W] of its latents, for a `Pilot`."""
        raise ValueError(
            "only a fit by Bayes or Newton can be a pilot, or one that uses Target.posterior"
        )


class NoPosterior(Posterior):
    """What a method without a learner has in place of one."""

    @property
    def count(self) -> int:
        """Zero."""
        return 0

    def indices(self, count: int) -> Array:
        """Refuses."""
        raise ValueError("this method has no inference step, so there is nothing to draw from")


class Stored(Posterior):
    """Draws of a population's function, such as a Markov chain's or weighted particles."""

    population: Population
    weights: Tree  # [S, ...], of the function
    latents: Array  # [S, W], that they came from, in the coordinates of `population.original`
    log_weights: Array | None = None  # [S], of the draws, up to a constant

    @property
    def count(self) -> int:
        """S."""
        return self.latents.shape[-2]

    @property
    def probabilities(self) -> Array | None:
        """The draws' normalised weights."""
        return None if self.log_weights is None else jax.nn.softmax(self.log_weights)

    def population_draw(self, model: Model, key: Key, index: Array) -> PopulationDraw:
        """Stored draw number `index`."""
        return FunctionAt(self.population, trees.take(self.weights, index))

    def latent_draws(self) -> tuple[Population, Array]:
        """The prior and the latents."""
        return self.population.original(self.latents[self.indices(self.count)])


class Individuals(Posterior):
    """A posterior with random effects: a population, and their covariance around it.

    Its draws are for new respondents, whose random effects come from the population, so there can
    be more draws than the population stores. `draw_people` conditions on people's own answers.

    Attributes:
        population: The posterior of the function of context.
        spread: The standard deviation of each parameter's effects on its outputs: [S, ...] beside
            stored draws, or one for all.
        mixing: A root [S, E, E] or [E, E] of the effects' correlations, in the alphabetical order
            of their parameters. By default they are independent.

    >>> model = iidlp.Model(iidlp.posted_price)
    >>> people = iidlp.Individuals(iidlp.Point(model.init(jax.random.key(0))), {"valuation": 0.5})
    >>> draws = iidlp.draw_hidden(jax.random.key(0), model, people, count=4000)
    >>> round(float(jnp.log(draws["valuation"]).std()), 1)
    0.5
    """

    population: Posterior
    spread: Hidden
    mixing: Array | None = None

    def population_draw(self, model: Model, key: Key, index: Array) -> PopulationDraw:
        """A draw of the function, with the covariance of the same draw."""
        stored = self.population.count
        if stored is not None:
            index = self.population.indices(stored)[index % stored]
        declared, names = model.behaviour.declared, sorted(self.spread)

        def own(value: Array, axes: int) -> Array:
            return jnp.asarray(value)[index] if np.ndim(value) > axes else value

        sds = {name: own(self.spread[name], len(declared[name].raw_shape)) for name in names}
        sd = declared.only(names).stack(sds)
        root = sd[:, None] * (jnp.eye(len(sd)) if self.mixing is None else own(self.mixing, 2))
        function = self.population.population_draw(model, jax.random.split(key)[0], index)
        return function.replace(effects=Effects(root, tuple(declared.rows(names).tolist())))

    def indices(self, count: int) -> Array:
        """`count` numbers, spread over the stored draws."""
        return super().indices(count) * max((self.population.count or 1) // count, 1)

    def latent_draws(self) -> tuple[Population, Array]:
        """The population's."""
        return self.population.latent_draws()


def systematic(weights: Array, count: int, offset: Array | float) -> Array:
    """Indices [count] at evenly spaced quantiles of `weights`, shifted by `offset` of a space."""
    totals = jnp.cumsum(weights)
    levels = (jnp.arange(count) + offset) / count * totals[-1]
    return jnp.minimum(jnp.searchsorted(totals, levels), len(weights) - 1)


def stored_draws(
    population: Population, latents: Array, log_weights: Array | None = None
) -> Posterior:
    """The posterior whose draws are a population's `latents` [S, W]."""
    population, latents = population.original(latents)
    weights, covariances = jax.vmap(population.expand)(latents)
    return with_effects(Stored(population, weights, latents, log_weights), covariances)


def with_effects(stored: Stored, covariances: Array) -> Posterior:
    """`stored`, with the random effects of its population if it has any, from [S, Q]."""
    effects = stored.population.effects
    if not effects.outputs:
        return stored
    roots = jax.vmap(effects.root)(covariances)
    sd = jnp.linalg.norm(roots, axis=2)
    return Individuals(stored, effects.parameters.unstack(sd.T), roots / sd[..., None])


class Rotated(Posterior):
    """A posterior whose evenly spaced draws start elsewhere, so that a few are a new few."""

    base: Posterior
    offset: Array  # [], between zero and one

    @classmethod
    def at_random(cls, key: Key, base: Posterior) -> "Rotated":
        """The posterior `base`, from a random start."""
        return cls(base, jax.random.uniform(jax.random.fold_in(key, 1)))

    @property
    def count(self) -> int | None:
        """The base's."""
        return self.base.count

    def population_draw(self, model: Model, key: Key, index: Array) -> PopulationDraw:
        """The base's."""
        return self.base.population_draw(model, key, index)

    def indices(self, count: int) -> Array:
        """Systematic draws of all that the base stores."""
        if (stored := self.count) is None or count >= stored:
            return self.base.indices(count)
        places = ((jnp.arange(count) + self.offset) * (stored / count)).astype(int)
        return self.base.indices(stored)[jnp.minimum(places, stored - 1)]


class Unconditioned(Posterior):
    """A population before any answer."""

    population: Population

    def population_draw(self, model: Model, key: Key, index: Array) -> PopulationDraw:
        """A fresh draw of the prior."""
        return self.population.draw(self.population.sample(jax.random.fold_in(key, index), 1)[0])


def prior_of(model: Model, contexts: Array | None = None, designs: Design = None) -> Posterior:
    """A model's prior, in the form that `draw_hidden`, `predict` and `score_policy` take.

    Args:
        model: The model.
        contexts: People like those of the study [N, F], or None for a model without context.
        designs: Designs like those of the study [R, ...]. The default prior takes its units from
            these and the contexts.

    Returns:
        A posterior that has seen no answers, and gives fresh draws.

    >>> model = iidlp.Model(iidlp.posted_price.with_priors(valuation=(10.0, 40.0)))
    >>> prior = iidlp.prior_of(model, designs=jnp.array([20.0]))
    >>> draws = iidlp.draw_hidden(jax.random.key(0), model, prior, count=4000)["valuation"]
    >>> round(float(jnp.mean((draws > 10) & (draws < 40))), 1)
    0.9
    """
    return Unconditioned(model.population(contexts, designs))


class _Everyone(PopulationDraw):
    hidden: Hidden

    def __call__(self, contexts: Array, scores: Array | None = None) -> Hidden:
        return jax.tree.map(lambda x: jnp.broadcast_to(x, (len(contexts), *x.shape)), self.hidden)


class ParameterDraws(Posterior):
    """Draws of the hidden parameters themselves, which hold for everyone whatever their context.

    Attributes:
        draws: Each parameter's values [S, *shape], such as those of NumPyro's `get_samples`.
        log_weights: [S], up to a constant. By default the draws have equal weights.

    >>> draws = {"valuation": jnp.array([1.0, 9.0]), "sharpness": jnp.array([50.0, 50.0])}
    >>> model, posterior = iidlp.Model(iidlp.posted_price), iidlp.ParameterDraws(draws)
    >>> iidlp.predict(jax.random.key(0), model, posterior, None, jnp.array([5.0])).tolist()
    [[0.5, 0.5]]
    """

    draws: Hidden
    log_weights: Array | None = None

    @property
    def count(self) -> int:
        """S."""
        return trees.length(self.draws, "draws")

    @property
    def probabilities(self) -> Array | None:
        """The draws' normalised weights."""
        return None if self.log_weights is None else jax.nn.softmax(self.log_weights)

    def population_draw(self, model: Model, key: Key, index: Array) -> PopulationDraw:
        """Stored draw number `index`."""
        return _Everyone(jax.tree.map(lambda leaf: trees.as_float(leaf)[index], self.draws))
