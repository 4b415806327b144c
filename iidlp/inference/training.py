"""Minibatch Adam with early stopping, over a number of rows that is known only at run time."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax import struct

from iidlp.base import trees
from iidlp.base.trees import static
from iidlp.base.types import Array, Key, Rate, Tree


class Training(struct.PyTreeNode):
    """The settings of `train`.

    Attributes:
        learning_rate: Adam's step size.
        batch_size: Answers per step.
        max_epochs: The most passes over the answers.
        patience: Training stops after this many epochs without a better score.
    """

    learning_rate: Rate = 1e-3
    batch_size: int = static(50)
    max_epochs: int = static(5000)
    patience: int = static(9)

    def __post_init__(self) -> None:
        trees.require_counts(self, "batch_size", "max_epochs", "patience")


class Batch(NamedTuple):
    """One step's rows."""

    rows: Array  # [batch_size], indices into the history
    live: Array  # [batch_size], false for the padding of a short batch


class Trained(NamedTuple):
    """The best epoch."""

    parameters: Tree
    score: Array
    epochs: Array  # how many were run


class _Progress(NamedTuple):
    best: Trained
    stale: Array
    parameters: Tree
    moments: optax.OptState
    order: Array


def shuffle(key: Key, count: Array, capacity: int) -> Array:
    """A permutation of 0 to `capacity` - 1 that moves only the first `count` entries."""
    position = jnp.arange(capacity)
    return jnp.argsort(jnp.where(position < count, jax.random.uniform(key, (capacity,)), 2))


def over_batches(
    step: Callable[[Tree, Batch, Array], Tree],
    carry: Tree,
    order: Array,
    start: Array | int,
    stop: Array,
    size: int,
) -> Tree:
    """Folds `step(carry, batch, number)` over `order[start:stop]` in batches of `size`."""
    padded = jnp.pad(order, (0, size), mode="edge")

    def body(number: Array, carry: Tree) -> Tree:
        first = start + number * size
        rows = jax.lax.dynamic_slice_in_dim(padded, first, size, allow_negative_indices=False)
        return step(carry, Batch(rows, first + jnp.arange(size) < stop), number)

    return jax.lax.fori_loop(0, (stop - start + size - 1) // size, body, carry)


def train(
    key: Key,
    settings: Training,
    loss: Callable[[Tree, Batch, Key], Array],
    parameters: Tree,
    order: Array,
    count: Array,
    monitor: Callable[[Tree, Array], Array] = lambda _, training_loss: training_loss,
) -> Trained:
    """Minimises `loss`, a mean over a batch, on the history rows `order[:count]`.

    `monitor(parameters, training_loss)` scores each epoch. The score is +∞ if no epoch had a
    finite one, and zero if there are no rows.
    """
    adam = optax.scale_by_adam()
    shuffle_key, key = jax.random.split(key)
    # Sorting costs as much as a whole epoch of a small network, so each epoch instead rotates the
    # rows at random and applies this one permutation again.
    scatter, position = shuffle(shuffle_key, count, len(order)), jnp.arange(len(order))

    def epoch(now: _Progress) -> _Progress:
        epoch_key = jax.random.fold_in(key, now.best.epochs)
        turned = scatter + (jax.random.uniform(epoch_key) * count).astype(scatter.dtype)
        turned = jnp.where(turned >= count, turned - count, turned)
        order = now.order[jnp.where(position < count, turned, position)]

        def step(carry: Tree, batch: Batch, number: Array) -> Tree:
            parameters, moments, total = carry
            step_key = jax.random.fold_in(epoch_key, number + 1)
            value, gradient = jax.value_and_grad(loss)(parameters, batch, step_key)
            direction, moments = adam.update(gradient, moments)
            parameters = optax.tree.add_scale(parameters, -settings.learning_rate, direction)
            return parameters, moments, total + value * batch.live.sum()

        carry = now.parameters, now.moments, jnp.zeros(())
        parameters, moments, total = over_batches(step, carry, order, 0, count, settings.batch_size)
        score = monitor(parameters, total / count)
        better = score < now.best.score
        kept = trees.select(better, (parameters, score), (now.best.parameters, now.best.score))
        stale = jnp.where(better, 0, now.stale + 1)
        return _Progress(
            Trained(kept[0], kept[1], now.best.epochs + 1), stale, parameters, moments, order
        )

    def unfinished(now: _Progress) -> Array:
        hopeful = (now.stale < settings.patience) & (now.best.epochs < settings.max_epochs)
        return hopeful & (count > 0)

    untrained = Trained(parameters, jnp.where(count > 0, jnp.inf, jnp.zeros(())), jnp.int32(0))
    start = _Progress(untrained, jnp.int32(0), parameters, adam.init(parameters), order)
    return jax.lax.while_loop(unfinished, epoch, start).best
