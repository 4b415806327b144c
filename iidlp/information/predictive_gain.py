"""Expected predictive information gain (EPIG): what one answer says about other answers.

Bickford Smith et al. (2023) define it as the mutual information between an answer and a target
answer, averaged over the people and designs that the user cares about. Unlike the EIG it gives no
credit for learning about weights that those answers do not depend on.
"""

import functools

import jax
import jax.numpy as jnp

from iidlp.base import blocks, compiling, trees
from iidlp.base.types import Array, Design, Draws, Hidden, Key
from iidlp.information import estimate
from iidlp.information.estimate import PerPerson
from iidlp.models import answers
from iidlp.models.behaviour import Behaviour

_LEVELS = 16
_RARE = 1e-12


def answer_table(key: Key, behaviour: Behaviour, draws: Hidden, design: Design) -> Array:
    """The probability [K, S] of each of one person's answers under each draw [S].

    Answers that cannot be enumerated are represented by 16 simulated ones, weighted by their
    likelihood under each draw. The key seeds those.
    """
    if answers.count_answers(answers.probe(behaviour, design)):
        return jax.vmap(lambda one: answers.probabilities(behaviour(one, design)), out_axes=1)(
            draws
        )

    def simulated(key: Key, index: Array) -> Array:
        answer = behaviour(trees.take(draws, index), design).sample(seed=key)
        logs = jax.vmap(lambda one: answers.log_probability(behaviour(one, design), answer))(draws)
        return jax.nn.log_softmax(jnp.maximum(logs, answers.IMPOSSIBLE))

    sources = jnp.arange(_LEVELS) * trees.length(draws, "draws") // _LEVELS
    return jax.nn.softmax(jax.vmap(simulated)(jax.random.split(key, _LEVELS), sources), axis=0)


def contrasts(table: Array) -> tuple[Array, Array]:
    """The marginal [K] of an answer table, and its deviations from it [K, S].

    They are scaled so that a product of two answers' deviations is the covariance of their
    probabilities over the root of the product of their marginals.
    """
    marginal = jnp.maximum(table.mean(-1, keepdims=True), _RARE)
    return marginal[..., 0], (table - marginal) * jax.lax.rsqrt(marginal * table.shape[-1])


@trees.converting("draws", "designs", "target_draws", "target_designs")
@functools.partial(compiling.jit, static_argnames="memory")
def epig(
    key: Key,
    behaviour: Behaviour,
    draws: Draws,
    designs: Design | PerPerson,
    target_draws: Draws,
    target_designs: Design,
    *,
    memory: int | None = None,
) -> Array:
    """The EPIG [D, N] of each person's answer to each design, in nats per target answer.

    It is exact for the given draws if answers can be enumerated, and differentiable in the designs.

    Args:
        key: Seeds the simulated answers that stand for continuous ones.
        behaviour: Any behaviour.
        draws: The cohort's hidden parameters [S, N].
        designs: [D, ...], or a `PerPerson` of [D, N, ...].
        target_draws: The target people's hidden parameters under the same weights [S, M].
        target_designs: The design that each target person would answer [M, ...].
        memory: Bytes per block. The default follows the device.
    """
    _, people = estimate.cohort_shape(draws)
    count = trees.length((draws, target_draws), "draws and target draws")
    draws, target_draws = estimate.by_person(draws), estimate.by_person(target_draws)
    targets = trees.length((target_draws, target_designs), "target people and target designs")
    key, target_key = jax.random.split(key)
    tables = jax.vmap(functools.partial(answer_table, behaviour=behaviour))(
        key=jax.random.split(target_key, targets), draws=target_draws, design=target_designs
    )
    target_marginal, target_contrasts = contrasts(tables.reshape(-1, count))

    def one(person: tuple[Hidden, Design]) -> Array:
        marginal, own = contrasts(answer_table(key, behaviour, *person))
        apart = marginal[:, None] * target_marginal
        # Σ p log(p / apart), in terms of p / apart - 1, which a small gain does not round away.
        excess = jnp.matmul(own, target_contrasts.T, precision="highest") * jax.lax.rsqrt(apart)
        excess = jnp.maximum(excess, 1e-6 - 1)
        return jnp.sum(apart * ((1 + excess) * jnp.log1p(excess) - excess)) / targets

    item_bytes = 8 * tables.shape[1] * (count + len(target_marginal))

    def each(design: Design) -> Array:
        cohort = draws, estimate.for_each_person(design, people)
        return blocks.map_blocks(one, cohort, item_bytes, memory)

    trees.length(designs, "designs")
    return blocks.map_blocks(each, designs, people * item_bytes, memory)
