"""Evaluators: how good a model can be learnt from the answers that a method collected."""

from typing import Protocol

import jax
import jax.numpy as jnp
from flax import struct

from iidlp.base.status import Status, flag
from iidlp.base.types import Array, Hidden, Key, Weights
from iidlp.inference.maximum_likelihood import MaximumLikelihood
from iidlp.models.history import History
from iidlp.models.model import Model
from iidlp.simulation.world import HeldOut


class Metrics(struct.PyTreeNode):
    """Errors on the test set."""

    nll: Array  # [], per answer
    excess_nll: Array  # [], above the true model's
    mse: Hidden  # [] for each hidden parameter, NaN if its true value is unknown
    status: Array  # []

    @classmethod
    def of(cls, nll: Array, estimates: Hidden, test: HeldOut, status: Array) -> "Metrics":
        """The metrics of a test NLL and of estimates [M] of the test people's parameters."""
        mse = {
            name: jnp.mean((estimate - test.hidden.get(name, jnp.nan)) ** 2)
            for name, estimate in estimates.items()
        }
        status |= flag(~jnp.isfinite(nll), Status.NON_FINITE_FIT)
        return cls(nll, nll - test.true_nll, mse, status)


class Evaluator(Protocol):
    """A pytree that learns from a history, whichever method collected it."""

    def __call__(self, key: Key, history: History, test: HeldOut, /) -> Metrics:
        """Fits a model to `history` and scores it on `test`."""


class LikelihoodEvaluator(struct.PyTreeNode):
    """Trains networks by maximum likelihood and averages their test metrics.

    The defaults are the paper's evaluator: one network, on one 80/20 split.
    """

    model: Model = Model()
    estimator: MaximumLikelihood = MaximumLikelihood()

    def __call__(self, key: Key, history: History, test: HeldOut) -> Metrics:
        """The mean metrics of the estimator's restarts."""
        trained = self.estimator.train_all(key, self.model, history)
        status = flag(~jnp.isfinite(trained.score), Status.NON_FINITE_FIT)

        def score(weights: Weights) -> Metrics:
            nll = -self.model.log_probability(weights, test.contexts, test.designs, test.answers)
            return Metrics.of(nll.mean(), self.model.hidden(weights, test.contexts), test, status)

        each = jax.lax.map(score, trained.parameters)
        return jax.tree.map(jnp.mean, each).replace(status=each.status.max())


def published_evaluator(model: Model, start: Weights | None = None) -> LikelihoodEvaluator:
    """The evaluator of the authors' code: five folds from `start`, with no constraint on λ."""
    estimator = MaximumLikelihood(restarts=5, cross_validate=True, start=start)
    return LikelihoodEvaluator(Model(model.behaviour.unconstrained(), model.network), estimator)
