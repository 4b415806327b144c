"""Designs, answers and contexts as the unbounded numbers of order one that a network works with."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax.flatten_util import ravel_pytree

from iidlp.base import compiling, trees
from iidlp.base.types import Array, Design, Key
from iidlp.design.search.space import Space

_EXAMPLES = 512  # random designs, whose middle and spread set the coordinates
_QUARTILES_APART = 1.349  # in a standard normal
_NEAREST = 1e-4  # to a bound, as a share of the range, that a design is read as
_FARTHEST = 40.0  # logarithm of a distance from a lone bound
_HALVINGS = 14  # of the line on which the edge of a constraint is sought


class Standard(NamedTuple):
    """The middle and the spread of each of some numbers."""

    centre: Array
    scale: Array

    @classmethod
    def of(cls, examples: Array | np.ndarray) -> "Standard":
        """From `examples` [M, numbers], by their quartiles where those differ."""
        low, centre, high = np.quantile(values := np.asarray(examples), [0.25, 0.5, 0.75], axis=0)
        scale = np.where(low < high, (high - low) / _QUARTILES_APART, values.std(0))
        return cls(trees.as_float(centre), trees.as_float(np.where(scale > 0, scale, 1)))

    def __call__(self, values: Array) -> Array:
        """`values` [..., numbers], standardised."""
        return (values - self.centre) / self.scale


class Coordinates(struct.PyTreeNode):
    """A map from any V numbers to an allowed design.

    A range is reached by a logistic function, a half-line by an exponential and a whole line
    directly. Random designs have coordinates of about zero, give or take one.

    Attributes:
        low, high, whole: [V], as `Space.bounds` gives them.
        standard: Of random designs, once they are mapped to the whole line.
        space: The space, if it rules out some designs within its bounds.
        anchor: [V], then the coordinates of a design that it allows.
    """

    low: Array
    high: Array
    whole: Array
    standard: Standard
    space: Space | None = None
    anchor: Array | None = None

    @classmethod
    def of(cls, key: Key, space: Space) -> "Coordinates":
        """Those of `space`. It raises if they cannot be given."""
        unit = Standard(jnp.zeros(space.size), jnp.ones(space.size))
        bounds, unordered, allowed, examples = jax.device_get(_survey(key, space, unit))
        if unordered.any():
            raise ValueError(
                "gradients cannot move a categorical attribute: fix it, or search with auto"
            )
        if not (allowed := allowed & np.isfinite(examples).all(1)).any():
            raise ValueError(f"the space allows none of {_EXAMPLES} random designs")
        low, high, whole = jax.device_put(bounds)
        found = cls(low, high, whole, Standard.of(examples[allowed]))
        if not has_constraints(space):
            return found
        inside = found.standard(examples[allowed])
        anchor = inside[np.argmin(np.square(inside).sum(1))]
        return found.replace(space=space.replace(random=None), anchor=anchor)

    def design(self, coordinates: Array, like: Design) -> Design:
        """The design at `coordinates` [V], in the structure and the shapes of `like`.

        One that breaks a constraint is reflected in its edge, along the line to the anchor.
        """
        unravel = ravel_pytree(jax.tree.map(trees.as_float, like))[1]
        if self.space is None or self.anchor is None:
            return unravel(self._bounded(coordinates))
        space, anchor = self.space, self.anchor

        def along(share: Array, end: Array) -> Array:
            return self._bounded(anchor + share * (end - anchor))

        def violation(share: Array, end: Array) -> Array:
            return space.violation(unravel(along(share, end)))

        def halve(number: Array, share: Array) -> Array:
            further = jnp.minimum(share + 0.5**number, 1)
            return jnp.where(violation(further, end) <= 0, further, share)

        end = jax.lax.stop_gradient(coordinates)
        share = jax.lax.fori_loop(0, _HALVINGS, halve, jnp.zeros(()))
        # The edge moves along the line so that its violation stays zero.
        rise = jax.jvp(lambda share: violation(share, end), (share,), (jnp.ones(()),))[1]
        crosses = (share < 1) & (rise > 0)
        share -= crosses * change(violation(share, coordinates)) / jnp.where(crosses, rise, 1)
        # A design that stopped at the edge would have no gradient to bring it inside again.
        chosen = along(jnp.zeros(()), end)
        for values in (along(share, coordinates), along(share**2, coordinates)):
            chosen = jnp.where(space.violation(unravel(values)) <= 0, values, chosen)
        return unravel(chosen)

    def locate(self, design: Design) -> Array:
        """The coordinates [V] of a design, which are finite at a bound and beyond it too."""
        values = flattened(design) + self.whole / 2
        start, end, below, above = self._ends
        least = jnp.where(
            below & above & (start < end), _NEAREST * (end - start), np.exp(-_FARTHEST)
        )
        rising = jnp.where(below, jnp.log(jnp.maximum(values - start, least)), 0)
        falling = jnp.where(above, jnp.log(jnp.maximum(end - values, least)), 0)
        line = jnp.where(below | above, rising - falling, values)
        return jnp.where(self.low < self.high, self.standard(line), 0)

    def _bounded(self, coordinates: Array) -> Array:
        line = self.standard.centre + self.standard.scale * coordinates
        start, end, below, above = self._ends
        odds = jnp.exp(line.clip(-_FARTHEST, _FARTHEST))
        between = jnp.minimum(start + (end - start) * jax.nn.sigmoid(line), end)
        values = jnp.where(
            below, jnp.where(above, between, start + odds), jnp.where(above, end - 1 / odds, line)
        )
        # A whole number has no gradient, so it borrows that of the number that it is rounded from.
        rounded = jnp.minimum(jnp.floor(jax.lax.stop_gradient(values)), self.high - 1)
        return jnp.where(self.whole, rounded + change(values), values)

    @property
    def _ends(self) -> tuple[Array, Array, Array, Array]:
        """The bounds [V], with zero for an infinite one, and which of them are finite."""
        below, above = jnp.isfinite(self.low), jnp.isfinite(self.high)
        return jnp.where(below, self.low, 0), jnp.where(above, self.high, 0), below, above


def change(values: Array) -> Array:
    """Zero, with the derivative of `values`."""
    return values - jax.lax.stop_gradient(values)


def flattened(tree: Design) -> Array:
    """All the numbers of a design or an answer, as one vector of floats."""
    return ravel_pytree(jax.tree.map(trees.as_float, tree))[0]


def has_constraints(space: Space) -> bool:
    """Whether it rules out designs within its bounds, as it may menus whose options are alike."""
    lower = space.lower
    menus = isinstance(lower, jax.Array | np.ndarray) and lower.ndim == 2 and len(lower) > 1
    return space.constraint is not None or (menus and bool(space.separation))


@compiling.jit
def _survey(
    key: Key, space: Space, unit: Standard
) -> tuple[tuple[Array, Array, Array], Array, Array, Array]:
    designs = space.sample(key, _EXAMPLES)
    examples = jax.vmap(Coordinates(*space.bounds, unit).locate)(designs)
    return space.bounds, space.unordered, jax.vmap(space.violation)(designs) <= 0, examples
