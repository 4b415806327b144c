"""A quadratic guide to each person's likelihood, which makes their posterior about normal."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from iidlp.base import blocks, rows
from iidlp.base.types import Array, Tree


class Guide(NamedTuple):
    """Each person's log-likelihood as about `slope` b - bᵀ `curvature` b / 2, in their outputs b.

    It only chooses coordinates and proposals, so a poor guide costs time and not accuracy.
    """

    slope: Array  # [E, N]
    curvature: Array  # [E, E, N]

    def whitened(self, inverse: Array, outputs: Array, scores: Array) -> tuple[Array, Array]:
        """People's standard scores [E, N] under their posteriors, and those posteriors' roots.

        `scores` are in the population, whose covariance has the `inverse` root [E, E, 1].
        """
        root, _ = rows.inverse_root(_precision(inverse)[..., None] + self.curvature)
        pull = rows.multiply(inverse.swapaxes(0, 1), scores) + rows.multiply(
            self.curvature, outputs
        )
        return rows.multiply(root.swapaxes(0, 1), pull - self.slope), root

    def effects(self, means: Array, inverse: Array, whitened: Array) -> tuple[Array, Array]:
        """The random effects [E, N] at such scores, and the log-determinants [N] of that map."""
        pull = self.slope - rows.multiply(self.curvature, means)
        return _effects(_precision(inverse), pull, self.curvature, whitened)


@jax.custom_vjp
def _effects(shared: Array, pull: Array, own: Array, whitened: Array) -> tuple[Array, Array]:
    return _forward(shared, pull, own, whitened)[0]


def _forward(shared: Array, pull: Array, own: Array, whitened: Array) -> Tree:
    root, volumes = rows.inverse_root(shared[..., None] + own)
    shift = blocks.stored(rows.multiply(root.swapaxes(0, 1), pull))
    return (rows.multiply(root, shift + whitened), volumes), (root, shift, whitened)


def _backward(saved: tuple[Array, Array, Array], weights: tuple[Array, Array]) -> Tree:
    """A change Q of the precision changes R by -R Φ(Rᵀ Q R), where Φ keeps the upper half."""
    (root, shift, whitened), (of_effects, of_volumes) = saved, weights
    turned = blocks.stored(rows.multiply(root.swapaxes(0, 1), of_effects))
    of_pull = rows.multiply(root, turned)

    def add(earlier: Array, each: tuple[Array, ...]) -> tuple[Array, Array]:
        column, turned, shift, whitened = each
        half = (earlier + column * turned / 2) * whitened + column * of_volumes / 2
        return earlier + column * turned, half + of_pull * shift

    columns = root.swapaxes(0, 1)
    _, halves = jax.lax.scan(add, jnp.zeros_like(shift), (columns, turned, shift, whitened))
    of_shared = blocks.sum_axis(
        jax.vmap(rows.multiply, (None, 1))(halves.swapaxes(0, 1), columns), 2
    )
    return -(of_shared + of_shared.T) / 2, of_pull, None, None


_effects.defvjp(_forward, _backward)


def _precision(inverse: Array) -> Array:
    return jnp.matmul(inverse[..., 0].T, inverse[..., 0], precision="highest")
