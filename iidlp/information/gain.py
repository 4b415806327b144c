"""g of Eq. (9) for the cohort's joint answer, and the objective of Eq. (12)."""

import functools

import jax
import jax.numpy as jnp

from iidlp.base import blocks, compiling, trees
from iidlp.base.types import Array, Design, Draws, Key
from iidlp.information import cohort, enumerated, estimate
from iidlp.information.estimate import PerPerson
from iidlp.models import answers as answer_kinds
from iidlp.models.behaviour import Behaviour
from iidlp.models.likelihood import log_mean

GAIN_FLOOR = 1e-10
"""g is raised to this before its logarithm is taken."""
_MOST_OUTCOMES = 1024


@trees.converting("draws", "design", "reference")
@functools.partial(compiling.jit, static_argnames=("answers", "memory"))
def joint_gain(
    key: Key,
    behaviour: Behaviour,
    draws: Draws,
    design: Design | PerPerson,
    *,
    reference: Draws | None = None,
    answers: int = 16,
    memory: int | None = None,
) -> Array:
    """The information gain under each draw, g(θ, d) = KL[p(y | θ, d) || p(y | d)], of one design.

    This is the paper's Eq. (9), in which y is the whole cohort's answer. The sum over y is exact up
    to 1,024 possible answers and is sampled beyond, where a small g can be estimated below zero.

    Args:
        key: Seeds the sampled answers.
        behaviour: Any behaviour.
        draws: Hidden parameters [S, N, ...].
        design: One design for all, or a `PerPerson`.
        reference: The draws that define p(y | d). By default `draws` do, and then g ≤ log S.
        answers: How many answers to sample for each draw.
        memory: Bytes per block. The default follows the device.

    Returns:
        The gain [S] if each draw were the truth, in nats. Its mean is the expected gain.

    >>> draws, sure = {"valuation": jnp.array([[1.0], [9.0]])}, iidlp.posted_price.fix(sharpness=9)
    >>> [round(g, 3) for g in iidlp.joint_gain(jax.random.key(0), sure, draws, 5.0).tolist()]
    [0.693, 0.693]
    """
    count, people = estimate.cohort_shape(draws)
    draws, reference = jax.tree.map(trees.as_float, (draws, reference or draws))
    trees.length((draws, reference), "draws and reference draws", axis=1)
    designs = estimate.for_each_person(design, people)
    options = answer_kinds.count_for(behaviour, trees.take(designs, 0))

    if options is None or options**people > _MOST_OUTCOMES:
        repeated = jax.tree.map(lambda leaf: leaf.repeat(answers, 0), draws)
        noise = cohort.answer_noises(key, count * answers, behaviour, designs)
        own, marginal, score = (
            term.reshape(count, answers)
            for term in cohort.simulate_against(
                noise, behaviour, repeated, reference, designs, memory
            )
        )
        return cohort.with_score(own - marginal, score).mean(1)

    under_draws, own_bytes = cohort.likelihoods(behaviour, draws, designs)
    under_reference, reference_bytes = cohort.likelihoods(behaviour, reference, designs)

    def term(outcome: Array) -> Array:
        own, marginal = under_draws(outcome), log_mean(under_reference(outcome))
        return jnp.exp(own) * (own - jnp.maximum(marginal, answer_kinds.IMPOSSIBLE))

    outcomes = jnp.arange(options**people)[:, None] // options ** jnp.arange(people) % options
    return blocks.sum_blocks(term, outcomes, own_bytes + reference_bytes, memory)


def mean_log_gain(
    key: Key,
    behaviour: Behaviour,
    draws: Draws,
    design: Design | PerPerson,
    *,
    joint: bool = False,
    reference: Draws | None = None,
    memory: int | None = None,
) -> Array:
    """E log g over the draws, the objective of Eq. (12), with `joint_gain` or `summed_gain`."""
    if joint:
        gain = joint_gain(key, behaviour, draws, design, reference=reference, memory=memory)
    else:
        gain = enumerated.summed_gain(behaviour, draws, design, reference=reference, memory=memory)
    return jnp.log(jnp.maximum(gain, GAIN_FLOOR)).mean()
