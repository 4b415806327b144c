"""Gradient search for a design inside bounds and constraints."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import struct
from jax.flatten_util import ravel_pytree

from iidlp.base import trees
from iidlp.base.status import Status, flag, raise_for_status
from iidlp.base.types import Array, Design, Key, Rate, Tree
from iidlp.models.choice import with_outside_option

_FIRST_STEP, _LAST_STEP = 0.15, 0.002  # as shares of each attribute's range


class Space(struct.PyTreeNode):
    """The designs that may be shown.

    Attributes:
        lower, upper: Bounds, each shaped as a design. Equal bounds fix an attribute.
        constraint: Maps a design to numbers that must all be at most zero.
        separation: If a design is an array [options, attributes], the least distance between two
            options, with each attribute measured as a share of its whole range.
    """

    lower: Design
    upper: Design
    constraint: Callable[[Design], Array] | None = None
    separation: Rate = 0.05

    def __post_init__(self) -> None:
        object.__setattr__(self, "constraint", trees.as_pytree(self.constraint))
        for name in ("lower", "upper"):
            if isinstance(bound := getattr(self, name), list):
                object.__setattr__(self, name, trees.as_float(bound))

    @property
    def size(self) -> int:
        """How many numbers a design holds."""
        return ravel_pytree(self.lower)[0].size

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
        if getattr(design, "ndim", None) == 2:
            span = jnp.max(self.upper, 0) - jnp.min(self.lower, 0)
            first, second = np.triu_indices(len(design), 1)
            gaps = (design[first] - design[second]) / jnp.where(span > 0, span, 1)
            excesses.append(self.separation**2 - jnp.sum(gaps**2, 1))
        return jnp.concatenate(excesses).max()


def portfolio_space(
    mean: tuple[float, float], variance: tuple[float, float], *, options: int = 2, risk: Rate = 0.0
) -> Space:
    """Menus of `options` - 1 portfolios and the outside option.

    Args:
        mean: The lowest and the highest mean.
        variance: The lowest and the highest variance.
        options: K.
        risk: A portfolio's variance must be at least `risk` times its squared mean.
    """
    if options < 2:
        raise ValueError(f"a menu needs at least two options, not {options}")
    bounds = jnp.array([mean, variance], float).T[:, None].repeat(options - 1, 1)
    lower, upper = with_outside_option(bounds)
    return Space(lower, upper, jax.tree_util.Partial(_too_safe, risk))


def _too_safe(risk: Rate, design: Array) -> Array:
    return risk * design[:-1, 0] ** 2 - design[:-1, 1]


class Optimised(NamedTuple):
    """The best design that each restart found, the best first."""

    designs: Design  # [restarts, ...]
    values: Array  # [restarts]
    starts: Design  # [restarts, ...], the random designs that the restarts began from
    status: Array  # []


def optimise_design(
    key: Key,
    objective: Callable[[Design], Array],
    space: Space,
    *,
    restarts: int = 4,
    steps: int = 40,
) -> Optimised:
    """Maximises a differentiable objective over `space`, from the best of some random designs.

    A step climbs the objective while the design is allowed, and descends the worst violation
    while it is not, so no penalty needs tuning. Every design returned is allowed. If none was
    found this raises `StatusError`, or in compiled code says so in `status`.

    >>> space = iidlp.portfolio_space(mean=(1, 10), variance=(2, 9), risk=1.0)
    >>> found = iidlp.optimise_design(jax.random.key(0), lambda design: design[0, 0], space)
    >>> round(float(found.values[0]), 1)  # The highest mean whose square is at most 9.
    3.0
    """
    if min(restarts, steps) < 1:
        raise ValueError(f"restarts and steps must be positive, not {restarts} and {steps}")
    adam = optax.scale_by_adam(b1=0.5, b2=0.9)

    def merit(point: Array) -> tuple[Array, Array]:
        design = space.design(point)
        violation = space.violation(design)
        if jnp.ndim(value := objective(design)):
            raise ValueError(f"the objective must give one number, not shape {value.shape}")
        return jnp.where(violation <= 0, value, -violation), violation <= 0

    def step(carry: Tree, size: Array) -> tuple[Tree, None]:
        point, moments, best = carry
        (value, allowed), slope = jax.value_and_grad(merit, has_aux=True)(point)
        best = trees.select(allowed & (value > best[1]), (point, value), best)
        slope = jnp.where(((point <= 0) & (slope < 0)) | ((point >= 1) & (slope > 0)), 0, slope)
        direction, moments = adam.update(slope / (jnp.linalg.norm(slope) + 1e-30), moments)
        return (jnp.clip(point + size * direction, 0, 1), moments, best), None

    def climb(point: Array) -> tuple[Array, Array]:
        carry = point, adam.init(point), (point, jnp.full((), -jnp.inf, float))
        return jax.lax.scan(step, carry, jnp.geomspace(_FIRST_STEP, _LAST_STEP, steps))[0][2]

    points = jax.random.uniform(key, (8 * restarts, space.size))
    values, allowed = jax.vmap(merit)(points)
    chosen = jnp.lexsort((-values, ~allowed))[:restarts]
    ends, values = jax.vmap(climb)(points[chosen])
    order = jnp.argsort(-values)
    order = jnp.where(jnp.isfinite(values[order]), order, order[0])
    starts = jnp.where(allowed[chosen][:, None], points[chosen], ends)[order]
    status = flag(~jnp.isfinite(values[order[0]]), Status.NO_DESIGN)
    raise_for_status(status)
    designs = jax.vmap(space.design)
    return Optimised(designs(ends[order]), values[order], designs(starts), status)
