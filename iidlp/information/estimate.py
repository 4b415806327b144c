"""What an estimator of information gain takes and returns."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from iidlp.base import trees
from iidlp.base.types import Array, Design, Draws

SATURATION = 0.1
"""An estimate has saturated when one draw makes up more than this share of the marginal."""


class PerPerson(NamedTuple):
    """Marks designs that differ by person: [D, N, ...] for candidates, [N, ...] for one design."""

    designs: Design


class Estimate(NamedTuple):
    """A Monte Carlo estimate for each design, in nats."""

    value: Array  # [D]
    standard_error: Array  # [D], NaN from a single draw
    saturated: Array  # [D], true where there are too few draws to resolve a gain this large


class Bounds(NamedTuple):
    """Estimates whose expectations lie below and above the EIG, if the draws are independent."""

    lower: Estimate
    upper: Estimate


def average(terms: Array, saturated: Array) -> Estimate:
    """The mean and standard error over the last axis of `terms`."""
    spread = jax.lax.stop_gradient(terms).std(-1, ddof=1)
    return Estimate(terms.mean(-1), spread / terms.shape[-1] ** 0.5, saturated)


def cohort_shape(draws: Draws) -> tuple[int, int]:
    """S and N."""
    what = "draws [draws, people]"
    if any(jnp.ndim(leaf) > 2 for leaf in jax.tree.leaves(draws)):
        raise ValueError(f"{what} have shapes {jax.tree.map(jnp.shape, draws)}")
    return trees.length(draws, what), trees.length(draws, what, axis=1)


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


def spread(designs: Design | PerPerson, count: int) -> Design:
    """`count` of the designs: each in turn, or evenly spaced ones if there are more than that."""
    designs = trees.as_arrays(designs)
    if isinstance(designs, PerPerson):
        designs = jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), designs.designs)
    total, numbers = trees.length(designs, "designs"), jnp.arange(count)
    return trees.take(
        designs, (numbers * (total / count)).astype(int) if total > count else numbers % total
    )
