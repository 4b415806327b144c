"""Evaluators: how good a model can be learnt from the answers that a method collected."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from flax import struct

from iidlp.base import compiling, trees
from iidlp.base.status import Status, flag
from iidlp.base.trees import static
from iidlp.base.types import Array, Draws, Hidden, Key
from iidlp.inference.base import Fit, FitInfo, Learner
from iidlp.inference.mcmc.bayes import Bayes
from iidlp.inference.people import draw_people
from iidlp.inference.predictive import draw_hidden, summarise
from iidlp.inference.target import Target
from iidlp.information.cohort import each_answer
from iidlp.models.constraints import Constraint, negative, positive
from iidlp.models.history import History
from iidlp.models.likelihood import log_mean
from iidlp.population.model import Model
from iidlp.simulation.world import HeldOut, Panel

_MOST_UPDATES = 3
_DRAWS = 1000
_PANEL_DRAWS = 256  # for each respondent, whose random effects are sampled given their answers
_LEVEL = 0.9  # the probability that a credible interval holds


class Metrics(struct.PyTreeNode):
    """Errors on the test set. Those of a parameter with a shape are averaged over its entries.

    Attributes:
        nll: The negative log-likelihood per test answer.
        excess_nll: The same, less the true model's.
        mse: The mean squared error of each hidden parameter, NaN if its true value is unknown.
        status: The bits of any `Status`.
        coverage: For each parameter, the share of 90% credible intervals that hold the truth.
        width: The mean width of those intervals.
        reliable: Whether the evaluator's chains passed their diagnostics.
        person_mse: If respondents return, the mean squared error of each parameter over those who
            have answered so far, given their own answers.
        regret: If the world has a `DecisionProblem`, the utility per test person that the best
            action under the posterior loses to the best one under the truth.
        earnings: If its answers earn or cost money, their total so far.

    >>> test = iidlp.simulate_setting(jax.random.key(0), "A", periods=3, test_size=100).test
    >>> float(iidlp.Metrics.of(test.true_nll, test.hidden, test, status=0).mse["rationality"])
    0.0
    """

    nll: Array
    excess_nll: Array
    mse: Hidden
    status: Array
    coverage: Hidden | None = None
    width: Hidden | None = None
    reliable: Array | None = None
    person_mse: Hidden | None = None
    regret: Array | None = None
    earnings: Array | None = None

    @classmethod
    def of(cls, nll: Array, estimates: Hidden, test: HeldOut, status: Array) -> "Metrics":
        """The metrics of a test `nll` and of estimates [M, ...] of the test people's parameters."""
        mse = {
            name: errors.mean() for name, errors in _squared_errors(estimates, test.hidden).items()
        }
        status |= flag(~jnp.isfinite(nll), Status.NON_FINITE_FIT)
        return cls(nll, nll - test.true_nll, mse, status)

    def with_panel(self, estimates: Hidden, panel: Panel, history: History) -> "Metrics":
        """The same with `person_mse`, from estimates [P, ...] of the parameters of `test.panel`."""
        answered = jnp.isin(panel.people, jnp.where(history.mask, history.person, -1))
        errors = _squared_errors(estimates, panel.hidden)
        return self.replace(
            person_mse={name: each.mean(where=answered) for name, each in errors.items()}
        )


def _squared_errors(estimates: Hidden, truth: Hidden) -> Hidden:
    """Each person's squared error in each parameter, averaged over its entries."""
    return {
        name: jax.vmap(jnp.mean)((estimate - truth.get(name, jnp.nan)) ** 2)
        for name, estimate in estimates.items()
    }


class Evaluator(struct.PyTreeNode):
    """Learns from a history, whichever method collected it, and scores what it learnt.

    Subclass it and write `__call__`, and `curve` too if each fit can start from the last. A plain
    function `evaluator(key, history, test)` will also do.

    >>> class Coin(iidlp.Evaluator):
    ...     def __call__(self, key, history, test):
    ...         return iidlp.Metrics.of(jnp.log(2.0), {}, test, status=0)
    """

    def __call__(self, key: Key, history: History, test: HeldOut) -> Metrics:
        """Fits a model to `history` and scores it on `test`."""
        raise NotImplementedError(f"{type(self).__name__} must define __call__(key, history, test)")

    def curve(self, keys: Key, history: History, sizes: Array, test: HeldOut) -> Metrics:
        """The metrics [T] of the history as it stood after each of `sizes` [T] rows."""

        def at(now: tuple[Key, Array]) -> Metrics:
            key, size = now
            return self(key, history.prefix(size), test)

        return jax.lax.map(at, (keys, sizes))


type EvaluatorFunction = Callable[[Key, History, HeldOut], Metrics]


class _PlainEvaluator(Evaluator):
    function: EvaluatorFunction

    def __call__(self, key: Key, history: History, test: HeldOut) -> Metrics:
        return self.function(key, history, test)


