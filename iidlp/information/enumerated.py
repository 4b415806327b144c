"""Information gain with each person's answers enumerated, one person at a time.

The sum over people is what the authors' code maximises. It is an upper bound on the joint gain of
Eqs. (4) and (5), since it ignores what one person's answer says about another's, but it does not
saturate as the cohort grows.
"""

import functools

import distrax
import jax
import jax.numpy as jnp

from iidlp.base import blocks, compiling, trees
from iidlp.base.types import Array, Design, Draws, Hidden, Tree
from iidlp.information import estimate
from iidlp.information.estimate import Estimate, PerPerson
from iidlp.models import answers
from iidlp.models.behaviour import Behaviour

_jit = functools.partial(compiling.jit, static_argnames="memory")


def person_gain(
    behaviour: Behaviour, draws: Hidden, design: Design, reference: Hidden | None = None
) -> Array:
    """Eq. (9) for one person: KL[p(y | θ) || p(y)] of each draw [S].

    p(y) is the average over `reference`, or by default over the draws themselves.
    """

    def one(hidden: Hidden) -> tuple[list[Array], Array]:
        if not isinstance(answer := behaviour(hidden, design), distrax.Bernoulli):
            return answers.probabilities_and_entropy(answer)
        yes, entropy = answers.binary(answers.finite_odds(answer))
        return [1 - yes[None], yes[None]], entropy

    table = jax.vmap(one, out_axes=(1, 0))
    chances, entropy = table(draws)  # [K, S] in parts, and [S]
    others = chances if reference is None else table(reference)[0]
    marginals = [blocks.sum_axis(part, 1)[:, None] / part.shape[1] for part in others]
    # The floors keep log 0 and its gradient out of the product for an option nobody takes.
    logs = [jnp.log(jnp.maximum(marginal, 1e-30)) for marginal in marginals]
    if len(chances) == 2:  # This saves a pass over the draws.
        logs[0] = jnp.log(jnp.maximum(1 - marginals[1], jnp.finfo(entropy.dtype).epsneg))
    return -sum((jnp.sum(p * log, 0) for p, log in zip(chances, logs, strict=True)), entropy)


def person_eig(behaviour: Behaviour, draws: Hidden, design: Design) -> Estimate:
    """The mean of `person_gain`."""
    gains = person_gain(behaviour, draws, design)
    return estimate.average(gains, _saturated(behaviour, design, gains))


@trees.converting("draws", "design", "reference")
@_jit
def summed_gain(
    behaviour: Behaviour,
    draws: Draws,
    design: Design | PerPerson,
    *,
    reference: Draws | None = None,
    memory: int | None = None,
) -> Array:
    """The information gain of one design under each draw, the paper's Eq. (9), summed over people.

    Args:
        behaviour: Its answers must be Bernoulli or Categorical.
        draws: Hidden parameters [S, N, ...].
        design: One design for all, or a `PerPerson`.
        reference: The draws that define the marginal p(y). By default `draws` do.
        memory: Bytes per block. The default follows the device.

    Returns:
        The gain [S] if each draw were the truth, in nats. Its mean is `summed_eig`.

    >>> draws, sure = {"valuation": jnp.array([[1.0], [9.0]])}, iidlp.posted_price.fix(sharpness=9)
    >>> [round(gain, 3) for gain in iidlp.summed_gain(sure, draws, 5.0).tolist()]
    [0.693, 0.693]
    """
    people = _by_person(draws, design, reference)
    item_bytes = _person_bytes(behaviour, people)
    return blocks.sum_blocks(lambda one: person_gain(behaviour, *one), people, item_bytes, memory)


