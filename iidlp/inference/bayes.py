"""The recommended learner: hierarchical priors, sampled by warm-started Hamiltonian Monte Carlo."""

import functools
from collections.abc import Callable
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from flax import struct
from jax.flatten_util import ravel_pytree

from iidlp.base import trees
from iidlp.base.trees import static
from iidlp.base.types import Array, Hidden, Key, Rate, Tree, Weights
from iidlp.inference import hamiltonian
from iidlp.inference.fitting import Feature, Fit, FitInfo
from iidlp.inference.hierarchy import Hierarchy, IndexNetwork, Rescaled
from iidlp.inference.posteriors import Samples
from iidlp.inference.scaling import Scaling
from iidlp.models.history import History
from iidlp.models.model import Model, deviate, row_log_probability

_BLOCK_ROWS = 256
_PROBES = 32
_FEW_ANSWERS = 10  # so few leave the posterior near the prior
_COLD_STAGES = 4


class Surface(struct.PyTreeNode):
    """One draw of the map from contexts to hidden parameters."""

    weights: Weights
    scaling: Scaling
    hierarchy: Hierarchy = static(None)

    def __call__(self, contexts: Array, deviation: Hidden | None = None) -> Hidden:
        """The hidden parameters [N] of people with `contexts` [N, F]."""
        return self.at(self.scaling.standardise(contexts).T, deviation)

    def at(self, features: Array, deviation: Hidden | None = None) -> Hidden:
        """The same from standardised contexts [F, N]."""
        outputs = self.hierarchy.apply(self.weights, features, self.scaling)
        return self.scaling.constrain(deviate(outputs, deviation))


class Surfaces(Samples):
    """The Bayesian learner's posterior: stored draws that are each a `Surface`."""

    scaling: Scaling
    hierarchy: Hierarchy = static(None)

    def draw(self, key: Key, index: Array) -> Surface:
        """Stored draw number `index`."""
        return Surface(super().draw(key, index), self.scaling, self.hierarchy)


class Sampling(struct.PyTreeNode):
    """Diagnostics of the chains."""

    reliable: Array  # [], whether the other fields are within their limits
    r_hat: Array  # [], split R-hat averaged over 32 people, for the worst hidden parameter
    acceptance: Array  # [], of the worst chain
    divergence: Array  # [], the share of trajectories that diverged


class _Progress(NamedTuple):
    stages: Array
    iterations: Array
    chains: hamiltonian.Chains
    posterior: Surfaces
    sampling: Sampling


