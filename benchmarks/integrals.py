"""A mixed logit's log-likelihood in float64 NumPy, written apart from the library to check it."""

import functools
from typing import NamedTuple

import numpy as np
from scipy import special, stats

_SETS = 128


class Choices(NamedTuple):
    """N people's answers to T questions with K options of P attributes."""

    options: np.ndarray  # [N, T, K, P]
    available: np.ndarray  # [N, T, K]
    chosen: np.ndarray  # [N, T]


def log_likelihood(
    choices: Choices, mean: np.ndarray, root: np.ndarray, lognormal: bool, points: int = 2**13
) -> tuple[float, float]:
    """The log-likelihood and its standard error, if coefficients are `mean + root @ z`.

    `root` is [P, E] and z is standard normal. `lognormal` coefficients are the exponentials of
    those. A person's posterior is located on a first set of points, and then integrated over four
    independent Sobol sets, under a t distribution around it.
    """
    size = root.shape[1]
    random = np.random.default_rng(0)
    sets = np.array([stats.qmc.Sobol(size + 1, seed=seed).random(points) for seed in range(_SETS)])
    normals = stats.norm.ppf(sets[..., 1:])
    first, students = normals[0], normals * (4 / stats.chi2.ppf(sets[..., :1], 4)) ** 0.5
    densities = stats.multivariate_t(np.zeros(size), df=4).logpdf(students)
    total, shares = 0.0, np.zeros(_SETS)

    def log_joint(rivals: np.ndarray, available: np.ndarray, scores: np.ndarray) -> np.ndarray:
        values = mean[:, None] + root @ scores.T
        margins = rivals @ (np.exp(values) if lognormal else values)
        odds = np.sum(np.exp(margins.clip(max=300)) * available[..., None], 1)
        return -np.log(odds).sum(0) - np.sum(scores**2 + np.log(2 * np.pi), 1) / 2

    for options, available, chosen in zip(*choices, strict=True):
        rivals = options - options[np.arange(len(chosen)), chosen][:, None]
        joint = functools.partial(log_joint, rivals, available)
        weights = special.softmax(joint(1.5 * first) + np.sum(first**2, 1) / 2)
        centre = weights @ (1.5 * first)
        offsets = 1.5 * first - centre
        factor = np.linalg.cholesky((offsets.T * weights) @ offsets + 1e-3 * np.eye(size))
        turned = factor @ np.linalg.qr(random.normal(size=(size, size)))[0]
        picked = random.choice(_SETS, 4, replace=False)
        logs = np.array([joint(centre + one @ turned.T) for one in students[picked]])
        logs -= densities[picked]
        means = np.exp(logs).mean(1) * np.linalg.det(factor)
        total += np.log(means.mean())
        shares[picked] += (means / means.mean() - 1) / len(means)
    # People who share a set share its error, so the sets are the independent units.
    return float(total), float(np.sqrt(shares @ shares * 4 / 3))
