"""One respondent's posterior in about a millisecond, for choosing their next question.

Their prior is the normal distribution that has the mean and covariance of a new respondent's
outputs, which holds the uncertainty about the population too. Fisher scoring finds the mode, and
two rounds of importance sampling correct the normal approximation there. A quarter of the draws
come from the prior, which bounds every weight (Hesterberg, 1995), and finds a second mode.

Reports use `draw_people`, which keeps the population's own posterior but costs far more.
"""

import functools
import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import linalg, special

from iidlp.base import blocks, compiling, trees
from iidlp.base.types import Array, Design, Key, Tree
from iidlp.inference.posteriors import Posterior, systematic
from iidlp.models import answers as answer_kinds
from iidlp.models.behaviour import Behaviour
from iidlp.models.likelihood import log_mean, under_each_draw
from iidlp.population.model import Model
from iidlp.population.scaling import Scaling

_POPULATIONS = 512  # draws, whose moments are the prior's
_DRAWS, _KEPT = 512, 256  # in each round, and after resampling
_DEFENSIVE = 0.25  # the share of the draws that come from the prior
_STEPS = 12  # of Fisher scoring
_ROUNDS = 2
_TRUST = 8  # effective draws per output, at which their moments count as much as the proposal's
_LEAST_VARIANCE = 1e-6  # of an output, relative to the largest


class Normal(NamedTuple):
    """A normal distribution over P numbers."""

    mean: Array  # [P]
    root: Array  # [P, P]; the covariance is root @ root.T

    def at(self, scores: Array) -> Array:
        """The numbers [P, S] whose standard normal `scores` are these."""
        return self.mean[:, None] + self.root @ scores


class OwnAnswers(NamedTuple):
    """One person's answers, in a buffer of R rows."""

    designs: Design  # [R, ...]
    answers: Array  # [R], each an option's place, or -1 in a row that holds none


class OwnPosterior(NamedTuple):
    """What is known of one person."""

    outputs: Array  # [P, S], equally weighted draws
    normal: Normal  # over the outputs
    log_evidence: Array  # [], the log-probability of their answers for someone new


@compiling.jit
def new_person(model: Model, posterior: Posterior, context: Array) -> Normal:
    """The prior of the outputs of someone with this `context` [F]."""

    def one(index: Array) -> tuple[Array, Array]:
        draw = posterior.population_draw(model, jax.random.key(0), index)
        outputs = draw.outputs(context[None])[:, 0]
        if draw.effects is None:
            return outputs, jnp.zeros((len(outputs), 0))
        root = draw.effects.root
        return outputs, jnp.zeros((len(outputs), len(root))).at[draw.effects.outputs, :].set(root)

    outputs, roots = jax.vmap(one)(posterior.indices(_POPULATIONS))
    offsets = outputs - (mean := outputs.mean(0))
    covariance = (offsets.T @ offsets + jnp.einsum("spe,sqe->pq", roots, roots)) / len(outputs)
    floor = _LEAST_VARIANCE * (covariance.diagonal().max() + _LEAST_VARIANCE)
    return Normal(mean, jnp.linalg.cholesky(covariance + floor * jnp.eye(len(mean))))


@compiling.jit
def own_posterior(
    key: Key, behaviour: Behaviour, scaling: Scaling, prior: Normal, own: OwnAnswers
) -> OwnPosterior:
    """The `prior` updated by a person's `own` answers. `scaling` makes parameters of outputs."""
    size = len(prior.mean)

    def log_chances(scores: Array) -> Array:  # [R, K]
        hidden = scaling.constrain(prior.mean + prior.root @ scores)
        one = functools.partial(behaviour, hidden)
        return jax.vmap(lambda design: answer_kinds.log_probabilities(one(design)))(own.designs)

    def log_likelihood(scores: Array) -> Array:  # [S]
        hidden = blocks.stored(scaling.constrain(prior.at(scores)))
        logs = under_each_draw(behaviour, hidden, own.designs, jnp.maximum(own.answers, 0))
        return blocks.sum_axis(jnp.where(own.answers[:, None] >= 0, logs, 0), 0)

    shift_key, offset_key = jax.random.split(key)
    noise = _lattice(shift_key, size, _ROUNDS * _DRAWS).reshape(size, _ROUNDS, _DRAWS)
    defensive = np.arange(_DRAWS) < _DEFENSIVE * _DRAWS

    def sample(proposal: Normal, noise: Array) -> tuple[Normal, Tree]:
        scores = jnp.where(defensive, noise, proposal.at(noise))
        logs = log_likelihood(scores)
        weights = jax.nn.softmax(_log_weights(logs, _log_ratio(proposal, scores)))
        return _moved(proposal, scores, weights), (proposal, scores, logs)

    start = _laplace(log_chances, own.answers, size)
    _, (proposals, scores, logs) = jax.lax.scan(sample, start, noise.swapaxes(0, 1))
    # Every draw counts as one from the mixture of all the rounds' proposals.
    scores = scores.swapaxes(0, 1).reshape(size, -1)
    ratios = jax.lax.map(lambda proposal: _log_ratio(proposal, scores), proposals)
    logs = _log_weights(logs.ravel(), functools.reduce(jnp.logaddexp, ratios) - np.log(_ROUNDS))
    weights = jax.nn.softmax(logs)
    mean, root = _moved(start, scores, weights)
    kept = systematic(weights, _KEPT, jax.random.uniform(offset_key))
    normal = Normal(prior.mean + prior.root @ mean, prior.root @ root)
    return OwnPosterior(prior.at(scores[:, kept]), normal, log_mean(logs))


