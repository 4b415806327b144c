"""Kinds of answer that the library computes in its own way."""

import distrax
import jax
import jax.numpy as jnp
import numpy as np
from numpyro import distributions
from scipy import special, stats

import iidlp
from iidlp.models import answers, censoring
from tests.helpers import KEY


def test_the_normal_s_log_cdf_and_its_slope_far_into_both_tails():
    scores = np.r_[-1e4, np.linspace(-40, 12, 521)].astype(np.float32)
    values, slopes = jax.vmap(jax.value_and_grad(censoring.log_cdf))(scores)
    exact = special.log_ndtr(scores.astype(float))
    np.testing.assert_allclose(values, exact, rtol=1e-6, atol=1e-6)
    ratios = np.exp(stats.norm.logpdf(scores.astype(float)) - exact)
    np.testing.assert_allclose(slopes, ratios, rtol=1e-4, atol=1e-7)


def test_a_censored_normal_has_two_atoms():
    censored, normal = distrax.ClippedNormal(30.0, 2.0, -1.0, 31.0), stats.norm(30, 2)
    found = [answers.log_probability(censored, y) for y in (-2.0, -1.0, 29.0, 31.0, 32.0)]
    expected = [-np.inf, normal.logcdf(-1), normal.logpdf(29), normal.logsf(31), -np.inf]
    np.testing.assert_allclose(found, expected, rtol=1e-5)


def test_a_binomial_count_is_enumerated_even_if_its_chance_rounds_above_one():
    deaths = iidlp.behaviour(chance=iidlp.unit_interval)(
        lambda total, *, chance: distributions.Binomial(12, chance * total)
    )
    chances = np.array([0.1, 0.5, 0.9])
    table = stats.binom.pmf(np.arange(13), 12, chances[:, None])
    exact = special.entr(table.mean(0)).sum() - special.entr(table).sum(1).mean()
    found = iidlp.summed_eig(deaths, {"chance": chances[:, None]}, jnp.ones(1))
    np.testing.assert_allclose(found.value, exact, rtol=1e-4)
    count = deaths({"chance": 0.5}, 1.0)
    logs = [answers.log_probability(count, y) for y in (3, 13)]
    np.testing.assert_allclose(logs, [np.log(table[1, 3]), -np.inf], rtol=1e-5)
    assert jax.jit(lambda total: deaths({"chance": 1.0}, total).sample(seed=KEY))(1.0000002) == 12
