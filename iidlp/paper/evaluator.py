"""The paper's evaluator: networks trained by maximum likelihood."""

import jax
import jax.numpy as jnp

from iidlp.base import blocks
from iidlp.base.status import Status, flag
from iidlp.base.types import Array, Key, Weights
from iidlp.inference.weight_space.checks import check_scale
from iidlp.inference.weight_space.maximum_likelihood import MaximumLikelihood
from iidlp.models.history import History
from iidlp.population.model import Model
from iidlp.simulation.evaluation import Evaluator, Metrics
from iidlp.simulation.world import HeldOut


class LikelihoodEvaluator(Evaluator):
    """Trains networks by maximum likelihood and averages their test metrics.

    The defaults are the paper's evaluator: one network, on one 80/20 split.

    Attributes:
        model: The model to train. It cannot have random effects.
        estimator: How to train it. Each of its restarts is scored.

    >>> evaluator = iidlp.LikelihoodEvaluator(iidlp.Model(iidlp.posted_price))
    """

    model: Model = Model()
    estimator: MaximumLikelihood = MaximumLikelihood()

    def __call__(self, key: Key, history: History, test: HeldOut) -> Metrics:
        """The mean metrics of the estimator's restarts."""
        trained = self.estimator.train_all(key, self.model, history)
        start = self.estimator.start_of(key, self.model, history)
        status = flag(~jnp.isfinite(trained.score), Status.NON_FINITE_FIT)
        status |= check_scale(self.model, start, history)

        def score(weights: Weights) -> Metrics:
            nll = -self.model.log_probability(weights, test.contexts, test.designs, test.answers)
            metrics = Metrics.of(
                nll.mean(), self.model.hidden(weights, test.contexts), test, status
            )
            if (panel := test.panel) is None:
                return metrics
            return metrics.with_panel(self.model.hidden(weights, panel.contexts), panel, history)

        each = jax.lax.map(score, trained.parameters)
        return jax.tree.map(jnp.mean, each).replace(status=each.status.max())

    def curve(self, keys: Key, history: History, sizes: Array, test: HeldOut) -> Metrics:
        """The metrics [T] after each of `sizes` rows. An accelerator trains for all at once."""
        return blocks.map_loops(lambda at: self(at[0], history.prefix(at[1]), test), (keys, sizes))


def published_evaluator(model: Model, start: Weights | None = None) -> LikelihoodEvaluator:
    """The evaluator of the authors' code: five folds, with no constraint on λ.

    Args:
        model: The model, whose constraints are dropped.
        start: The weights that every fold starts from. By default they are drawn.

    Returns:
        An evaluator for `run_experiment`.

    >>> iidlp.published_evaluator(iidlp.Model()).estimator.restarts
    5
    """
    estimator = MaximumLikelihood(restarts=5, cross_validate=True, start=start)
    return LikelihoodEvaluator(Model(model.behaviour.unconstrained(), model.network), estimator)
