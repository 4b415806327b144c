"""The recommended learner: hierarchical priors, sampled by warm-started Hamiltonian Monte Carlo."""

import functools
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from flax import struct

from iidlp.base import trees
from iidlp.base.trees import static
from iidlp.base.types import Array, Key, Rate
from iidlp.inference import hamiltonian, potential
from iidlp.inference.fitting import Feature, Fit, FitInfo
from iidlp.inference.surfaces import Coordinates, Pilot
from iidlp.models.history import History
from iidlp.models.model import Model
from iidlp.models.panel import Layout

SMALL_HISTORY = 512
"""Up to this capacity padding costs less than compiling for each new arrangement of people."""

_PROBES = 32
_FEW_ANSWERS = 10  # so few leave the posterior near the prior
_COLD_STAGES = 4


class Sampling(struct.PyTreeNode):
    """Diagnostics of the chains."""

    reliable: Array  # [], whether the other fields are within their limits
    r_hat: Array  # [], split R-hat averaged over 32 people, for the worst parameter or spread
    acceptance: Array  # [], of the worst chain
    divergence: Array  # [], the share of trajectories that diverged


class _Progress(NamedTuple):
    stages: Array
    iterations: Array
    chains: hamiltonian.Chains
    positions: Array
    sampling: Sampling


class Bayes(struct.PyTreeNode):
    """Samples the posterior under a prior that learns its own scales. It gives stored draws.

    A model with the default network gets an `IndexNetwork` in its place. A `Structure` gets
    priors for its forms. Any other network is kept, with a learnt scale for each weight tensor.
    Individual deviations are sampled along with the rest, and give an `Individuals`.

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
        pilot: An earlier fit to take as the prior.
        layout: How answers are arranged by person. `iidlp.fit` sets it to suit the history.
    """

    chains: int = static(4)
    draws: int = static(32)
    leapfrog_steps: int = static(16)
    warmup: int = static(10)
    max_r_hat: Rate = 1.3
    max_attempts: int = static(3)
    pilot: Pilot | None = None
    layout: Layout | None = static(None)

    provides: ClassVar[Feature] = Feature.ESTIMATE | Feature.UNCERTAINTY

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

    def init(self, key: Key, model: Model, history: History) -> Fit:
        """Draws from the prior."""
        coordinates = Coordinates.of(model, history, self.pilot)
        positions = jax.random.normal(key, (self.chains, self.draws, coordinates.size))
        shape = self.chains, self._deviations(model, history)
        deviations = jax.random.normal(jax.random.fold_in(key, 1), shape)
        chains = hamiltonian.start_chains(jnp.hstack([0.7 * positions[:, 0], deviations]))
        fit = coordinates.fit(positions.reshape(-1, coordinates.size))
        return fit.replace(sampler=(chains, jnp.int32(0)))

    def update(self, key: Key, model: Model, fit: Fit, history: History) -> tuple[Fit, FitInfo]:
        """Moves the chains on to the posterior given `history`."""
        coordinates = Coordinates.of(model, history, self.pilot)
        (chains, seen), count = fit.sampler, history.mask.sum(dtype=jnp.int32)
        size, deviations = coordinates.size, self._deviations(model, history)
        chains = hamiltonian.resize(chains, size + deviations)
        if deviations:
            layout = self.layout or Layout.for_any(history)
            target = potential.repeated_people(coordinates, history, layout)
        else:
            target = potential.independent_rows(coordinates, history)
        probes = coordinates.scaling.standardise(history.context[history.spread(_PROBES)]).T

        def misfit_of(chain: hamiltonian.Chains) -> Array:
            energy, finish = target(1.0, chain)
            return finish(chain.position, energy(chain.position))[1]

        # How far the posterior has moved: by the count of answers, or by how badly the chains fit
        # them, where an ordinary answer costs about a nat.
        misfit = jax.lax.map(misfit_of, chains)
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
                functools.partial(target, power),
                hamiltonian.cull(now.chains, deviations),
                warmup=warmup,
                thinning=thinning,
                draws=self.draws,
                leapfrog_steps=self.leapfrog_steps,
                kept=size,
            )
            iterations = (now.iterations + warmup + self.draws * thinning).astype(jnp.int32)
            sampling = self._diagnose(coordinates, trace, probes)
            return _Progress(now.stages + 1, iterations, chains, trace.positions, sampling)

        untried = Sampling(jnp.array(False), *jnp.zeros(3))
        unfilled = jnp.zeros((self.chains, self.draws, size))
        done = jax.lax.while_loop(
            lambda now: ~now.sampling.reliable & (now.stages < stages - 1 + self.max_attempts),
            stage,
            _Progress(jnp.int32(0), jnp.int32(0), chains, unfilled, untried),
        )
        info = FitInfo.of(done.chains.misfit.mean() / jnp.maximum(count, 1), done.iterations)
        fit = coordinates.fit(done.positions.reshape(-1, size)).replace(
            sampler=(done.chains, count)
        )
        return fit, info.replace(sampling=done.sampling)

    def _deviations(self, model: Model, history: History) -> int:
        return len(model.individual) * (self.layout or Layout.for_any(history)).people

    def _diagnose(
        self, coordinates: Coordinates, trace: hamiltonian.Trace, probes: Array
    ) -> Sampling:
        """Judges the chains by what they say of people: weights have many equivalent modes."""

        def measured(position: Array) -> Array:
            weights, spreads = coordinates.expand(position)
            outputs = coordinates.outputs(weights, probes)
            return jnp.vstack([*outputs.values(), spreads[:, None].repeat(_PROBES, 1)])

        values = jax.vmap(measured)(trace.positions.reshape(-1, coordinates.size))
        values = values.reshape(self.chains, self.draws, -1, _PROBES)
        r_hat = hamiltonian.split_r_hat(values).mean(1).max()
        acceptance, divergence = trace.acceptance.min(), trace.divergence.mean()
        reliable = (r_hat < self.max_r_hat) & (acceptance > 0.2) & (divergence < 0.2)
        return Sampling(reliable, r_hat, acceptance, divergence)
