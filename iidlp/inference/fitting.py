"""One call that runs any learner, and the warning about a fit that failed its diagnostics."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np

from iidlp.base import compiling, trees
from iidlp.base.status import raise_for_status
from iidlp.base.types import Key
from iidlp.inference.base import Feature, Fit, FitInfo, Learner
from iidlp.inference.target import Target
from iidlp.models.history import History, check_history
from iidlp.population.model import Model


class SamplingWarning(RuntimeWarning):
    """A fit failed its diagnostics, so its intervals may be wrong.

    >>> import warnings
    >>> with warnings.catch_warnings(action="error", category=iidlp.SamplingWarning):
    ...     pass  # A fit here that fails its diagnostics raises.
    """


def warn_for_sampling(info: FitInfo | None) -> None:
    """Warns if the fit is unreliable. In compiled code, read `info` instead."""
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


def fit(key: Key, model: Model, inference: Learner, history: History) -> tuple[Fit, FitInfo]:
    """Fits a model to a history from scratch.

    Args:
        key: Seeds the learner.
        model: The model.
        inference: The learner, such as `Bayes()`.
        history: The answers, from `make_history` or a `State`.

    Returns:
        The fit, which has the `posterior`, and its diagnostics.

    Raises:
        StatusError: For an invalid row, or a fit that is not finite. Under `jit` or `vmap`, read
            `FitInfo.status` instead.

    >>> key, model = jax.random.key(0), iidlp.Model(iidlp.posted_price.fix(sharpness=1.0))
    >>> history = iidlp.make_history(None, designs=[19.0, 21.0] * 20, answers=[1, 0] * 20)
    >>> fit, _ = iidlp.fit(key, model, iidlp.Newton(), history)
    >>> iidlp.credible_intervals(key, model, fit.posterior)["valuation"].median.round().tolist()
    [20.0]
    """
    if not (isinstance(model, Model) and isinstance(inference, Learner)):
        raise ValueError("fit takes a key, a Model, a learner such as Bayes(), and a history")
    if trees.is_known(history):
        if not np.any(history.mask) and Feature.UNCERTAINTY not in inference.provides:
            raise ValueError("the history holds no answers, so there is nothing to estimate")
        with jax.ensure_compile_time_eval():
            inference = inference.sized_for(model, history)
    result, info = _fit(key, model, inference, history)
    raise_for_status(info.status)
    warn_for_sampling(info)
    return result, info


@compiling.jit
def _fit(key: Key, model: Model, learner: Learner, history: History) -> tuple[Fit, FitInfo]:
    (init_key, update_key), target = jax.random.split(key), Target.of(model, history)
    result, info = learner.update(update_key, target, learner.init(init_key, target))
    cause = check_history(model.behaviour, history)
    return result, info.replace(status=jnp.where(cause, cause, info.status))
