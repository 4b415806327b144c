"""Whom to ask what: the most valuable question of a cohort, again and again."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from iidlp.base.types import Array, Scalar
from iidlp.design.lookahead.appraisal import Appraisal
from iidlp.design.lookahead.signals import combined, products, value_of, whitener


class Picks(NamedTuple):
    """The result of `pick`."""

    candidates: Array  # [N, Q]
    wanted: Array  # [N, Q]
    values: Array  # [D, N], of each question if it were the only one, with its earnings


class _Progress(NamedTuple):
    covariance: Array  # [S, S], Σ
    variances: Array  # [N, D, K - 1, K - 1], each question's A Σ Aᵀ
    at_stake: Array  # the same shape, its A Σ G Σ Aᵀ
    open: Array  # [N, D], whether it may still be picked
    candidates: Array  # [N, Q]
    taken: Array  # [N], how many questions each person has
    going: Array  # [], whether the last question was worth asking


def pick(
    appraisal: Appraisal,
    allowed: Array,
    stakes: Array,
    covariance: Array,
    *,
    quota: Scalar,
    questions: int,
    optional: bool,
) -> Picks:
    """Greedy batch selection, in which each pick is valued given the earlier ones.

    A pick changes the covariance by a few outer products, so it updates every value in one pass.

    Args:
        appraisal: Of each person's candidates [N, D, ...].
        allowed: [N, D].
        stakes: [S, S].
        covariance: What other answers will leave [S, S].
        quota: The most questions in all.
        questions: Q, the most for each person.
        optional: Whether to leave out questions that are not worth what they cost.
    """
    (signals, earnings), (people, count) = appraisal, allowed.shape
    relevance = appraisal.relevance(stakes)

    def values_at(variances: Array, at_stake: Array) -> Array:
        return relevance * jax.vmap(jax.vmap(value_of))(variances, at_stake) + earnings

    def step(now: _Progress) -> _Progress:
        values = jnp.where(now.open, values_at(now.variances, now.at_stake), -jnp.inf)
        person, best = jnp.divmod(values.argmax().astype(jnp.int32), count)
        going = values[person, best] > (0 if optional else -jnp.inf)
        surprise = whitener(jnp.eye(signals.shape[2]) + now.variances[person, best])
        evidence = combined(surprise, signals[person, best] @ now.covariance)  # Σ loses its square.
        weighed = evidence @ stakes
        both = signals @ jnp.concatenate([evidence, weighed @ now.covariance]).T
        overlap, pull = jnp.split(both, 2, -1)
        crossed = products(overlap, pull - products(overlap, products(weighed, evidence)) / 2)
        taken = now.taken + going * (jnp.arange(people) == person)
        slot = jnp.where(going, now.taken[person], questions)
        return _Progress(
            covariance=now.covariance - evidence.T @ evidence,
            variances=now.variances - products(overlap, overlap),
            at_stake=now.at_stake - crossed - crossed.mT,
            open=now.open.at[person, best].set(False) & (taken < questions)[:, None],
            candidates=now.candidates.at[person, slot].set(best, mode="drop"),
            taken=taken,
            going=going,
        )

    left = signals @ covariance
    variances, at_stake = products(left, signals), products(left @ stakes, left)
    alone = values_at(variances, at_stake)
    start = _Progress(
        covariance=covariance,
        variances=variances,
        at_stake=at_stake,
        open=allowed,
        candidates=jnp.zeros((people, questions), jnp.int32),
        taken=jnp.zeros(people, jnp.int32),
        going=jnp.array(True),
    )
    done = jax.lax.while_loop(lambda now: now.going & (now.taken.sum() < quota), step, start)
    return Picks(done.candidates, jnp.arange(questions) < done.taken[:, None], alone.T)
