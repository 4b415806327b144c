"""A mixed logit's log-likelihood in float64 NumPy, written apart from the library to check it."""

import functools
from typing import NamedTuple

import numpy as np
from scipy import special, stats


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
    sets = [stats.qmc.Sobol(size + 1, seed=seed).random(points) for seed in range(5)]
    first, *normals = (stats.norm.ppf(one[:, 1:]) for one in sets)
    spread = np.array([(4 / stats.chi2.ppf(one[:, :1], 4)) ** 0.5 for one in sets[1:]])
    students, random = np.array(normals) * spread, np.random.default_rng(0)
    densities = stats.multivariate_t(np.zeros(size), df=4).logpdf(students)
    total = variance = 0.0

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
        logs = np.array([joint(centre + one @ turned.T) for one in students]) - densities
        means = np.exp(logs).mean(1) * np.linalg.det(factor)
        total += np.log(means.mean())
        variance += means.var(ddof=1) / len(means) / means.mean() ** 2
    return float(total), float(variance**0.5)
