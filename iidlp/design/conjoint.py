"""Questions for a logit over attributes' levels: adaptive, random, or a fixed efficient design.

All of them take draws [P, S] of the utility of each of an option's P numbers.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.scipy import linalg

from iidlp.base import blocks, compiling
from iidlp.base.types import Array, Key
from iidlp.design.search.profiles import Found, Profiles, exchange
from iidlp.inference.one_person import Normal
from iidlp.models.behaviour import Behaviour
from iidlp.models.behaviours import logit
from iidlp.population.scaling import Scaling

_SWEEPS = 3  # over a question's options; eight gain nothing on the camera study
_PASSES = 6  # over the questions of a fixed design
_CONSTANT_WEIGHT = 0.04  # beside 0.25 for the difference between two levels
_LARGEST_LOG_ODDS = 30.0
_REACH = 6.0  # times a robust scale, which for a normal distribution makes four standard deviations
_JITTER = 1e-5


class Adapted(NamedTuple):
    """A question for one person."""

    found: Found  # whose score is the expected fall in the variance of their part-worths
    remaining: Array  # [P, S], the draws with the covariance expected after the answer


@functools.partial(compiling.jit, static_argnames="count")
def utility_draws(
    key: Key, behaviour: Behaviour, scaling: Scaling, normal: Normal, count: int
) -> Array:
    """Draws [P, count] from outputs that have exactly the mean and covariance of `normal`."""
    size = len(normal.mean)
    half = jax.random.normal(key, (size, max(count // 2, 2 * size)))
    root = jnp.linalg.cholesky(half @ half.T / half.shape[1])
    half = linalg.solve_triangular(root, half, lower=True)
    hidden = scaling.constrain(normal.at(jnp.hstack([jnp.zeros((size, 1)), half, -half])))
    typical, draws = jnp.split(jnp.stack(list(logit.utilities(behaviour, hidden).values())), [1], 1)
    # Under a vague prior a few draws of a lognormal coefficient would hold all of the variance.
    reach = _REACH * jnp.sqrt(abs(draws - typical)).mean(1, keepdims=True) ** 2
    return draws.clip(typical - reach, typical + reach)


@compiling.jit
def adaptive_question(key: Key, profiles: Profiles, draws: Array, asked: Array) -> Adapted:
    """The question whose answer is expected to take most from the variance of the part-worths.

    That is the variance between the posterior means that the answers lead to. Each attribute's
    part-worths are measured from their mean, so units and the order of levels do not matter.
    Questions `asked` [R, K, A] are not repeated.
    """
    offsets = draws - draws.mean(1, keepdims=True)
    count, weights = draws.shape[1], _weights(profiles)

    terms = jnp.vstack([offsets, jnp.ones(count)]).T / count  # [S, P + 1]

    def moves(sums: Array) -> Array:
        """[..., P]: how far an answer moves the mean, times the root of its probability.

        `sums` are those of the terms, weighted by the answer's probability under each draw.
        """
        return sums[..., :-1] / jnp.sqrt(sums[..., -1:] + _JITTER)

    def score(design: Array, place: Array, variants: Array) -> Array:
        rivals, own, share = _odds(draws, design, place, variants)
        theirs = share @ (rivals.T[..., None] * terms[:, None]).reshape(count, -1)
        sums = jnp.hstack([theirs, (own * share) @ terms]).reshape(-1, terms.shape[1])
        shifts = moves(sums)
        return blocks.sum_axis(((shifts @ weights) * shifts).reshape(len(variants), -1), 1)

    start_key, search_key = jax.random.split(key)
    found = exchange(search_key, profiles, profiles.random(start_key), score, asked, _SWEEPS)
    shifts = moves(jax.nn.softmax(profiles.design(found.levels) @ draws, 0) @ terms)
    before = _covariance(draws)
    scores = linalg.solve_triangular(jnp.linalg.cholesky(before), offsets, lower=True)
    return Adapted(
        found, draws - offsets + jnp.linalg.cholesky(before - shifts.T @ shifts) @ scores
    )


@functools.partial(compiling.jit, static_argnames="count")
def random_questions(key: Key, profiles: Profiles, asked: Array, count: int) -> Found:
    """Independent questions [count, K, A]: random ones, each mended where it was not allowed."""

    def one(key: Key) -> Found:
        start_key, search_key = jax.random.split(key)
        start = profiles.random(start_key)
        return exchange(
            search_key, profiles, start, lambda *given: 0 * given[2][:, 0], asked, _SWEEPS
        )

    return jax.lax.map(one, jax.random.split(key, count))


@functools.partial(compiling.jit, static_argnames=("count", "criterion"))
def efficient_questions(
    key: Key, profiles: Profiles, draws: Array, count: int, criterion: str
) -> Found:
    """A Bayesian efficient design of `count` questions for one person, whose prior is `draws`.

    Under each draw the posterior's precision is the prior's plus the questions' Fisher information.
    Criterion D maximises its mean log-determinant, and A minimises the mean variance of the
    part-worths, weighted as for `adaptive_question`.
    """
    root = jnp.linalg.cholesky(_covariance(draws))  # In its coordinates the prior's precision is I.
    size, weights = len(draws), root.T @ _weights(profiles) @ root

    def information(levels: Array) -> Array:  # [S, P, P]
        design = profiles.design(levels)
        rows = _information_rows(design @ root, jax.nn.softmax(design @ draws, 0))
        return jnp.einsum("sjp,sjq->spq", rows, rows)

    def improve(found: Found, step: tuple[Key, Array]) -> tuple[Found, None]:
        key, number = step
        others = (jnp.arange(count) != number)[:, None, None]
        known = jnp.eye(size) + jax.vmap(information)(found.levels).sum(0, where=others[..., None])
        covariances = blocks.map_loops(jnp.linalg.inv, known)

        def score(design: Array, place: Array, variants: Array) -> Array:
            changed = (jnp.arange(len(design)) == place)[:, None]
            designs = jnp.where(changed, variants[:, None], design)
            rivals, own, share = _odds(draws, design, place, variants)
            chances = jnp.where(changed, own[:, None], rivals) * share[:, None]
            rows = jax.vmap(_information_rows)(designs @ root, chances)
            moved = jnp.einsum("msjp,spq->msjq", rows, covariances)
            spread = jnp.einsum("msjp,mskp->jkms", moved, rows)
            weighted = jnp.einsum("msjp,mskp->jkms", moved @ weights, moved)
            gains = _eliminated(jnp.eye(len(design))[..., None, None] + spread, weighted)
            return gains[criterion == "A"].mean(1)

        asked = jnp.where(others, found.levels, -1)
        new = exchange(key, profiles, found.levels[number], score, asked, 1)
        return jax.tree.map(lambda every, one: every.at[number].set(one), found, new), None

    start_key, search_key = jax.random.split(key)
    levels = jax.vmap(profiles.random)(jax.random.split(start_key, count))
    steps = jax.random.split(search_key, _PASSES * count), jnp.arange(_PASSES * count) % count
    return jax.lax.scan(improve, Found(levels, jnp.zeros(count), jnp.zeros(count, bool)), steps)[0]


def _odds(draws: Array, design: Array, place: Array, variants: Array) -> tuple[Array, Array, Array]:
    """The parts of a logit in which the option at `place` is each of `variants`.

    They are the other options' weights [J, S], with zero at `place`, the variants' [M, S], and one
    over the total [M, S].
    """
    utilities = jnp.where((jnp.arange(len(design)) != place)[:, None], design @ draws, -jnp.inf)
    top = functools.reduce(jnp.maximum, utilities)
    rivals = jnp.exp(utilities - top)
    rivals, top, total = blocks.stored((rivals, top, sum(rivals)))
    own = blocks.stored(
        jnp.exp(jnp.clip(variants @ draws - top, -_LARGEST_LOG_ODDS, _LARGEST_LOG_ODDS))
    )
    return rivals, own, 1 / (total + own)


def _weights(profiles: Profiles) -> Array:
    """The matrix [P, P] that sums each attribute's variance of utility over its levels."""
    counts = profiles.counts[:, None]
    shares = (jnp.arange(profiles.features.shape[1]) < counts) / counts
    centred = profiles.features - jnp.einsum("al,alp->ap", shares, profiles.features)[:, None]
    constants = _CONSTANT_WEIGHT * jnp.diag(jnp.max(profiles.constants**2, 0))
    return jnp.einsum("al,alp,alq->pq", shares, centred, centred) + constants


