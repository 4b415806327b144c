"""A density that all but integrates one or two random effects out, for people who answered little.

A few sharp answers pin a person against an edge, and hold the latents still whether the effects
are centred or not. So each person's scores become one point of a lattice, the latents move under
the sum over its points, and then one of those is drawn. Since every shift of the lattice is equally
likely, that leaves the posterior exact for any number of points (Andrieu and Roberts, 2009).
"""

import jax
import jax.numpy as jnp
import numpy as np

from iidlp.base import blocks, rows
from iidlp.base.streams import Stream
from iidlp.base.types import Array, Scalar
from iidlp.inference.mcmc.densities import LogDensity, PanelDensity, People
from iidlp.inference.mcmc.guides import Guide

_LATTICE = np.arange(13)[:, None] * [1, 8] / 13  # Fibonacci's, in the unit square
_REACH = 1.4  # The points follow a normal so much wider than the population's, to cover its tails.
_EDGE = 1e-7

MOST_EFFECTS = _LATTICE.shape[1]


class IntegratedDensity(PanelDensity):
    """For a panel with few random effects, and few answers from each person."""

    def given(
        self, stream: Stream, people: People, centred: Array, power: Scalar, guide: Guide | None
    ) -> LogDensity:
        """The density with a lattice through each person's scores held still."""
        count, (effects, size) = len(_LATTICE), people.scores.shape
        levels = (jax.scipy.special.ndtr(people.scores / _REACH) + _LATTICE[1:, :effects, None]) % 1
        others = _REACH * 2**0.5 * jax.lax.erf_inv(2 * levels.clip(_EDGE, 1 - _EDGE) - 1)
        points = jnp.concatenate([people.scores[None], others])  # [M, E, N]
        log_prior = (_REACH**-2 - 1) / 2 * sum(jnp.unstack(points**2, axis=1))
        level = stream.uniform(size)

        def log_density(latents: Array) -> tuple[Array, People]:
            at, _ = self.placement(latents)

            def log_likelihood(typical: Array, root: Array, scores: Array) -> Array:
                return self.log_likelihood(typical, rows.multiply(root, scores))

            roots = blocks.repeat(jnp.broadcast_to(at.root, (effects, effects, size)), count)
            each = jax.vmap(log_likelihood)(blocks.repeat(at.typical, count), roots, points)
            logs = log_prior + power * each
            top = jax.lax.stop_gradient(logs).max(0)
            totals = jnp.matmul(np.tri(count), jnp.exp(logs - top), precision="highest")
            chosen = jnp.diff(1.0 * (totals >= level * totals[-1]), axis=0, prepend=0.0) > 0
            scores = blocks.sum_axis(jnp.where(chosen[:, None], points, 0), 0)
            own = blocks.sum_axis(jnp.where(chosen, each, 0), 0)
            value = self.population.log_prob(latents) + jnp.sum(top + jnp.log(totals[-1]))
            return value, People(scores, own, at)

        return log_density
