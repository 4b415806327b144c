"""Stored draws from a normal around the mode."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp

from iidlp.base import compiling, trees
from iidlp.base.types import Array, Key
from iidlp.inference.newton.marginal import entries
from iidlp.inference.newton.objective import Objective
from iidlp.inference.newton.proposals import root_and_inverse
from iidlp.inference.posteriors import Posterior, Stored, with_effects
from iidlp.population.regression.linearised import Linearised


class Draws(NamedTuple):
    """A normal's draws and its centre."""

    posterior: Posterior
    estimate: Posterior  # the centre, as a single draw
    centre: Stored  # the same without random effects
    covariance: Array  # [1, Q], the parameters of those


@functools.partial(compiling.jit, static_argnames="count")
def draw(
    key: Key, objective: Objective, origin: Array, mean: Array, root: Array, count: int
) -> Draws:
    """Draws in antithetic pairs, with the exact mean and, given enough, covariance.

    The coefficients are expanded to first order at `origin`, where `root` [W, W] was measured.
    So their covariance is the delta method's, and a network's draws stay on its ridges.
    """
    population = objective.population
    noise = jax.random.normal(key, (-(-count // 2), population.size))
    if len(noise) > population.size:
        noise = jnp.linalg.qr(noise)[0] * len(noise) ** 0.5
    with jax.default_matmul_precision("highest"):
        moves = mean - origin + jnp.concatenate([0 * noise[:1], noise, -noise]) @ root.T
        here, change = jax.linearize(population.expand, origin)
        changes = jax.vmap(change)(moves)
        base, latents = population.original(origin + moves)
        covariances = here.covariance + changes.covariance
        if population.effects.outputs:
            other = _without_prior(objective, origin, moves)
            covariances = jnp.where(objective.prior_weight > 0, covariances, other)
    at = jax.tree.map(lambda w, c: jnp.broadcast_to(w, c.shape), here.weights, changes.weights)

    def part(rows: slice) -> Stored:
        weights = {"at": at, "change": changes.weights}
        return Stored(Linearised(base), trees.take(weights, rows), latents[rows])

    centre, rest = part(slice(1)), part(slice(1, None))
    estimate = with_effects(centre, covariances[:1])
    return Draws(with_effects(rest, covariances[1:]), estimate, centre, covariances[:1])


def _without_prior(objective: Objective, origin: Array, moves: Array) -> Array:
    """The covariance's parameters [S, Q], if its symmetric root is normal.

    A variance near zero leaves log σ without bound, and the entries of L below it free to rotate.
    """
    root, change = jax.linearize(lambda position: objective.coefficients(position)[1], origin)
    variances, axes = jnp.linalg.eigh(root @ root.T)
    sds = jnp.sqrt(jnp.maximum(variances, 1e-12))
    changes = axes.T @ jax.vmap(change)(moves) @ (root.T @ axes)
    roots = axes @ (jnp.diag(sds) + (changes + changes.mT) / (sds + sds[:, None]))
    roots = root_and_inverse(roots @ roots.mT)[0]
    row, column = entries(objective.population.effects)
    values, diagonal = roots[:, row, column], roots[:, row, row]
    return jnp.where(row == column, jnp.log(diagonal), values / diagonal)
