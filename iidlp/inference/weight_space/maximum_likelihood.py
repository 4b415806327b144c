"""Maximum likelihood, Eq. (2), stopped early on held-out answers."""

from typing import ClassVar

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from iidlp.base import trees
from iidlp.base.trees import static
from iidlp.base.types import Array, Key, Scalar, Weights
from iidlp.inference.base import Feature, Fit, FitInfo
from iidlp.inference.target import Target
from iidlp.inference.weight_space import training
from iidlp.inference.weight_space.checks import check_scale, require_no_random_effects
from iidlp.inference.weight_space.distributions import Point
from iidlp.inference.weight_space.training import Batch, Task, Trained, Trainer, Training
from iidlp.models.history import History
from iidlp.population.model import Model


class PointFit(Fit):
    """The state of `MaximumLikelihood`."""

    posterior: Point


class MaximumLikelihood(Training[PointFit]):
    """The paper's Eq. (2): max over θ of Σ log p(y | x, d, θ). It gives a `Point`.

    It has the fields of `Training` too.

    Attributes:
        restarts: How many networks to train. The one with the lowest held-out loss wins.
        validation_fraction: The share of answers held out. If that is none, training stops on
            the training loss.
        cross_validate: Whether the restarts hold out successive parts of one shuffle, as folds
            do, instead of a random part each.
        start: Weights that every restart begins from. By default each draws its own.

    >>> shared = iidlp.Structure(valuation="shared")
    >>> model = iidlp.Model(iidlp.posted_price.fix(sharpness=1.0), shared)
    >>> history = iidlp.make_history(None, designs=[2.0, 2.0], answers=[1, 0])
    >>> learner = iidlp.MaximumLikelihood(learning_rate=0.01, validation_fraction=0.0)
    >>> fit, _ = iidlp.fit(jax.random.key(0), model, learner, history)
    >>> round(float(model.hidden(fit.posterior.weights)["valuation"][0]), 1)
    2.0
    """

    restarts: int = static(1)
    validation_fraction: Scalar = 0.2
    cross_validate: bool = static(False)
    start: Weights | None = None

    provides: ClassVar[Feature] = Feature.ESTIMATE

    def __post_init__(self) -> None:
        super().__post_init__()
        trees.require_counts(self, "restarts")

    def init(self, key: Key, target: Target) -> PointFit:
        """The starting weights."""
        return PointFit(Point(self.start_of(key, target.model, target.history)))

    def update(self, key: Key, target: Target, fit: PointFit) -> tuple[PointFit, FitInfo]:
        """Trains anew and keeps the best restart."""
        trained = self.train_all(key, target.model, target.history)
        best = trees.take(trained, jnp.argmin(trained.score))
        info = FitInfo.of(best.score, trained.epochs.sum())
        status = check_scale(target.model, fit.posterior.weights, target.history)
        return PointFit(Point(best.parameters)), info.replace(status=info.status | status)

    def start_of(self, key: Key, model: Model, history: History) -> Weights:
        """`start`, or else a draw of the network's weights."""
        require_no_random_effects(self, model)
        weights = model.init(key, history.context)
        if self.start is None:
            return weights
        needed, given = jax.tree.map(jnp.shape, (weights, self.start))
        if needed != given:
            raise ValueError(f"the starting weights have shapes {given}, the network {needed}")
        return jax.tree.map(trees.as_float, self.start)

    def train_all(self, key: Key, model: Model, history: History) -> Trained:
        """Every restart's weights, held-out loss and epochs, along a leading axis."""
        answered, count = history.answered()
        held_out = jnp.round(count * self.validation_fraction).astype(count.dtype)
        held_out = jnp.clip(held_out, 0, jnp.maximum(count - 1, 0))
        fitted, position = count - held_out, jnp.arange(history.capacity)
        folds_key, key = jax.random.split(key)

        _, unravel = ravel_pytree(self.start_of(key, model, history))

        def task(number: Array) -> Task:
            start_key, split_key, train_key = jax.random.split(jax.random.fold_in(key, number), 3)
            start, _ = ravel_pytree(self.start_of(start_key, model, history))
            split_key = folds_key if self.cross_validate else split_key
            order = answered[training.shuffle(split_key, count, history.capacity)]
            if self.cross_validate:
                order = order[(position + number * count // self.restarts) % jnp.maximum(count, 1)]
            return Task(train_key, start, order)

        def total_loss(flat: Array, batch: Batch) -> Array:
            values = model.log_probability(unravel(flat), *history.rows(batch.rows))
            return -jnp.sum(values, where=batch.live)

        def loss(flat: Array, batch: Batch, _: Key) -> Array:
            return total_loss(flat, batch) / batch.size

        def monitor(flat: Array, order: Array, training_loss: Array) -> Array:
            def add(total: Array, batch: Batch, _: Array) -> Array:
                return total + total_loss(flat, batch)

            def rows(places: Array) -> Array:
                return trees.gather(order, fitted + places)

            total = training.over_batches(add, jnp.zeros(()), rows, held_out, self.batch_size)
            return jnp.where(held_out > 0, total / held_out, training_loss)

        best = Trainer(self, loss, fitted, monitor, unravel).train_all(
            jax.vmap(task)(jnp.arange(self.restarts))
        )
        return best._replace(parameters=jax.vmap(unravel)(best.parameters))
