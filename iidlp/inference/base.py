"""The Learner contract: `init` and `update` over a state of its own, given a `Target`.

A model says what is believed, and a learner says how that is computed. So two learners give one
model the same posterior, up to their approximations.
"""

import enum
from typing import ClassVar, Generic, TypeVar

import jax.numpy as jnp
from flax import struct

from iidlp.base.status import Status, flag
from iidlp.base.types import Array, Key
from iidlp.inference.posteriors import Posterior
from iidlp.inference.target import Target
from iidlp.models.history import History
from iidlp.population.model import Model


class Feature(enum.Flag):
    """What a learner's posterior offers, and what a policy needs of it.

    >>> iidlp.Feature.UNCERTAINTY in iidlp.MaximumLikelihood.provides
    False
    """

    NONE = 0
    ESTIMATE = enum.auto()
    """Some estimate of the parameters."""
    UNCERTAINTY = enum.auto()
    """Draws that differ from each other."""
    FRESH_DRAWS = enum.auto()
    """As many independent draws as are asked for."""
    VARIATIONAL = enum.auto()
    """A mean-field q that can be trained further."""

    @classmethod
    def of(cls, posterior: Posterior) -> "Feature":
        """What a posterior offers if no learner stands behind it."""
        stored = cls.ESTIMATE | cls.UNCERTAINTY
        by_count = {0: cls.NONE, 1: cls.ESTIMATE, None: stored | cls.FRESH_DRAWS}
        return by_count.get(posterior.count, stored)


class Fit(struct.PyTreeNode):
    """A learner's state, which carries over from one period to the next.

    A learner that needs more than its posterior has a subclass with more fields.

    Attributes:
        posterior: What is believed now.

    >>> known = iidlp.ParameterDraws({"valuation": jnp.ones(1), "sharpness": jnp.ones(1)})
    >>> iidlp.Fit(known).posterior.count
    1
    """

    posterior: Posterior


FitT = TypeVar("FitT", bound=Fit)


class Sampling(struct.PyTreeNode):
    """Diagnostics of Markov chains."""

    reliable: Array  # [], whether the other fields are within their limits
    r_hat: Array  # [], split R-hat averaged over 32 people, for the worst output or covariance
    acceptance: Array  # [], of the worst chain
    divergence: Array  # [], the share of trajectories that diverged


class FitInfo(struct.PyTreeNode):
    """Diagnostics of one update.

    Attributes:
        loss: [], the last or best value of what was minimised, per answer.
        iterations: [], epochs or steps.
        status: [], the `Status` of any faults.
        sampling: From Markov chains: `reliable`, `r_hat`, `acceptance` and `divergence`.
        converged: [], from a search, whether it reached the mode.

    >>> iidlp.Status(int(iidlp.FitInfo.of(jnp.nan, 1).status)).name
    'NON_FINITE_FIT'
    """

    loss: Array
    iterations: Array
    status: Array
    sampling: Sampling | None = None
    converged: Array | None = None

    @classmethod
    def of(cls, loss: Array, iterations: Array | int) -> "FitInfo":
        """Diagnostics whose status says whether the loss is finite."""
        status = flag(~jnp.isfinite(loss), Status.NON_FINITE_FIT)
        return cls(loss, jnp.asarray(iterations), status)

    @property
    def reliable(self) -> Array | None:
        """Whether the fit passed its learner's diagnostics, if that has any."""
        return self.converged if self.sampling is None else self.sampling.reliable


class Learner(struct.PyTreeNode, Generic[FitT]):
    """Computes a posterior. It is a pytree of settings, and both its methods run under `jit`.

    A subclass gives `init` and `update`, whose fits must have the same structure and shapes.

    Attributes:
        provides: What its posterior offers. By default, draws that differ.

    >>> class Importance(iidlp.Learner):
    ...     def init(self, key, target):
    ...         return self.update(key, target, None)[0]
    ...
    ...     def update(self, key, target, fit):
    ...         latents = target.sample_prior(key, 1000)
    ...         logs = jax.vmap(target.log_likelihood)(latents)
    ...         return iidlp.Fit(target.posterior(latents, logs)), iidlp.FitInfo.of(-logs.max(), 1)
    >>> history = iidlp.make_history(None, designs=[10.0, 30.0], answers=[1, 0])
    >>> model = iidlp.Model(iidlp.posted_price)
    >>> fit, _ = iidlp.fit(jax.random.key(0), model, Importance(), history)
    """

    provides: ClassVar[Feature] = Feature.ESTIMATE | Feature.UNCERTAINTY

    def init(self, key: Key, target: Target) -> FitT:
        """The fit before any answer is used. It refuses a model that it cannot fit."""
        raise NotImplementedError

    def update(self, key: Key, target: Target, fit: FitT) -> tuple[FitT, FitInfo]:
        """The fit to the target's whole history, which may start from the last `fit`."""
        raise NotImplementedError

    def sized_for(self, model: Model, history: History) -> "Learner[FitT]":
        """The learner with static sizes that suit a known history. `fit` calls it before `jit`."""
        return self
