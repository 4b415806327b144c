"""Every estimator against EIGs that are known in closed form or by quadrature."""

import distrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import iidlp
from tests.helpers import KEY, threshold


@iidlp.behaviour(state=iidlp.real)
def noisy_bit(design, *, state):
    return distrax.Bernoulli(probs=(0.5 + state) / 2)


@iidlp.behaviour(first=iidlp.real, second=iidlp.real)
def regression(design, *, first, second):
    return distrax.MultivariateNormalDiag(design @ jnp.stack([first, second]), jnp.ones(3))


def bits(key, count):
    return {"state": jax.random.bernoulli(key, 0.4, (count, 1)).astype(float)}


def coefficients(key, count):
    first, second = jax.random.normal(key, (2, count, 1))
    return {"first": first, "second": 1.5 * second}


def memory_span(key, count):
    return {"level": 7 + 2 * jax.random.normal(key, (count, 1))}


SPAN_EIG = [0.231138, 0.176600, 0.079645]
CASES = {
    "bit": (noisy_bit, bits, jnp.zeros(1), [0.1258037]),
    "regression": (regression, coefficients, jnp.array([[[1.0, 0], [0, 1], [0, 1]]]), [1.1989476]),
    "memory": (threshold, memory_span, jnp.array([7.0, 5.0, 3.0]), SPAN_EIG),
}


@pytest.mark.parametrize("case", CASES)
def test_nested_estimators(case):
    behaviour, sampler, designs, expected = CASES[case]
    outer, inner = sampler(jax.random.key(1), 6000), sampler(jax.random.key(2), 1500)
    fresh = iidlp.nested_eig(KEY, behaviour, sampler, designs, outer=6000, inner=500)
    for estimate in (fresh, *iidlp.shared_nested_eig(KEY, behaviour, outer, inner, designs)):
        assert np.all(abs(estimate.value - np.array(expected)) < 3.5 * estimate.standard_error)
        assert np.all(estimate.standard_error < 0.02)
        assert not estimate.saturated.any()


def test_enumerated_estimator():
    states = {"state": np.array([[0.0], [0], [0], [1], [1]])}
    assert iidlp.summed_eig(noisy_bit, states, jnp.zeros(1)).value == pytest.approx(0.1258037, 1e-5)
    quantiles = {"level": stats.norm(7, 2).ppf((np.arange(20_000)[:, None] + 0.5) / 20_000)}
    estimate = iidlp.summed_eig(threshold, quantiles, CASES["memory"][2])
    np.testing.assert_allclose(estimate.value, SPAN_EIG, atol=2e-5)


def summed(key):
    return iidlp.summed_eig(threshold, memory_span(key, 200), jnp.array([6.0]))


def shared(key):
    keys = jax.random.split(key, 3)
    draws = memory_span(keys[0], 200), memory_span(keys[1], 200)
    return iidlp.shared_nested_eig(keys[2], threshold, *draws, jnp.array([6.0])).lower


def fresh(key):
    return iidlp.nested_eig(key, threshold, memory_span, jnp.array([6.0]), outer=100, inner=50)


@pytest.mark.parametrize("estimator", [summed, shared, fresh])
def test_standard_errors_match_the_spread_over_seeds_and_vmap_matches_a_loop(estimator):
    keys = jax.random.split(KEY, 400)
    estimates = jax.vmap(estimator)(keys)
    assert estimates.standard_error.mean() == pytest.approx(float(estimates.value.std()), rel=0.12)
    one_by_one = [estimator(key).value for key in keys[:3]]
    np.testing.assert_allclose(estimates.value[:3], one_by_one, rtol=1e-4)


def test_the_bounds_bracket_the_truth_when_inner_draws_are_few():
    behaviour, sampler, designs, (expected,) = CASES["regression"]

    def bounds(key):
        keys = jax.random.split(key, 3)
        draws = sampler(keys[0], 20), sampler(keys[1], 4)
        return iidlp.shared_nested_eig(keys[2], behaviour, *draws, designs)

    lower, upper = jax.vmap(bounds)(jax.random.split(KEY, 300))
    assert lower.value.mean() + 0.2 < expected < upper.value.mean() - 0.2
    assert lower.value.max() <= np.log(5)
    assert lower.saturated.all()
