"""Maximum likelihood for the small mixture networks that the bounds are made of."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree

from iidlp.base import blocks, trees
from iidlp.base.hardware import on_cpu
from iidlp.base.types import Array, Tree

_BATCH, _STRIDE = 256, 263  # The stride is prime, so that batches differ from pass to pass.
_STEPS, _MOST_STEPS = 24, 120  # by which a round grows, and up to which; it ends with a validation
_MOST_ROUNDS = 32
_RATE = 0.04
_LEAST_GAIN = 2e-3  # nats
_PATIENCE, _LONG = 2, 6  # rounds in a row that gain less, and one more after this many rounds
_BLOCK = 1024
_RIDGE = 1e-6


class Split(NamedTuple):
    """Which draws train a density, which stop its training, and which are left for the bound."""

    train: slice
    validate: slice
    test: slice

    @classmethod
    def of(cls, draws: int) -> "Split":
        """For a power of two."""
        fitted = draws // 2
        return cls(slice(fitted * 7 // 8), slice(fitted * 7 // 8, fitted), slice(fitted, None))


class _Progress(NamedTuple):
    weights: Array
    moments: optax.OptState
    best: Array  # the weights that have done best in validation
    score: Array  # [], of those
    rate: Array
    rounds: Array
    stalls: Array


def train(
    log_density: Callable[[Tree, Tree], Array], start: Tree, data: Tree, split: Split
) -> Tree:
    """The weights that maximise the mean of `log_density(weights, data)`, by Adam.

    Each round's iterates are averaged, which removes most of their noise. The result is `start`
    unless training beats it on the validation draws.
    """
    (flat, unravel), adam = ravel_pytree(start), optax.scale_by_adam(b2=0.99)

    def score(weights: Array, part: Tree) -> Array:
        return log_density(unravel(weights), part).mean()

    def step(number: Array, carry: tuple[_Progress, Array]) -> tuple[_Progress, Array]:
        now, total = carry
        first = (now.rounds * _MOST_STEPS + number) * _STRIDE % (split.train.stop - _BATCH)
        slope = jax.grad(score)(now.weights, _columns(data, first, _BATCH))
        change, moments = adam.update(jnp.clip(jnp.nan_to_num(slope), -1, 1), now.moments)
        weights = now.weights + now.rate * change
        return now._replace(weights=weights, moments=moments), total + weights

    def one_round(now: _Progress) -> _Progress:
        # The first round only scores the start.
        steps = jnp.minimum(_STEPS * (now.rounds + 1), _MOST_STEPS) * (now.rounds > 0)
        now, total = jax.lax.fori_loop(0, steps, step, (now, now.weights))
        averaged = total / (steps + 1)
        reached = score(averaged, trees.take(data, (..., split.validate)))
        gained = reached > now.score + _LEAST_GAIN
        best, reached = trees.select(
            reached > now.score, (averaged, reached), (now.best, now.score)
        )
        rate, stalls = jnp.where(gained, now.rate, now.rate / 2), (now.stalls + 1) * ~gained
        return _Progress(now.weights, now.moments, best, reached, rate, now.rounds + 1, stalls)

    def unfinished(now: _Progress) -> Array:
        return (now.stalls < _PATIENCE + (now.rounds > _LONG)) & (now.rounds <= _MOST_ROUNDS)

    zero, worst = jnp.zeros((), int), jnp.array(-jnp.inf, flat.dtype)
    first = _Progress(flat, adam.init(flat), flat, worst, jnp.array(_RATE, flat.dtype), zero, zero)
    return unravel(jax.lax.while_loop(unfinished, one_round, first).best)


def in_blocks(function: Callable[[Tree], Array], data: Tree) -> Array:
    """A number [S] for each draw of `data` [..., S], in blocks that stay in a CPU's cache."""
    if not on_cpu():
        return function(data)
    firsts = jnp.arange(0, jax.tree.leaves(data)[0].shape[-1], _BLOCK)
    return jax.lax.map(lambda first: function(_columns(data, first, _BLOCK)), firsts).ravel()


def _columns(data: Tree, first: Array, count: int) -> Tree:
    return jax.tree.map(lambda leaf: jax.lax.dynamic_slice_in_dim(leaf, first, count, -1), data)


def affine(kernel: Array, inputs: Array) -> Array:
    """A layer on `inputs` [..., F, S]. Its bias is the first of `kernel`'s F + 1 columns.

    The rest are divided by √F, so that one learning rate suits layers of any width.
    """
    return kernel[..., :1] + (kernel[..., 1:] / max(inputs.shape[-2], 1) ** 0.5) @ inputs


def log_sum(logs: Array) -> Array:
    """`logsumexp` over a short first axis, in the form that a CPU vectorises."""
    top = functools.reduce(jnp.maximum, jnp.unstack(jax.lax.stop_gradient(logs)))
    return top + jnp.log(blocks.sum_axis(jnp.exp(logs - top), 0))


def moment_root(values: Array) -> tuple[Array, Array]:
    """The Cholesky factor [P, P] of the second moments of `values` [P, S], and its inverse."""
    moments, identity = values @ values.T / values.shape[1], jnp.eye(len(values))
    ridge = _RIDGE * len(values) * (moments.diagonal() + _RIDGE)
    root = jnp.linalg.cholesky(moments + ridge * identity)
    return root, jax.scipy.linalg.solve_triangular(root, identity, lower=True)


def regress(outputs: Array, inputs: Array) -> Array:
    """The least-squares slopes [Q, P] of `outputs` [Q, S] on `inputs` [P, S]."""
    whitener = moment_root(inputs)[1]
    return outputs @ inputs.T / inputs.shape[1] @ whitener.T @ whitener
