"""The contract of every inference method, and one call that runs any of them."""

import enum
import warnings
from typing import Any, ClassVar, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from iidlp.base import trees
from iidlp.base.status import Status, flag, raise_for_status
from iidlp.base.types import Array, Key, Weights
from iidlp.models.answers import count_answers, probe
from iidlp.models.history import History, check_history
from iidlp.models.model import Model
from iidlp.models.network import MLP
from iidlp.models.structure import Structure

_PROBES = 64  # rows
_LARGE = 100  # for a feature, and for the nats of misfit per answer


class Feature(enum.Flag):
    """What a posterior offers, and what a criterion or selection rule needs of it."""

    NONE = 0
    ESTIMATE = enum.auto()
    """Some estimate of the weights."""
    UNCERTAINTY = enum.auto()
    """Draws that differ from each other."""
    FRESH_DRAWS = enum.auto()
    """As many independent draws as are asked for."""
    VARIATIONAL = enum.auto()
    """A mean-field q that can be trained further."""


class Fit(struct.PyTreeNode):
    """What inference knows. It carries over from one period to the next."""

    posterior: Any
    prior: Any = None
    sampler: Any = None  # where a Markov chain stands
    latents: Array | None = None  # [S, W], the draws of `Bayes` or `Newton`, for a `Pilot`


class FitInfo(struct.PyTreeNode):
    """Diagnostics of one update."""

    loss: Array  # [], the best value of what was minimised, per answer
    iterations: Array  # [], epochs or steps
    status: Array  # []
    sampling: Any = None  # `Sampling`, from a Markov chain
    converged: Array | None = None  # [], whether `Newton` reached the mode

    @classmethod
    def of(cls, loss: Array, iterations: Array) -> "FitInfo":
        """Diagnostics whose status says whether the loss is finite."""
        return cls(loss, iterations, flag(~jnp.isfinite(loss), Status.NON_FINITE_FIT))


class SamplingWarning(RuntimeWarning):
    """A fit failed its diagnostics, so its intervals may be wrong."""


def warn_for_sampling(info: FitInfo | None) -> None:
    """Warns if the fit's chains are unreliable. In compiled code, read `info.sampling` instead."""
    if info is None or not trees.is_known(info):
        return
    if (sampling := info.sampling) and not sampling.reliable:
        warnings.warn(
            f"the chains have not mixed (R-hat {sampling.r_hat:.2f}, acceptance "
            f"{sampling.acceptance:.2f}, divergent share {sampling.divergence:.2f}): "
            "raise Bayes.leapfrog_steps or Bayes.max_attempts, or a spec's effort",
            SamplingWarning,
            stacklevel=3,
        )
    if info.converged is not None and not info.converged:
        message = "the search has not reached the mode: raise Newton.max_steps, or a spec's effort"
        warnings.warn(message, SamplingWarning, stacklevel=3)


def check_scale(model: Model, start: Weights, history: History) -> Array:
    """Flags inputs so large that small steps from the weights `start` would learn nothing."""
    contexts, designs, answers = history.rows(history.spread(_PROBES))
    large = isinstance(model.network, MLP | Structure) & (abs(contexts).mean(0) > _LARGE).any()
    if count_answers(probe(model.behaviour, trees.take(designs, 0))):
        large |= model.log_probability(start, contexts, designs, answers).mean() < -_LARGE
    return flag(large & history.mask.any(), Status.UNSCALED)


class Inference(Protocol):
    """A pytree of settings with an init/update pair.

    An optional `sized_for(model, history)` gives the settings that suit one known history.
    """

    provides: ClassVar[Feature]

    def init(self, key: Key, model: Model, history: History, /) -> Fit:
        """The fit before any answer is used. `history` gives the shapes."""

    def update(self, key: Key, model: Model, fit: Fit, history: History, /) -> tuple[Fit, FitInfo]:
        """The fit to the whole of `history`, which may start from the last one."""


def fit(key: Key, model: Model, inference: Inference, history: History) -> tuple[Fit, FitInfo]:
    """Fits `model` to `history` from scratch.

    Raises `StatusError` for an invalid row or a fit that is not finite. Under `jit` or `vmap`,
    read `FitInfo.status` instead.
    """
    if (
        not isinstance(model, Model)
        or isinstance(inference, type)
        or not hasattr(inference, "update")
    ):
        raise ValueError("fit takes a key, a Model, a learner such as Bayes(), and a history")
    unanswered = trees.is_known(history) and not np.any(history.mask)
    if unanswered and Feature.UNCERTAINTY not in inference.provides:
        raise ValueError("the history holds no answers, so there is nothing to estimate")
    if hasattr(inference, "sized_for") and trees.is_known(history):
        with jax.ensure_compile_time_eval():
            inference = inference.sized_for(model, history)
    result, info = _fit(key, model, inference, history)
    raise_for_status(info.status)
    warn_for_sampling(info)
    return result, info


@jax.jit
def _fit(key: Key, model: Model, inference: Inference, history: History) -> tuple[Fit, FitInfo]:
    init_key, update_key = jax.random.split(key)
    start = inference.init(init_key, model, history)
    result, info = inference.update(update_key, model, start, history)
    cause = check_history(model.behaviour, history)
    return result, info.replace(status=jnp.where(cause, cause, info.status))
