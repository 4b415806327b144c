"""Laplace's method: a normal posterior at the mode, with the Gauss-Newton curvature there."""

from collections.abc import Callable
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree

from iidlp.base import trees
from iidlp.base.trees import static
from iidlp.base.types import Answer, Array, Design, Key, Scalar, Tree, Weights
from iidlp.inference.base import Feature, FitInfo, Learner
from iidlp.inference.target import Target
from iidlp.inference.weight_space.checks import require_no_random_effects
from iidlp.inference.weight_space.distributions import Gaussian, MeanField
from iidlp.inference.weight_space.priors import LearntPrior, WeightFit, WeightPrior
from iidlp.models import answers
from iidlp.models.likelihood import sum_answered
from iidlp.population.model import Model, log_likelihood

_FLATTEST = 0.01  # The least precision, against that of a normal with the prior's width.


class Laplace(Learner[WeightFit]):
    """Laplace's method on a network's weights (MacKay, 1992). It gives a `Gaussian`.

    The posterior is N(mode, (prior precision + Gauss-Newton matrix)⁻¹).

    Attributes:
        prior: As for `Variational`. The search for the mode starts at its mean.
        max_steps: The most L-BFGS steps.
        tolerance: The search stops when a step gains fewer nats than this.
        diagonal: Whether to keep only the diagonal of the curvature, which gives a `MeanField`.
            The full matrix takes W² memory and W³ time.

    >>> method = iidlp.Method(iidlp.Laplace(iidlp.RandomPrior(1.0)), iidlp.InformationGain())
    """

    prior: WeightPrior = LearntPrior()
    max_steps: int = static(100)
    tolerance: Scalar = 1e-4
    diagonal: bool = static(False)

    provides: ClassVar[Feature] = Feature.ESTIMATE | Feature.UNCERTAINTY | Feature.FRESH_DRAWS

    def __post_init__(self) -> None:
        trees.require_counts(self, "max_steps")

    def init(self, key: Key, target: Target) -> WeightFit:
        """The normal with the prior's centre and width."""
        require_no_random_effects(self, target.model)
        prior = self.prior.unless_stated(target).init(key, target)
        full = Gaussian(prior.mean, jnp.diag(ravel_pytree(prior.scale)[0]))
        return WeightFit(MeanField(prior.mean, prior.scale) if self.diagonal else full, prior)

    def update(self, key: Key, target: Target, fit: WeightFit) -> tuple[WeightFit, FitInfo]:
        """Sets the prior, finds the mode and measures the curvature."""
        model, history = target.model, target.history
        prior, status = self.prior.unless_stated(target).update(key, target, fit.prior)
        (centre, unravel), (scale, _) = ravel_pytree(prior.mean), ravel_pytree(prior.scale)
        normal = isinstance(prior, MeanField)

        def penalty(flat: Array) -> Array:
            if normal:  # Its constant would cost precision.
                return jnp.sum(((flat - centre) / scale) ** 2) / 2
            return -prior.log_prob(unravel(flat))

        def loss(flat: Array) -> Array:
            return penalty(flat) - log_likelihood(model, unravel(flat), history)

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
        whitened, least = sum_answered(curvature, history), 1.0 if normal else _FLATTEST
        if not normal:
            excess = scale[:, None] * jax.hessian(penalty)(flat) * scale - jnp.eye(len(scale))
            whitened += jnp.diag(excess) if self.diagonal else excess
        posterior: MeanField | Gaussian
        if self.diagonal:
            posterior = MeanField(mode, unravel(scale / jnp.sqrt((1 + whitened).clip(least))))
        else:
            values, vectors = jnp.linalg.eigh(whitened)
            posterior = Gaussian(
                mode, scale[:, None] * vectors / jnp.sqrt((1 + values).clip(least))
            )
        value = jnp.where(jnp.isfinite(whitened).all(), value, jnp.nan)
        info = FitInfo.of(value / jnp.maximum(history.mask.sum(), 1), steps)
        return WeightFit(posterior, prior), info.replace(status=info.status | status)


class _Search(NamedTuple):
    point: Array
    value: Array
    gaining: Array  # whether the last step gained more than the tolerance
    steps: Array
    solver: optax.OptState


def minimise(
    loss: Callable[[Array], Array], start: Array, max_steps: int, tolerance: Scalar
) -> tuple[Array, Array, Array]:
    """L-BFGS. Returns the best point, its loss and the number of steps."""
    solver = optax.lbfgs()

    def step(now: _Search) -> _Search:
        _, gradient = optax.value_and_grad_from_state(loss)(now.point, state=now.solver)
        move, state = solver.update(
            gradient, now.solver, now.point, value=now.value, grad=gradient, value_fn=loss
        )
        reached = optax.tree.get(state, "value")
        best = trees.select(
            reached < now.value, (now.point + move, reached), (now.point, now.value)
        )
        return _Search(best[0], best[1], now.value - reached > tolerance, now.steps + 1, state)

    first = _Search(start, loss(start), jnp.array(True), jnp.int32(0), solver.init(start))
    last = jax.lax.while_loop(lambda now: now.gaining & (now.steps < max_steps), step, first)
    return last.point, last.value, last.steps


def _curvature_root(
    model: Model, weights: Weights, context: Array, design: Design, answer: Answer
) -> Array:
    """B [P, W] such that BᵀB is one row's term of the Gauss-Newton matrix.

    The curvature in the network's outputs is the Fisher information where answers can be
    enumerated, and otherwise the positive part of the observed curvature.
    """
    flat, unravel = ravel_pytree(weights)
    declared = model.behaviour.declared

    def outputs(flat: Array) -> Array:
        return declared.stack(model.outputs(unravel(flat), context[None]), (1,))[:, 0]

    def distribution(raw: Array) -> Tree:
        return model.behaviour(declared.constrain(raw), design)

    at_mode = outputs(flat)

    def surprise(raw: Array) -> Array:
        if answers.count_answers(distribution(raw)) is None:
            return -answers.log_probability(distribution(raw), answer)
        chances = answers.probabilities(distribution(at_mode))
        return -jnp.sum(chances * answers.log_probabilities(distribution(raw)))

    values, vectors = jnp.linalg.eigh(jax.hessian(surprise)(at_mode))
    return (vectors * jnp.sqrt(values.clip(0))).T @ jax.jacrev(outputs)(flat)
