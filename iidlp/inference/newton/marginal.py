"""Each person's likelihood with their random effects integrated out, and its derivatives.

Derivatives are in a person's *local* coordinates: the F outputs that have no effects, then entries
of the matrix [α | A] that moves the other E outputs by L (α + A z). With h = Lᵀ∇ log-likelihood,
the gradient in that matrix is the posterior mean of h [1, z]ᵀ. Its noise is cancelled by the
control variate h - z, whose mean is zero, so that it is small whether people answered much or
little. The second derivative is taken with the outputs held still. That makes it a posterior
covariance, which needs no second derivative of the behaviour in the outputs that have effects.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from iidlp.base.types import Array, Hidden, Tree
from iidlp.inference.newton.proposals import Mixture, Proposal, inverse_of
from iidlp.inference.newton.windows import Window
from iidlp.models import answers
from iidlp.models.behaviour import Behaviour
from iidlp.population.base import Population
from iidlp.population.effects.covariance import CovariancePrior

_HOPELESS = 1e5  # nats below the best point, where derivatives may overflow


class Terms(NamedTuple):
    """The log-likelihoods of a window's people, in D local coordinates."""

    value: Array  # [n]
    gradient: Array  # [n, D]
    hessian: Array  # [n, D, D]
    value_error: Array  # [n], half the difference between two independent halves of the points
    gradient_error: Array  # [n, D], the same
    slopes: Array  # [chunks, P], the posterior mean of each chunk's gradient in its outputs
    bends: Array  # [chunks, B, P], and of rows of its Hessian: the F, or if contexts vary all


class _Sums(NamedTuple):
    """Weighted sums over the points so far, relative to the largest weight.

    They are of the outer product of two vectors, which both begin with the Y numbers 1, z, h and
    the gradient in the F outputs. Then comes the gradient in [α | A]: in the first with its control
    variate, and in the second that of the prior's density alone.
    """

    top: Array  # [n], the logarithm of the largest weight
    squares: Array  # [n], of the weights
    products: Array  # [2, n, K, K], for each half of the points
    rough: Array  # [n, 1 + 2 E, 1 + 2 E], their corner for the last batch, with tempered weights
    slopes: Array  # as in `Terms`
    bends: Array


def entries(effects: CovariancePrior) -> tuple[np.ndarray, np.ndarray]:
    """The rows and the columns [Q] of the free entries of L: its diagonal, then any below it."""
    count = len(effects.outputs)
    below = np.tril_indices(count if effects.size > count else 0, -1)
    return np.r_[np.arange(count), below[0]], np.r_[np.arange(count), below[1]]