def as_evaluator(evaluator: EvaluatorFunction) -> Evaluator:
    """`evaluator` itself, or a plain function with the defaults of an `Evaluator`."""
    return (
        evaluator
        if isinstance(evaluator, Evaluator)
        else _PlainEvaluator(trees.as_pytree(evaluator))
    )


class BayesEvaluator(Evaluator):
    """Fits a Bayesian learner, and scores its predictions averaged over draws.

    The truth that a credible interval should hold includes a test person's random effect only for
    the parameters on which the model has one.

    Attributes:
        model: The model to fit.
        learner: How to fit it.
        interval_people: For how many test people to measure the intervals' coverage and width.

    >>> evaluator = iidlp.BayesEvaluator(iidlp.Model(individual=["risk_aversion"]))
    """

    model: Model = Model()
    learner: Learner = Bayes()
    interval_people: int = static(500)

    def __call__(self, key: Key, history: History, test: HeldOut) -> Metrics:
        """The metrics of one fit."""
        return trees.take(self.curve(key[None], history, history.size[None], test), 0)

    def curve(self, keys: Key, history: History, sizes: Array, test: HeldOut) -> Metrics:
        """The metrics [T] after each of `sizes` rows, with each fit starting from the last."""

        def step(fit: Fit, now: tuple[Key, Array]) -> tuple[Fit, Metrics]:
            key, size = now
            so_far = history.prefix(size)
            fit, info = self._update(key, Target.of(self.model, so_far), fit)
            draws = draw_hidden(key, self.model, fit.posterior, test.contexts, _DRAWS)
            metrics = self.score(draws, test, info.status)
            if test.problem is not None and test.problem.earnings is not None:
                metrics = metrics.replace(earnings=test.problem.earned(so_far))
            if (panel := test.panel) is not None:
                own = draw_people(
                    key,
                    self.model,
                    fit.posterior,
                    panel.contexts,
                    panel.people,
                    so_far,
                    _PANEL_DRAWS,
                )
                metrics = metrics.with_panel(self._centres(own), panel, so_far)
            return fit, metrics.replace(reliable=info.reliable)

        start = self.learner.init(
            jax.random.fold_in(keys[0], 2**20), Target.of(self.model, history)
        )
        return jax.lax.scan(step, start, (keys, sizes))[1]

    def score(self, draws: Draws, test: HeldOut, status: Array) -> Metrics:
        """The metrics of draws [S, M, ...] of the test people's hidden parameters."""
        logs = each_answer(self.model.behaviour, draws, test.designs, test.answers)
        nll = -jax.vmap(log_mean)(logs).mean()
        coverage, width, few = {}, {}, slice(self.interval_people)
        for name, values in draws.items():
            _, lower, upper = summarise(values[:, few], _LEVEL)
            known = test.hidden if name in self.model.individual else test.hidden | test.noise_free
            truth = known.get(name)
            held = jnp.nan if truth is None else (lower <= truth[few]) & (truth[few] <= upper)
            coverage[name], width[name] = jnp.mean(held), jnp.mean(upper - lower)
        metrics = Metrics.of(nll, self._centres(draws), test, status)
        regret = None if test.problem is None else test.problem.regret(draws, test.hidden).mean()
        return metrics.replace(coverage=coverage, width=width, regret=regret)

    def _update(self, key: Key, target: Target, fit: Fit) -> tuple[Fit, FitInfo]:
        """The learner's update. Chains that fail their diagnostics go on, as this is reported."""
        shapes = jax.eval_shape(_update_once, self.learner, key, target, fit)[1]
        if shapes.sampling is None:
            return _update_once(self.learner, key, target, fit)

        def again(now: tuple[Array, Fit, FitInfo]) -> tuple[Array, Fit, FitInfo]:
            own = jax.lax.select(now[0] == 0, key, jax.random.fold_in(key, now[0]))
            return now[0] + 1, *_update_once(self.learner, own, target, now[1])

        first = jnp.int32(0), fit, jax.tree.map(jnp.zeros_like, shapes)
        return jax.lax.while_loop(
            lambda now: ~now[2].sampling.reliable & (now[0] < _MOST_UPDATES), again, first
        )[1:]

    def _centres(self, draws: Draws) -> Hidden:
        return {
            name: _centre(draws[name], one.constraint)
            for name, one in self.model.behaviour.declared
        }


@compiling.jit
def _update_once(learner: Learner, key: Key, target: Target, fit: Fit) -> tuple[Fit, FitInfo]:
    """As a program of its own it is traced once, for its shapes and its loop together."""
    return learner.update(key, target, fit)


def _centre(draws: Array, constraint: Constraint) -> Array:
    """The mean, or for a parameter of one sign the geometric mean, which a long tail spares."""
    if constraint.support in (positive.support, negative.support):
        return jnp.sign(draws.mean(0)) * jnp.exp(jnp.log(abs(draws)).mean(0))
    return draws.mean(0)
