"""What an estimator of information gain takes and returns."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from iidlp.base import trees
from iidlp.base.types import Array, Design, Draws

SATURATION = 0.1
"""An estimate has saturated when one draw makes up more than this share of the marginal."""


class PerPerson(NamedTuple):
    """Marks designs that differ by person, wherever designs or candidates are taken.

    Attributes:
        designs: [D, N, ...] for D candidates, or [N, ...] for one design.

    >>> incomes, shares = jnp.array([100.0, 400.0]), jnp.array([0.01, 0.02, 0.05])
    >>> iidlp.PerPerson(shares[:, None] * incomes).designs.shape
    (3, 2)
    """

    designs: Design


class Estimate(NamedTuple):
    """A Monte Carlo estimate of information gain for each design.

    Attributes:
        value: [D], in nats.
        standard_error: [D], or NaN from a single draw.
        saturated: [D], true where there are too few draws to resolve a gain this large.

    >>> draws, sure = {"valuation": jnp.array([[1.0], [9.0]])}, iidlp.posted_price.fix(sharpness=9)
    >>> iidlp.summed_eig(sure, draws, jnp.array([5.0])).saturated.tolist()  # Two draws are few.
    [True]
    """

    value: Array
    standard_error: Array
    saturated: Array


class Bounds(NamedTuple):
    """Two estimates whose expectations bracket an information gain, if the draws are independent.

    Attributes:
        lower: The prior contrastive estimate (Foster et al., 2020).
        upper: The nested Monte Carlo estimate.

    >>> draws, sure = {"valuation": jnp.array([[1.0], [9.0]])}, iidlp.posted_price.fix(sharpness=9)
    >>> lower, upper = iidlp.shared_nested_eig(jax.random.key(0), sure, draws, draws, jnp.ones(1))
    >>> lower.value.shape
    (1,)
    """

    lower: Estimate
    upper: Estimate


def average(terms: Array, saturated: Array) -> Estimate:
    """The mean and standard error over the last axis of `terms`."""
    sd = jax.lax.stop_gradient(terms).std(-1, ddof=1)
    return Estimate(terms.mean(-1), sd / terms.shape[-1] ** 0.5, saturated)


def cohort_shape(draws: Draws) -> tuple[int, int]:
    """S and N."""
    what = "draws [draws, people, ...]"
    return trees.length(draws, what), trees.length(draws, what, axis=1)


def by_person(draws: Draws) -> Draws:
    """Draws [S, N, ...] as floating-point numbers with people first, [N, S, ...]."""
    return jax.tree.map(lambda leaf: trees.as_float(leaf).swapaxes(0, 1), draws)


def for_each_person(design: Design | PerPerson, people: int) -> Design:
    """One design for each person [N, ...]. A design for all is broadcast."""
    if not isinstance(design, PerPerson):
        return jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (people, *jnp.shape(leaf))), design)
    if (given := trees.length(design, "per-person designs")) != people:
        raise ValueError(f"there are designs for {given} people, but the cohort has {people}")
    return design.designs


def for_person(candidates: Design | PerPerson, seat: Array) -> Design:
    """The candidates [D, ...] of one of the cohort."""
    if isinstance(candidates, PerPerson):
        return trees.take(candidates.designs, (slice(None), seat))
    return candidates


def repeated(
    designs: Design | PerPerson, count: int, real: tuple[Array | int, Array | int] | None = None
) -> Design:
    """`count` of the designs: each in turn, or evenly spaced ones if there are more than that.

    If the designs are padded, `real` says how many candidates and people are not padding.
    """
    designs = trees.as_arrays(designs)
    by_seat, numbers = isinstance(designs, PerPerson), jnp.arange(count)
    listed, people = real or (
        trees.length(designs, "designs"),
        trees.length(designs, "designs", by_seat),
    )
    total = listed * people if by_seat else listed
    index = jnp.where(total > count, (numbers * (total / count)).astype(int), numbers % total)
    return (
        trees.take(designs.designs, jnp.divmod(index, people))
        if by_seat
        else trees.take(designs, index)
    )
