"""One move of the latents by Hamiltonian Monte Carlo (Neal, 2011)."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from iidlp.base import trees
from iidlp.base.streams import Stream
from iidlp.base.types import Array, Tree

_DIVERGENCE = 1000.0  # nats of error in the energy


class Metric(NamedTuple):
    """The inverse mass matrix is R Rᵀ, where R is `mixing` with its rows times `scale`."""

    scale: Array  # [W]
    mixing: Array | None  # [W, W], or None for the identity

    def velocity(self, momentum: Array) -> Array:
        """R times a standard normal momentum."""
        return self.scale * (momentum if self.mixing is None else self.mixing @ momentum)

    def force(self, gradient: Array) -> Array:
        """Rᵀ times a gradient."""
        scaled = self.scale * gradient
        return scaled if self.mixing is None else scaled @ self.mixing


class Point(NamedTuple):
    """A position, and what the density says there."""

    position: Array  # [W]
    value: Array  # [], the log-density
    gradient: Array  # [W]
    extras: Tree


class Move(NamedTuple):
    """Where a trajectory ended, or if that was rejected where it began."""

    point: Point
    acceptance: Array  # [], the probability
    diverged: Array  # []


class _Trajectory(NamedTuple):
    start: Point
    end: Point
    momentum: Array


def move(
    stream: Stream,
    log_density: Callable[[Array], tuple[Array, Tree]],
    position: Array,
    extras: Tree,
    metric: Metric,
    step_size: Array,
    steps: Array,
) -> Move:
    """Takes `steps` leapfrog steps. `extras` are in the shapes of the density's second result."""
    momentum = stream.at(0).normal(len(position))

    def leapfrog(number: Array, now: _Trajectory) -> _Trajectory:
        # Step zero stays where it is, so that the density is compiled once.
        size = jnp.where(number > 0, step_size, 0)
        momentum = now.momentum + size / 2 * metric.force(now.end.gradient)
        position = now.end.position + size * metric.velocity(momentum)
        (value, extras), gradient = jax.value_and_grad(log_density, has_aux=True)(position)
        end = Point(position, value, gradient, extras)
        momentum += size / 2 * metric.force(gradient)
        return _Trajectory(trees.select(number > 0, now.start, end), end, momentum)

    first = Point(position, jnp.zeros(()), 0 * position, extras)
    start, end, last = jax.lax.fori_loop(
        0, steps + 1, leapfrog, _Trajectory(first, first, momentum)
    )
    gain = end.value - start.value + (momentum @ momentum - last @ last) / 2
    gain = jnp.where(jnp.isnan(gain), -jnp.inf, gain)
    point = trees.select(jnp.log(stream.at(1).uniform()) < gain, end, start)
    return Move(point, jnp.exp(jnp.minimum(gain, 0)), gain < -_DIVERGENCE)
