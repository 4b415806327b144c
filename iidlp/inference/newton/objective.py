"""One pass over the answers: the log-likelihood, its derivatives, and the errors of both."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax.flatten_util import ravel_pytree

from iidlp.base import rows
from iidlp.base.trees import static
from iidlp.base.types import Array, Tree
from iidlp.inference.newton.marginal import Likelihoods, Terms, entries
from iidlp.inference.newton.proposals import INDEX_BITS, Proposal
from iidlp.inference.newton.windows import People, Sizes
from iidlp.models.behaviour import Behaviour
from iidlp.population.base import Population

NEAR_ZERO = 1e-3
"""A prior's weight up to this counts as zero."""


class Derivatives(NamedTuple):
    """Sums over people, in W coordinates."""

    gradient: Array  # [W]
    information: Array  # [W, W], minus the Hessian in the coefficients, mapped linearly
    scatter: Array  # [W, W], the sum of the outer products of people's gradients
    noise: Array  # [W, W], the gradient's covariance from integration


class Pass(NamedTuple):
    """What is known at one position."""

    position: Array  # [W]
    root: Array  # [E, E], the L that `proposal` suits
    values: Array  # [N], each person's log-likelihood
    variance: Array  # [], of their sum, from integration
    derivatives: Derivatives
    proposal: Proposal


