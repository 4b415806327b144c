"""Skewed covariates, and the spec's transforms."""

import distrax
import numpy as np
import pandas as pd
import pytest

import iidlp
from iidlp import study
from iidlp.study.data import encoding
from iidlp.study.data.tables import table_files

INCOMES = np.random.default_rng(0).lognormal(10.8, 1.2, 600)


@iidlp.behaviour(mean=iidlp.real)
def rating(design, *, mean):
    return distrax.Normal(mean * design, 0.3)


def table(values):
    return table_files.read(pd.DataFrame({"income": values, "other": 1}), "people", [])


def features(values, transform=None):
    transforms = {"Income": transform} if transform else {}
    learnt = encoding.learn(table(values), ["income"], [], None, transforms)
    return encoding.encode(learnt, table(values))


@pytest.mark.parametrize("truth", [lambda x: -0.8 * np.log(x / 5e4), lambda x: x / 2e5])
def test_the_data_decide_between_a_skewed_number_and_its_logarithm(truth, tmp_path):
    noise = np.random.default_rng(1).normal(0, 0.3, len(INCOMES))
    rows = pd.DataFrame({"income": INCOMES, "one": 1, "answer": truth(INCOMES) + noise})
    spec = {"behaviour": rating, "design": "one", "context": ["income"], "inference": "newton"}
    report = study.fit(spec | {"derived": {"twice": "2 * mean"}}, rows, held_out=0)
    report.save(tmp_path)
    assert (tmp_path / "parameters.png").exists()
    probes = np.array([4e3, 5e4, INCOMES.max()])
    assert probes[-1] > INCOMES.mean() + 8 * INCOMES.std()
    found = report.model.predict(pd.DataFrame({"income": probes}))["mean"]
    assert (abs(found - truth(probes)) < [0.12, 0.06, 0.5]).all()
    effects, middle = report.estimates.loc["mean", "estimate"], np.median(INCOMES)
    doubling = truth(middle * 2**0.5) - truth(middle / 2**0.5)
    assert effects["income: per doubling"] == pytest.approx(doubling, abs=0.03)
    quartiles = np.quantile(INCOMES, [0.25, 0.75])
    slope = np.diff(truth(quartiles)) / np.diff(quartiles)
    assert effects["income: per unit"] == pytest.approx(slope[0], rel=0.12)


@pytest.mark.parametrize(
    ("values", "transform", "width"),
    [
        (INCOMES, None, 2),
        (-INCOMES, None, 2),
        (np.where(np.arange(600) % 3, INCOMES, 0), None, 2),
        (INCOMES - 2e4, None, 2),
        (np.r_[INCOMES, np.nan], None, 3),
        (np.log(INCOMES), None, 1),
        (INCOMES // 5e4 % 8, None, 1),  # brackets
        (INCOMES + 1e8, None, 1),  # whose logarithm is a straight line
        (INCOMES, "log", 1),
        (INCOMES, "sqrt", 1),
        (INCOMES, "none", 1),
    ],
)
@pytest.mark.filterwarnings("ignore:.*far from the values")
def test_a_change_of_units_changes_no_feature(values, transform, width):
    found = features(values, transform)
    assert found.shape[1] == width
    np.testing.assert_allclose(features(values / 7e4, transform), found, atol=1e-4)


def test_a_transform_is_what_it_says_and_refuses_what_it_cannot_take():
    logs = np.log(INCOMES)
    np.testing.assert_allclose(
        features(INCOMES, "log")[:, 0], (logs - logs.mean()) / logs.std(), atol=1e-5
    )
    with pytest.raises(ValueError, match="row 1, column 'income': '0' has no logarithm"):
        features([3, 0, 2], "log")
    with pytest.raises(ValueError, match="'-1' has no square root"):
        features([3, 0, -1], "sqrt")
    with pytest.raises(ValueError, match="is a category"):
        features(["low", "high"], "log")


def test_features_give_their_values_back_with_zeros_and_gaps():
    values = np.r_[INCOMES, [0] * 300, np.nan]
    learnt = encoding.learn(table(values), ["income"], [])
    found = learnt[0].decode(encoding.encode(learnt, table(values)))
    np.testing.assert_allclose(found, values, rtol=1e-5)


def test_a_stray_code_does_not_erase_a_skewed_number():
    with pytest.warns(UserWarning, match="far from the values fitted"):
        found = features(np.r_[INCOMES, 999999999999])
    assert (found[:-1].std(0) > 0.8).all()


def test_a_growing_study_keeps_a_pilot_s_features_and_without_one_may_find_a_skew():
    first, later = (encoding.learn(table(x), ["income"], []) for x in (INCOMES[:5], INCOMES[:200]))
    wider, added = encoding.widen(later, table(np.r_[20 * INCOMES, np.nan]))
    assert added == [2]
    before, after = (encoding.encode(one, table(INCOMES[:200])) for one in (later, wider))
    np.testing.assert_array_equal(after, np.c_[before, np.zeros(200)])
    assert wider[0].bounds[1] >= 20 * INCOMES.max()
    assert (first[0].width, encoding.restandardise(first, table(INCOMES))[0].width) == (1, 2)
    assert encoding.restandardise(later, table(np.arange(99)))[0].width == 2
