"""The designs that may be shown: bounds and constraints."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax.flatten_util import ravel_pytree

from iidlp.base import trees
from iidlp.base.types import Array, Design, Scalar
from iidlp.models.behaviours.choice import with_outside_option


class Space(struct.PyTreeNode):
    """The designs that may be shown.

    Attributes:
        lower, upper: Bounds, each shaped as a design. Equal bounds fix an attribute.
        constraint: Maps a design to numbers that must all be at most zero.
        separation: If a design is an array [options, attributes], the least distance between two
            options, with each attribute measured as a share of its whole range.

    >>> space = iidlp.Space(lower=[0.0, 0.0], upper=[1.0, 4.0], constraint=lambda d: d.sum() - 3)
    >>> bool(space.violation(jnp.array([1.0, 4.0])) > 0)
    True
    """

    lower: Design
    upper: Design
    constraint: Callable[[Design], Array] | None = None
    separation: Scalar = 0.05

    def __post_init__(self) -> None:
        object.__setattr__(self, "constraint", trees.as_pytree(self.constraint))
        for name, bound in {"lower": self.lower, "upper": self.upper}.items():
            if isinstance(bound, list):
                object.__setattr__(self, name, trees.as_float(bound))

    @property
    def size(self) -> int:
        """How many numbers a design holds."""
        return sum(np.size(leaf) for leaf in jax.tree.leaves(self.lower))

    def design(self, point: Array) -> Design:
        """The design at a point of the unit cube."""
        lower, upper = jax.tree.map(trees.as_float, (self.lower, self.upper))
        if jax.tree.map(jnp.shape, lower) != jax.tree.map(jnp.shape, upper):
            raise ValueError("a space's lower and upper bounds must have the same shapes")
        (low, unravel), (high, _) = ravel_pytree(lower), ravel_pytree(upper)
        return unravel(jnp.where(low <= high, (1 - point) * low + point * high, jnp.nan))

    def violation(self, design: Design) -> Array:
        """Above zero, or NaN, if the design breaks a constraint or repeats an option."""
        excesses = [jnp.full(1, -jnp.inf) + ravel_pytree(design)[0].sum()]
        if self.constraint is not None:
            excesses.append(jnp.ravel(self.constraint(design)))
        if isinstance(design, jax.Array | np.ndarray) and design.ndim == 2:
            span = jnp.max(self.upper, 0) - jnp.min(self.lower, 0)
            first, second = np.triu_indices(len(design), 1)
            gaps = (design[first] - design[second]) / jnp.where(span > 0, span, 1)
            excesses.append(self.separation**2 - jnp.sum(gaps**2, 1))
        return jnp.concatenate(excesses).max()


def portfolio_space(
    mean: tuple[float, float],
    variance: tuple[float, float],
    *,
    options: int = 2,
    risk: Scalar = 0.0,
) -> Space:
    """Menus of `options` - 1 portfolios and the outside option.

    Args:
        mean: The lowest and the highest mean.
        variance: The lowest and the highest variance.
        options: K.
        risk: A portfolio's variance must be at least `risk` times its squared mean.

    Returns:
        A `Space` of designs [K, 2], whose last option is fixed at zero.

    >>> iidlp.portfolio_space(mean=(1, 10), variance=(2, 9)).upper.tolist()
    [[10.0, 9.0], [0.0, 0.0]]
    """
    if options < 2:
        raise ValueError(f"a menu needs at least two options, not {options}")
    bounds = jnp.array([mean, variance], float).T[:, None].repeat(options - 1, 1)
    lower, upper = with_outside_option(bounds)
    return Space(lower, upper, jax.tree_util.Partial(_too_safe, risk))


def _too_safe(risk: Scalar, design: Array) -> Array:
    return risk * design[:-1, 0] ** 2 - design[:-1, 1]
