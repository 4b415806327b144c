"""The learner for many answers: the posterior's mode and its curvature, in a few passes."""

import math
from collections.abc import Iterator

import jax
import jax.numpy as jnp
import numpy as np

from iidlp.base import compiling, trees
from iidlp.base.trees import static
from iidlp.base.types import Array, Key, Scalar
from iidlp.inference.base import Fit, FitInfo, Learner
from iidlp.inference.newton import corrections, maximum, normal
from iidlp.inference.newton.likelihood import Likelihood
from iidlp.inference.newton.objective import NEAR_ZERO, Objective
from iidlp.inference.newton.search import Orders, Search, climb, resume
from iidlp.inference.newton.windows import People, Sizes
from iidlp.inference.target import Target
from iidlp.models.history import History, check_history
from iidlp.population.model import Model
from iidlp.population.pilot import Pilot

_START_SCALE = 0.3  # The search starts at random, since zero is a saddle point of a network.
_BUDGETS = 64, 1024  # the most points over `Newton.points`: in one update, and when refined


class NewtonFit(Fit):
    """The state of `Newton`.

    Attributes:
        mode: [W], where the search ended.
        likelihood: The results of maximum likelihood. None with a prior, and under `jit`.
    """

    mode: Array
    likelihood: Likelihood | None = None


class Newton(Learner[NewtonFit]):
    """Laplace's method on the model's prior, or maximum likelihood, with effects integrated out.

    Each damped Newton step (Levenberg, 1944) is one pass over the answers, so time and memory are
    in proportion to them. Each person's random effects are integrated by adaptive quasi-Monte
    Carlo, with more points until the measured error is small. The normal posterior is accurate when
    there are many people for each weight; with few, use `Bayes`. It gives stored draws, or an
    `Individuals`. docs/likelihood.md has the method.

    Attributes:
        draws: How many draws to store.
        points: The fewest points per person and random effect at which the effects are integrated.
            The limit on the average person's points is in proportion to it.
        max_steps: The most steps. `FitInfo.converged` says whether they sufficed to reach the mode
            with accurate integrals.
        prior_weight: The power of the prior. Up to 0.001 it counts as zero, which gives maximum
            likelihood with Wald's intervals, and a `Likelihood` as the fit's `likelihood`.
        pilot: An earlier fit to take as the prior, in place of the model's.
        layout: How answers are arranged by person. `iidlp.fit` sets it to suit the history.

    >>> model = iidlp.Model(iidlp.multinomial_logit(constant=iidlp.real))
    >>> history = iidlp.make_history(None, [[[0.0], [1.0]]] * 40, [0, 0, 0, 1] * 10)
    >>> key = jax.random.key(0)
    >>> fit, _ = iidlp.fit(key, model, iidlp.Newton(prior_weight=0), history)
    >>> draws = iidlp.draw_hidden(key, model, fit.posterior, count=1000)["constant"]
    >>> round(float(draws.mean()), 2), round(float(draws.std()), 2)
    (-1.1, 0.37)
    """

    draws: int = static(1000)
    points: int = static(16)
    max_steps: int = static(100)
    prior_weight: Scalar = 1.0
    pilot: Pilot | None = None
    layout: Sizes | None = static(None)

    def __post_init__(self) -> None:
        trees.require_counts(self, "draws", "points", "max_steps")
        if isinstance(self.prior_weight, int | float):
            trees.require_scales(self, "prior_weight")

    def sized_for(self, model: Model, history: History) -> "Newton":
        """The same learner, for this history alone."""
        return self.replace(layout=Sizes.of(history))

    def init(self, key: Key, target: Target) -> NewtonFit:
        """Draws from a normal like the prior, to first order around a random starting point."""
        start_key, key = jax.random.split(key)
        objective = self._objective(key, target)
        start = _START_SCALE * jax.random.normal(start_key, (objective.population.size,))
        draws = normal.draw(key, objective, start, start, jnp.eye(len(start)), self.draws)
        return NewtonFit(draws.posterior, start)

    def update(self, key: Key, target: Target, fit: NewtonFit) -> tuple[NewtonFit, FitInfo]:
        """Climbs from the last mode to the target's."""
        key, draw_key = jax.random.split(key)
        objective = self._objective(key, target)
        search = Search.start(objective.unknown(fit.mode))
        search, info = climb(objective, search, self._orders(objective, _BUDGETS[0]))
        return self._fit(draw_key, objective, search), info

    def refinements(
        self, key: Key, model: Model, history: History, start: NewtonFit | None = None
    ) -> Iterator[tuple[NewtonFit, FitInfo]]:
        """A search that goes on with more points if its integrals need them.

        Its programs are compiled apart, so that one serves every budget and every profile.
        """
        mode = None if start is None else start.mode
        objective, search, status, key = _prepare(key, model, self, history, mode)
        cause = np.asarray(status)
        for budget in _BUDGETS:
            orders = self._orders(objective, budget)
            search, info = resume(objective, search, orders._replace(steps=0) if cause else orders)
            info = info.replace(status=cause or info.status)
            if info.status or float(objective.prior_weight):
                centred = (
                    corrections.recentred(objective, search, orders) if info.converged else search
                )
                fit = self._fit(key, objective, centred)
            else:
                posterior, likelihood = maximum.summarise(
                    key, objective, search, orders, history, self.draws
                )
                fit = NewtonFit(posterior, search.trial, likelihood)
                if not all(limit.side for limit in likelihood.limits):
                    yield fit, info.replace(converged=np.False_)
                    return
            yield fit, info
            if info.status or info.converged or search.steps >= self.max_steps:
                return

    def _objective(self, key: Key, target: Target) -> Objective:
        population = target.under(self.pilot).population
        sizes = self.layout or Sizes.for_any(target.history)
        weight, count = trees.as_float(self.prior_weight), len(population.effects.outputs)
        shape = 2, sizes.layout.people if count else 0, 2, count + 1
        return Objective(
            behaviour=target.model.behaviour,
            population=population,
            people=People.of(target.history, sizes),
            prior_weight=jnp.where(weight > NEAR_ZERO, weight, 0),
            bits=jax.random.bits(key, (math.prod(shape),), jnp.uint32).reshape(shape),
            sizes=sizes,
            batch=sizes.batch(count, self.points),
        )

    def _orders(self, objective: Objective, budget: int) -> Orders:
        population = objective.population
        batches = self.points * max(len(population.effects.outputs), 4) / objective.batch / 2
        least = self.points * len(population.effects.outputs) / objective.batch / 2
        free = np.ones(population.size, bool)
        return Orders(self.max_steps, max(least, 1.0), max(budget * batches, 1.0), free)

    def _fit(self, key: Key, objective: Objective, search: Search) -> NewtonFit:
        origin = search.best.position
        draws = normal.draw(key, objective, origin, search.trial, search.root, self.draws)
        return NewtonFit(draws.posterior, search.trial)


@compiling.jit
def _prepare(
    key: Key, model: Model, learner: Newton, history: History, mode: Array | None
) -> tuple[Objective, Search, Array, Key]:
    """All that a search needs, and the `Status` of the history's rows."""
    target, keys = Target.of(model, history), jax.random.split(key, 3)
    objective = learner._objective(keys[1], target)
    if mode is None:
        mode = _START_SCALE * jax.random.normal(keys[0], (objective.population.size,))
    search = Search.start(objective.unknown(mode))
    return objective, search, check_history(model.behaviour, history), keys[2]
