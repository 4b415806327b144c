"""One call that runs any learner, and the warning about a fit that failed its diagnostics."""

import warnings
from collections.abc import Iterator

import jax
import numpy as np

from iidlp.base import compiling, trees
from iidlp.base.status import raise_for_status
from iidlp.base.types import Key
from iidlp.inference.base import Feature, Fit, FitInfo, Learner, fit_once
from iidlp.inference.baseline import worst_credible_loss
from iidlp.models import answers
from iidlp.models.history import History
from iidlp.population.model import Model


class SamplingWarning(RuntimeWarning):
    """A fit failed its diagnostics, so its intervals may be wrong.

    >>> import warnings
    >>> with warnings.catch_warnings(action="error", category=iidlp.SamplingWarning):
    ...     pass  # A fit here that fails its diagnostics raises.
    """


def failures(info: FitInfo) -> list[str]:
    """Each check that the fit failed, in words. In compiled code, read `info` instead."""
    found = []
    if (chains := info.sampling) and not chains.reliable:
        facts = [f"R-hat {chains.r_hat:.3f}", f"{chains.divergence:.1%} divergent"]
        if chains.bulk_ess is not None and chains.tail_ess is not None:
            facts.insert(1, f"effective sample size {min(chains.bulk_ess, chains.tail_ess):.0f}")
        found.append(f"the chains have not mixed ({', '.join(facts)})")
    if (particles := info.tempering) and not particles.reliable:
        found.append(
            "the particles have lost the posterior, or some answers contradict the others "
            f"(disagreement {particles.disagreement:.1f}, memory {particles.memory:.2f}, "
            f"surprise {particles.surprise:.0f})"
        )
    if info.converged is not None and not info.converged:
        found.append("the search has not reached a unique mode with accurate integrals")
    if info.credible is not None and not info.credible:
        found.append("the model predicts its own answers far worse than a simple regression does")
    return found


def warn_for_sampling(info: FitInfo | None) -> None:
    """Warns if the fit is unreliable."""
    if info is None or not trees.is_known(info) or not (found := failures(info)):
        return
    advice = "check the behaviour, the answers' coding and the prior"
    if not info.computed:
        searched = "let it search longer, as by Newton's max_steps and points, and see its limits"
        advice = "raise Bayes.max_attempts" if info.sampling else searched
        advice = "raise SMC.particles, or fit with Bayes" if info.tempering else advice
    warnings.warn(f"{', and '.join(found)}: {advice}", SamplingWarning, stacklevel=3)


def fit(key: Key, model: Model, inference: Learner, history: History) -> tuple[Fit, FitInfo]:
    """Fits a model to a history from scratch.

    Called from Python, the learner goes on until its diagnostics pass or its budget is spent, and a
    fit that is not `FitInfo.reliable` gives a `SamplingWarning`. Under `jit` or `vmap` it makes one
    update.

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
    empty = trees.is_known(history) and not np.asarray(history.mask).any()
    if empty and Feature.UNCERTAINTY not in inference.provides:
        raise ValueError("the history holds no answers, so there is nothing to estimate")
    result, info = first_reliable(key, model, inference, history)
    warn_for_sampling(info)
    return result, info


def first_reliable(
    key: Key, model: Model, learner: Learner, history: History, start: Fit | None = None
) -> tuple[Fit, FitInfo]:
    """The first of `refinements` that needs no more work, or the last. Under `jit`, one update."""
    if trees.is_known(history):
        with jax.ensure_compile_time_eval():
            learner = learner.sized_for(model, history)
    if compiling.transforming():
        return fit_once(key, model, learner, history, start)
    for result, info in refinements(key, model, learner, history, start):  # noqa: B007
        if info.computed:  # More work would not make it more credible.
            break
    return result, info


def refinements(
    key: Key, model: Model, learner: Learner, history: History, start: Fit | None = None
) -> Iterator[tuple[Fit, FitInfo]]:
    """The learner's `refinements`, each checked for faults and against the answers."""
    limit, example = None, jax.eval_shape(lambda: trees.take(history.design, 0))
    for result, info in learner.refinements(key, model, history, start):
        raise_for_status(info.status)
        if info.reliable is not None and answers.count_for(model.behaviour, example):
            limit = limit or worst_credible_loss(history)
            info = info.replace(credible=np.float32(info.loss) < limit)
        yield result, info
