"""Laplace's method: a normal posterior at the mode, with the Gauss-Newton curvature there."""

from collections.abc import Callable
from typing import ClassVar

import jax
import jax.numpy as jnp
import optax
from flax import struct
from jax.flatten_util import ravel_pytree

from iidlp.base import trees
from iidlp.base.trees import static
from iidlp.base.types import Answer, Array, Design, Key, Rate, Tree, Weights
from iidlp.inference.fitting import Feature, Fit, FitInfo
from iidlp.inference.posteriors import Gaussian, MeanField
from iidlp.inference.priors import LearntPrior, Prior
from iidlp.models import answers
from iidlp.models.history import History
from iidlp.models.likelihood import log_likelihood, sum_answered
from iidlp.models.model import Model


class Laplace(struct.PyTreeNode):
    """N(mode, (prior precision + Gauss-Newton matrix)⁻¹). It gives a `Gaussian`.

    Attributes:
        prior: As for `Variational`. The search for the mode starts at its mean.
        max_steps: The most L-BFGS steps.
        tolerance: The search stops when a step gains fewer nats than this.
        diagonal: Whether to keep only the diagonal of the curvature, which gives a `MeanField`.
            The full matrix takes W² memory and W³ time.
    """

    prior: Prior = LearntPrior()
    max_steps: int = static(100)
    tolerance: Rate = 1e-4
    diagonal: bool = static(False)

    provides: ClassVar[Feature] = Feature.ESTIMATE | Feature.UNCERTAINTY | Feature.FRESH_DRAWS

    def __post_init__(self) -> None:
        trees.require_counts(self, "max_steps")

    def init(self, key: Key, model: Model, history: History) -> Fit:
        """The posterior equal to the prior."""
        model.require_no_deviations(self)
        prior = self.prior.init(key, model, history)
        full = Gaussian(prior.mean, jnp.diag(prior.flat().scale))
        return Fit(prior if self.diagonal else full, prior)

    def update(self, key: Key, model: Model, fit: Fit, history: History) -> tuple[Fit, FitInfo]:
        """Sets the prior, finds the mode and measures the curvature."""
        prior, status = self.prior.update(key, model, fit.prior, history)
        (centre, unravel), scale = ravel_pytree(prior.mean), prior.flat().scale

        def loss(flat: Array) -> Array:
            distance = jnp.sum(((flat - centre) / scale) ** 2) / 2
            return distance - log_likelihood(model, unravel(flat), history)

        flat, value, steps = minimise(loss, centre, self.max_steps, self.tolerance)
        mode = unravel(flat)

        def curvature(rows: Array, live: Array) -> Array:
            roots = jax.vmap(lambda *row: _curvature_root(model, mode, *row))(*history.rows(rows))
            roots = (jnp.where(live[:, None, None], roots, 0) * scale).reshape(-1, len(scale))
            if self.diagonal:
                return jnp.sum(roots**2, 0)
            return jnp.matmul(roots.T, roots, precision="highest")

        # In units of the prior's scale the precision is I + whitened. Rounding can leave that
        # indefinite under a wide prior, so it is factored by eigenvalues and not by Cholesky.
        whitened = sum_answered(curvature, history)
        posterior: MeanField | Gaussian
        if self.diagonal:
            posterior = MeanField(mode, unravel(scale / jnp.sqrt(1 + whitened)))
        else:
            values, vectors = jnp.linalg.eigh(whitened)
            posterior = Gaussian(mode, scale[:, None] * vectors / jnp.sqrt(1 + values.clip(0)))
        value = jnp.where(jnp.isfinite(whitened).all(), value, jnp.nan)
        info = FitInfo.of(value / jnp.maximum(history.mask.sum(), 1), steps)
        return Fit(posterior, prior), info.replace(status=info.status | status)


def minimise(
    loss: Callable[[Array], Array], start: Array, max_steps: int, tolerance: Rate
) -> tuple[Array, Array, Array]:
    """L-BFGS. Returns the best point, its loss and the number of steps."""
    solver = optax.lbfgs()

    def step(carry: Tree) -> Tree:
        point, value, _, steps, state = carry
        _, gradient = optax.value_and_grad_from_state(loss)(point, state=state)
        move, state = solver.update(
            gradient, state, point, value=value, grad=gradient, value_fn=loss
        )
        reached = optax.tree.get(state, "value")
        best = trees.select(reached < value, (point + move, reached), (point, value))
        return *best, value - reached > tolerance, steps + 1, state

    carry = start, loss(start), jnp.array(True), jnp.int32(0), solver.init(start)
    point, value, _, steps, _ = jax.lax.while_loop(lambda c: c[2] & (c[3] < max_steps), step, carry)
    return point, value, steps


def _curvature_root(
    model: Model, weights: Weights, context: Array, design: Design, answer: Answer
) -> Array:
    """B [parameters, W] such that BᵀB is one row's term of the Gauss-Newton matrix.

    The curvature in the network's outputs is the Fisher information where answers can be
    enumerated, and otherwise the positive part of the observed curvature.
    """
    flat, unravel = ravel_pytree(weights)
    names = model.behaviour.parameters

    def outputs(flat: Array) -> Array:
        named = model.outputs(unravel(flat), context[None])
        return jnp.concatenate([named[name] for name in names])

    def distribution(raw: Array) -> Tree:
        return model.behaviour(
            model.behaviour.constrain(dict(zip(names, raw, strict=True))), design
        )

    at_mode = outputs(flat)

    def surprise(raw: Array) -> Array:
        if answers.count_answers(distribution(raw)) is None:
            return -answers.log_probability(distribution(raw), answer)
        chances = answers.probabilities(distribution(at_mode))
        return -jnp.sum(chances * answers.log_probabilities(distribution(raw)))

    values, vectors = jnp.linalg.eigh(jax.hessian(surprise)(at_mode))
    return (vectors * jnp.sqrt(values.clip(0))).T @ jax.jacrev(outputs)(flat)
