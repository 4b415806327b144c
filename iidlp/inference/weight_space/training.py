"""Minibatch training with early stopping, over a number of rows that is known only at run time."""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax import struct
from jax.flatten_util import ravel_pytree

from iidlp.base import trees
from iidlp.base.hardware import on_cpu
from iidlp.base.trees import static
from iidlp.base.types import Array, Key, Scalar, Tree
from iidlp.inference.base import Fit, Learner

_CPU_LANES = 5  # How many networks train side by side on a CPU.


class Training[FitT: Fit](Learner[FitT]):
    """The settings of the learners that train by minibatches.

    Attributes:
        learning_rate: Adam's step size, or an Optax schedule of it over one fit's steps.
        batch_size: Answers per step.
        max_epochs: The most passes over the answers.
        patience: Training stops after this many epochs without a better score.
        optimiser: Any Optax optimiser, in place of Adam at `learning_rate`. It sees the network's
            weights, or for `Variational` a pair of their means and their scales before a softplus.

    >>> import optax
    >>> decaying = iidlp.Variational(optax.cosine_decay_schedule(0.05, 1000))
    >>> regularised = iidlp.MaximumLikelihood(optimiser=optax.adamw(0.01, weight_decay=0.1))
    """

    learning_rate: Scalar | optax.Schedule = 1e-3
    batch_size: int = static(50)
    max_epochs: int = static(5000)
    patience: int = static(9)
    optimiser: optax.GradientTransformation | None = struct.field(
        pytree_node=False, default=None, kw_only=True
    )

    def __post_init__(self) -> None:
        trees.require_counts(self, "batch_size", "max_epochs", "patience")
        object.__setattr__(self, "learning_rate", trees.as_pytree(self.learning_rate))

    def over_vector(
        self, unravel: Callable[[Array], Tree]
    ) -> optax.GradientTransformationExtraArgs:
        """The optimiser, for a vector that `unravel` turns into the pytree that it expects.

        Adam treats each number alike, so it takes the vector itself, in far fewer operations.
        """
        if self.optimiser is None:
            return optax.with_extra_args_support(optax.adam(self.learning_rate))
        inner = optax.with_extra_args_support(self.optimiser)

        def update(
            gradient: Array,
            state: Tree,
            point: Array,
            *,
            value: Array,
            value_fn: Callable[..., Array],
        ) -> tuple[Array, Tree]:
            def loss(tree: Tree) -> Array:
                return value_fn(ravel_pytree(tree)[0].reshape(point.shape))

            slopes = unravel(gradient)
            move, state = inner.update(
                slopes, state, unravel(point), value=value, grad=slopes, value_fn=loss
            )
            return ravel_pytree(move)[0].reshape(point.shape), state

        return optax.GradientTransformationExtraArgs(lambda x: inner.init(unravel(x)), update)


class Batch(NamedTuple):
    """One step's rows."""

    rows: Array  # [batch_size], indices into the history
    live: Array  # [batch_size], false for the padding of a short batch
    size: Array  # [], how many are live


class Trained(NamedTuple):
    """The best epoch."""

    parameters: Tree
    score: Array
    epochs: Array  # how many were run


class Task(NamedTuple):
    """One network to train."""

    key: Key
    parameters: Tree
    order: Array  # [C], history rows, of which the first `count` are trained on


class _Progress(NamedTuple):
    best: Trained
    stale: Array  # epochs since the best
    parameters: Array
    optimiser: optax.OptState
    order: Array
    key: Key
    scatter: Array  # a permutation, which reorders the rows in each epoch


class _Lanes(NamedTuple):
    results: Trained  # of every task
    running: Array  # [lanes], each one's task, or a number past the last
    progress: _Progress  # [lanes]
    begun: Array  # [], how many tasks


class _Epoch(NamedTuple):
    parameters: Array
    optimiser: optax.OptState
    total_loss: Array


def shuffle(key: Key, count: Array, capacity: int) -> Array:
    """A permutation of 0 to `capacity` - 1 that moves only the first `count` entries."""

    def among(size: int) -> Array:
        levels = jnp.where(jnp.arange(size) < count, jax.random.uniform(key, (size,)), 2)
        return jnp.concatenate([jnp.argsort(levels), jnp.arange(size, capacity)])

    # Sorting is slow, so only a prefix that holds the entries is sorted.
    sizes = [size for size in (4**power for power in range(4, 12)) if size < capacity]
    branches = [functools.partial(among, size) for size in (*sizes, capacity)]
    return jax.lax.switch(jnp.sum(count > jnp.array(sizes, int)), branches)


