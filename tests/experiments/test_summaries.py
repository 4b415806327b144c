import numpy as np
import pandas as pd
import pytest

from experiments import answers_saved, other_worlds, worlds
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
    test = worlds.WORLDS["segments"](KEY, 2).test
    own = test.hidden["risk_aversion"] - test.noise_free["risk_aversion"]
    assert own.std() == pytest.approx(0.15, rel=0.05)
    assert 0.3 < test.noise_free["risk_aversion"].std() < 0.8


def test_worlds_are_pooled_before_their_curves_are_matched():
    rows = pd.MultiIndex.from_product(
        [["slow", "fast"], ["auto", "Random"], range(3), range(1, 16)],
        names=["setting", "method", "seed", "period"],
    ).to_frame(index=False)
    speed = np.where(rows["method"] == "Random", 1, np.where(rows["setting"] == "slow", 2, 4))
    table = rows.assign(excess_nll=100 - speed * rows["period"], coverage_risk_aversion=0.9)
    assert other_worlds.periods_to_match(table).startswith("5.00 ± 0.00")
    assert other_worlds.periods_to_match(table[table["setting"] == "slow"]).startswith("7.50")