class Likelihoods(NamedTuple):
    """The likelihoods of a window's people, as functions of their outputs."""

    behaviour: Behaviour
    population: Population
    window: Window
    outputs: Array  # [P, chunks], without effects
    varying: bool

    @property
    def fixed(self) -> np.ndarray:
        """The places of the F outputs that have no effects."""
        return np.setdiff1d(np.arange(len(self.outputs)), self.population.effects.outputs)

    def plain(self) -> Terms:
        """Without random effects."""
        value, slopes, bends = (x[..., 0] for x in self._derivatives(self.outputs.T[..., None]))
        value, gradient, hessian = map(self.window.by_person, (value, slopes, bends))
        return Terms(value, gradient, hessian, 0 * value, 0 * gradient, slopes, bends)

    def integrated(
        self, root: Array, proposal: Proposal, shifts: Array, batches: Array, size: int
    ) -> tuple[Terms, Proposal]:
        """By importance sampling, and a better proposal.

        Args:
            root: L [E, E].
            proposal: For the window's people.
            shifts: [2, n, E + 1] random bits, which make each half of the points independent.
            batches: How many batches of `size` points each half has.
            size: M.
        """
        window, mixture, count = self.window, Mixture.of(proposal), len(root)
        precision = mixture.inverse.mT @ mixture.inverse
        # Regressing h on h - z gives these shares of h and z, whose blend has the least variance.
        free = inverse_of(precision + proposal.roughness)
        blend = jnp.concatenate([jnp.eye(count) - free, free], 2)
        people, outputs = len(window.who), len(self.outputs)
        spread = jnp.matmul(np.eye(outputs)[:, self.population.effects.outputs], root)
        factors, spread = self._factors(spread, blend), jnp.tile(spread, (people, 1, 1))

        def add(number: Array, sums: _Sums) -> _Sums:
            scores, logs = mixture.points(shifts[number % 2], number // 2, size)
            moved = self.outputs.T[..., None] + spread @ window.on_chunks(scores)
            value, slopes, bends = self._derivatives(moved)
            logs += window.by_person(value)
            top = jnp.maximum(sums.top, logs.max(1))
            weights, old = jnp.exp(logs - top[:, None]), jnp.exp(sums.top - top)
            counts = window.on_chunks(logs > top[:, None] - _HOPELESS)[:, None]
            slopes = jnp.where(counts, slopes, 0)
            inputs = [jnp.ones((people, 1, size)), scores, window.by_person(slopes)]
            left, right, both = jnp.split(factors @ jnp.concatenate(inputs, 1), 3, 1)
            products = (left * both * weights[:, None]) @ (right * both).mT

            def tempered() -> Array:
                corner = right[:, : 1 + 2 * count]
                below = top[:, None] - logs
                soft = jnp.where(below < _HOPELESS, (1 + below / count) ** -2, 0)
                return corner * soft[:, None] @ corner.mT

            def on_chunks(total: Array, values: Array) -> Array:
                kept = jnp.expand_dims(window.on_chunks(old), range(1, total.ndim))
                own = jnp.expand_dims(window.on_chunks(weights), range(1, total.ndim))
                return kept * total + jnp.sum(values * own, -1)

            half = (jnp.arange(2) == number % 2)[:, None, None, None]
            return _Sums(
                top=top,
                squares=old**2 * sums.squares + jnp.sum(weights**2, 1),
                products=old[:, None, None] * sums.products + half * products,
                rough=jax.lax.cond(number == 2 * batches - 1, tempered, lambda: sums.rough),
                slopes=on_chunks(sums.slopes, slopes) if self.varying else sums.slopes,
                bends=on_chunks(sums.bends, jnp.where(counts[:, None], bends, 0)),
            )

        start = _Sums(
            top=jnp.full(people, answers.IMPOSSIBLE, float),
            squares=jnp.zeros(people),
            products=jnp.zeros((2, people, *[factors.shape[1] // 3] * 2)),
            rough=jnp.zeros((people, *[1 + 2 * count] * 2)),
            slopes=jnp.zeros((people, outputs)),
            bends=jnp.zeros((people, len(self._bent), outputs)),
        )
        sums, points = jax.lax.fori_loop(0, 2 * batches, add, start), 2 * batches * size
        moments = sums.products.sum(0)[:, : 1 + 2 * count, : 1 + 2 * count]
        effective = moments[:, 0, 0] ** 2 / sums.squares
        proposal = proposal.adapted(moments, sums.rough, precision, effective, points)
        return self._terms(sums, blend, points), proposal

    def _factors(self, spread: Array, blend: Array) -> Array:
        """Maps [n, 3 K, Y] from 1, z and the slopes to the factors of the vectors of `_Sums`.

        One matrix product is several times faster than picking out and joining their rows.
        """
        (row, column), (outputs, count) = self._local(), spread.shape
        eye = np.eye(1 + count + outputs)
        scores, slopes = eye[1 : 1 + count], eye[1 + count :]
        first = jnp.concatenate([eye[: 1 + count], spread.T @ slopes, slopes[self.fixed]])
        both = eye[np.r_[np.zeros(len(eye), int), column]]
        rest = jnp.concatenate([first, scores[row], both])
        first, rest = (jnp.broadcast_to(x, (len(blend), *x.shape)) for x in (first, rest))
        return jnp.concatenate([first, blend[:, row] @ first[:, 1 : 1 + 2 * count], rest], 1)

    def _terms(self, sums: _Sums, blend: Array, points: Array) -> Terms:
        (row, column), count, fixed = self._local(), blend.shape[1], len(self.fixed)
        halves, held, first = sums.products[..., 0, 0], blend[..., :count], 1 + 2 * count
        total = halves.sum(0)
        moments = sums.products.sum(0) / total[:, None, None]
        means = sums.products[..., first:, 0] / jnp.maximum(halves[..., None], 1e-30)
        mean = moments[:, first:, 0]
        covariance = moments[:, first:, first:] - mean[..., None] * moments[:, :1, first:]
        scores = moments[:, : 1 + count, : 1 + count]
        blended = blend @ moments[:, 1:first, : 1 + count]
        offsets = jnp.pad(held, [(0, 0), (0, 0), (1, 0)])
        pulls = blended - offsets
        (i, j), (k, m) = (row[:, None], column[:, None]), (row, column)
        direct = -(
            (j - 1 == k) * blended[:, i, m]
            + (m > 0) * pulls[:, k, j] * held[:, m - 1, i]
            + held[:, k, i] * scores[:, j, m]
        )
        shares = self.window.on_chunks(1 / total)
        bends = sums.bends * shares[:, None, None]
        among = self.window.by_person(bends)[:, np.isin(self._bent, self.fixed)][..., self.fixed]
        hessian = jnp.block(
            [
                [among + covariance[:, :fixed, :fixed], covariance[:, :fixed, fixed:]],
                [covariance[:, :fixed, fixed:].mT, direct + covariance[:, fixed:, fixed:]],
            ]
        )
        # The log of a mean is biased by half its variance. A bias that all people share would
        # outweigh a large fit's uncertainty, so the halves' difference corrects it.
        error, gradient_error = (halves[0] - halves[1]) / total, (means[0] - means[1]) / 2
        gradient = mean - jnp.pad(offsets[:, row, column], [(0, 0), (fixed, 0)])
        return Terms(
            value=sums.top + jnp.log(total / points) + error**2 / 2,
            gradient=gradient + error[:, None] * gradient_error,
            hessian=hessian,
            value_error=error,
            gradient_error=gradient_error,
            slopes=sums.slopes * shares[:, None],
            bends=bends,
        )

    @property
    def _bent(self) -> np.ndarray:
        return np.arange(len(self.outputs)) if self.varying else self.fixed

    def _local(self) -> tuple[np.ndarray, np.ndarray]:
        """The rows and the columns of the free entries of [α | A]."""
        effects = self.population.effects
        (row, column), count = entries(effects), len(effects.outputs)
        return np.r_[np.arange(count), row], np.r_[np.zeros(count, int), column + 1]

    def _derivatives(self, outputs: Array) -> tuple[Array, Array, Array]:
        """At `outputs` [n, P, M]: log-likelihoods [n, M], slopes [n, P, M], bends [n, B, P, M]."""

        def along(direction: Array) -> tuple[tuple[Array, Array], Array]:
            change = jnp.broadcast_to(direction[:, None], outputs.shape)
            first, (_, bend) = jax.jvp(self._value_and_slopes, (outputs,), (change,))
            return first, bend

        if len(self._bent):
            directions = np.eye(len(self.outputs), dtype=outputs.dtype)[self._bent]
            (value, slopes), bends = jax.vmap(along, out_axes=(None, 1))(directions)
        else:
            (value, slopes), bends = self._value_and_slopes(outputs), outputs[:, None][:, :0]
        value = jnp.where(jnp.isnan(value), -jnp.inf, value)
        return value, slopes, bends

    def _value_and_slopes(self, outputs: Array) -> tuple[Array, Array]:
        one = jax.value_and_grad(functools.partial(answers.log_likelihood, self.behaviour))
        each = jax.vmap(jax.vmap(one, (0, None, None)), (0, -1, -1))
        hidden, pull_back = jax.vjp(self.population.constrain, outputs.swapaxes(0, 1))

        def add(totals: tuple[Array, Hidden], row: Tree) -> tuple[tuple[Array, Hidden], None]:
            design, answer, live = row

            def plus(total: Array, term: Array) -> Array:
                return total + jnp.where(jnp.expand_dims(live, range(1, term.ndim)), term, 0)

            return jax.tree.map(plus, totals, each(hidden, design, answer)), None

        panel, zeros = self.window.panel, jax.tree.map(jnp.zeros_like, (outputs[:, 0], hidden))
        (value, slopes), _ = jax.lax.scan(add, zeros, (panel.design, panel.answer, panel.live))
        return value, pull_back(slopes)[0].swapaxes(0, 1)
