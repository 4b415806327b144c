import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import pytest
from numpyro import distributions
from scipy import stats

import iidlp
from tests.helpers import KEY


def memory(contexts, lengths):
    capacity = numpyro.sample("capacity", distributions.Normal(7, 2))
    odds = numpyro.deterministic("odds", capacity + contexts[:, 0] - lengths)
    with numpyro.plate("rows", len(contexts)):
        numpyro.sample("answer", distributions.Bernoulli(logits=odds))


def regression(contexts, designs):
    slope = numpyro.sample("slope", distributions.Normal())
    with numpyro.plate("rows", len(contexts)):
        own = numpyro.sample("own", distributions.Normal(0, 0.5))
        numpyro.sample("y", distributions.Normal((slope + own) * designs, 1))


def test_enumerated_gains_match_quadrature():
    samples = {
        "capacity": stats.norm.ppf((np.arange(2000) + 0.5) / 2000, 7, 2),
        "odds": np.zeros((2000, 9)),
    }
    gains = iidlp.numpyro_eig(KEY, memory, samples, [[0.0], [-2.0]], [7.0, 5.0, 3.0]).value
    expected = [[0.231138, 0.176600], [0.176600, 0.231138], [0.079645, 0.176600]]
    np.testing.assert_allclose(gains, expected, atol=3e-4)


def test_continuous_gains_include_latents_that_the_samples_lack():
    samples, designs = {"slope": jax.random.normal(KEY, (3000,))}, jnp.array([0.5, 2.0])
    gains = iidlp.numpyro_eig(KEY, regression, samples, [[0.0]], designs, site="y")
    exact = np.log1p(1.25 * designs**2) / 2
    assert (abs(gains.value[:, 0] - exact) < 4 * gains.standard_error[:, 0]).all()


def test_mistakes_are_named():
    with pytest.raises(ValueError, match="no site 'answer'"):
        iidlp.numpyro_eig(KEY, regression, {"slope": np.ones(4)}, [[0.0]], [1.0])
    samples = {"slope": np.ones(4), "own": np.ones((4, 3))}
    with pytest.raises(ValueError, match="belong to the fitted people"):
        iidlp.numpyro_eig(KEY, regression, samples, [[0.0]], [1.0], site="y")