def _covariance(draws: Array) -> Array:
    """It can be inverted even if a coefficient is known."""
    covariance = jnp.atleast_2d(jnp.cov(draws, bias=True))
    variances = covariance.diagonal() + _JITTER * draws.mean(1) ** 2
    return covariance + jnp.diag(jnp.where(variances > 0, _JITTER * variances, _JITTER**2))


def _information_rows(design: Array, chances: Array) -> Array:
    """Z [S, J, P], such that a logit's Fisher information under each draw is Zᵀ Z."""
    return (design - (chances.T @ design)[:, None]) * jnp.sqrt(chances.T)[..., None]


def _eliminated(matrices: Array, others: Array) -> tuple[Array, Array]:
    """Log det G and tr G⁻¹H of small positive definite G and symmetric H, both [J, J, ...]."""
    log_determinant = trace = jnp.zeros(matrices.shape[2:])
    while len(matrices):
        log_determinant += jnp.log(pivot := matrices[0, 0])
        trace += others[0, 0] / pivot
        factors = matrices[1:, :1] / pivot
        matrices = matrices[1:, 1:] - factors * matrices[:1, 1:]
        others = others[1:] - factors * others[:1]
        others = others[:, 1:] - others[:, :1] * factors.swapaxes(0, 1)
    return log_determinant, trace
