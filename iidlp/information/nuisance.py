"""One person's expected information gain (EIG) about some function φ of their parameters θ.

The rest of θ is nuisance. By the chain rule

    I(φ; y) = I(θ; y) - I(θ; y | φ)

and the last term is the gain among draws that have about the same φ. With S draws in about √S such
cells, no more than log √S can be shown.
"""

import math
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from iidlp.base import trees
from iidlp.base.types import Array, Design, Hidden, Key, Tree
from iidlp.information import own
from iidlp.models.behaviour import Behaviour

_LEAST_DRAWS = 16


def quantity(
    behaviour: Behaviour, about: Sequence[str] | Callable[[Hidden], Tree]
) -> Callable[[Hidden], Tree]:
    """φ as a function of one person's parameters, from itself or from the names that it keeps."""
    if callable(about):
        return about
    behaviour.require_parameters(about)
    return lambda hidden: [hidden[name] for name in about]


def in_cells(draws: Hidden, of_interest: Callable[[Hidden], Tree]) -> Hidden:
    """`draws` [S, ...] as cells [C, S / C, ...], by median splits on each number of φ in turn."""
    if (count := trees.length(draws, "draws")) < _LEAST_DRAWS:
        raise ValueError(
            f"a gain about part of the parameters needs {_LEAST_DRAWS} draws, not {count}"
        )
    splits = int(math.log2(count)) // 2
    values = jax.lax.stop_gradient(own.flatten(jax.vmap(of_interest)(draws)))
    order = jnp.arange(count >> splits << splits)
    for split in range(splits):
        order = order.reshape(2**split, -1)
        ranks = jnp.argsort(values[order, split % values.shape[1]], axis=1)
        order = jnp.take_along_axis(order, ranks, 1)
    return trees.take(draws, order.reshape(2**splits, -1))


def eig_about(key: Key, behaviour: Behaviour, cells: Hidden, design: Design) -> Array:
    """The EIG about φ, from the draws `in_cells`.

    The whole gain is taken from random cells of the same size with the same simulated answers, so
    that the two terms' errors mostly cancel.
    """
    shape = trees.length(cells, "cells"), trees.length(cells, "cells", axis=1)
    draws = jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2), cells)
    keys = trees.numbered_keys(key, count := math.prod(shape))
    order = np.append(np.random.default_rng(0).permutation(count), np.arange(count))

    def gain(keys: Key, draws: Hidden) -> Array:
        return own.keyed_eig(keys, behaviour, draws, design, len(keys)).value

    gains = jax.vmap(gain)(*trees.take((keys, draws), order.reshape(-1, shape[1])))
    whole, within = gains.reshape(2, -1).mean(1)
    return whole - within
