"""How well a simple regression predicts some answers, to check a fit against."""

import jax
import numpy as np
from numpy.typing import NDArray
from scipy import optimize, special

from iidlp.models.history import History

_MOST_ROWS = 4000
_MOST_COEFFICIENTS = 400
_FAR = 0.15  # nats per answer
_CHANCE = 3.0  # standard errors of the mean of losses whose sd is about one


def worst_credible_loss(history: History) -> float:
    """The negative log-likelihood per answer above which a fit of discrete choices has failed.

    It is far above that of a logistic regression of the answer on the design's numbers, charged one
    nat for each coefficient as by Akaike's criterion. A model that misses the data by so much has
    the wrong form, or a prior or a mode that is far from them.
    """
    history = jax.device_get(history)
    rows = np.flatnonzero(history.mask)
    rows = np.random.default_rng(0).permutation(rows)[:_MOST_ROWS]
    if not len(rows):
        return np.inf
    columns = [np.reshape(leaf[rows], (len(rows), -1)) for leaf in jax.tree.leaves(history.design)]
    numbers = np.nan_to_num(np.hstack(columns, dtype=float), posinf=0, neginf=0)
    numbers = numbers[:, np.ptp(numbers, axis=0) > 0]
    _, chosen = np.unique(history.answer[rows], return_inverse=True)
    outcomes = np.eye(chosen.max() + 1)[chosen]
    if numbers.shape[1] * outcomes.shape[1] > _MOST_COEFFICIENTS:
        numbers = numbers[:, :0]
    features = np.c_[np.ones(len(rows)), (numbers - numbers.mean(0)) / numbers.std(0)]

    def loss(flat: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        logs = special.log_softmax(features @ flat.reshape(features.shape[1], -1), axis=1)
        slopes = features.T @ (np.exp(logs) - outcomes)
        return flat @ flat / 20 - np.sum(outcomes * logs), flat / 10 + slopes.ravel()

    start = np.zeros(features.shape[1] * outcomes.shape[1])
    best = optimize.minimize(loss, start, jac=True, method="L-BFGS-B", options={"maxiter": 30})
    charge = features.shape[1] * (outcomes.shape[1] - 1)
    return (best.fun + charge) / len(rows) + _FAR + _CHANCE / len(rows) ** 0.5
