"""Bounds on the information that a whole policy gathers."""

import functools
import math
import warnings
from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from iidlp.base import blocks, compiling, trees
from iidlp.base.status import Status, StatusError, raise_for_status
from iidlp.base.types import Array, Design, Hidden, Key
from iidlp.design.base import Policy
from iidlp.design.method import Method
from iidlp.design.search.space import Space
from iidlp.inference.posteriors import Posterior
from iidlp.information import cohort, estimate
from iidlp.information.estimate import Bounds, Estimate
from iidlp.models import answers
from iidlp.models.history import History
from iidlp.population.model import Model
from iidlp.simulation import contrasts, experiment, truths
from iidlp.simulation.contrasts import Contrast
from iidlp.simulation.world import Simulated, TruthPrior, World


class Rollouts(NamedTuple):
    """R simulated experiments, and each one's terms of the bounds up to each period."""

    lower: Array  # [R, T]
    upper: Array  # [R, T]
    truth: Hidden  # [R, T, N, ...], of each period's respondents
    history: History  # [R, ...]
    status: Array  # [R], the bits of any faults
    unreliable: Array  # [R, T], true where the method's fit failed its diagnostics


class PolicyScore(struct.PyTreeNode):
    """What `score_policy` returns. It unpacks as `lower, upper`.

    Attributes:
        lower: The lower bound on the total information up to each period, an `Estimate` [T].
        upper: The upper bound.
        rollouts: Each rollout's terms `lower` and `upper` [R, T], its `truth`, `history` and
            `status`, and the periods in which its fit was `unreliable`.

    >>> sure = iidlp.posted_price.fix(sharpness=1000.0)
    >>> model = iidlp.Model(sure, prior={"valuation": distrax.Uniform(0.0, 10.0)})
    >>> def score(price):
    ...     given = jax.random.key(0), model, iidlp.get_method("Random")
    ...     return iidlp.score_policy(*given, candidates=[price], periods=1, adaptive=False)
    >>> round(float(score(5.0).minus(score(20.0)).value[0]), 1)  # Everyone refuses 20.
    0.7
    """

    lower: Estimate
    upper: Estimate
    rollouts: Rollouts

    def __iter__(self) -> Iterator[Estimate]:
        return iter((self.lower, self.upper))

    def __getitem__(self, index: int) -> Estimate:
        return (self.lower, self.upper)[index]

    def minus(self, other: "PolicyScore") -> Estimate:
        """The paired difference [T] of the lower bounds, from a score that had the same key."""
        truths = self.rollouts.truth, other.rollouts.truth
        same = jax.tree.map(np.array_equal, *truths) if trees.is_known(truths) else {}
        if not all(jax.tree.leaves(same)):
            raise ValueError("only scores with the same key, prior, people and rollouts are paired")
        differences = self.rollouts.lower - other.rollouts.lower
        return estimate.average(differences.T, self.lower.saturated | other.lower.saturated)