class Bayes(struct.PyTreeNode):
    """Samples the posterior under a prior that learns its own scales. It gives `Surfaces`.

    A model with the default network gets an `IndexNetwork` in its place. Any other network is
    kept, with a learnt scale for each of its weight tensors.

    The chains go on from where the last fit left them. If the evidence has more than doubled
    since then, the likelihood is tempered in, one doubling at a time. A fit that starts that far
    away is usually the only one, and runs its chains four times as long. Chains that fail their
    diagnostics run again for twice as long; if they still fail, `FitInfo.sampling` says so and
    the host warns.

    Attributes:
        chains: How many chains.
        draws: The draws kept from each.
        leapfrog_steps: Gradients per iteration.
        warmup: Tuning iterations before each stretch of sampling.
        max_r_hat: The limit on `Sampling.r_hat`.
        max_attempts: The most stretches of sampling in one fit.
    """

    chains: int = static(4)
    draws: int = static(32)
    leapfrog_steps: int = static(16)
    warmup: int = static(10)
    max_r_hat: Rate = 1.3
    max_attempts: int = static(3)

    provides: ClassVar[Feature] = Feature.ESTIMATE | Feature.UNCERTAINTY

    def __post_init__(self) -> None:
        trees.require_counts(self, "chains", "draws", "leapfrog_steps", "warmup", "max_attempts")
        if self.draws < 4:
            raise ValueError(
                f"Bayes.draws must be at least 4 to diagnose a chain, not {self.draws}"
            )

    def init(self, key: Key, model: Model, history: History) -> Fit:
        """Draws from the prior."""
        scaling, hierarchy = Scaling.of(model.behaviour, history), hierarchy_of(model)
        flat, _ = ravel_pytree(hierarchy.zeros(scaling))
        latents = jax.random.normal(key, (self.chains, self.draws, len(flat)))
        chains = hamiltonian.start_chains(0.7 * latents[:, 0])
        return Fit(_surfaces(hierarchy, scaling, latents), sampler=(chains, jnp.int32(0)))

    def update(self, key: Key, model: Model, fit: Fit, history: History) -> tuple[Fit, FitInfo]:
        """Moves the chains on to the posterior given `history`."""
        scaling, hierarchy = Scaling.of(model.behaviour, history), hierarchy_of(model)
        (chains, seen), count = fit.sampler, history.mask.sum(dtype=jnp.int32)
        potential = potential_of(hierarchy, scaling, history)
        probes = history.context[history.spread(_PROBES)]
        # How far the posterior has moved: by the count of answers, or by how badly the chains fit
        # them, where an ordinary answer costs about a nat.
        misfit = jax.lax.map(lambda z: potential(1.0, z) - z @ z / 2, chains.position)
        news = jnp.maximum(count - seen, jnp.nan_to_num(jnp.median(misfit - chains.misfit)))
        doublings = jnp.log2(1 + news.clip(0, 1e12) / jnp.maximum(seen, _FEW_ANSWERS))
        stages = jnp.maximum(jnp.ceil(doublings - 1e-3), 1).astype(jnp.int32)

        def stage(now: _Progress) -> _Progress:
            attempt = now.stages + 1 - stages  # below zero while tempering
            power = 2 ** (doublings * jnp.minimum(attempt, 0) / stages).astype(float)
            thinning = jnp.where(stages < _COLD_STAGES, 1, 4) << jnp.maximum(attempt, 0)
            thinning = jnp.where(attempt < 0, 0, thinning)
            warmup = self.warmup * jnp.maximum(thinning, 1)
            chains, trace = hamiltonian.sample(
                jax.random.fold_in(key, now.stages),
                functools.partial(potential, power),
                hamiltonian.cull(now.chains),
                warmup=warmup,
                thinning=thinning,
                draws=self.draws,
                leapfrog_steps=self.leapfrog_steps,
            )
            posterior = _surfaces(hierarchy, scaling, trace.positions)
            iterations = (now.iterations + warmup + self.draws * thinning).astype(jnp.int32)
            sampling = self._diagnose(posterior, trace, probes)
            return _Progress(now.stages + 1, iterations, chains, posterior, sampling)

        untried = Sampling(jnp.array(False), *jnp.zeros(3))
        done = jax.lax.while_loop(
            lambda now: ~now.sampling.reliable & (now.stages < stages - 1 + self.max_attempts),
            stage,
            _Progress(jnp.int32(0), jnp.int32(0), chains, fit.posterior, untried),
        )
        info = FitInfo.of(done.chains.misfit.mean() / jnp.maximum(count, 1), done.iterations)
        fit = Fit(done.posterior, sampler=(done.chains, count))
        return fit, info.replace(sampling=done.sampling)

    def _diagnose(self, posterior: Surfaces, trace: hamiltonian.Trace, probes: Array) -> Sampling:
        """Judges the chains by what they say of people: weights have many equivalent modes."""
        scaling = posterior.scaling
        features = scaling.standardise(probes).T
        outputs = jax.vmap(lambda w: posterior.hierarchy.apply(w, features, scaling))(
            posterior.weights
        )
        values = jnp.stack(list(outputs.values()), 1).reshape(self.chains, self.draws, -1, _PROBES)
        r_hat = hamiltonian.split_r_hat(values).mean(1).max()
        acceptance, divergence = trace.acceptance.min(), trace.divergence.mean()
        reliable = (r_hat < self.max_r_hat) & (acceptance > 0.2) & (divergence < 0.2)
        return Sampling(reliable, r_hat, acceptance, divergence)


def hierarchy_of(model: Model) -> Hierarchy:
    """The network and prior that `Bayes` fits for `model`."""
    return IndexNetwork() if model == Model(model.behaviour) else Rescaled(model.network)


def _surfaces(hierarchy: Hierarchy, scaling: Scaling, latents: Array) -> Surfaces:
    _, unravel = ravel_pytree(hierarchy.zeros(scaling))
    flat = latents.reshape(-1, latents.shape[-1])
    return Surfaces(
        jax.vmap(lambda z: hierarchy.expand(unravel(z), scaling))(flat), scaling, hierarchy
    )


def potential_of(
    hierarchy: Hierarchy, scaling: Scaling, history: History
) -> Callable[[Rate, Array], Array]:
    """Minus the log-posterior, of the likelihood's power and the latents, at a cost per answer."""
    _, unravel = ravel_pytree(hierarchy.zeros(scaling))
    order, count = history.answered()
    size = min(_BLOCK_ROWS, history.capacity)
    position = jnp.arange(-(-history.capacity // size) * size).reshape(-1, size)
    contexts, designs, answers = history.rows(order.at[position].get(mode="clip"))
    table = jax.vmap(scaling.standardise)(contexts).mT, designs, answers, position < count

    def block(weights: Weights, number: Array) -> Array:
        features, designs, answers, live = trees.take(table, number)
        hidden = Surface(weights, scaling, hierarchy).at(features)
        return jnp.sum(row_log_probability(scaling.behaviour, hidden, designs, answers), where=live)

    def value_and_gradient(power: Array, latents: Array) -> tuple[Array, Array]:
        weights, pull_back = jax.vjp(lambda z: hierarchy.expand(unravel(z), scaling), latents)

        def add(number: Array, total: Tree) -> Tree:
            return jax.tree.map(jnp.add, total, jax.value_and_grad(block)(weights, number))

        zeros = jnp.zeros(()), jax.tree.map(jnp.zeros_like, weights)
        value, slopes = jax.lax.fori_loop(0, (count + size - 1) // size, add, zeros)
        return latents @ latents / 2 - power * value, latents - power * pull_back(slopes)[0]

    # A loop whose length is known only at run time cannot be differentiated in reverse.
    potential = jax.custom_vjp(lambda power, latents: value_and_gradient(power, latents)[0])
    potential.defvjp(value_and_gradient, lambda gradient, weight: (None, weight * gradient))
    return potential