def _lattice(key: Key, size: int, count: int) -> Array:
    """Standard normal points [size, count] in opposite pairs, from a shifted Richtmyer sequence."""
    primes = (n for n in itertools.count(2) if all(n % k for k in range(2, math.isqrt(n) + 1)))
    points = np.outer(np.sqrt(list(itertools.islice(primes, size))), np.arange(count // 2)) % 1
    levels = (points + jax.random.uniform(key, (size,))[:, None]) % 1
    half = special.ndtri(levels.clip(1e-6, 1 - 1e-6))
    return jnp.stack([half, -half], 2).reshape(size, count)


def _log_ratio(proposal: Normal, scores: Array) -> Array:
    """The logarithm of the proposal's density over the standard normal's, at `scores` [P, S]."""
    inverse = linalg.solve_triangular(proposal.root, jnp.eye(len(scores)), lower=True)
    standard = inverse @ (scores - proposal.mean[:, None])
    return blocks.sum_axis(scores**2 - standard**2, 0) / 2 - jnp.log(proposal.root.diagonal()).sum()


def _log_weights(log_likelihoods: Array, log_ratios: Array) -> Array:
    logs = log_likelihoods - jnp.logaddexp(np.log(_DEFENSIVE), np.log1p(-_DEFENSIVE) + log_ratios)
    return jnp.nan_to_num(logs, nan=answer_kinds.IMPOSSIBLE, neginf=answer_kinds.IMPOSSIBLE)


def _moved(normal: Normal, scores: Array, weights: Array) -> Normal:
    """`normal`, moved towards the moments of weighted `scores` as far as their number warrants."""
    scarcity, covariance = len(scores) * weights @ weights, normal.root @ normal.root.T
    offsets = scores - (centre := scores @ weights)[:, None]
    covariance += ((offsets * weights) @ offsets.T - covariance) / (1 + _TRUST * scarcity)
    return Normal(
        normal.mean + (centre - normal.mean) / (1 + scarcity), jnp.linalg.cholesky(covariance)
    )


class _Scoring(NamedTuple):
    best: Array  # [P], the scores with the highest posterior density so far
    height: Array  # [], its logarithm
    precision: Array  # [P, P], there
    step: Array  # [P], to try next


def _laplace(log_chances: Callable[[Array], Array], answers: Array, size: int) -> Normal:
    """The mode of the standardised outputs, and the inverse of the expected information there."""
    answered = answers[:, None] >= 0

    def attempt(_: Array, now: _Scoring) -> _Scoring:
        scores = now.best + now.step
        slopes, logs = jax.jacfwd(lambda at: (log_chances(at),) * 2, has_aux=True)(scores)
        chosen = answers[:, None] == jnp.arange(logs.shape[1])
        chances = jnp.where(answered, jnp.exp(logs), 0).ravel()
        slopes = jnp.where(answered[..., None], slopes, 0).reshape(-1, size)
        height = jnp.sum(logs, where=chosen) - scores @ scores / 2
        precision = jnp.eye(size) + (slopes.T * chances) @ slopes
        step = linalg.cho_solve(linalg.cho_factor(precision), chosen.ravel() @ slopes - scores)
        higher = (height > now.height) & jnp.isfinite(step).all()
        moved = _Scoring(scores, height, precision, step)
        return trees.select(higher, moved, now._replace(step=now.step / 3))

    start = _Scoring(jnp.zeros(size), jnp.array(-jnp.inf), jnp.eye(size), jnp.zeros(size))
    found = jax.lax.fori_loop(0, _STEPS, attempt, start)
    covariance = linalg.cho_solve(linalg.cho_factor(found.precision), jnp.eye(size))
    return Normal(found.best, jnp.linalg.cholesky(covariance))