class Objective(struct.PyTreeNode):
    """A log-likelihood over a population's latents, with the random effects integrated out."""

    behaviour: Behaviour
    population: Population
    people: People
    prior_weight: Array  # zero for maximum likelihood
    bits: Array  # [2, N, 2, E + 1], random. Pass k's shifts are the first plus k times the last.
    sizes: Sizes = static()
    batch: int = static()  # M

    def coefficients(self, position: Array) -> tuple[Tree, Array]:
        """The function's weights, and the Cholesky factor L [E, E] of the effects' covariance."""
        weights, covariance = self.population.expand(position)
        return weights, self.population.effects.root(covariance)

    def unknown(self, position: Array) -> Pass:
        """A pass that has not been made."""
        people, count = len(self.people.chunks), len(self.population.effects.outputs)
        zeros, proposal = _zeros(len(position)), Proposal.prior(people, count)
        return Pass(position, jnp.eye(count), jnp.zeros(people), jnp.zeros(()), zeros, proposal)

    def evaluate(self, number: Array, position: Array, last: Pass, batches: Array) -> Pass:
        """Pass `number`, whose halves have `batches` of points for the average person."""
        population, people = self.population, self.people
        effects, answered = population.effects, people.chunks > 0
        (weights, root), free = self.coefficients(position), entries(effects)
        flat, unravel = ravel_pytree(weights)
        inverse, order = root, jnp.arange(len(answered), dtype=jnp.int32)
        if effects.outputs:
            inverse = jax.scipy.linalg.solve_triangular(root, jnp.eye(len(root)), lower=True)
            # The variance of the total is least if points are in proportion to difficulty.
            need = jnp.where(answered, last.proposal.difficulty, 0)
            need *= batches * answered.sum() / need.sum()
            order = jnp.argsort(-need).astype(jnp.int32)
            shifts = self.bits[0] + number.astype(jnp.uint32) * self.bits[1]

        def function(flat: Array, features: Array) -> tuple[Array, Array]:
            outputs = population.outputs(unravel(flat), features[:, None])[:, 0]
            return outputs, outputs

        def add(now: tuple[Array, Pass]) -> tuple[Array, Pass]:
            start, totals = now
            size, single = self.sizes.window(self.batch), self.sizes.longest == 1
            window = people.window(order, start, size, single)
            slopes, outputs = jax.vmap(jax.jacrev(function, has_aux=True), (None, 1))(
                flat, population.features(window.panel.context)
            )
            own = Likelihoods(self.behaviour, population, window, outputs.T, self.sizes.varying)
            if effects.outputs:
                proposal, bits, needs = jax.tree.map(
                    lambda x: x.at[window.who].get(mode="clip"), (last.proposal, shifts, need)
                )
                centre = window.mean(outputs[:, np.array(effects.outputs)])
                proposal = proposal.moved(centre, last.root, root, inverse)
                count = jnp.clip(jnp.round(needs[0]), 1, 2**INDEX_BITS // self.batch)
                terms, proposal = own.integrated(
                    root, proposal, bits.swapaxes(0, 1), count.astype(jnp.int32), self.batch
                )
                totals = totals._replace(proposal=_put(totals.proposal, window.who, proposal))
            else:
                terms = own.plain()
            sums, variance = self._in_weights(own, terms, slopes, inverse)
            return start + jnp.maximum(window.present.sum(dtype=jnp.int32), 1), totals._replace(
                values=_put(totals.values, window.who, terms.value),
                variance=totals.variance + variance,
                derivatives=jax.tree.map(jnp.add, totals.derivatives, sums),
            )

        zeros = _zeros(len(flat) + effects.size)
        empty = Pass(position, root, jnp.zeros(len(order)), jnp.zeros(()), zeros, last.proposal)
        _, done = jax.lax.while_loop(
            lambda now: now[0] < answered.sum(), add, (jnp.int32(0), empty)
        )

        def coordinates(position: Array) -> Array:
            weights, moved = self.coefficients(position)
            return jnp.concatenate([ravel_pytree(weights)[0], (inverse @ moved)[free]])

        chain, (gradient, *matrices) = jax.jacfwd(coordinates)(position), done.derivatives
        information, scatter, noise = chain.T @ jnp.stack(matrices) @ chain
        return done._replace(derivatives=Derivatives(gradient @ chain, information, scatter, noise))

    def _in_weights(
        self, own: Likelihoods, terms: Terms, slopes: Array, inverse: Array
    ) -> tuple[Derivatives, Array]:
        """A window's sums in the flattened weights and A, given `slopes` [chunks, P, weights]."""
        window, effects = own.window, self.population.effects
        slopes = jnp.pad(slopes, [(0, 0), (0, 0), (0, effects.size)])
        mean, size = window.mean(slopes), slopes.shape[2]
        parts = [mean[:, own.fixed]]
        if effects.outputs:
            last = jnp.eye(size)[size - effects.size :]
            parts += [
                inverse @ mean[:, np.array(effects.outputs)],
                jnp.tile(last, (len(mean), 1, 1)),
            ]
        local = jnp.concatenate(parts, 1)
        *personal, by_chunk, bends = terms
        _, gradient, hessian, value_error, gradient_error = _where(window.present, personal)
        scores, errors = (jnp.sum(x[..., None] * local, 1) for x in (gradient, gradient_error))
        matrix = _sandwich(local, hessian, local)
        if self.sizes.varying:
            by_chunk, bends = _where(window.panel.live[0], [by_chunk, bends])
            mean = window.on_chunks(mean)
            offsets = slopes - mean
            scores += window.by_person(jnp.sum(by_chunk[..., None] * offsets, 1))
            fixed = np.isin(np.arange(slopes.shape[1]), own.fixed)[:, None]
            matrix += _sandwich(offsets, bends, offsets + 2 * fixed * mean)
        information = -(matrix + matrix.T) / 2
        sums = Derivatives(scores.sum(0), information, scores.T @ scores, errors.T @ errors)
        return sums, value_error @ value_error


def _zeros(size: int) -> Derivatives:
    return Derivatives(jnp.zeros(size), *[jnp.zeros((size, size))] * 3)


def _put(everyone: Tree, who: Array, values: Tree) -> Tree:
    return jax.tree.map(lambda old, new: old.at[who].set(new, mode="drop"), everyone, values)


def _where(present: Array, arrays: list[Array]) -> list[Array]:
    return [jnp.where(jnp.expand_dims(present, range(1, x.ndim)), x, 0) for x in arrays]


def _sandwich(left: Array, middle: Array, right: Array) -> Array:
    """The sum over people of leftᵀ middle right, from [n, D, W], [n, D, D] and [n, D, W]."""
    few = middle.shape[1] <= 2 * rows.FEW
    bent = jnp.sum(middle[..., None] * right[:, None], 2) if few else middle @ right
    return jnp.einsum("npv,npw->vw", left, bent)
