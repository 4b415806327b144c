"""Judging chains by what they say of people, since a network's weights have many equal modes."""

import jax
import jax.numpy as jnp
import numpy as np

from iidlp.base.types import Array, Scalar
from iidlp.inference import diagnostics
from iidlp.inference.base import Sampling
from iidlp.inference.mcmc.chains import Trace
from iidlp.inference.target import Target

_PROBES = 32  # The chains are compared on so many people's outputs.
_LEAST_ACCEPTANCE = 0.2
_MOST_DIVERGENCE, _MOST_DIVERGENCE_IF_SHORT = 0.05, 0.2
_AMPLE = 2.0  # times the least sample size, at which R-hat is usually within its limit too


def roughly(target: Target, trace: Trace, max_r_hat: Scalar) -> Sampling:
    """The diagnostics of a short fit. R-hat is averaged over people."""
    outputs, covariance = _outputs(target, trace.latents)
    r_hat = jnp.append(split_r_hat(outputs).mean(1), split_r_hat(covariance)).max()
    acceptance, divergence = trace.acceptance.mean(1).min(), trace.divergence.mean()
    healthy = (acceptance > _LEAST_ACCEPTANCE) & (divergence < _MOST_DIVERGENCE_IF_SHORT)
    return Sampling((r_hat < max_r_hat) & healthy, r_hat, acceptance, divergence)


def quantities(target: Target, latents: Array) -> Array:
    """People's outputs and the random effects' sizes and correlations [chains, draws, ...]."""
    outputs, covariance = _outputs(target, latents)
    root = jnp.vectorize(target.population.effects.root, signature="(q)->(e,e)")(covariance)
    sd = jnp.linalg.norm(root, axis=-1)
    correlations = (root @ root.mT / sd[..., None] / sd[..., None, :])[
        ..., *np.tril_indices(sd.shape[-1], -1)
    ]
    return jnp.concatenate([jax.lax.collapse(outputs, 2), sd, correlations], -1)


def strictly(values: Array, trace: Trace, max_r_hat: Scalar) -> tuple[Sampling, float]:
    """The diagnostics of a long run's `quantities`, and about how many times as long it must be."""
    known = np.asarray(values)
    _, distinct = np.unique(known[:, :: len(known[0]) // 4], axis=2, return_index=True)
    found = diagnostics.convergence(known[..., distinct])
    # Chains that never moved have no diagnostics, and fail by their acceptance.
    r_hat, bulk, tail = np.fmax.reduce(found.r_hat), *map(np.fmin.reduce, found[1:])
    acceptance, divergence = np.mean(trace.acceptance, 1).min(), np.mean(trace.divergence)
    healthy = (acceptance > _LEAST_ACCEPTANCE) & (divergence < _MOST_DIVERGENCE)
    reliable = found.passed.all() & (r_hat < max_r_hat) & healthy
    shortfall = _AMPLE * diagnostics.LEAST_SAMPLE_SIZE / np.fmax(np.fmin(bulk, tail), 1)
    facts = jax.device_put((reliable, r_hat, acceptance, divergence, bulk, tail))
    return Sampling(*facts), float(shortfall)


def split_r_hat(values: Array) -> Array:
    """Gelman and Rubin's statistic of `values` [chains, draws, ...], with each chain cut in two."""
    half = values.shape[1] // 2
    halves = jnp.concatenate([values[:, :half], values[:, -half:]])
    within, between = halves.var(1, ddof=1).mean(0), halves.mean(1).var(0, ddof=1)
    return jnp.sqrt((half - 1) / half + jnp.where(between == 0, 0, between / within))


def _outputs(target: Target, latents: Array) -> tuple[Array, Array]:
    """Some people's outputs [chains, draws, P, people], and the covariance's parameters."""
    population, examples = target.population, target.examples
    places = (jnp.arange(_PROBES) / _PROBES * examples.size).astype(int)
    probes = population.features(examples.contexts[places])

    def measured(own: Array) -> tuple[Array, Array]:
        weights, covariance = population.expand(own)
        return population.outputs(weights, probes), covariance

    return jax.vmap(jax.vmap(measured))(latents)
