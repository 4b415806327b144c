"""Questions made from attributes' levels, as in a conjoint study, and a search among them.

A question is the levels [K, A] of A attributes for each of K options. It is allowed if no option
has a forbidden combination, and none is at least as good as another in every attribute. The search
is a coordinate exchange (Meyer and Nachtsheim, 1995) that also tries several changes at once, since
a single change often unbalances a question that the pair would improve.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from iidlp.base.trees import static
from iidlp.base.types import Array, Key, Tree

_VARIANTS = 64  # of one option, at each step


class Profiles(struct.PyTreeNode):
    """What questions may hold. Tables have room for the L levels of the largest attribute."""

    counts: Array  # [A], of levels
    features: Array  # [A, L, P], what each level adds to an option's P numbers
    constants: Array  # [J, P], the numbers that J ≥ K options have anyway; the last may be "none"
    ranks: Array  # [A, L], higher for a better level, and all zero if tastes differ
    forbidden: Array  # [F, A, L]: an option is forbidden if one rule marks each of its levels
    options: int = static()  # K

    def numbers(self, levels: Array) -> Array:
        """The numbers [..., P] that options with these `levels` [..., A] have through them."""
        return jnp.tensordot(self._marks(levels), self.features, 2)

    def design(self, levels: Array) -> Array:
        """The design [J, P] of a question [K, A]."""
        return self.constants.at[: len(levels)].add(self.numbers(levels))

    def faults(self, levels: Array, others: Array, present: Array) -> Array:
        """How many rules options [M, A] break, alone or beside the `others` [K, A] `present`."""
        marks = self._marks(levels)
        barred = jnp.tensordot(marks, self.forbidden * 1.0, ((1, 2), (1, 2))) == len(self.counts)
        own, theirs = (jnp.sum(one * self.ranks, -1) for one in (marks, self._marks(others)))
        same, gaps = levels[:, None] == others, own[:, None] - theirs
        dominance = (same | (gaps > 0)).all(2) | (same | (gaps < 0)).all(2)
        return barred.sum(1) + jnp.sum(dominance & present, 1)

    def checksums(self, levels: Array) -> Array:
        """A number for each option [..., A]. Their sum identifies a question in any order."""
        weights = np.random.default_rng(0).integers(2**32, size=len(self.counts), dtype=np.uint32)
        mixed = jnp.sum((levels + 1).astype(np.uint32) * weights, -1, dtype=np.uint32)
        mixed = (mixed ^ (mixed >> 16)) * np.uint32(0x85EBCA6B)
        return (mixed ^ (mixed >> 13)) * np.uint32(0xC2B2AE35)

    def random(self, key: Key) -> Array:
        """A question [K, A] that need not be allowed."""
        shape = self.options, len(self.counts)
        return (jax.random.uniform(key, shape) * self.counts).astype(int)

    def _marks(self, levels: Array) -> Array:
        return jax.nn.one_hot(levels, self.ranks.shape[1])


class Found(NamedTuple):
    """A question that a search ended at."""

    levels: Array  # [K, A]
    score: Array  # []
    allowed: Array  # []


type Score = Callable[[Array, Array, Array], Array]
"""From a design [J, P], the place of one option and its variants [M, P] to their scores [M]."""


def exchange(
    key: Key, profiles: Profiles, start: Array, score: Score, asked: Array, sweeps: int
) -> Found:
    """Improves the question `start` [K, A] one option at a time. It need not be allowed.

    Args:
        key: Seeds the variants.
        profiles: What is allowed.
        start: The first question.
        score: What to maximise.
        asked: Questions [R, K, A] that are not to be repeated. A row of -1 is none.
        sweeps: How many times each option is improved.
    """
    options, attributes = start.shape
    taken = profiles.checksums(asked).sum(1, dtype=np.uint32)
    noise = jax.random.uniform(key, (sweeps * options, 2, _VARIANTS, attributes))
    # The first variant is the option as it is, the next ones change one attribute, the rest more.
    chances = np.linspace(0, 1, _VARIANTS)[:, None] ** 2

    def improve(levels: Array, step: tuple[Array, Array]) -> tuple[Array, Tree]:
        place, (changes, shifts) = step
        changed = (changes < chances) | (changes == changes.min(1, keepdims=True)) & (chances > 0)
        moved = changed * (1 + shifts * (profiles.counts - 1)).astype(int)
        variants = (levels[place] + moved) % profiles.counts
        others = jnp.arange(options) != place
        rest = jnp.sum(profiles.checksums(levels), where=others, dtype=np.uint32)
        repeated = ((rest + profiles.checksums(variants))[:, None] == taken).any(1)
        faults = profiles.faults(variants, levels, others) + repeated
        numbers = profiles.constants[place] + profiles.numbers(variants)
        scores = jnp.nan_to_num(score(profiles.design(levels), place, numbers))
        best = jnp.argmax(jnp.where(faults == faults.min(), scores, -jnp.inf))
        return levels.at[place].set(variants[best]), (scores[best], faults[best])

    steps = jnp.arange(len(noise)) % options, noise
    levels, (scores, faults) = jax.lax.scan(improve, start, steps)
    # An option without a fault keeps none while the others move to places without any.
    return Found(levels, scores[-1], (faults[-options:] == 0).all())
