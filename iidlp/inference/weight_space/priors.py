"""The paper's ways to set a normal prior over weights, for a model that states none of its own."""

import jax.numpy as jnp
from flax import struct

from iidlp.base.types import Array, Key, Scalar
from iidlp.inference.base import Fit
from iidlp.inference.target import Target
from iidlp.inference.weight_space.checks import check_scale
from iidlp.inference.weight_space.distributions import MeanField, OverWeights, Point
from iidlp.inference.weight_space.maximum_likelihood import MaximumLikelihood, PointFit
from iidlp.population.base import Density


class WeightFit(Fit):
    """The state of `Variational` and `Laplace`."""

    posterior: OverWeights
    prior: Density  # p(θ), as it was set for this fit


class WeightPrior(struct.PyTreeNode):
    """How p(θ) is set, at the start and before each update."""

    def init(self, key: Key, target: Target) -> Density:
        """The prior before any answer is used."""
        raise NotImplementedError

    def update(self, key: Key, target: Target, prior: Density) -> tuple[Density, Array]:
        """The prior for a fit to the target, and a `Status`. By default it stays."""
        return prior, jnp.int32(0)

    def unless_stated(self, target: Target) -> "WeightPrior":
        """The model's own prior if it states one, and otherwise this."""
        stated = target.model.prior.weight_density(target.model)
        return self if stated is None else FixedPrior(stated)


class FixedPrior(WeightPrior):
    """A prior over weights for one learner. `Model(prior=...)` gives one to every learner.

    Attributes:
        distribution: A `MeanField` in the shapes of the network's weights.

    >>> start = iidlp.Model().init(jax.random.key(0), jnp.zeros((1, 3)))
    >>> learner = iidlp.Variational(prior=iidlp.FixedPrior(iidlp.MeanField.around(start, 1.0)))
    """

    distribution: Density

    def init(self, key: Key, target: Target) -> Density:
        """The given distribution."""
        return self.distribution

    def unless_stated(self, target: Target) -> "WeightPrior":
        """This, for a model that states no prior."""
        if super().unless_stated(target) is not self:
            raise ValueError("the model has a prior already, so its learner cannot have another")
        return self


class RandomPrior(WeightPrior):
    """Line 1 of the paper's Algorithm 1: N(θ₀, scale² I), around random weights drawn once.

    Attributes:
        scale: The standard deviation of each weight.

    >>> learner = iidlp.Variational(prior=iidlp.RandomPrior(scale=1.0))
    """

    scale: Scalar = 0.3

    def init(self, key: Key, target: Target) -> Density:
        """Draws θ₀ from the network's initialiser."""
        return MeanField.around(target.model.init(key, target.history.context), self.scale)

    def update(self, key: Key, target: Target, prior: Density) -> tuple[Density, Array]:
        """Keeps θ₀."""
        return prior, check_scale(target.model, prior.mean, target.history)


class LearntPrior(WeightPrior):
    """The paper's Eq. (7): N(θ̃, scale² I), around a maximum-likelihood fit to the same history.

    Attributes:
        estimator: Fits θ̃.
        scale: The standard deviation of each weight.

    >>> prior = iidlp.LearntPrior(iidlp.MaximumLikelihood(restarts=4), scale=0.1)
    >>> learner = iidlp.Variational(prior=prior)
    """

    estimator: MaximumLikelihood = MaximumLikelihood()
    scale: Scalar = 0.3

    def init(self, key: Key, target: Target) -> Density:
        """The prior around the estimator's starting weights."""
        return MeanField.around(
            self.estimator.start_of(key, target.model, target.history), self.scale
        )

    def update(self, key: Key, target: Target, prior: Density) -> tuple[Density, Array]:
        """Refits θ̃."""
        fit, info = self.estimator.update(key, target, PointFit(Point(prior.mean)))
        return MeanField.around(fit.posterior.weights, self.scale), info.status
