"""Corrections to a finished search, from a few more passes around its mode."""

import jax
import numpy as np

from iidlp.inference.newton.objective import Objective
from iidlp.inference.newton.search import Orders, Search, resume

_NARROW = 0.05  # With no log σ less certain than this, a normal at the mode needs no correction.
_PAIRS = 8
_LONGEST_SHIFT = 0.6  # posterior standard deviations
_DIFFERENCE, _LONGEST_DIFFERENCE = 0.2, 0.05  # in standard errors, and in any latent


def recentred(objective: Objective, top: Search, orders: Orders) -> Search:
    """The search with its normal moved from the posterior's mode towards its mean.

    The two differ most for the random effects' covariance, whose posterior is skewed. This is one
    Newton step of variational inference along its directions (Opper and Archambeau, 2009), with the
    gradient and the curvature averaged over antithetic draws.
    """
    population, root = objective.population, np.asarray(top.root, np.float64)
    own, count = root[population.weight_count :], len(population.effects.outputs)
    if not count or np.linalg.norm(own[:count], axis=1).max() < _NARROW:
        return top
    axes = root @ np.linalg.qr(own.T)[0]  # The weights follow, at their conditional means.
    noise = np.random.default_rng(0).normal(size=(_PAIRS, len(own)))
    noise /= np.sqrt(np.mean(noise**2, 0))
    passes = [
        _pass_at(objective, top, orders, top.trial + axes @ draw, orders.fewest)
        for draw in (*noise, *-noise)
    ]
    gradient = np.mean([one.gradient for one in passes], 0) @ axes
    curvature = np.mean([np.sum(axes * (one.precision @ axes), 0) for one in passes], 0)
    shift = axes @ (gradient / np.maximum(curvature, 1))
    shift /= max(np.max(abs(shift) / np.linalg.norm(root, axis=1)) / _LONGEST_SHIFT, 1)
    if not np.isfinite(shift).all():
        return top
    return top._replace(trial=jax.device_put((top.trial + shift).astype(top.trial.dtype)))


def remeasured(objective: Objective, top: Search, orders: Orders) -> Search:
    """The search with its information from central differences of the gradient, if it needs that.

    A pass's own is approximate if people have random effects and contexts that change.
    """
    if not (objective.sizes.varying and objective.population.effects.outputs):
        return top
    root, origin = np.asarray(top.root, np.float64), np.asarray(top.best.position)
    moves = root * np.minimum(_DIFFERENCE, _LONGEST_DIFFERENCE / abs(root).max(0))

    def gradient(move: np.ndarray) -> np.ndarray:
        found = _pass_at(objective, top, orders, origin + move, float(top.batches))
        return np.asarray(found.best.derivatives.gradient)

    information = np.linalg.solve(moves.T, [(gradient(-x) - gradient(x)) / 2 for x in moves.T])
    information = jax.device_put(((information + information.T) / 2).astype(origin.dtype))
    derivatives = top.best.derivatives._replace(information=information)
    return top._replace(best=top.best._replace(derivatives=derivatives))


def _pass_at(
    objective: Objective, top: Search, orders: Orders, position: np.ndarray, batches: float
) -> Search:
    """One pass. All have the same points, so most of their noise cancels in a difference."""
    return resume(objective, top.restarted(position, batches), orders._replace(steps=1))[0]
