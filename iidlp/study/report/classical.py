"""A maximum-likelihood fit's estimates, standard errors and one-sided limits."""

import jax
import numpy as np
import pandas as pd

from iidlp.inference.newton.likelihood import Likelihood, Limit
from iidlp.inference.posteriors import Posterior
from iidlp.study.arrays import Flags, Floats
from iidlp.study.estimation import summaries
from iidlp.study.estimation.spec_fit import SpecFit
from iidlp.study.estimation.summaries import Summary

_SHRINKAGE = 0.1  # Draws so much nearer the estimate give the delta method's standard error.
_UNBOUNDED = 4.0  # Standard errors. A finite estimate moves less on the way to another's limit.


def facts(likelihood: Likelihood) -> dict[str, float]:
    """The maximum, and the criteria that compare it with other models'."""
    null = likelihood.null_log_likelihood
    return {
        "log_likelihood": likelihood.log_likelihood,
        "log_likelihood_error": round(likelihood.error, 3),
        **({} if null is None else {"null_log_likelihood": null}),
        "parameters": likelihood.parameters,
        "aic": likelihood.aic,
        "bic": likelihood.bic,
    }


def table(
    fitted: SpecFit, likelihood: Likelihood, contexts: Floats, summary: Summary, level: float
) -> pd.DataFrame:
    """Each quantity's `estimate`, `lower`, `upper`, `standard_error` and `clustered_error`.

    One that has only a limit has no estimate, and an infinite end.
    """

    def under(posterior: Posterior) -> pd.DataFrame:
        return summaries.same_quantities(fitted.with_posterior(posterior), contexts, summary)

    def error(draws: Posterior) -> pd.Series:
        near = jax.tree.map(
            lambda at, drawn: at + _SHRINKAGE * (drawn - at),
            *jax.device_get((likelihood.estimate, draws)),
        )
        return under(near).std(ddof=0) / _SHRINKAGE

    found = summaries.intervals(summary.draws, level).assign(
        estimate=under(likelihood.estimate).iloc[0],
        standard_error=error(fitted.fit.posterior),
        clustered_error=error(likelihood.clustered),
    )
    limits = [(one, under(one.at(level)).iloc[0]) for one in likelihood.limits if one.side]
    return _limited(found, limits) if limits else found


def _limited(found: pd.DataFrame, limits: list[tuple[Limit, pd.Series]]) -> pd.DataFrame:
    """`found`, with the loosest of the limits that bear on each quantity in place of its row."""
    moves = np.stack([end - found["estimate"] for _, end in limits])
    least = _UNBOUNDED * found["standard_error"] + 1e-4 * found["estimate"].abs()
    affected = np.stack([_bears_on(limit, found.index) for limit, _ in limits])
    moves = np.where(affected & (abs(moves) > least.to_numpy()), moves, 0)
    up, down, estimate = moves.max(0), moves.min(0), found["estimate"].to_numpy()
    bounded = pd.DataFrame(np.nan, found.index, found.columns)
    bounded["lower"] = np.where(up > 0, -np.inf, estimate + down)
    bounded["upper"] = np.where(down < 0, np.inf, estimate + up)
    found = found.mask(pd.Series((up > 0) | (down < 0), found.index), bounded, axis=0)
    # A random effect that may not exist has no correlation with any other.
    for name in (limit.parameter for limit, _ in limits if limit.other == limit.parameter):
        found.loc[[_correlates(name, *row) for row in found.index]] = np.nan
    return found


def _bears_on(limit: Limit, rows: pd.MultiIndex) -> Flags:
    """A covariance's limit concerns its own row alone. Any other may move every quantity."""
    if limit.other is None:
        return np.ones(len(rows), bool)
    if limit.other == limit.parameter:
        return np.array([p == limit.other and q.startswith("deviation sd") for p, q in rows])
    return np.array(
        [_correlates(limit.parameter, *r) and _correlates(limit.other, *r) for r in rows]
    )


def _correlates(name: str, parameter: str, quantity: str) -> bool:
    other = quantity.removeprefix(summaries.CORRELATION)
    return other != quantity and name in (parameter, other)
