"""Answers that cannot be enumerated, with their EIGs by closed forms and quadrature.

In each the hidden parameter `level` is standard normal, and the design is one number.
"""

import distrax
import jax
import jax.numpy as jnp
import numpy as np
from scipy import special, stats

import iidlp

LEVELS = np.linspace(-6, 6, 6001)
MASSES = stats.norm.pdf(LEVELS) / stats.norm.pdf(LEVELS).sum()


class Poisson(distrax.Distribution):
    event_shape = ()

    def __init__(self, rate):
        self.rate = rate

    def _sample_n(self, key, n):
        return jax.random.poisson(key, self.rate, (n,))

    def log_prob(self, value):
        return jax.scipy.stats.poisson.logpmf(value, self.rate)


def of_table(chances):
    """The mutual information of a table [levels, answers] whose rows are nearly normalised."""
    chances = chances / chances.sum(1, keepdims=True)
    return special.entr(MASSES @ chances).sum() - MASSES @ special.entr(chances).sum(1)


def of_location(centres, noise=stats.norm):
    """The EIG of `centres` [levels] plus noise, by a convolution on a fine grid."""
    step = 0.25
    cells = np.round((centres - centres.min()) / step).astype(int)
    kernel = noise.pdf(step * np.arange(-400, 401))
    kernel /= kernel.sum()
    return (
        special.entr(np.convolve(np.bincount(cells, MASSES), kernel)).sum()
        - special.entr(kernel).sum()
    )


def censored(design):
    edges = np.concatenate([[-np.inf], np.arange(0, 6 * design + 6, 0.25), [np.inf]])
    return of_table(np.diff(stats.norm.cdf(edges - design * LEVELS[:, None]), axis=1))


def counted(design):
    rates = design**2 * (1 + special.expit(LEVELS))
    return of_table(stats.poisson.pmf(np.arange(3 * design**2 + 20), rates[:, None]))


def with_choice(design):
    """The choice says which half the level is in, and the reading how far from zero it is."""
    return of_location(design * abs(LEVELS)) + np.log(2)


def kind(function, eig):
    return iidlp.behaviour(level=iidlp.real)(lambda design, *, level: function(design, level)), eig


KINDS = {
    "normal": kind(lambda d, a: distrax.Normal(d * a, 1.0), lambda d: np.log1p(d**2) / 2),
    "laplace": kind(
        lambda d, a: distrax.Laplace(d * a, 1.0), lambda d: of_location(d * LEVELS, stats.laplace)
    ),
    "folded": kind(
        lambda d, a: distrax.Normal(d * a**2 / 4, 1.0), lambda d: of_location(d * LEVELS**2 / 4)
    ),
    "lognormal": kind(
        lambda d, a: distrax.Transformed(distrax.Normal(a, 1 / d), distrax.Lambda(jnp.exp)),
        lambda d: np.log1p(d**2) / 2,
    ),
    "censored": kind(lambda d, a: distrax.ClippedNormal(d * a, 1.0, 0.0, 1e9), censored),
    "count": kind(lambda d, a: Poisson(d**2 * (1 + jax.nn.sigmoid(a))), counted),
    "three readings": kind(
        lambda d, a: distrax.MultivariateNormalDiag(d * a * jnp.arange(1.0, 4.0), jnp.ones(3)),
        lambda d: np.log1p(14 * d**2) / 2,
    ),
    "choice and reading": kind(
        lambda d, a: distrax.Joint(
            (distrax.Bernoulli(logits=1e4 * a), distrax.Normal(d * abs(a), 1.0))
        ),
        with_choice,
    ),
}
