"""Training a policy, and optimising all of an experiment's designs in advance."""

import dataclasses
import functools
import warnings
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from iidlp.base import compiling, trees
from iidlp.base.streams import Stream
from iidlp.base.types import Array, Design, Key, Scalar
from iidlp.design.search.space import Space
from iidlp.design.trained import network
from iidlp.design.trained.policy import TrainedPolicy
from iidlp.inference.posteriors import Posterior
from iidlp.information.estimate import SATURATION, Estimate, average
from iidlp.population.model import Model
from iidlp.simulation.training.optimiser import Ascent
from iidlp.simulation.training.problem import Arrivals, Problem
from iidlp.simulation.world import TruthPrior

_CONTRASTS = {False: 512, True: 128}  # by whether they are near the truth
_WARMING, _COOLING = 50, 0.7  # the steps in which the rate rises, and the share in which it falls
_PLAN_RATE = 3.0  # how much faster a plan without a network moves
_VALIDATION = 32  # batches of experiments, on which restarts are compared
_BLOCK = 100  # steps between checks of their gradients
_STARVED = 0.9  # the truth's mean weight among the contrasts, from which few give a gradient


@dataclasses.dataclass(frozen=True)
class PolicyTraining:
    """The effort and the settings of `train_policy` and `optimise_fixed_design`.

    Attributes:
        steps: Gradient steps. Ten times as many usually give a better policy.
        rollouts: B, the simulated experiments in each step.
        contrastive: L, the draws that each history is compared under, with its truth. By default
            there are 512 from the prior, or 128 near the truth.
        near_truth: Whether to draw contrasts near the truth where that can be done: for answers
            that cannot be listed, under a model's own prior with up to 24 latents and no contexts
            or random effects. That lifts the ceiling of log L nats.
        rate: The highest learning rate. It falls to zero over the last 70% of the steps.
        width: The units in each of the network's layers.
        clipping: How long one experiment's gradient in a period's designs may be, as a multiple of
            the mean. The limit rises as the rate falls. With infinity, and for a fixed design,
            there is none.

    >>> longer = iidlp.PolicyTraining(steps=20_000)
    """

    steps: int = 2000
    rollouts: int = 64
    contrastive: int | None = None
    near_truth: bool = True
    rate: float = 0.003
    width: int = 64
    clipping: float = 1.0

    def __post_init__(self) -> None:
        trees.require_counts(self, "steps", "rollouts", "width")
        trees.require_scales(self, "rate")
        if self.contrastive is not None:
            trees.require_counts(self, "contrastive")
        if self.contrastive == 1:
            raise ValueError("PolicyTraining.contrastive counts the truth, so it must be above 1")
        if not self.clipping > 0:
            raise ValueError(f"PolicyTraining.clipping must be positive, not {self.clipping!r}")


class Trained(NamedTuple):
    """What `train_policy` and `optimise_fixed_design` return.

    Attributes:
        policy: The best restart's.
        information: Its objective in nats, as an `Estimate` from experiments that no step saw. It
            is `saturated` if more contrasts would show more. Report `score_policy`'s instead.
        curves: The objective at each step [restarts, steps].
        designs: A fixed design's [T, N, Q, ...], and None for a policy that adapts.

    >>> def disagreement(trained: iidlp.Trained):  # between the restarts, in their last steps
    ...     return trained.curves[:, -100:].mean(1).std()
    """

    policy: TrainedPolicy
    information: Estimate
    curves: np.ndarray
    designs: Design | None = None


