"""The Learner contract: `init` and `update` over a state of its own, given a `Target`.

A model says what is believed, and a learner says how that is computed. So two learners give one
model the same posterior, up to their approximations.
"""

import enum
import functools
import operator
from collections.abc import Iterator
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
from flax import struct

from iidlp.base import compiling
from iidlp.base.status import Status, flag
from iidlp.base.types import Array, Key
from iidlp.inference.posteriors import Posterior
from iidlp.inference.target import Target
from iidlp.models.history import History, check_history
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


class Sampling(struct.PyTreeNode):
    """Diagnostics of Markov chains. Each is that of the worst quantity or chain.

    A short fit, which serves to choose designs, has no sample sizes. Its R-hat is averaged over
    people, and its limits are loose.

    >>> chains = iidlp.Sampling(reliable=False, r_hat=1.5, acceptance=0.8, divergence=0.0)
    >>> bool(iidlp.FitInfo.of(0.5, 100).replace(sampling=chains).reliable)
    False
    """

    reliable: Array  # [], whether the other fields are within their limits
    r_hat: Array  # []
    acceptance: Array  # []
    divergence: Array  # [], the share of trajectories that diverged
    bulk_ess: Array | None = None  # [], the effective sample size for a median
    tail_ess: Array | None = None  # [], and for the ends of a 90% interval


class Tempering(struct.PyTreeNode):
    """Diagnostics of particles, which form two halves that are resampled apart.

    >>> prior = {"valuation": distrax.Uniform(0.0, 40.0)}
    >>> model = iidlp.Model(iidlp.posted_price.fix(sharpness=9.0), prior=prior)
    >>> history = iidlp.make_history(None, designs=[10.0, 30.0], answers=[1, 0])
    >>> bool(iidlp.fit(jax.random.key(0), model, iidlp.SMC(), history)[1].tempering.reliable)
    True
    """

    reliable: Array  # [], false if the particles have lost the posterior
    log_evidence: Array  # [], the logarithm of the probability of all the answers under the prior
    log_evidence_error: Array  # [], its standard error
    disagreement: Array  # [], in nats, between the halves' evidence for the latest answers
    memory: Array  # [], the particles' correlation with their places before the last stage's moves
    surprise: Array  # [], the most nats by which new answers worsened the fit to earlier ones
    stages: Array  # [], of tempering, in this update
    moves: Array  # []


class FitInfo(struct.PyTreeNode):
    """Diagnostics of one update. A subclass may add fields, each with a default.

    Attributes:
        loss: [], the last or best value of what was minimised, per answer. A learner that gives
            `sampling` or `converged` gives its negative log-likelihood per answer, or something
            close to it, since `credible` is judged from this.
        iterations: [], epochs or steps.
        status: [], the `Status` of any faults.
        sampling: From Markov chains: `r_hat`, `bulk_ess`, `tail_ess`, `acceptance`, `divergence`
            and whether they are `reliable`.
        tempering: From particles: the `log_evidence`, and whether they are `reliable`.
        converged: [], the learner's own verdict, such as whether a search reached the mode.
        credible: [], whether the fit predicts its own answers about as well as a simple regression.
            `fit` and `refit` set it, for discrete choices and a learner that gives a verdict.

    >>> iidlp.Status(int(iidlp.FitInfo.of(jnp.nan, 1).status)).name
    'NON_FINITE_FIT'
    >>> bool(iidlp.FitInfo.of(0.6, 1).replace(converged=jnp.array(False)).reliable)
    False
    """

    loss: Array
    iterations: Array
    status: Array
    sampling: Sampling | None = None
    converged: Array | None = None
    credible: Array | None = None
    tempering: Tempering | None = None

    @classmethod
    def of(cls, loss: Array, iterations: Array | int) -> Self:
        """Diagnostics whose status says whether the loss is finite."""
        status = flag(~jnp.isfinite(loss), Status.NON_FINITE_FIT)
        return cls(loss, jnp.asarray(iterations), status)

    @property
    def computed(self) -> Array | None:
        """Whether the learner passed its own checks, if it has any. More work can change that."""
        draws = [part.reliable for part in (self.sampling, self.tempering) if part is not None]
        checks = draws if self.converged is None else [*draws, self.converged]
        return functools.reduce(operator.and_, checks) if checks else None

    @property
    def reliable(self) -> Array | None:
        """Whether the fit passed all of its checks, if it had any."""
        checks = [check for check in (self.computed, self.credible) if check is not None]
        return functools.reduce(operator.and_, checks) if checks else None


class Learner[FitT: Fit](struct.PyTreeNode):
    """Computes a posterior. It is a pytree of settings, and both its methods run under `jit`.

    A subclass gives `init` and `update`, whose fits must have the same structure and shapes for
    targets of one size.

    Attributes:
        provides: What its posterior offers. By default, draws that differ.

    >>> class Importance(iidlp.Learner):
    ...     def init(self, key, target):
    ...         return self.update(key, target, None)[0]
    ...
    ...     def update(self, key, target, fit):
    ...         latents = target.sample_prior(key, 1000)
    ...         logs = jax.vmap(target.log_likelihood)(latents)
    ...         loss = -logs.max() / jnp.maximum(target.history.mask.sum(), 1)
    ...         return iidlp.Fit(target.posterior(latents, logs)), iidlp.FitInfo.of(loss, 1)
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

    def refinements(
        self, key: Key, model: Model, history: History, start: FitT | None = None
    ) -> Iterator[tuple[FitT, FitInfo]]:
        """Ever more accurate fits to a known history, until the learner's budget is spent.

        It runs outside `jit`, and `fit` stops at the first that is reliable. By default there is
        one, from `update`. `start` is the state's fit in `refit`, and None in `fit`.
        """
        yield fit_once(key, model, self, history, start)

    def sized_for(self, model: Model, history: History) -> "Learner[FitT]":
        """The learner with static sizes that suit a known history. `fit` calls it before `jit`."""
        return self


@compiling.jit
def fit_once[FitT: Fit](
    key: Key, model: Model, learner: Learner[FitT], history: History, start: FitT | None = None
) -> tuple[FitT, FitInfo]:
    """One update, from `start` or else from scratch. Its status blames any invalid row."""
    (init_key, update_key), target = jax.random.split(key), Target.of(model, history)
    result, info = learner.update(update_key, target, start or learner.init(init_key, target))
    cause = check_history(model.behaviour, history)
    return result, info.replace(status=jnp.where(cause, cause, info.status))