def score_policy(
    key: Key,
    model: Model,
    method: Method | Policy,
    prior: TruthPrior | Posterior | None = None,
    contexts: Array | None = None,
    candidates: Design | None = None,
    *,
    periods: int | None = None,
    space: Space | None = None,
    people: Array | None = None,
    rollouts: int = 100,
    contrastive: int = 1000,
    questions: int = 1,
    adaptive: bool = True,
) -> PolicyScore:
    """Bounds on the total expected information gain of running `method` for 1 to T periods.

    Each rollout draws a truth from `prior`, runs the method against it, and compares the history's
    likelihood under that truth with its likelihood under L others, the contrasts.

    Under a model's own prior, if that has up to 24 latents and no contexts or random effects, the
    contrasts come from a proposal that is fitted to each history. The bounds are then the adaptive
    contrastive estimate and variational nested Monte Carlo (Foster et al., 2020). Otherwise they
    come from the prior, which gives sPCE and sNMC (Foster et al., 2021). sPCE cannot exceed
    log(L + 1): look at `saturated`.

    Both are differentiable in the candidates and in a policy's own parameters: through the answers
    if those are continuous and not censored, and by the score function otherwise. Which candidate
    is picked is held fixed.

    Args:
        key: Seeds everything.
        model: The model that the method fits. People answer by its behaviour.
        method: A `Method`, or a `Policy` that runs without a learner.
        prior: What truths are drawn from: by default the model's own prior. Otherwise a posterior
            with fresh draws, or `prior(key, contexts)`, which draws one truth and returns those
            people's hidden parameters.
        contexts: Who arrives [T, N, F], or None for a model without context.
        candidates: What can be asked in each period [T, D, ...].
        periods: T, in place of `contexts`. One person then answers throughout, and `candidates`
            [D, ...] are on offer in every period.
        space: Without candidates, the designs that may be shown. See `Method.within`.
        people: The respondents' numbers [T, N], if they return. Each keeps the parameters of their
            first period.
        rollouts: How many experiments to average.
        contrastive: L.
        questions: Q, the questions per person.
        adaptive: Whether to fit the proposals where that can be done.

    Returns:
        The bounds and the rollouts. Policies that are scored with one key meet the same truths
        and noise. A period with a fault gathers nothing, and gives a warning.

    Raises:
        StatusError: If every rollout had a fault.

    >>> sure = iidlp.posted_price.fix(sharpness=1000.0)
    >>> model = iidlp.Model(sure, prior={"valuation": distrax.Uniform(0.0, 10.0)})
    >>> lower, upper = iidlp.score_policy(
    ...     jax.random.key(0), model, iidlp.get_method("Random"), candidates=[5.0], periods=1
    ... )
    >>> round(float(lower.value[0]), 1)  # One answer tells which half holds the valuation.
    0.7
    """
    if min(rollouts, contrastive) < 1:
        raise ValueError(f"rollouts and contrastive must be positive: {rollouts}, {contrastive}")
    world = truths.stated(model, periods, contexts, trees.as_arrays(candidates), space, people)
    world, method = truths.with_prior(world, model, prior), Method.of(method)
    score = _score(key, model, method, world, rollouts, contrastive, questions, adaptive)
    if trees.is_known(status := score.rollouts.status) and (faulty := np.count_nonzero(status)):
        if faulty == rollouts:
            raise_for_status(status)
        faults = StatusError(Status(int(np.bitwise_or.reduce(status))))
        warnings.warn(f"in {faulty} of {rollouts} rollouts, {faults}", RuntimeWarning, stacklevel=2)
    return score


@functools.partial(compiling.jit, static_argnames=("contrastive", "adaptive"))
def history_bounds(
    key: Key, world: World, history: History, contrastive: int, adaptive: bool = True
) -> Bounds:
    """One experiment's terms of the two bounds [T], against other truths from the world's prior."""
    found = contrasts.contrast(key, world, history, contrastive, adaptive)
    return _bounds(trees.take(found, None), contrastive, by_score=False)[0]


@functools.partial(
    compiling.jit, static_argnames=("rollouts", "contrastive", "questions", "adaptive")
)
def _score(
    key: Key,
    model: Model,
    method: Method,
    unpeopled: World,
    rollouts: int,
    contrastive: int,
    questions: int,
    adaptive: bool,
) -> PolicyScore:
    def rollout(key: Key) -> tuple[Contrast, tuple[Hidden, History, Array, Array]]:
        world_key, method_key, rival_key = jax.random.split(key, 3)
        world = truths.peopled(world_key, unpeopled)
        assert isinstance(world.respondents, Simulated)
        run = experiment.run_experiment(method_key, model, method, world, questions=questions)
        unreliable = experiment.unmixed(run.diagnostics, None)
        found = contrasts.contrast(rival_key, world, run.history, contrastive, adaptive)
        return found, (world.respondents.hidden, run.history, run.status, unreliable)

    found, facts = blocks.map_loops(rollout, trees.numbered_keys(key, rollouts))
    smooth = answers.is_smooth(answers.probe(model.behaviour, unpeopled.example_design))
    bounds, terms = _bounds(found, contrastive, by_score=not smooth)
    return PolicyScore(*bounds, Rollouts(*terms, *facts))


def _bounds(found: Contrast, count: int, by_score: bool) -> tuple[Bounds, tuple[Array, Array]]:
    """The bounds [T] and their terms [R, T], with the score function's gradient if `by_score`."""
    total = jnp.logaddexp(found.own + found.weight, found.marginal + math.log(count))
    terms = found.own - total + math.log(count + 1), found.own - found.marginal
    saturated = jnp.exp(found.own + found.weight - total).mean(0) > estimate.SATURATION
    score = by_score * (found.own - jax.lax.stop_gradient(found.own)).T
    means = (estimate.average(cohort.with_score(term.T, score), saturated) for term in terms)
    return Bounds(*means), terms
