"""Nested Monte Carlo estimators of the cohort's joint EIG, for any kind of answer.

Both are differentiable in the design: through the answers if those are continuous, and by the
score function otherwise. Every design is scored with the same draws and the same answer noise.
"""

import functools

import jax
import jax.numpy as jnp

from iidlp.base import blocks, compiling, trees
from iidlp.base.types import Array, Design, Draws, Key, Sampler
from iidlp.information import cohort, estimate
from iidlp.information.estimate import Bounds, Estimate, PerPerson
from iidlp.models.behaviour import Behaviour
from iidlp.models.likelihood import log_mean


@trees.converting("designs")
def nested_eig(
    key: Key,
    behaviour: Behaviour,
    sampler: Sampler,
    designs: Design | PerPerson,
    *,
    outer: int = 1500,
    inner: int = 1500,
    memory: int | None = None,
) -> Estimate:
    """The cohort's joint expected information gain (EIG), by nested Monte Carlo. It errs upwards.

    This is the paper's Eq. (5), with fresh inner draws for each outer one:

        EIG ≈ 1/I Σᵢ log [ p(yⁱ | θⁱ⁰) / (1/J Σⱼ p(yⁱ | θⁱʲ)) ]

    It needs I (J + 1) draws where `shared_nested_eig` needs I + J.

    Args:
        key: Seeds the draws and the answers.
        behaviour: Any behaviour.
        sampler: `sampler(key, count)` returns independent draws [count, N, ...]. A pytree, such as
            a `Belief` or a `jax.tree_util.Partial`, may change its arrays without recompiling.
        designs: [D, ...], or a `PerPerson` of [D, N, ...].
        outer: I.
        inner: J.
        memory: Bytes per block. The default follows the device.

    Returns:
        An `Estimate` [D].

    >>> def sampler(key, count):
    ...     return {"valuation": jax.random.uniform(key, (count, 1), maxval=10.0)}
    >>> sure, key = iidlp.posted_price.fix(sharpness=1000), jax.random.key(0)
    >>> found = iidlp.nested_eig(key, sure, sampler, jnp.array([5.0]), outer=100, inner=100)
    >>> round(float(found.value[0]), 1)  # log 2
    0.7
    """
    if min(outer, inner) < 1:
        raise ValueError(f"outer and inner must be positive, not {outer} and {inner}")
    return _nested_eig(key, behaviour, trees.as_pytree(sampler), designs, outer, inner, memory)


@functools.partial(compiling.jit, static_argnames=("outer", "inner", "memory"))
def _nested_eig(
    key: Key,
    behaviour: Behaviour,
    sampler: Sampler,
    designs: Design,
    outer: int,
    inner: int,
    memory: int | None,
) -> Estimate:
    shapes = jax.eval_shape(lambda: sampler(key, inner + 1))
    count, people = estimate.cohort_shape(shapes)
    if count != inner + 1:
        raise ValueError(f"Eq. (5) needs {inner + 1} fresh draws, but the sampler gave {count}")
    design_bytes = 3 * trees.nbytes(shapes)

    def sample(key: Key) -> tuple[Array, Array, Array]:
        draw_key, answer_key = jax.random.split(key)
        draws = jax.tree.map(trees.as_float, sampler(draw_key, inner + 1))
        truth, others = trees.take(draws, 0), trees.take(draws, slice(1, None))

        noise = cohort.answer_noise(
            answer_key, behaviour, estimate.for_each_person(trees.take(designs, 0), people)
        )

        def one(design: Design) -> tuple[Array, Array, Array]:
            each = estimate.for_each_person(design, people)
            answers, own, score = cohort.simulate(noise, behaviour, truth, each)
            return own, log_mean(cohort.each_draw(behaviour, others, each, answers)), score

        return blocks.map_blocks(one, designs, design_bytes, memory)

    # A sampler may run a network, whose activations outweigh the draws that it returns.
    sample_bytes = design_bytes * (trees.length(designs, "designs") + 16)
    terms = blocks.map_blocks(sample, trees.numbered_keys(key, outer), sample_bytes, memory)
    own, marginal, score = (term.T for term in terms)
    return contrastive_bounds(own, marginal, inner, score).upper


@trees.converting("outer", "inner", "designs")
@functools.partial(compiling.jit, static_argnames="memory")
def shared_nested_eig(
    key: Key,
    behaviour: Behaviour,
    outer: Draws,
    inner: Draws,
    designs: Design | PerPerson,
    *,
    memory: int | None = None,
) -> Bounds:
    """Bounds on the cohort's joint expected information gain, from one set of inner draws.

    The upper bound is nested Monte Carlo, the paper's Eq. (5). The lower one adds the outer draw to
    the inner ones (Foster et al., 2020), and cannot exceed log(J + 1). They hold in expectation if
    all I + J draws are independent.

    Args:
        key: Seeds the answers.
        behaviour: Any behaviour.
        outer: Hidden parameters [I, N, ...].
        inner: Other draws of them [J, N, ...].
        designs: [D, ...], or a `PerPerson` of [D, N, ...].
        memory: Bytes per block. The default follows the device.

    Returns:
        `lower` and `upper`, each an `Estimate` [D].

    >>> outer, inner = ({"valuation": jnp.linspace(0, 10, n)[:, None]} for n in (100, 200))
    >>> sure, key = iidlp.posted_price.fix(sharpness=1000), jax.random.key(0)
    >>> bounds = iidlp.shared_nested_eig(key, sure, outer, inner, jnp.array([5.0]))
    >>> [round(float(bound.value[0]), 2) for bound in bounds]  # log 2
    [0.69, 0.69]
    """
    outer, inner = jax.tree.map(trees.as_float, (outer, inner))
    people = trees.length((outer, inner), "outer and inner draws", axis=1)
    samples, count = trees.length(outer, "outer draws"), trees.length(inner, "inner draws")
    trees.length(designs, "designs")
    first = estimate.for_each_person(trees.take(designs, 0), people)
    noise = cohort.answer_noises(key, samples, behaviour, first)

    def one(design: Design) -> Bounds:
        each = estimate.for_each_person(design, people)
        own, marginal, score = cohort.simulate_against(noise, behaviour, outer, inner, each, memory)
        return contrastive_bounds(own, marginal, count, score)

    return blocks.map_blocks(one, designs, 8 * samples * count * people, memory)


def contrastive_bounds(
    own: Array, marginal: Array, inner: int, score: Array | None = None
) -> Bounds:
    """Both estimates, from log-likelihoods and log-marginals with outer samples last."""
    score = jnp.zeros_like(own) if score is None else score
    own_share = own - jnp.logaddexp(own, marginal + jnp.log(inner))
    saturated = jnp.exp(own_share).mean(-1) > estimate.SATURATION
    lower, upper = own_share + jnp.log(inner + 1), own - marginal
    return Bounds(
        estimate.average(cohort.with_score(lower, score), saturated),
        estimate.average(cohort.with_score(upper, score), saturated),
    )
