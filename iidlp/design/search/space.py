"""The designs that may be shown: bounds and constraints."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jax.flatten_util import ravel_pytree

from iidlp.base import trees
from iidlp.base.types import Array, Design, Key, Scalar, Tree
from iidlp.models.behaviours.choice import with_outside_option

_NEAREST = 1e-4  # to an infinite end, in the unit cube
_TRIALS = 64  # random designs that are tried for each one that must meet a constraint


class Space(struct.PyTreeNode):
    """The designs that may be shown.

    Attributes:
        lower, upper: Bounds, each shaped as a design. Equal bounds fix an attribute, and a bound
            may be infinite.
        constraint: Maps a design to numbers that must all be at most zero.
        separation: If a design is an array [options, attributes], the least distance between two
            options, with each attribute measured as a share of its whole range.
        integer: True for the attributes that are whole numbers: one value for all, or shaped as a
            design. Designs hold them as floating-point numbers.
        categorical: The same for whole numbers that name levels, and so have no order.
        random: `random(key)` draws one design for methods that ask at random. By default those are
            uniform within finite bounds. A search does not use it.

    >>> space = iidlp.Space(lower=[0.0, 0.0], upper=[1.0, 4.0], constraint=lambda d: d.sum() - 3)
    >>> bool(space.violation(jnp.array([1.0, 4.0])) > 0)
    True
    >>> doses = iidlp.Space({"drug": 0, "mg": 5}, {"drug": 2, "mg": 50}, integer=True)
    >>> {name: float(value) for name, value in doses.design(jnp.array([0.5, 1.0])).items()}
    {'drug': 1.0, 'mg': 50.0}
    """

    lower: Design
    upper: Design
    constraint: Callable[[Design], Array] | None = None
    separation: Scalar = 0.05
    integer: Tree = False
    categorical: Tree = False
    random: Callable[[Key], Design] | None = None

    def __post_init__(self) -> None:
        for name in ("constraint", "random"):
            object.__setattr__(self, name, trees.as_pytree(vars(self)[name]))
        for name in ("lower", "upper", "integer", "categorical"):
            arrays = jax.tree.map(_as_array, vars(self)[name], is_leaf=_is_list)
            object.__setattr__(self, name, arrays)

    @property
    def size(self) -> int:
        """How many numbers a design holds."""
        return sum(np.size(leaf) for leaf in jax.tree.leaves(self.lower))

    @property
    def unordered(self) -> Array:
        """Whether each number [V] is categorical."""
        return self._each(self.categorical)

    @property
    def resolution(self) -> Array:
        """The width [V] in the unit cube of one value of each number: zero if it is continuous."""
        low, high, whole = self.bounds
        return jnp.where(whole, 1 / (high - low), 0)

    def design(self, point: Array) -> Design:
        """The design at a point [V] of the unit cube.

        An infinite range is covered from a hundred-millionth to a hundred million from its end, or
        to 3,000 from zero if it has none.
        """
        (low, high, whole), inner = self.bounds, point.clip(_NEAREST, 1 - _NEAREST)
        start, end = (jnp.where(jnp.isinf(bound), 0, bound) for bound in (low, high))
        odds = (inner / (1 - inner)) ** 2
        values = jnp.select(
            [
                ~(low + whole <= high),
                jnp.isinf(low) & jnp.isinf(high),
                jnp.isinf(low),
                jnp.isinf(high),
            ],
            [jnp.nan, jnp.tan(jnp.pi * (inner - 0.5)), end - 1 / odds, start + odds],
            jnp.clip((1 - point) * start + point * end, start, end),
        )
        values = jnp.where(whole, jnp.minimum(jnp.floor(values), high - 1), values)
        return ravel_pytree(_floats(self.lower))[1](values)

    def point(self, design: Design) -> Array:
        """The inverse of `design`. One that is out of bounds gets the nearest point."""
        low, high, whole = self.bounds
        values = jnp.clip(ravel_pytree(_floats(design))[0] + whole / 2, low, high)
        rising, falling = jnp.sqrt(values - low), jnp.sqrt(high - values)
        return jnp.select(
            [jnp.isinf(low) & jnp.isinf(high), jnp.isinf(low), jnp.isinf(high), low < high],
            [
                0.5 + jnp.arctan(values) / jnp.pi,
                1 / (1 + falling),
                rising / (1 + rising),
                (values - low) / (high - low),
            ],
        )

    def sample(self, key: Key, count: int) -> Design:
        """Random designs [count, ...]. Each is the first allowed of 64 tries, if any is."""

        def attempt(key: Key) -> Design:
            if self.random is not None:
                return _floats(self.random(key))
            return self.design(jax.random.uniform(key, (self.size,)))

        def one(key: Key) -> Design:
            tries = jax.vmap(attempt)(trees.numbered_keys(key, _TRIALS))
            return trees.take(tries, jnp.argmax(jax.vmap(self.violation)(tries) <= 0))

        return jax.vmap(one)(trees.numbered_keys(key, count))

    @property
    def bounds(self) -> tuple[Array, Array, Array]:
        """The ends [V], and which numbers are whole. Those reach to just below their upper end."""
        lower, upper = _floats((self.lower, self.upper))
        if jax.tree.map(jnp.shape, lower) != jax.tree.map(jnp.shape, upper):
            raise ValueError("a space's lower and upper bounds must have the same shapes")
        low, high = ravel_pytree(lower)[0], ravel_pytree(upper)[0]
        whole = self._each(self.integer) | self.unordered
        return (
            jnp.where(whole, jnp.ceil(low), low),
            jnp.where(whole, jnp.floor(high) + 1, high),
            whole,
        )

    def _each(self, marks: Tree) -> Array:
        spread = jax.tree.map(
            lambda mark, bound: jnp.broadcast_to(mark, jnp.shape(bound)).astype(bool),
            jax.tree.broadcast(marks, self.lower),
            self.lower,
        )
        return ravel_pytree(spread)[0]

    def violation(self, design: Design) -> Array:
        """Above zero, or NaN, if the design breaks a constraint or repeats an option."""
        excesses = [jnp.full(1, -jnp.inf) + ravel_pytree(design)[0].sum()]
        if self.constraint is not None:
            excesses.append(jnp.ravel(self.constraint(design)))
        if isinstance(design, jax.Array | np.ndarray) and design.ndim == 2:
            span = jnp.max(self.upper, 0) - jnp.min(self.lower, 0)
            first, second = np.triu_indices(len(design), 1)
            span = jnp.where((span > 0) & (span < jnp.inf), span, 1)
            gaps = (design[first] - design[second]) / span
            excesses.append(self.separation**2 - jnp.sum(gaps**2, 1))
        return jnp.concatenate(excesses).max()


def _is_list(node: object) -> bool:
    return isinstance(node, list)


def _as_array(node: Tree) -> Tree:
    return np.asarray(node) if _is_list(node) and trees.is_known(node) else node


def _floats(tree: Tree) -> Tree:
    return jax.tree.map(trees.as_float, tree, is_leaf=_is_list)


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
