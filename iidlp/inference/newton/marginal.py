"""Each person's likelihood with their random effects integrated out, and its derivatives.

The integral is by importance sampling from a Student's t that follows the person's posterior.
Without random effects it is the plain likelihood. Every function here takes one block of a panel.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from iidlp.base import rows
from iidlp.base.types import Array, Key, Tree
from iidlp.inference.target import Target
from iidlp.models.likelihood import log_mean
from iidlp.models.panel import Panel
from iidlp.population.base import Coefficients
from iidlp.population.effects.centring import Anchor, person_terms

_FREEDOM = 8  # of the proposal's t distribution: a logit leaves one tail as wide as the prior's
_log_mean = jax.vmap(log_mean, 1)


class Proposal(NamedTuple):
    """The posterior moments of each person's E standardised random effects."""

    mean: Array  # [N, E]
    covariance: Array  # [N, E, E]


class Block(NamedTuple):
    """Some people's answers, and the points at which their integrals are evaluated."""

    target: Target
    panel: Panel
    features: Array  # [F, chunks]
    anchor: Anchor
    proposal: Proposal
    points: Array  # [M, E, N]
    log_density: Array  # [M, N], of the points under the proposal

    @classmethod
    def of(
        cls,
        key: Key,
        target: Target,
        panel: Panel,
        proposal: Proposal,
        at: Coefficients,
        count: int,
    ) -> "Block":
        """Draws `count` points in antithetic pairs, anchored `at` some coefficients."""
        features = target.population.features(panel.context)
        variance = jnp.diagonal(proposal.covariance, axis1=1, axis2=2).T
        outputs = target.population.outputs(at.weights, features)
        anchor = Anchor(outputs, at.covariance[:, None], (1 - variance).clip(0))
        if not len(variance):
            points = jnp.zeros((1, *variance.shape))
            return cls(target, panel, features, anchor, proposal, points, points.sum(1))
        noise, log_density = _student_pairs(key, count // 2, *variance.shape)
        root = jnp.linalg.cholesky(proposal.covariance).transpose(1, 2, 0)
        points = proposal.mean.T + jnp.sum(root * noise[:, None], 2)
        log_density -= jnp.log(jnp.diagonal(root)).sum(1)
        return cls(target, panel, features, anchor, proposal, points, log_density)

    def integrate(self, outputs: Array, covariance: Array) -> tuple[Array, Array, Array]:
        """Each person's log-marginal [N], and the points' shares [M, N] and scores [M, E, N]."""
        fixed = self.target.model.behaviour, self.target.population, self.panel, self.anchor

        def one(point: Array) -> tuple[Array, Array]:
            scores, prior, likelihood = person_terms(*fixed, outputs, covariance, point)
            return prior + self.panel.by_person(likelihood, len(prior)), scores

        joint, scores = jax.vmap(one)(self.points)
        ratios = joint - self.log_density
        values = whole = _log_mean(ratios)
        if len(ratios) > 1:
            # The logarithm of a mean of M terms errs by c / M, and so that of half of them by twice
            # as much. An error that all people share would outweigh a large fit's uncertainty.
            halves = [_log_mean(ratios[first::2]) for first in (0, 1)]
            values = 2 * whole - (halves[0] + halves[1]) / 2
        answered = self.panel.by_person(self.panel.share, len(whole)) > 0
        return jnp.where(answered, values, 0), jnp.exp(ratios - whole) / len(ratios), scores

    def evaluate(self, at: Coefficients) -> tuple[Array, Proposal]:
        """The log-marginals [N] at other coefficients, and a proposal that suits those."""
        outputs = self.target.population.outputs(at.weights, self.features)
        values, shares, scores = self.integrate(outputs, at.covariance[:, None])
        mean = jnp.sum(shares[:, None] * scores, 0)
        offsets = scores - mean
        scatter = jnp.sum(shares[:, None, None] * offsets[:, None] * offsets[:, :, None], 0)
        # Few points with any weight say little about the covariance, so part of the old one stays.
        effective = 1 / jnp.sum(shares**2, 0)[:, None, None]
        kept = (len(mean) + 1) / (len(mean) + 1 + effective)
        old = self.proposal.covariance
        covariance = (1 - kept) * (scatter.T + old / effective / 2) + kept * old
        return values, Proposal(mean.T, covariance + 1e-6 * jnp.eye(len(mean)))

    def derivatives(self, weights: Tree) -> tuple[Array, Array, Array]:
        """At the anchor: the log-marginals, and their sum's gradient and Gauss-Newton matrix.

        Both are in the flattened weights followed by the covariance's parameters.
        """
        count, size, people = (
            len(self.anchor.outputs),
            len(self.anchor.covariance),
            self.points.shape[2],
        )
        flat, unravel = ravel_pytree(weights)

        def network(flat: Array, features: Array) -> Array:
            return self.target.population.outputs(unravel(flat), features)

        outputs, pull_back = jax.vjp(lambda flat: network(flat, self.features), flat)

        def total(outputs: Array, shift: Array) -> tuple[Array, Array]:
            moved = outputs + jax.vmap(self.panel.on_chunks)(shift[:count])
            values = self.integrate(moved, self.anchor.covariance + shift[count:])[0]
            return values.sum(), values

        # People are independent, so one direction gives a row of every person's own Hessian.
        still = jnp.zeros((count + size, people))
        ((by_chunk, by_person), values), bend = jax.linearize(
            lambda shift: jax.grad(total, (0, 1), has_aux=True)(outputs, shift), still
        )
        curvature = -jax.lax.map(
            lambda direction: bend(still + direction[:, None])[0][1], jnp.eye(len(still))
        )
        centres = self.panel.by_person((self.features * self.panel.share).T, people)
        slopes = jax.vmap(jax.jacrev(lambda w, x: network(w, x[:, None])[:, 0]), (None, 0), 1)(
            flat, centres
        )  # [P, N, weights]
        slopes = jnp.pad(slopes, [(0, size), (0, 0), (0, size)])
        slopes = slopes.at[count:, :, len(flat) :].set(jnp.eye(size)[:, None])
        if len(still) <= 2 * rows.FEW:
            bent = jnp.sum(curvature[..., None] * slopes, 1)
        else:
            bent = jnp.einsum("pqn,qnw->pnw", curvature, slopes, precision="highest")
        matrix = jnp.einsum("pnv,pnw->vw", slopes, bent, precision="highest")
        gradient = jnp.concatenate([pull_back(by_chunk)[0], by_person[count:].sum(1)])
        return values, gradient, matrix


def _student_pairs(key: Key, pairs: int, size: int, people: int) -> tuple[Array, Array]:
    """Antithetic draws [2 pairs, E, N], and their log-density plus E/2 log 2π, like the prior's."""
    normal_key, radius_key = jax.random.split(key)
    half = _FREEDOM // 2
    levels = 1 - jax.random.uniform(radius_key, (half, pairs, 1, people))
    noise = jax.random.normal(normal_key, (pairs, size, people))
    noise *= jax.lax.rsqrt(-jnp.log(levels.prod(0)) / half + 1e-9)
    noise = jnp.concatenate([noise, -noise])
    constant = math.lgamma(half + size / 2) - math.lgamma(half) - size / 2 * math.log(half)
    return noise, constant - (half + size / 2) * jnp.log1p(jnp.sum(noise**2, 1) / _FREEDOM)