@trees.converting("draws", "designs")
@_jit
def summed_eig(
    behaviour: Behaviour, draws: Draws, designs: Design | PerPerson, *, memory: int | None = None
) -> Estimate:
    """Each person's own expected information gain (Lindley, 1956), summed over the cohort.

    It is differentiable in the designs and the draws. The standard error is that of independent
    draws.

    Args:
        behaviour: Its answers must be Bernoulli or Categorical.
        draws: Hidden parameters [S, N, ...].
        designs: [D, ...], or a `PerPerson` of [D, N, ...].
        memory: Bytes per block. The default follows the device.

    Returns:
        An `Estimate` [D].

    >>> draws = {"rationality": jnp.ones((2, 1)), "risk_aversion": jnp.array([[-9.0], [9.0]])}
    >>> designs = jnp.array([[[1.0, 4.0], [0.0, 0.0]]])  # The answer tells the two draws apart.
    >>> round(float(iidlp.summed_eig(iidlp.mean_variance, draws, designs).value[0]), 4)  # log 2
    0.6931
    """

    def term(person: Tree) -> tuple[Array, Array]:
        gains = person_gain(behaviour, *person)
        return gains, _saturated(behaviour, person[1], gains).astype(int)

    def total(people: Tree, item_bytes: int) -> Estimate:
        gains, saturated = blocks.sum_blocks(term, people, item_bytes, memory)
        return estimate.average(gains, saturated > 0)

    return _map_designs(total, behaviour, draws, designs, memory)


@trees.converting("draws", "designs")
@_jit
def per_person_eig(
    behaviour: Behaviour, draws: Draws, designs: Design | PerPerson, *, memory: int | None = None
) -> Estimate:
    """Each person's own expected information gain (Lindley, 1956) under each design.

    Args:
        behaviour: Its answers must be Bernoulli or Categorical.
        draws: Hidden parameters [S, N, ...].
        designs: [D, ...], or a `PerPerson` of [D, N, ...].
        memory: Bytes per block. The default follows the device.

    Returns:
        An `Estimate` [D, N], which is differentiable in the designs and the draws.

    >>> draws, sure = {"valuation": jnp.array([[1.0], [9.0]])}, iidlp.posted_price.fix(sharpness=9)
    >>> int(iidlp.per_person_eig(sure, draws, jnp.array([0.0, 5.0, 10.0])).value[:, 0].argmax())
    1
    """

    def each(people: Tree, item_bytes: int) -> Estimate:
        return blocks.map_blocks(
            lambda one: person_eig(behaviour, *one[:2]), people, item_bytes, memory
        )

    return _map_designs(each, behaviour, draws, designs, memory)


def _map_designs(
    reduce: Tree, behaviour: Behaviour, draws: Draws, designs: Design, memory: int | None
) -> Estimate:
    trees.length(designs, "designs")
    by_person, first, _ = example = _by_person(draws, trees.take(designs, 0))
    count, item_bytes = trees.length(first, "designs"), _person_bytes(behaviour, example)

    def score(design: Design) -> Estimate:
        return reduce((by_person, estimate.for_each_person(design, count)), item_bytes)

    return blocks.map_blocks(score, designs, count * item_bytes, memory)


def _by_person(draws: Draws, design: Design, reference: Draws | None = None) -> Tree:
    """The arguments of `person_gain`, with people on the leading axis."""
    _, people = estimate.cohort_shape(draws)
    trees.length((draws, reference), "draws and reference draws", axis=1)
    draws, reference = estimate.by_person(draws), reference and estimate.by_person(reference)
    return draws, estimate.for_each_person(design, people), reference


def _person_bytes(behaviour: Behaviour, people: Tree) -> int:
    draws, design, _ = trees.take(people, 0)
    options = answers.require_enumerable(answers.probe(behaviour, design))
    return 4 * trees.length(draws, "draws") * (options + 3)


def _saturated(behaviour: Behaviour, design: Design, gains: Array) -> Array:
    """S draws cannot show a gain above log S, and K answers cannot give one above log K."""
    limit = estimate.SATURATION * len(gains)
    if answers.require_enumerable(answers.probe(behaviour, design)) < limit:
        return jnp.array(False)
    return jnp.exp(gains.mean()) > limit
