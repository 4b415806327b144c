"""The recommended learner: warm-started Hamiltonian Monte Carlo."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp

from iidlp.base import trees
from iidlp.base.trees import static
from iidlp.base.types import Array, Key, Scalar
from iidlp.inference.base import Fit, FitInfo, Learner, Sampling
from iidlp.inference.mcmc import hamiltonian, potential
from iidlp.inference.target import Target
from iidlp.models.history import History
from iidlp.models.panel import Layout
from iidlp.population.model import Model
from iidlp.population.pilot import Pilot

SMALL_HISTORY = 512
"""Up to this capacity padding costs less than compiling for each new arrangement of people."""

_PROBES = 32  # The chains are compared on so many people's outputs.
_FEW_ANSWERS = 10  # So few leave the posterior near the prior.
_COLD_STAGES = 4  # A fit with this many stages of tempering is taken to start from nothing.
_START_SHRINKAGE = 0.7  # Chains start this far from the prior's centre to one of its draws.
_LEAST_ACCEPTANCE, _MOST_DIVERGENCE = 0.2, 0.2


class ChainFit(Fit):
    """The state of `Bayes`."""

    chains: hamiltonian.Chains
    seen: Array  # [], how many answers the chains stand in the posterior of


class _Progress(NamedTuple):
    stages: Array
    iterations: Array
    chains: hamiltonian.Chains
    positions: Array  # [chains, draws, W]
    sampling: Sampling


class Bayes(Learner[ChainFit]):
    """Draws from the posterior by NumPyro's Hamiltonian Monte Carlo (Neal, 2011).

    Random effects are sampled along with the rest, and give an `Individuals`.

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
        pilot: An earlier fit to take as the prior, in place of the model's.
        layout: How answers are arranged by person. `iidlp.fit` sets it to suit the history.

    >>> for_intervals = iidlp.Bayes(draws=250, max_r_hat=1.05)
    """

    chains: int = static(4)
    draws: int = static(32)
    leapfrog_steps: int = static(16)
    warmup: int = static(10)
    max_r_hat: Scalar = 1.3
    max_attempts: int = static(3)
    pilot: Pilot | None = None
    layout: Layout | None = static(None)

    def __post_init__(self) -> None:
        trees.require_counts(self, "chains", "draws", "leapfrog_steps", "warmup", "max_attempts")
        if self.draws < 4:
            raise ValueError(
                f"Bayes.draws must be at least 4 to diagnose a chain, not {self.draws}"
            )

    def sized_for(self, model: Model, history: History) -> "Bayes":
        """The same learner, for this history alone and without padding."""
        padded = not model.individual or history.capacity <= SMALL_HISTORY
        return self.replace(layout=None if padded else Layout.of(history))

    def init(self, key: Key, target: Target) -> ChainFit:
        """Draws from the prior."""
        target = target.under(self.pilot)
        latents = target.population.sample(key, self.chains * self.draws)
        scores = jax.random.normal(jax.random.fold_in(key, 1), (self.chains, self._scores(target)))
        starts = jnp.hstack([_START_SHRINKAGE * latents[:: self.draws], scores])
        return ChainFit(target.posterior(latents), hamiltonian.start_chains(starts), jnp.int32(0))

    def update(self, key: Key, target: Target, fit: ChainFit) -> tuple[ChainFit, FitInfo]:
        """Moves the chains on to the target."""
        target = target.under(self.pilot)
        count = target.history.mask.sum(dtype=jnp.int32)
        size, scores = target.population.size, self._scores(target)
        chains = hamiltonian.resize(fit.chains, size + scores)
        if scores:
            density = potential.repeated_people(target, self._layout(target))
        else:
            density = potential.independent_rows(target)
        doublings = _doublings(density, chains, count - fit.seen, fit.seen)
        stages = jnp.maximum(jnp.ceil(doublings - 1e-3), 1).astype(jnp.int32)

        def stage(now: _Progress) -> _Progress:
            attempt = now.stages + 1 - stages  # below zero while tempering
            power = 2 ** (doublings * jnp.minimum(attempt, 0) / stages).astype(float)
            thinning = jnp.where(stages < _COLD_STAGES, 1, 4) << jnp.maximum(attempt, 0)
            thinning = jnp.where(attempt < 0, 0, thinning)
            warmup = self.warmup * jnp.maximum(thinning, 1)
            chains, trace = hamiltonian.sample(
                jax.random.fold_in(key, now.stages),
                functools.partial(density, power),
                hamiltonian.restart_stuck_chains(now.chains, scores),
                warmup=warmup,
                thinning=thinning,
                draws=self.draws,
                leapfrog_steps=self.leapfrog_steps,
                kept=size,
            )
            iterations = (now.iterations + warmup + self.draws * thinning).astype(jnp.int32)
            sampling = self._diagnose(target, trace)
            return _Progress(now.stages + 1, iterations, chains, trace.positions, sampling)

        done = jax.lax.while_loop(
            lambda now: ~now.sampling.reliable & (now.stages < stages - 1 + self.max_attempts),
            stage,
            _Progress(
                stages=jnp.int32(0),
                iterations=jnp.int32(0),
                chains=chains,
                positions=jnp.zeros((self.chains, self.draws, size)),
                sampling=Sampling(jnp.array(False), *jnp.zeros(3)),
            ),
        )
        loss = done.chains.neg_log_likelihood.mean() / jnp.maximum(count, 1)
        info = FitInfo.of(loss, done.iterations).replace(sampling=done.sampling)
        return ChainFit(
            target.posterior(done.positions.reshape(-1, size)), done.chains, count
        ), info

    def _layout(self, target: Target) -> Layout:
        return self.layout or Layout.for_any(target.history)

    def _scores(self, target: Target) -> int:
        """How many of a chain's coordinates are people's random effects."""
        return len(target.population.effects.outputs) * self._layout(target).people

    def _diagnose(self, target: Target, trace: hamiltonian.Trace) -> Sampling:
        """Judges the chains by what they say of people: weights have many equivalent modes."""
        population, (contexts, count, *_) = target.population, target.examples
        probes = population.features(contexts[(jnp.arange(_PROBES) / _PROBES * count).astype(int)])

        def measured(position: Array) -> Array:
            weights, covariance = population.expand(position)
            outputs = population.outputs(weights, probes)
            return jnp.vstack([outputs, covariance[:, None].repeat(_PROBES, 1)])

        values = jax.vmap(measured)(trace.positions.reshape(-1, population.size))
        values = values.reshape(self.chains, self.draws, -1, _PROBES)
        r_hat = hamiltonian.split_r_hat(values).mean(1).max()
        acceptance, divergence = trace.acceptance.min(), trace.divergence.mean()
        healthy = (acceptance > _LEAST_ACCEPTANCE) & (divergence < _MOST_DIVERGENCE)
        return Sampling((r_hat < self.max_r_hat) & healthy, r_hat, acceptance, divergence)


def _doublings(
    density: potential.Tempered, chains: hamiltonian.Chains, new_answers: Array, seen: Array
) -> Array:
    """How many times the evidence has doubled since the chains last moved.

    New evidence is the count of new answers or, if it is more, how much worse the chains now fit
    the answers. An ordinary answer costs about a nat.
    """

    def neg_log_likelihood(chain: hamiltonian.Chains) -> Array:
        energy, finish = density(1.0, chain)
        return finish(chain.position, energy(chain.position))[1]

    worsening = jax.lax.map(neg_log_likelihood, chains) - chains.neg_log_likelihood
    new_evidence = jnp.maximum(new_answers, jnp.nan_to_num(jnp.median(worsening)))
    return jnp.log2(1 + new_evidence.clip(0, 1e12) / jnp.maximum(seen, _FEW_ANSWERS))
