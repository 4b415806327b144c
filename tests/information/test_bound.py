"""Eq. (10) on a model with one weight, where quadrature gives the evidence and the EIG."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import iidlp
from iidlp.inference.weight_space.distributions import OverWeights
from tests.helpers import KEY, Linear, brute_force_gain, central_difference, threshold

MODEL = iidlp.Model(threshold, Linear())
PAST = (
    np.array([[1.0], [0.5], [-1.0], [2.0]]),
    np.array([0.3, -0.5, 0.1, 1.0]),
    np.array([1, 1, 0, 0]),
)
HISTORY = iidlp.make_history(*PAST)
COHORT, DESIGN = np.array([[1.5], [-0.7], [2.0]]), 0.4
GRID, STEP = np.linspace(-6, 6, 3001, retstep=True)


def normal(mean, scale):
    return iidlp.MeanField(jnp.full((1, 1), mean), jnp.full((1, 1), scale))


class OnGrid(OverWeights):
    """Any density, by inversion at evenly spaced levels."""

    density: jax.Array
    levels: int

    def draw(self, key, index):
        cell = jnp.searchsorted(jnp.cumsum(self.density) * STEP, (index + 0.5) / self.levels)
        return jnp.asarray(GRID)[cell].reshape(1, 1)

    def log_prob(self, weights):
        return jnp.log(self.density[jnp.round((weights[0, 0] - GRID[0]) / STEP).astype(int)])


@pytest.fixture(scope="module", params=[False, True], ids=["summed", "joint"])
def quadrature(request):
    contexts, designs, answers = PAST
    likelihood = stats.bernoulli(special.expit(GRID[:, None] * contexts.T - designs)).pmf(answers)
    unnormalised = stats.norm.pdf(GRID) * likelihood.prod(1)
    evidence = unnormalised.sum() * STEP
    posterior = unnormalised / evidence
    quantiles = GRID[np.searchsorted(posterior.cumsum() * STEP, (np.arange(4000) + 0.5) / 4000)]

    def chances(weights):
        yes = special.expit(weights[:, None] * COHORT.T - DESIGN)
        return np.stack([1 - yes, yes], -1)

    groups = [[0, 1, 2]] if request.param else [[0], [1], [2]]
    gain = sum(brute_force_gain(chances(GRID)[:, g], chances(quantiles)[:, g]) for g in groups)
    eig = np.sum(posterior * gain) * STEP

    def bound(q):
        options = {"joint": request.param, "reference": {"level": quantiles[:, None] * COHORT.T}}
        arguments = KEY, MODEL, q, normal(0.0, 1.0), HISTORY, COHORT, DESIGN
        return iidlp.lower_bound(*arguments, draws=4000, **options) - np.log(evidence)

    return bound, np.log(eig), posterior, gain


@pytest.mark.parametrize(("mean", "scale"), [(0.0, 1.0), (0.5, 0.7), (1.5, 0.4), (-1.0, 0.3)])
def test_the_bound_falls_short_of_log_eig_by_the_kl_to_the_optimal_q(quadrature, mean, scale):
    bound, log_eig, posterior, gain = quadrature
    shortfall = stats.entropy(stats.norm(mean, scale).pdf(GRID), posterior * gain)
    assert shortfall > 0.1
    assert log_eig - bound(normal(mean, scale)) == pytest.approx(shortfall, abs=0.07)


def test_the_bound_is_tight_at_the_optimal_q(quadrature):
    bound, log_eig, posterior, gain = quadrature
    optimal = OnGrid(jnp.asarray(posterior * gain / np.exp(log_eig)), 4000)
    assert bound(optimal) == pytest.approx(log_eig, abs=1e-3)


def test_gradients_against_finite_differences():
    def bound(point):
        q, prior = normal(point[0], point[1]), normal(0.0, 1.0)
        return iidlp.lower_bound(KEY, MODEL, q, prior, HISTORY, COHORT, point[2], draws=50)

    with jax.enable_x64():
        point = np.array([0.4, 0.8, DESIGN])
        np.testing.assert_allclose(
            jax.grad(bound)(point), central_difference(bound, point), rtol=1e-4
        )


def test_samples_have_no_density():
    samples = iidlp.Samples(jnp.ones((5, 1, 1)))
    with pytest.raises(ValueError, match="density"):
        iidlp.lower_bound(KEY, MODEL, samples, normal(0.0, 1.0), HISTORY, COHORT, DESIGN)
