"""Whether Markov chains have converged, by the standard of Vehtari et al. (2021)."""

from typing import NamedTuple

import numpy as np
from jax.typing import ArrayLike
from numpy.typing import NDArray
from scipy import special

MOST_R_HAT = 1.01
LEAST_SAMPLE_SIZE = 400
_TAIL = 0.05


class Convergence(NamedTuple):
    """The diagnostics of each of some quantities. Those of one that never varies are NaN."""

    r_hat: NDArray[np.float64]  # rank-normalised and split, the worse of location and scale
    bulk: NDArray[np.float64]  # the effective sample size (ESS) for the median
    tail: NDArray[np.float64]  # the lesser of those for the 5% and the 95% quantile

    @property
    def passed(self) -> NDArray[np.bool_]:
        """Whether R-hat is below 1.01 and both sample sizes are above 400."""
        return ~(self.r_hat >= MOST_R_HAT) & ~(np.fmin(self.bulk, self.tail) <= LEAST_SAMPLE_SIZE)


def convergence(draws: ArrayLike) -> Convergence:
    """Rank-normalised split R-hat and effective sample sizes (Vehtari et al., 2021).

    Args:
        draws: [chains, draws, ...], with at least four draws in each chain. A posterior from
            `Bayes` holds its chains one after another.

    Returns:
        `r_hat`, `bulk` and `tail` [...], and whether each quantity `passed`.

    >>> draws = jax.random.normal(jax.random.key(0), (4, 500, 2))
    >>> iidlp.convergence(draws.at[0, :, 1].add(1.0)).passed.tolist()
    [True, False]
    """
    from numpyro import diagnostics  # It takes a second to import, and most programs do without.

    values = np.asarray(draws, float)
    if values.ndim < 2 or values.shape[1] < 4:
        raise ValueError(f"draws must have shape [chains, 4 or more, ...], not {values.shape}")
    half = values.shape[1] // 2
    halves = np.concatenate([values[:, :half], values[:, -half:]])
    low, median, high = np.quantile(halves, [_TAIL, 0.5, 1 - _TAIL], axis=(0, 1))
    scores = _normal_scores(halves)
    with np.errstate(divide="ignore", invalid="ignore"):
        r_hats = map(diagnostics.gelman_rubin, (scores, _normal_scores(abs(halves - median))))
        parts = scores, 1.0 * (halves <= low), 1.0 * (halves < high)
        # Chains that alternate can give any size, even a negative one. Stan has the same ceiling.
        most = 2 * half * len(values) * np.log10(2 * half * len(values))
        bulk, *tails = (
            most / np.maximum(most / diagnostics.effective_sample_size(x), 1) for x in parts
        )
        r_hat = np.where(np.isnan(halves).any((0, 1)), np.inf, np.fmax(*r_hats))
    return Convergence(r_hat, bulk, np.fmin(*tails))


def _normal_scores(values: NDArray[np.float64]) -> NDArray[np.float64]:
    from scipy import stats

    ranks = stats.rankdata(values.reshape(-1, *values.shape[2:]), axis=0)
    return special.ndtri((ranks - 3 / 8) / (len(ranks) + 1 / 4)).reshape(values.shape)
