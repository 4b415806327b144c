"""Small models, and references computed without the library."""

import dataclasses
import itertools

import distrax
import jax
import numpy as np
from scipy import special

import iidlp

KEY = jax.random.key(0)


@dataclasses.dataclass(frozen=True)
class Linear:
    """A network that is a plain init/apply pair, with a column per hidden parameter."""

    outputs: int = 1

    def init(self, key, contexts):
        return 0.1 * jax.random.normal(key, (contexts.shape[1], self.outputs))

    def apply(self, weights, contexts):
        return contexts @ weights


@iidlp.behaviour(level=iidlp.real)
def threshold(design, *, level):
    return distrax.Bernoulli(logits=level - design)


@iidlp.behaviour(level=iidlp.real)
def measurement(design, *, level):
    return distrax.Normal(level * design, 1.0)


def choice_probabilities(rationality, risk_aversion, design):
    """Eq. (1) in float64. The parameters broadcast against the design's leading axes."""
    rationality, risk_aversion = (
        np.asarray(a, float)[..., None] for a in (rationality, risk_aversion)
    )
    design = np.asarray(design, float)
    return special.softmax(rationality * (design[..., 0] - risk_aversion * design[..., 1]), -1)


def brute_force_gain(chances, reference=None):
    """g of each draw, by listing every answer of the cohort. `chances` is [S, N, K]."""
    _, people, options = chances.shape
    outcomes = np.array(list(itertools.product(range(options), repeat=people)))

    def joint(table):
        return table[:, np.arange(people), outcomes].prod(-1)

    marginal = joint(chances if reference is None else reference).mean(0)
    return special.rel_entr(joint(chances), marginal).sum(1)


def random_draws(seed, count, people):
    rng = np.random.default_rng(seed)
    return {
        "rationality": rng.uniform(0.3, 1.0, (count, people)),
        "risk_aversion": rng.normal(0.6, 0.5, (count, 1)) + rng.normal(0, 0.2, (count, people)),
    }


def random_designs(seed, *shape, options=2):
    designs = np.random.default_rng(seed).uniform(1, 6, (*shape, options, 2))
    designs[..., -1, :] = 0
    return designs


def central_difference(function, point, step=1e-5):
    point = np.asarray(point, float)
    steps = step * np.eye(point.size).reshape(-1, *point.shape)
    slopes = [(function(point + one) - function(point - one)) / (2 * step) for one in steps]
    return np.reshape(slopes, point.shape)


def small_recipe():
    """Few epochs and draws, for tests of plumbing."""
    return iidlp.Recipe(
        mle=iidlp.MaximumLikelihood(max_epochs=20, learning_rate=0.01),
        variational=iidlp.Variational(max_epochs=20, draws=4),
        laplace=iidlp.Laplace(max_steps=10),
        eig=iidlp.InformationGain(draws=64),
        alternation=iidlp.Alternation(draws=64, step_draws=8),
    )


def small_world(seed=0, setting="A", **options):
    sizes = {"periods": 3, "people": 8, "features": 3, "candidates": 5, "test_size": 200}
    return iidlp.simulate_setting(jax.random.key(seed), setting, **sizes | options)


def small_stream(seed=0, periods=3, people=6, features=3, candidates=4, options=3, tests=50):
    rng = np.random.default_rng(seed)
    return {
        "contexts": rng.uniform(-1, 1, (periods, people, features)),
        "candidates": random_designs(seed, periods, candidates, options=options),
        "choices": rng.integers(options, size=(periods, people, candidates), dtype=np.int8),
        "test_contexts": rng.uniform(-1, 1, (tests, features)),
        "test_designs": random_designs(seed + 1, tests, options=options),
        "test_choices": rng.integers(options, size=tests, dtype=np.int8),
        "test_rationality": rng.uniform(0.5, 1, tests),
        "test_risk_aversion": rng.normal(size=tests),
    }


SMALL_MODEL = iidlp.Model(network=iidlp.MLP(iidlp.mean_variance.parameters, (4,)))
