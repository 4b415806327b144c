"""Normal priors over weights: given, random (Algorithm 1) or learnt (Eq. 7)."""

from typing import Protocol

import jax.numpy as jnp
from flax import struct

from iidlp.base.types import Array, Key, Rate
from iidlp.inference.fitting import Fit, check_scale
from iidlp.inference.maximum_likelihood import MaximumLikelihood
from iidlp.inference.posteriors import MeanField, Point
from iidlp.models.history import History
from iidlp.models.model import Model


class Prior(Protocol):
    """A pytree that says how p(θ) is set, at the start and before each update."""

    def init(self, key: Key, model: Model, history: History, /) -> MeanField:
        """The prior before any answer is used."""

    def update(
        self, key: Key, model: Model, prior: MeanField, history: History, /
    ) -> tuple[MeanField, Array]:
        """The prior for a fit to `history`, and a `Status`."""


class FixedPrior(struct.PyTreeNode):
    """A prior that you give."""

    distribution: MeanField

    def init(self, key: Key, model: Model, history: History) -> MeanField:
        """The given distribution."""
        return self.distribution

    def update(
        self, key: Key, model: Model, prior: MeanField, history: History
    ) -> tuple[MeanField, Array]:
        """Keeps it."""
        return prior, jnp.int32(0)


class RandomPrior(struct.PyTreeNode):
    """Line 1 of Algorithm 1: N(θ₀, scale² I), around random weights that are drawn once."""

    scale: Rate = 0.3

    def init(self, key: Key, model: Model, history: History) -> MeanField:
        """Draws θ₀ from the network's initialiser."""
        return MeanField.around(model.init(key, history.context), self.scale)

    def update(
        self, key: Key, model: Model, prior: MeanField, history: History
    ) -> tuple[MeanField, Array]:
        """Keeps θ₀."""
        return prior, check_scale(model, prior.mean, history)


class LearntPrior(struct.PyTreeNode):
    """Eq. (7): N(θ̃, scale² I), around a maximum-likelihood fit to the same history."""

    estimator: MaximumLikelihood = MaximumLikelihood()
    scale: Rate = 0.3

    def init(self, key: Key, model: Model, history: History) -> MeanField:
        """The prior around the estimator's starting weights."""
        start = self.estimator.init(key, model, history)
        return MeanField.around(start.posterior.weights, self.scale)

    def update(
        self, key: Key, model: Model, prior: MeanField, history: History
    ) -> tuple[MeanField, Array]:
        """Refits θ̃."""
        fit, info = self.estimator.update(key, model, Fit(Point(prior.mean)), history)
        return MeanField.around(fit.posterior.weights, self.scale), info.status
