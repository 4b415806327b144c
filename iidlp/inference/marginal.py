"""Each person's likelihood with their deviations integrated out, and its derivatives.

The integral is by importance sampling from a Student's t that follows the person's posterior.
Without deviations it is the plain likelihood. Every function here takes one block of a panel.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from iidlp.base.types import Array, Hidden, Key, Weights
from iidlp.inference.centring import Anchor, person_terms
from iidlp.inference.surfaces import Coordinates
from iidlp.models.likelihood import log_mean
from iidlp.models.panel import Panel

_FREEDOM = 8  # of the proposal's t distribution: a logit leaves one tail as wide as the prior's
_log_mean = jax.vmap(log_mean, 1)


class Proposal(NamedTuple):
    """The posterior moments of each person's P standardised deviations."""

    mean: Array  # [N, P]
    covariance: Array  # [N, P, P]


class Block(NamedTuple):
    """Some people's answers, and the points at which their integrals are evaluated."""

    coordinates: Coordinates
    panel: Panel
    features: Array  # [F, cards]
    anchor: Anchor
    proposal: Proposal
    points: Array  # [M, P, N]
    log_density: Array  # [M, N], of the points under the proposal

    @classmethod
    def of(
        cls,
        key: Key,
        coordinates: Coordinates,
        panel: Panel,
        proposal: Proposal,
        at: tuple[Weights, Array],
        count: int,
    ) -> "Block":
        """Draws `count` points in antithetic pairs, anchored `at` some weights and spreads."""
        features = coordinates.scaling.standardise(panel.context).T
        variance = jnp.diagonal(proposal.covariance, axis1=1, axis2=2).T
        anchor = Anchor(
            coordinates.outputs(at[0], features), at[1][:, None], (1 - variance).clip(0)
        )
        if not len(variance):
            points = jnp.zeros((1, *variance.shape))
            return cls(coordinates, panel, features, anchor, proposal, points, points.sum(1))
        noise, log_density = _student_pairs(key, count // 2, *variance.shape)
        root = jnp.linalg.cholesky(proposal.covariance).transpose(1, 2, 0)
        points = proposal.mean.T + jnp.sum(root * noise[:, None], 2)
        log_density -= jnp.log(jnp.diagonal(root)).sum(1)
        return cls(coordinates, panel, features, anchor, proposal, points, log_density)

    def integrate(self, outputs: Hidden, spreads: Array) -> tuple[Array, Array, Array]:
        """Each person's log-marginal [N], and the points' shares [M, N] and deviations."""

        def one(point: Array) -> tuple[Array, Array]:
            deviations, prior, likelihood = person_terms(
                self.coordinates, self.panel, self.anchor, outputs, spreads, point
            )
            return prior + self.panel.by_person(likelihood, len(prior)), deviations

        joint, deviations = jax.vmap(one)(self.points)
        ratios = joint - self.log_density
        values = whole = _log_mean(ratios)
        if len(ratios) > 1:
            # The logarithm of a mean of M terms errs by c / M, and so that of half of them by twice
            # as much. An error that all people share would outweigh a large fit's uncertainty.
            halves = [_log_mean(ratios[first::2]) for first in (0, 1)]
            values = 2 * whole - (halves[0] + halves[1]) / 2
        answered = self.panel.by_person(self.panel.share, len(whole)) > 0
        return jnp.where(answered, values, 0), jnp.exp(ratios - whole) / len(ratios), deviations

    def evaluate(self, weights: Weights, spreads: Array) -> tuple[Array, Proposal]:
        """The log-marginals [N] at other weights and spreads, and a proposal that suits those."""
        outputs = self.coordinates.outputs(weights, self.features)
        values, shares, deviations = self.integrate(outputs, spreads[:, None])
        mean = jnp.sum(shares[:, None] * deviations, 0)
        offsets = deviations - mean
        scatter = jnp.sum(shares[:, None, None] * offsets[:, None] * offsets[:, :, None], 0)
        # Few points with any weight say little about the covariance, so part of the old one stays.
        effective = 1 / jnp.sum(shares**2, 0)[:, None, None]
        kept = (len(mean) + 1) / (len(mean) + 1 + effective)
        old = self.proposal.covariance
        covariance = (1 - kept) * (scatter.T + old / effective / 2) + kept * old
        return values, Proposal(mean.T, covariance + 1e-6 * jnp.eye(len(mean)))

    def derivatives(self, weights: Weights) -> tuple[Array, Array, Array]:
        """At the anchor: the log-marginals, and their sum's gradient and Gauss-Newton matrix.

        Both are in the flattened weights followed by the spreads.
        """
        names, people = self.coordinates.model.behaviour.parameters, self.points.shape[2]
        flat, unravel = ravel_pytree(weights)

        def stacked(flat: Array, features: Array) -> Array:
            outputs = self.coordinates.outputs(unravel(flat), features)
            return jnp.stack([outputs[name] for name in names])

        outputs, pull_back = jax.vjp(lambda flat: stacked(flat, self.features), flat)

        def total(outputs: Array, shift: Array) -> tuple[Array, Array]:
            moved = outputs + jax.vmap(self.panel.on_cards)(shift[: len(names)])
            spreads = self.anchor.spreads + shift[len(names) :]
            values = self.integrate(dict(zip(names, moved, strict=True)), spreads)[0]
            return values.sum(), values

        # People are independent, so one direction gives a row of every person's own Hessian.
        size = len(self.anchor.spreads)
        still = jnp.zeros((len(names) + size, people))
        ((by_card, by_person), values), bend = jax.linearize(
            lambda shift: jax.grad(total, (0, 1), has_aux=True)(outputs, shift), still
        )
        curvature = -jax.lax.map(
            lambda direction: bend(still + direction[:, None])[0][1], jnp.eye(len(still))
        )
        centres = self.panel.by_person((self.features * self.panel.share).T, people)
        slopes = jax.vmap(jax.jacrev(lambda w, x: stacked(w, x[:, None])[:, 0]), (None, 0), 1)(
            flat, centres
        )  # [parameters, N, weights]
        slopes = jnp.pad(slopes, [(0, size), (0, 0), (0, size)])
        slopes = slopes.at[len(names) :, :, len(flat) :].set(jnp.eye(size)[:, None])
        bent = jnp.sum(curvature[..., None] * slopes, 1)
        matrix = jnp.einsum("pnv,pnw->vw", slopes, bent, precision="highest")
        gradient = jnp.concatenate([pull_back(by_card)[0], by_person[len(names) :].sum(1)])
        return values, gradient, matrix


def _student_pairs(key: Key, pairs: int, size: int, people: int) -> tuple[Array, Array]:
    """Antithetic draws [2 pairs, P, N], and their log-density plus P/2 log 2π, like the prior's."""
    normal_key, radius_key = jax.random.split(key)
    half = _FREEDOM // 2
    levels = 1 - jax.random.uniform(radius_key, (half, pairs, 1, people))
    noise = jax.random.normal(normal_key, (pairs, size, people))
    noise *= jax.lax.rsqrt(-jnp.log(levels.prod(0)) / half + 1e-9)
    noise = jnp.concatenate([noise, -noise])
    constant = math.lgamma(half + size / 2) - math.lgamma(half) - size / 2 * math.log(half)
    return noise, constant - (half + size / 2) * jnp.log1p(jnp.sum(noise**2, 1) / _FREEDOM)
