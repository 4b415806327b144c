import numpy as np
import pandas as pd
import pytest

from experiments import answers_saved, worlds
from tests.helpers import KEY


def test_the_crossing_is_interpolated_and_its_error_follows_the_seeds():
    curve = np.array([0.9, 0.5, 0.3, 0.4, 0.1])
    assert [answers_saved.crossing(curve, level) for level in (1, 0.4, 0)] == [1, 2.5, np.inf]
    offsets = np.random.default_rng(0).normal(size=(100, 1))
    auto = pd.DataFrame(offsets - np.arange(1, 16))
    found = answers_saved.bootstrap(auto, pd.DataFrame(np.full((100, 1), -7.0)), 2000)
    assert found["periods"] == pytest.approx(7 + offsets.mean())
    assert found["error"] == pytest.approx(offsets.std() / 10, rel=0.06)


def test_the_other_worlds_are_what_their_names_say():
    test = worlds.WORLDS["tenfold_rationality"](KEY, 2).test
    low, high = np.quantile(test.hidden["rationality"], [0.05, 0.95])
    assert high / low == pytest.approx(10, rel=0.1)
    contexts = worlds.WORLDS["correlated"](KEY, 2).test.contexts
    assert np.corrcoef(contexts.T)[3, 9] == pytest.approx(0.7, abs=0.03)
