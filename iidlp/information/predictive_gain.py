"""Expected predictive information gain (EPIG): what one answer says about other answers.

Bickford Smith et al. (2023) define it as the mutual information between an answer and a target
answer, averaged over the people and designs that the user cares about. Unlike the EIG it gives no
credit for learning about weights that those answers do not depend on.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp

from iidlp.base import blocks, compiling, trees
from iidlp.base.types import Array, Design, Draws, Hidden, Key, Scalar
from iidlp.information import copula, enumerated, estimate, own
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
    if answers.count_for(behaviour, design):
        return jax.vmap(lambda one: answers.probabilities(behaviour(one, design)), out_axes=1)(
            draws
        )

    def simulated(key: Key, index: Array) -> Array:
        answer = behaviour(trees.take(draws, index), design).sample(seed=key)
        return jax.nn.log_softmax(own.log_likelihoods(behaviour, draws, design, answer))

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
    """The expected predictive information gain (EPIG) of each person's answer to each design.

    It is the mutual information between that answer and a target answer, averaged over the targets
    (Bickford Smith et al., 2023), and is differentiable in the designs. If answers can be
    enumerated it is exact for the given draws. Otherwise each target gives the larger of two
    estimates: one from a table of 16 simulated answers, which can show any kind of dependence but
    only up to log 16, and one from a Gaussian copula, which holds to about 6 nats for each part of
    an answer.

    Args:
        key: Seeds the simulated answers that stand for continuous ones.
        behaviour: Any behaviour.
        draws: The cohort's hidden parameters [S, N, ...].
        designs: [D, ...], or a `PerPerson` of [D, N, ...].
        target_draws: The target people's hidden parameters under the same weights [S, M, ...].
        target_designs: The design that each target person would answer [M, ...].
        memory: Bytes per block. The default follows the device.

    Returns:
        The gains [D, N], in nats per target answer.

    >>> draws, price = {"valuation": jnp.array([[1.0], [9.0]])}, jnp.array([5.0])
    >>> sure = iidlp.posted_price.fix(sharpness=9.0)  # One answer gives the other away.
    >>> round(float(iidlp.epig(jax.random.key(0), sure, draws, price, draws, price)[0, 0]), 3)
    0.693
    """
    estimate.cohort_shape(draws)
    count = trees.length((draws, target_draws), "draws and target draws")
    draws, target_draws = estimate.by_person(draws), estimate.by_person(target_draws)
    targets = trees.length((target_draws, target_designs), "target people and target designs")
    key, target_key = jax.random.split(key)
    each_target = jax.random.split(target_key, targets), target_draws, target_designs
    tables = jax.vmap(lambda key, *person: answer_table(key, behaviour, *person))(*each_target)
    target_marginal, target_contrasts = contrasts(tables.reshape(-1, count))
    target_variation = jnp.sum(target_contrasts.reshape(targets, -1) ** 2, 1)
    item_bytes = 8 * tables.shape[1] * (count + len(target_marginal))
    target_signals = None
    if not answers.count_for(behaviour, trees.take(target_designs, 0)):
        signal_bytes = own.own_bytes(behaviour, target_draws, target_designs)
        item_bytes += signal_bytes
        target_signals = blocks.map_blocks(
            lambda target: copula.signal_of(target[0], behaviour, *target[1:]),
            each_target,
            signal_bytes,
            memory,
        )

    def one(person: tuple[Hidden, Design]) -> Array:
        marginal, deviations = contrasts(answer_table(key, behaviour, *person))
        apart = marginal[:, None] * target_marginal
        # Σ p log(p / apart), in terms of p / apart - 1, which a small gain does not round away.
        excess = jnp.matmul(deviations, target_contrasts.T, precision="highest") * jax.lax.rsqrt(
            apart
        )
        excess = jnp.maximum(excess, 1e-6 - 1)
        terms = apart * ((1 + excess) * jnp.log1p(excess) - excess)
        if target_signals is None:
            return terms.sum() / targets
        with jax.default_matmul_precision("highest"):
            signal = copula.signal_of(key, behaviour, *person)
            modelled = jax.vmap(copula.mutual_information, (None, 0))(signal, target_signals)
        # Unrelated answers show this much by chance, as in the Miller-Madow correction. For two
        # precise answers and 128 draws it is nearly a nat.
        chance = jnp.sum(deviations**2) * target_variation / (2 * max(count - 1, 1))
        tabled = blocks.sum_axis(terms, 0).reshape(targets, -1).sum(1) - chance
        return jnp.maximum(tabled, modelled).mean()

    return _for_each_pair(one, draws, designs, item_bytes, memory)


def joint_epig(
    key: Key,
    behaviour: Behaviour,
    draws: Draws,
    designs: Design | PerPerson,
    target_draws: Draws,
    target_designs: Design,
    jointly: Scalar,
) -> Array:
    """What each answer reveals about `jointly` target answers together, per target answer [D, N].

    `epig` rewards most what many targets depend on, although any few answers will soon settle
    that. A joint gain counts each unknown once, however many targets share it.

    It is the answer's own EIG, times the share of its variation over draws that so many answers of
    random targets would explain, by a linear regression. That is right to first order in small
    gains. The other arguments are those of `epig`, and answers must be enumerable.
    """
    count = trees.length((draws, target_draws), "draws and target draws")
    draws, target_draws = estimate.by_person(draws), estimate.by_person(target_draws)
    targets = trees.length((target_draws, target_designs), "target people and target designs")
    table = functools.partial(answer_table, key, behaviour)
    tables = jax.vmap(table)(target_draws, target_designs)
    _, rows = contrasts(tables.reshape(-1, count))
    with jax.default_matmul_precision("highest"):
        precision = rows.T @ rows * (jointly / targets)  # that they add to the identity's
        explained = jax.scipy.linalg.solve(jnp.eye(count) + precision, precision, assume_a="pos")

    def one(person: tuple[Hidden, Design]) -> Array:
        _, deviations = contrasts(table(*person))
        known = jnp.matmul(deviations, explained, precision="highest")
        share = jnp.sum(known * deviations) / jnp.maximum(jnp.sum(deviations**2), _RARE)
        return enumerated.person_eig(behaviour, *person).value * share / jointly

    return _for_each_pair(one, draws, designs, 16 * tables.shape[1] * count, None)


def _for_each_pair(
    gain: Callable[[tuple[Hidden, Design]], Array],
    draws: Draws,
    designs: Design | PerPerson,
    item_bytes: int,
    memory: int | None,
) -> Array:
    """The `gain` [D, N] of each of `designs` for each person's `draws` [N, S, ...]."""
    people = trees.length(draws, "draws")

    def each(design: Design) -> Array:
        cohort = draws, estimate.for_each_person(design, people)
        return blocks.map_blocks(gain, cohort, item_bytes, memory)

    trees.length(designs, "designs")
    return blocks.map_blocks(each, designs, people * item_bytes, memory)