def train_policy(
    key: Key,
    model: Model,
    space: Space,
    training: PolicyTraining = PolicyTraining(),
    *,
    periods: int | None = None,
    contexts: Array | Arrivals | None = None,
    people: Array | None = None,
    questions: int = 1,
    prior: TruthPrior | Posterior | None = None,
    restarts: int = 1,
) -> Trained:
    """Trains a network that maps the history and a person's context to their next designs.

    As in Deep Adaptive Design (Foster et al., 2021), it climbs the gradient of a contrastive
    estimate of the total expected information gain of simulated experiments. Gradients pass through
    continuous answers, and take the score function for what is discrete or censored in them.

    The likelihood must be differentiable in the design. Whole numbers are rounded from real ones,
    whose gradient they take. It runs from Python, and not under `jit` or `vmap`.

    Args:
        key: Seeds everything.
        model: People answer by its behaviour.
        space: The designs that may be shown. It may have no categorical attribute.
        training: The effort and the settings.
        periods: T, for one participant without a context who answers throughout.
        contexts: In its place, who arrives [T, N, F], where F may be zero. Or `contexts(key)`
            draws them, for a policy that is to serve whoever comes.
        people: The respondents' numbers [T, N], if they return. The network then also reads each
            one's own answers apart.
        questions: Q, the questions for each person in a period.
        prior: What truths are drawn from, as for `score_policy`. By default the model's own.
        restarts: How many networks to train, of which the best is kept.

    Returns:
        The `policy`, its `information` and the `curves` of its training.

    Raises:
        ValueError: If the space cannot be used, or the gradient is zero or seldom finite.

    >>> prior = {"valuation": distrax.Uniform(5.0, 35.0)}
    >>> model = iidlp.Model(iidlp.posted_price.fix(sharpness=1.0), prior=prior)
    >>> key, brief = jax.random.key(0), iidlp.PolicyTraining(steps=200, contrastive=64)
    >>> policy = iidlp.train_policy(key, model, iidlp.Space(0.0, 40.0), brief, periods=4).policy
    >>> state = iidlp.init(key, model, policy, iidlp.empty_history(model, design=0.0))
    >>> state, first, _ = iidlp.propose(key, state)
    >>> _, second, _ = iidlp.propose(key, iidlp.observe(state, first, [1]))
    >>> bool(second.design[0] > first.design[0])  # Someone who buys is offered a higher price.
    True
    """
    arrival_key, key = jax.random.split(key)
    problem = Problem.of(arrival_key, model, space, periods, contexts, people, questions, prior)
    return _train(key, problem, training, restarts, adapts=True)


def optimise_fixed_design(
    key: Key,
    model: Model,
    space: Space,
    training: PolicyTraining = PolicyTraining(),
    *,
    periods: int | None = None,
    contexts: Array | Arrivals | None = None,
    people: Array | None = None,
    questions: int = 1,
    prior: TruthPrior | Posterior | None = None,
    restarts: int = 4,
) -> Trained:
    """Optimises all of an experiment's designs jointly, before any answer: a static design.

    It is `train_policy` without the network, and so is the gradient method of Foster et al. (2020).

    Args:
        key: Seeds everything.
        model: People answer by its behaviour.
        space: The designs that may be shown. It may have no categorical attribute.
        training: The effort and the settings.
        periods: T, for one participant without a context who answers throughout.
        contexts: In its place, who arrives [T, N, F], and the designs then suit each of them. Or
            `contexts(key)` draws them, and the designs suit whoever comes.
        people: The respondents' numbers [T, N], if they return.
        questions: Q, the questions for each person in a period.
        prior: What truths are drawn from, as for `score_policy`. By default the model's own.
        restarts: From how many random designs to start. The best result is kept.

    Returns:
        The `designs` [T, N, Q, ...], a `policy` that shows them in turn, their `information` and
        the `curves` of all restarts.

    >>> @iidlp.behaviour(slope=iidlp.real, level=iidlp.real)
    ... def reading(place, *, slope, level):
    ...     return distrax.Normal(level + slope * place, 0.001)
    >>> prior = dict.fromkeys(reading.parameters, distrax.Normal(0.0, 1.0))
    >>> model = iidlp.Model(reading, prior=prior)
    >>> key, brief = jax.random.key(0), iidlp.PolicyTraining(steps=200, rate=0.05)
    >>> fixed = iidlp.optimise_fixed_design(key, model, iidlp.Space(-1.0, 1.0), brief, periods=2)
    >>> fixed.designs.ravel().sort().round(1).tolist()  # A line is best measured at its ends.
    [-1.0, 1.0]
    """
    arrival_key, key = jax.random.split(key)
    problem = Problem.of(arrival_key, model, space, periods, contexts, people, questions, prior)
    trained = _train(key, problem, training, restarts, adapts=False)
    return trained._replace(designs=_planned(trained.policy, problem.world.example_design))


class _Report(NamedTuple):
    """Of one step, or of several."""

    information: Array
    share: Array  # the truth's mean weight among the contrasts
    steepness: Array  # the sum of the sizes of the gradient's entries


