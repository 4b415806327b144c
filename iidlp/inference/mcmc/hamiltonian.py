"""Chains of NumPyro's Hamiltonian Monte Carlo that carry their tuning from one fit to the next."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp

from iidlp.base import blocks, trees
from iidlp.base.types import Array, Key

if TYPE_CHECKING:
    from numpyro.infer.hmc import HMCState

_ACCEPTANCE = 0.75  # The step size is tuned to this mean acceptance probability.
_ADAPTATION_RATE = 0.3  # of the step size's logarithm, per unit of error in the acceptance
_CURVATURE_MEMORY = 0.95  # The share of the running curvature that each tuning step keeps.
_FIRST_STEP_SIZE = 0.2
_POOR_MODE = 25.0  # nats of log-likelihood, where healthy chains differ by a few
_NARROW_MODE = 0.3  # of the typical step size


class Chains(NamedTuple):
    """Where the chains stand, and how they are tuned."""

    position: Array  # [chains, W]
    step_size: Array  # [chains]
    curvature: Array  # [chains, W], the mean squared gradient, which estimates the mean curvature
    neg_log_likelihood: Array  # [chains], at `position`


class Density(NamedTuple):
    """What one chain samples, in coordinates that may depend on where it starts."""

    potential: Callable[[Array], Array]
    finish: Callable[[Array, Array], tuple[Array, Array]]
    """From a position and its potential to plain coordinates, and minus the log-likelihood."""


class Trace(NamedTuple):
    """What a stretch of sampling saw."""

    positions: Array  # [chains, draws, W]
    acceptance: Array  # [chains]
    divergence: Array  # [chains], the share of trajectories that diverged


class _Chain(NamedTuple):
    state: "HMCState"
    step_size: Array
    curvature: Array
    trace: Trace


def start_chains(position: Array) -> Chains:
    """Untuned chains at `position` [chains, W]."""
    ones = jnp.ones(len(position))
    return Chains(position, _FIRST_STEP_SIZE * ones, jnp.ones_like(position), 0 * ones)


def resize(chains: Chains, size: int) -> Chains:
    """The chains with `size` coordinates. New ones start at the prior's mode."""

    def fitted(vectors: Array, fill: float) -> Array:
        return jax.lax.pad(vectors, fill, [(0, 0, 0), (0, size - vectors.shape[1], 0)])

    return chains._replace(
        position=fitted(chains.position, 0.0), curvature=fitted(chains.curvature, 1.0)
    )


def sample(
    key: Key,
    density: Callable[[Chains], Density],
    chains: Chains,
    *,
    warmup: Array,
    thinning: Array,
    draws: int,
    leapfrog_steps: int,
    kept: int,
) -> tuple[Chains, Trace]:
    """Tunes each chain for `warmup` iterations, then keeps every `thinning`-th of its states.

    It keeps their first `kept` coordinates, and with a `thinning` of zero it only tunes.
    Latents are of order one under the prior, which puts a floor of one under the mass.
    """
    from numpyro.infer.hmc import hmc  # It takes a second to import, and most methods do without.

    def run(chain: tuple[Key, Chains]) -> tuple[Chains, Trace]:
        key, (position, step_size, curvature, _) = chain
        potential, finish = density(chain[1])
        kernel_key, jitter_key = jax.random.split(key)
        init_kernel, kernel = hmc(potential, algo="HMC")
        state = init_kernel(
            position,
            num_warmup=0,
            adapt_step_size=False,
            adapt_mass_matrix=False,
            num_steps=leapfrog_steps,
            trajectory_length=None,
            rng_key=kernel_key,
        )

        def iterate(number: Array, now: _Chain) -> _Chain:
            state, step_size, curvature, trace = now
            mass = jnp.maximum(curvature, 1)
            # A fixed trajectory length can bring some direction back to where it started.
            jitter = jax.random.uniform(
                jax.random.fold_in(jitter_key, number), minval=0.6, maxval=1.2
            )
            tuning = state.adapt_state._replace(
                step_size=step_size * jitter,
                inverse_mass_matrix=1 / mass,
                mass_matrix_sqrt=jnp.sqrt(mass),
            )
            state = kernel(state._replace(adapt_state=tuning))
            warming = number < warmup
            nudge = jnp.exp(_ADAPTATION_RATE * (state.accept_prob - _ACCEPTANCE))
            nudge = jnp.where(state.diverging, 0.5, nudge)
            recent = _CURVATURE_MEMORY * curvature + (1 - _CURVATURE_MEMORY) * state.z_grad**2
            share = jnp.where(warming, 0, 1 / (draws * thinning))
            trace = Trace(
                trace.positions.at[jnp.maximum(number - warmup, 0) // jnp.maximum(thinning, 1)].set(
                    state.z[:kept]
                ),
                trace.acceptance + share * state.accept_prob,
                trace.divergence + share * state.diverging,
            )
            step_size = jnp.where(warming, step_size * nudge, step_size)
            return _Chain(state, step_size, jnp.where(warming, recent, curvature), trace)

        nothing = Trace(jnp.zeros((draws, kept)), jnp.zeros(()), jnp.zeros(()))
        state, step_size, curvature, trace = jax.lax.fori_loop(
            0, warmup + draws * thinning, iterate, _Chain(state, step_size, curvature, nothing)
        )
        position, neg_log_likelihood = finish(state.z, state.potential_energy)
        return Chains(position, step_size, curvature, neg_log_likelihood), trace

    return blocks.map_loops(run, (jax.random.split(key, len(chains.position)), chains))


def restart_stuck_chains(chains: Chains, effects: int = 0) -> Chains:
    """Restarts from the median chain any that is trapped: in a poor mode, or in a narrow one.

    Copying the best chain instead would spread modes that overfit. Each of the `effects` among
    the coordinates adds to the variance of a healthy chain's log-likelihood.
    """
    neg_log_likelihood = jnp.where(
        jnp.isnan(chains.neg_log_likelihood), jnp.inf, chains.neg_log_likelihood
    )
    typical = jnp.argsort(neg_log_likelihood)[
        len(neg_log_likelihood) // 2 - (len(neg_log_likelihood) == 2)
    ]
    margin = _POOR_MODE + 4 * effects**0.5
    if effects:  # The margin is then too wide for overfitting to explain.
        typical = jnp.where(
            neg_log_likelihood[typical] > neg_log_likelihood.min() + margin,
            jnp.argmin(neg_log_likelihood),
            typical,
        )
    poor = neg_log_likelihood > neg_log_likelihood[typical] + margin
    narrow = chains.step_size < _NARROW_MODE * chains.step_size[typical]
    return trees.take(
        chains, jnp.where(poor | narrow, typical, jnp.arange(len(neg_log_likelihood)))
    )


def split_r_hat(values: Array) -> Array:
    """Gelman and Rubin's statistic of `values` [chains, draws, ...], with each chain cut in two."""
    half = values.shape[1] // 2
    halves = jnp.concatenate([values[:, :half], values[:, -half:]])
    within, between = halves.var(1, ddof=1).mean(0), halves.mean(1).var(0, ddof=1)
    return jnp.sqrt((half - 1) / half + between / within)
