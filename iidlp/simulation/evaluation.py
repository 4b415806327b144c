"""Evaluators: how good a model can be learnt from the answers that a method collected."""

from typing import Protocol

import jax
import jax.numpy as jnp
from flax import struct

from iidlp.base import trees
from iidlp.base.status import Status, flag
from iidlp.base.trees import static
from iidlp.base.types import Array, Draws, Hidden, Key, Weights
from iidlp.inference.bayes import Bayes
from iidlp.inference.fitting import Fit, check_scale
from iidlp.inference.maximum_likelihood import MaximumLikelihood
from iidlp.inference.predictive import draw_hidden, summarise
from iidlp.models.behaviour import Constraint, negative, positive
from iidlp.models.history import History
from iidlp.models.likelihood import predictive_nll
from iidlp.models.model import Model
from iidlp.simulation.world import HeldOut

_DRAWS = 1000


class Metrics(struct.PyTreeNode):
    """Errors on the test set."""

    nll: Array  # [], per answer
    excess_nll: Array  # [], above the true model's
    mse: Hidden  # [] for each hidden parameter, NaN if its true value is unknown
    status: Array  # []
    coverage: Hidden | None = None  # [], the share of people whose 90% interval holds the truth
    width: Hidden | None = None  # [], the mean width of those intervals
    reliable: Array | None = None  # [], whether the chains passed their diagnostics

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
    """A pytree that learns from a history, whichever method collected it.

    One that can start warm also has `curve(keys, history, sizes, test)`, which scores the history
    as it stood at each of `sizes`.
    """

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
        start = self.estimator.init(key, self.model, history).posterior.weights
        status = flag(~jnp.isfinite(trained.score), Status.NON_FINITE_FIT)
        status |= check_scale(self.model, start, history)

        def score(weights: Weights) -> Metrics:
            nll = -self.model.log_probability(weights, test.contexts, test.designs, test.answers)
            return Metrics.of(nll.mean(), self.model.hidden(weights, test.contexts), test, status)

        each = jax.lax.map(score, trained.parameters)
        return jax.tree.map(jnp.mean, each).replace(status=each.status.max())


class BayesEvaluator(struct.PyTreeNode):
    """Fits the Bayesian learner, and scores its predictions averaged over draws.

    Coverage and width are those of 90% intervals, for the first `interval_people` test people.
    The truth that they should hold is free of individual noise if the world knows it.
    """

    model: Model = Model()
    learner: Bayes = Bayes()
    interval_people: int = static(500)

    def __call__(self, key: Key, history: History, test: HeldOut) -> Metrics:
        """The metrics of one fit."""
        return trees.take(self.curve(key[None], history, history.size[None], test), 0)

    def curve(self, keys: Key, history: History, sizes: Array, test: HeldOut) -> Metrics:
        """The metrics [T] after each of `sizes` rows, with each fit starting from the last."""

        def step(fit: Fit, now: tuple[Key, Array]) -> tuple[Fit, Metrics]:
            fit, info = self.learner.update(now[0], self.model, fit, history.prefix(now[1]))
            draws = draw_hidden(now[0], self.model, fit.posterior, test.contexts, _DRAWS)
            metrics = self.score(draws, test, info.status)
            return fit, metrics.replace(reliable=info.sampling.reliable)

        start = self.learner.init(jax.random.fold_in(keys[0], 2**20), self.model, history)
        return jax.lax.scan(step, start, (keys, sizes))[1]

    def score(self, draws: Draws, test: HeldOut, status: Array) -> Metrics:
        """The metrics of draws [S, M] of the test people's hidden parameters."""
        by_person = jax.tree.map(jnp.transpose, draws)
        nll = predictive_nll(self.model.behaviour, by_person, test.designs, test.answers).mean()
        coverage, width, few = {}, {}, slice(self.interval_people)
        for name, values in draws.items():
            _, lower, upper = summarise(values[:, few], 0.9)
            truth = (test.hidden | test.noise_free).get(name)
            held = jnp.nan if truth is None else (lower <= truth[few]) & (truth[few] <= upper)
            coverage[name], width[name] = jnp.mean(held), jnp.mean(upper - lower)
        means = {
            name: _centre(draws[name], kind) for name, kind in self.model.behaviour.constraints
        }
        return Metrics.of(nll, means, test, status).replace(coverage=coverage, width=width)


def _centre(draws: Array, constraint: Constraint) -> Array:
    """The mean, or for a parameter of one sign the geometric mean, which a long tail spares."""
    if constraint in (positive, negative):
        return jnp.sign(draws.mean(0)) * jnp.exp(jnp.log(abs(draws)).mean(0))
    return draws.mean(0)


def published_evaluator(model: Model, start: Weights | None = None) -> LikelihoodEvaluator:
    """The evaluator of the authors' code: five folds from `start`, with no constraint on λ."""
    estimator = MaximumLikelihood(restarts=5, cross_validate=True, start=start)
    return LikelihoodEvaluator(Model(model.behaviour.unconstrained(), model.network), estimator)