def _train(
    key: Key, problem: Problem, training: PolicyTraining, restarts: int, *, adapts: bool
) -> Trained:
    if not isinstance(training, PolicyTraining):
        raise ValueError(f"training must be a PolicyTraining, not {training!r}")
    if not isinstance(restarts, int | np.integer) or restarts < 1:
        raise ValueError(f"restarts must be a positive integer, not {restarts!r}")
    units_key, validation_key, key = jax.random.split(key, 3)
    policy = problem.untrained(units_key, training.width if adapts else 0)
    near = training.near_truth and problem.allows_near_truth
    sizes = training.rollouts, training.contrastive or _CONTRASTS[near], near
    numbers = np.arange(training.steps)
    shares = np.minimum((numbers + 1) / _WARMING, 1)
    shares *= (cooled := np.minimum((1 - numbers / training.steps) / _COOLING, 1))
    rates = training.rate * shares * (1 if adapts else _PLAN_RATE)
    limits = (training.clipping if adapts else np.inf) / cooled

    def run(key: Key, now: Ascent, rates: np.ndarray, limits: np.ndarray) -> tuple[Ascent, _Report]:
        blocks = []
        for first in range(0, len(rates), _BLOCK):
            reports = []
            for number in range(first, min(first + _BLOCK, len(rates))):
                settings = number, float(rates[number]), float(limits[number])
                now, report = _step(key, problem, policy, now, *settings, *sizes)
                reports.append(report)
            blocks.append(np.transpose(jax.device_get(reports)))
            if rates.any():  # Gradients may rightly vanish later, once designs reach their bounds.
                _require_gradients(_Report(*np.hstack(blocks)).steepness)
        return now, _Report(*np.hstack(blocks))

    curves, found = [], []
    for restart in range(restarts):
        start_key, step_key = jax.random.split(jax.random.fold_in(key, restart))
        now, course = run(step_key, _start(start_key, policy.sizes), rates, limits)
        # Every restart is judged on the same experiments, at a rate of zero.
        _, validation = run(validation_key, now, np.zeros(_VALIDATION), np.ones(_VALIDATION))
        curves.append(course.information)
        found.append((now.layers, validation))
    layers, best = max(found, key=lambda one: np.nanmean(one[1].information))
    if (share := np.nanmean(best.share)) > _STARVED:
        warnings.warn(
            f"nearly every simulated history rules out all {sizes[1] - 1} contrasts, so few gave "
            "a gradient: raise PolicyTraining.contrastive, or train for fewer answers",
            RuntimeWarning,
            stacklevel=3,
        )
    finite = jnp.asarray(best.information[np.isfinite(np.asarray(best.information))])
    information = average(finite, jnp.asarray(share > SATURATION))
    return Trained(policy.replace(layers=layers), information, np.stack(curves))


def _require_gradients(steepness: Array) -> None:
    if np.isfinite(np.asarray(steepness)).mean() < 0.5:
        raise ValueError(
            "most gradients are not finite: the likelihood and its derivatives must be finite for "
            "every design of the space and every draw from the prior"
        )
    if not np.any(steepness):
        raise ValueError(
            "the gradient is zero: the likelihood must be a smooth function of the design, and "
            "some contrasts must fit each history"
        )


@functools.partial(compiling.jit, static_argnames="sizes")
def _start(key: Key, sizes: network.Sizes) -> Ascent:
    return Ascent.at(network.initial(Stream.of(key), sizes))


@functools.partial(compiling.jit, static_argnames=("rollouts", "contrastive", "near_truth"))
def _step(
    key: Key,
    problem: Problem,
    policy: TrainedPolicy,
    now: Ascent,
    number: int,
    rate: Scalar,
    clipping: Scalar,
    rollouts: int,
    contrastive: int,
    near_truth: bool,
) -> tuple[Ascent, _Report]:
    def mean(layers: network.Layers) -> tuple[Array, Array]:
        given = jax.random.fold_in(key, number), policy.replace(layers=layers)
        terms = problem.terms(*given, rollouts, contrastive, near_truth, clipping)
        return terms.information.mean(), terms.share.mean()

    (information, share), slopes = jax.value_and_grad(mean, has_aux=True)(now.layers)
    steepness = sum(abs(one).sum() for one in slopes.values())
    return now.step(slopes, rate), _Report(information, share, jnp.asarray(steepness))


@compiling.jit
def _planned(policy: TrainedPolicy, like: Design) -> Design:
    """A fixed design's [T, N, Q, ...]."""
    sizes = policy.sizes
    plan = policy.layers["plan"].reshape(sizes.periods, sizes.cohort, sizes.questions, -1)
    designs = policy.designs(plan.transpose(2, 3, 1, 0), like)
    return jax.tree.map(lambda leaf: jnp.moveaxis(leaf, -1, 0), designs)
