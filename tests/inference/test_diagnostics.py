import numpy as np
import pytest
from scipy import signal, stats

import iidlp
from iidlp.base.streams import Stream
from iidlp.inference.baseline import worst_credible_loss
from tests.helpers import KEY


@pytest.mark.parametrize("correlation", [0.0, 0.5, 0.9])
def test_the_sample_size_of_an_autoregression_is_its_known_one_whatever_the_scale(correlation):
    noise = np.random.default_rng(0).normal(size=(4, 2100, 30))
    draws = signal.lfilter([1], [1, -correlation], noise, axis=1)[:, 100:]
    found = iidlp.convergence(draws)
    assert found.bulk.mean() == pytest.approx(
        8000 * (1 - correlation) / (1 + correlation), rel=0.07
    )
    np.testing.assert_allclose(iidlp.convergence(np.exp(5 * draws)).bulk, found.bulk)


def test_each_way_of_not_mixing_fails():
    draws = np.random.default_rng(1).normal(size=(4, 500, 7))
    draws[0, :, 1] += 0.5
    draws[0, :, 2] *= 2  # Plain R-hat misses a difference in scale,
    draws[..., 3] = np.tan(np.pi * (stats.norm.cdf(draws[..., 3]) - 0.5))
    draws[0, :, 3] += 1  # and a shift under long tails.
    draws[..., 4] += np.linspace(0, 1.5, 500)
    draws[0, 0, 5] = np.nan
    draws[..., 6] = 3.0
    assert iidlp.convergence(draws).passed.tolist() == [True, *[False] * 5, True]
    assert not iidlp.convergence(draws[:, :80, 0]).passed


def test_a_fit_that_misses_a_plain_trend_is_not_credible():
    random = np.random.default_rng(2)
    prices = random.uniform(99, 101, 500)
    bought = random.random(500) < stats.logistic.cdf(8 * (100 - prices))
    true_loss = -stats.logistic.logcdf((2 * bought - 1) * 8 * (100 - prices)).mean()
    history = iidlp.make_history(None, prices, bought)
    assert true_loss + 0.1 < worst_credible_loss(history) < np.log(2)
    blunt = iidlp.Model(iidlp.posted_price.fix(sharpness=0.01))
    with pytest.warns(iidlp.SamplingWarning, match="simple regression"):
        _, info = iidlp.fit(KEY, blunt, iidlp.Bayes(), history)
    assert info.sampling.reliable
    assert not info.reliable


def test_streams_are_normal_and_independent():
    stream = Stream.of(KEY)
    parts = [stream, stream.at(0), stream.at(1), stream.at(0).at(1), stream.at(1).at(0)]
    draws = np.array([part.normal(100_001) for part in parts])
    assert stats.kstest(draws.ravel(), "norm").pvalue > 0.01
    for values in (draws, draws**2):
        shifted = np.corrcoef(values[:, 1:], values[:, :-1]) - np.eye(10)
        assert abs(shifted).max() < 4.5 / 100_000**0.5
