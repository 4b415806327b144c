"""What the prior says of each reported quantity, in that quantity's own units."""

import jax
import pandas as pd

from iidlp.study.arrays import Floats
from iidlp.study.estimation import summaries
from iidlp.study.estimation.spec_fit import SpecFit, prior_draws
from iidlp.study.estimation.summaries import Summary

LEVEL = 0.9
"""That of a spec's `prior`, so that the two can be compared."""


def drawn(fitted: SpecFit) -> SpecFit:
    """The model before any answer, with as many draws as its posterior so that shapes recur."""
    draws = prior_draws(jax.random.key(0), fitted.population, fitted.stored.count)
    return fitted.with_posterior(draws)


def intervals(prior: SpecFit, contexts: Floats, summary: Summary) -> pd.DataFrame:
    """`prior_lower` and `prior_upper` of the summary's quantities, for people with `contexts`."""
    draws = summaries.same_quantities(prior, contexts, summary)
    return summaries.intervals(draws, LEVEL)[["lower", "upper"]].add_prefix("prior_")
