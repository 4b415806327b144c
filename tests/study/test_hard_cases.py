"""Simulated tables whose units and scales can mislead a default fit."""

import numpy as np
import pandas as pd
import pytest

from experiments import cases
from iidlp import study

pytestmark = pytest.mark.filterwarnings("error::iidlp.SamplingWarning")


def test_a_narrow_band_of_prices_far_from_zero():
    report = study.fit(cases.NARROW_PRICES, cases.narrow_prices(1), held_out=0, level=0.99)
    for key, truth in cases.CASES["narrow_prices"].references.items():
        _, lower, upper = report.estimates.loc[key]
        assert truth / 3 < lower < truth < upper < 3 * truth
    chances = report.model.predict(pd.DataFrame({"age": 50, "price": [99.5, 100.5]}))["p_buy"]
    np.testing.assert_allclose(chances, [0.99, 0.01], atol=0.03)
    assert f"{report.estimates.loc[('valuation', 'typical'), 'upper']:.2f}"[:5] in str(report)


def test_a_rate_that_falls_as_a_power_of_a_skewed_income():
    report = study.fit(cases.SKEWED_INCOME, cases.skewed_income(1), held_out=0)
    incomes = np.array([5e3, 5e4, 1e6])
    rates = report.model.predict(pd.DataFrame({"income": incomes}))["rate"]
    np.testing.assert_allclose(np.log(rates), -4.5 - 0.8 * (np.log(incomes) - 10.8), atol=0.5)
    assert report.estimates["estimate"]["rate", "deviation sd of log"] == pytest.approx(
        0.5, abs=0.15
    )


def test_a_behaviour_without_units_in_any_currency():
    random = np.random.default_rng(1)
    rows = pd.DataFrame(
        {"income": random.integers(1, 8, 400), "bid": random.choice([6, 24, 48], 400)}
    )
    bids = 1000 * rows[["bid"]].to_numpy() * [0.5, 1, 2.5]
    values = 1000 * random.logistic(5 + 5 * rows["income"], 12)
    rows = rows.assign(
        answer=(values[:, None] > bids).sum(1), low=bids[:, 0], bid=bids[:, 1], high=bids[:, 2]
    )
    spec = {"behaviour": cases.bids_without_units, "design": ["low", "bid", "high"]}
    spec |= {"options": [0, 1, 2, 3], "context": ["income"], "parameters": {"scale": "shared"}}
    found = study.fit(spec, rows, held_out=0, level=0.99).estimates
    _, lower, upper = found.loc["location", "income: per unit"]
    assert 2000 < lower < 5000 < upper < 8000
    assert found["estimate"]["scale", "typical"] == pytest.approx(12000, rel=0.15)