def over_batches(
    step: Callable[[Tree, Batch, Array], Tree],
    carry: Tree,
    rows: Callable[[Array], Array],
    count: Array,
    size: int,
) -> Tree:
    """Folds `step(carry, batch, number)` over `rows` of 0 to `count` - 1, in batches of `size`."""

    def body(number: Array, carry: Tree) -> Tree:
        places, live = number * size + jnp.arange(size), jnp.minimum(count - number * size, size)
        return step(
            carry, Batch(rows(jnp.minimum(places, count - 1)), places < count, live), number
        )

    return jax.lax.fori_loop(0, (count + size - 1) // size, body, carry)


@dataclasses.dataclass(frozen=True, eq=False)
class Trainer:
    """Minimises `loss`, a mean over a batch, on `count` rows.

    `monitor(parameters, order, training_loss)` scores each epoch. The score is +∞ if no epoch had
    a finite one, and zero if there are no rows. `unravel` gives the parameters' structure.
    """

    settings: Training
    loss: Callable[[Tree, Batch, Key], Array]
    count: Array
    monitor: Callable[[Tree, Array, Array], Array] = lambda _, __, training_loss: training_loss
    unravel: Callable[[Array], Tree] = lambda vector: vector

    def train(self, task: Task) -> Trained:
        """One task's best epoch."""
        return jax.lax.while_loop(self._unfinished, self._epoch, self._start(task)).best

    def train_all(self, tasks: Task) -> Trained:
        """Many tasks' best epochs. A few train side by side, and each that stops is replaced.

        A small network's step costs what its operations' launches do, and side by side they are
        shared. All at once, every task would wait for the slowest.
        """
        total = len(tasks.order)
        lanes = min(total, _CPU_LANES) if on_cpu() else total
        if lanes == 1:
            return trees.take(self.train(trees.take(tasks, 0)), None)
        starts = jax.vmap(self._start)(tasks)

        def until_one_stops(state: _Lanes) -> _Lanes:
            results, running, now, begun = state
            busy = running < total  # Under `vmap` this also runs for members that have finished.
            now = jax.lax.while_loop(
                lambda now: jnp.all(self._unfinished(now), where=busy) & busy.any(),
                jax.vmap(self._epoch),
                now,
            )
            stopped = ~self._unfinished(now)
            places = jnp.where(stopped, running, total)
            results = jax.tree.map(
                lambda all_, best: all_.at[places].set(best, mode="drop"), results, now.best
            )
            running = jnp.where(stopped, begun + jnp.cumsum(stopped) - 1, running)
            now = jax.vmap(trees.select)(stopped, trees.take(starts, running % total), now)
            return _Lanes(results, running, now, begun + stopped.sum())

        first = _Lanes(
            results=starts.best,
            running=jnp.arange(lanes),
            progress=trees.take(starts, slice(lanes)),
            begun=jnp.array(lanes, int),
        )
        last = jax.lax.while_loop(lambda now: (now.running < total).any(), until_one_stops, first)
        return last.results

    def _start(self, task: Task) -> _Progress:
        shuffle_key, key = jax.random.split(task.key)
        # Sorting costs as much as a whole epoch of a small network, so each epoch instead applies
        # this one permutation between two random rotations.
        scatter = shuffle(shuffle_key, self.count, len(task.order))
        score, none = jnp.where(self.count > 0, jnp.inf, jnp.zeros(())), jnp.int32(0)
        best = Trained(task.parameters, score, none)
        optimiser = self.settings.over_vector(self.unravel).init(task.parameters)
        return _Progress(best, none, task.parameters, optimiser, task.order, key, scatter)

    def _unfinished(self, now: _Progress) -> Array:
        hopeful = (now.stale < self.settings.patience) & (
            now.best.epochs < self.settings.max_epochs
        )
        return hopeful & (self.count > 0)

    def _epoch(self, now: _Progress) -> _Progress:
        settings, count = self.settings, self.count
        key = jax.random.fold_in(now.key, now.best.epochs)
        turns = (jax.random.uniform(key, (2,)) * count).astype(now.scatter.dtype)

        def rows(places: Array) -> Array:
            for table, turn in zip((now.scatter, now.order), turns, strict=True):
                places = trees.gather(
                    table, places + jnp.where(places + turn < count, turn, turn - count)
                )
            return places

        def step(so_far: _Epoch, batch: Batch, number: Array) -> _Epoch:
            def loss(parameters: Array) -> Array:
                return self.loss(parameters, batch, jax.random.fold_in(key, number + 1))

            value, gradient = jax.value_and_grad(loss)(so_far.parameters)
            move, optimiser = settings.over_vector(self.unravel).update(
                gradient, so_far.optimiser, so_far.parameters, value=value, value_fn=loss
            )
            return _Epoch(
                so_far.parameters + move, optimiser, so_far.total_loss + value * batch.size
            )

        start = _Epoch(now.parameters, now.optimiser, jnp.zeros(()))
        parameters, optimiser, total = over_batches(step, start, rows, count, settings.batch_size)
        score = self.monitor(parameters, now.order, total / count)
        better = score < now.best.score
        kept = trees.select(better, (parameters, score), (now.best.parameters, now.best.score))
        best, stale = (
            Trained(kept[0], kept[1], now.best.epochs + 1),
            jnp.where(better, 0, now.stale + 1),
        )
        return now._replace(best=best, stale=stale, parameters=parameters, optimiser=optimiser)
