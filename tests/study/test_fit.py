import dataclasses

import distrax
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import iidlp
from experiments import simulated, swissmetro
from iidlp import study
from iidlp.study.report.replay import Split
from iidlp.study.report.table_fit import clustered_error

SAVED = set(study.Report.FILES) - {"part_worths.csv", "importances.csv", "willingness_to_pay.csv"}


@iidlp.behaviour(slope=iidlp.real)
def rating(design, *, slope):
    return distrax.Normal(slope * design["dose"], 1.0)


def test_the_textbook_logit_of_swissmetro(human_data):
    rows = swissmetro.textbook_rows(human_data / "swissmetro.dat")
    report = study.fit(swissmetro.LOGIT, rows, held_out=0)
    assert report.facts["log_likelihood"] == pytest.approx(-5331.252, abs=2e-3)
    typical = report.estimates.xs("typical", level="quantity")["estimate"]
    expected = {"train": -0.70119, "car": -0.15463, "time": -1.27786, "cost": -1.08379}
    np.testing.assert_allclose(typical[list(expected)], list(expected.values()), atol=2e-5)
    assert report.interval(lambda p: p["time"] / p["cost"])["estimate"] == pytest.approx(
        1.179, abs=0.003
    )


def test_a_behaviour_of_one_s_own_gives_least_squares_in_raw_units(tmp_path):
    random = np.random.default_rng(0)
    rows = pd.DataFrame({"income": random.normal(5e4, 1e4, 500), "mg": random.uniform(1, 2, 500)})
    rows["job"] = random.choice(["a", "b"], 500, p=[0.7, 0.3])
    design = (
        np.c_[np.ones(500), rows["income"] - rows["income"].mean(), rows["job"] == "b"]
        * rows[["mg"]].values
    )
    rows["answer"] = design @ [1, 2e-5, -0.5] + random.normal(size=500)
    spec = {"behaviour": rating, "design": {"dose": "mg"}, "context": ["income", "job"]}
    report = study.fit(spec | {"inference": "maximum_likelihood"}, rows, held_out=0)
    fitted, errors = (
        np.linalg.lstsq(design, rows["answer"])[0],
        np.diag(np.linalg.inv(design.T @ design)) ** 0.5,
    )
    for quantity, k in {"income: per unit": 1, "job: b - a": 2}.items():
        ends = (report.estimates.loc["slope", quantity] - fitted[k]) / errors[k]
        np.testing.assert_allclose(ends, [0, -1.645, 1.645], atol=0.15)
    report.model.save(tmp_path / "model.npz")
    for trust in ((), "distrax", __name__[:-1]):  # although the module is imported already
        with pytest.raises(ValueError, match=f"--trust={__name__}"):
            study.load_model(tmp_path / "model.npz", trust=trust)
    predicted = study.load_model(tmp_path / "model.npz", trust=[__name__]).predict(rows[:5])
    np.testing.assert_allclose(predicted["expected_answer"], design[:5] @ fitted, atol=0.12)


@pytest.fixture(scope="module")
def priced():
    case = simulated.CASES["posted_price"]
    table = case.table(0, 64, 8)
    return table, study.fit(case.spec, table, level=0.99)


def test_known_parameters_are_recovered_and_tested_on_other_people(priced, tmp_path):
    (table, report), truth = priced, pd.Series(simulated.CASES["posted_price"].quantities())
    rows = report.estimates.loc[truth.index]
    assert truth.between(rows["lower"], rows["upper"]).all()
    assert (rows["upper"] / rows["lower"])["valuation", "typical"] < 1.5
    assert report.facts["held_out_people"] == 13
    assert report.facts["held_out_nll"] < report.facts["held_out_nll_of_shares_alone"] - 0.1
    assert report.shares["share"]["buy"] == (table["answer"] == "buy").mean()
    report.save(tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == SAVED

    people, model = table.drop_duplicates("person")[["person", "x", "valuation"]], report.model
    strangers, known = model.predict(people), model.predict(people, answers=table)
    errors = [
        np.log(frame["valuation"] / people["valuation"].values).std()
        for frame in (strangers, known)
    ]
    assert errors[1] < 0.75 * errors[0]
    pd.testing.assert_frame_equal(
        study.load_model(tmp_path / "model.npz").predict(people), strangers
    )
    chances = model.predict(people[:2], pd.DataFrame({"price": [1, 20, 500]}))["p_buy"].values
    assert (np.diff(chances.reshape(2, 3)) < -0.2).all()
    (tmp_path / "cut.npz").write_bytes((tmp_path / "model.npz").read_bytes()[:-99])
    with pytest.raises(ValueError, match="not an intact"):
        study.load_model(tmp_path / "cut.npz")


@pytest.mark.parametrize("with_answers", [False, True])
def test_a_prediction_ignores_the_other_rows_and_their_order(priced, with_answers):
    table, report = priced
    # Three copies of everyone fill two chunks, and the last of each copy has no answers.
    table = pd.concat(table.assign(person=table["person"].astype(str) + copy) for copy in "abc")
    people = table.drop_duplicates("person")[["person", "x", "price"]]
    table = table[~table["person"].isin(people["person"].iloc[63::64])]

    def predict(people, answers, seed=0):
        answers = answers if with_answers else None
        return report.model.predict(people, answers=answers, seed=seed).set_index("person")

    whole = predict(people, table)
    np.testing.assert_allclose(whole[:64], whole[128:], rtol=1e-5)
    for some in (people.sample(frac=1, random_state=1), people[5:6], people[62:64]):
        found = predict(some, table.sample(frac=1, random_state=2))
        np.testing.assert_allclose(found, whole.loc[some["person"].tolist()], rtol=1e-5)
    if with_answers:
        alone = report.model.predict(people[63:64]).set_index("person")
        np.testing.assert_allclose(alone, whole[63:64], rtol=1e-5)
    assert (predict(people, table, seed=1)["valuation"] != whole["valuation"]).any()


def test_a_saved_report_keeps_private_files_private(priced, tmp_path):
    report = priced[1]
    for name in SAVED:
        (tmp_path / f"kept-{name}").touch(0o600)
        (tmp_path / name).symlink_to(f"kept-{name}")
    report.save(tmp_path)
    for name in SAVED:
        kept = (tmp_path / f"kept-{name}").stat()
        assert (kept.st_size > 0, kept.st_mode & 0o777) == (True, 0o600), name


def test_every_reported_quantity_meets_the_standard_beside_its_prior(priced, tmp_path):
    table, report = priced
    report.save(tmp_path)
    saved = pd.read_csv(tmp_path / "estimates.csv", index_col=[0, 1])
    assert list(saved)[:3] == list(report.estimates) == ["estimate", "lower", "upper"]
    assert (saved["r_hat"] < 1.01).all()
    assert (saved[["bulk_ess", "tail_ess"]] > 400).all(axis=None)
    assert report.facts["r_hat"] >= saved["r_hat"].max() - 1e-4
    # The lapse rate's log-odds are normal, around -3.5.
    ends = stats.norm(-3.5, report.model.prior.levels.scale[0]).interval(0.9)
    found = special.logit(saved.loc[("lapse", "typical"), ["prior_lower", "prior_upper"]])
    np.testing.assert_allclose(found, ends, atol=0.3)
    headings = [line for line in str(report).splitlines() if line.startswith("## ")]
    assert (headings[0], headings[-1]) == ("## Estimates", "## Priors")

    people = pd.read_csv(tmp_path / "person_estimates.csv").set_index("person")
    truth = table.groupby("person")["valuation"].first()
    assert truth.between(people["valuation_lower"], people["valuation_upper"]).mean() > 0.9
    assert np.corrcoef(people["valuation"], truth)[0, 1] > 0.75
    with np.load(tmp_path / "model.npz") as arrays:
        assert not any(len(truth) in arrays[name].shape for name in arrays)


def test_a_label_stays_text_in_the_report(priced):
    shares = pd.DataFrame({"share": 0.5}, ["<b>a|b</b>", "[x](y) <18"])
    text = str(dataclasses.replace(priced[1], shares=shares))
    assert r"\<b>a\|b\</b>" in text
    assert r"[x\](y) <18" in text


def test_adaptive_questions_beat_random_ones_in_a_replay(tmp_path):
    case = simulated.CASES["posted_price"]
    model = iidlp.Model(
        iidlp.with_lapse(iidlp.posted_price).fix(sharpness=0.4, lapse=0.04),
        iidlp.Structure(valuation="shared"),
    )
    population = iidlp.Individuals(iidlp.Point({"levels": {"valuation": 21.0}}), {"valuation": 9.0})
    table = case.table(0, 150, 30).sample(frac=0.9, random_state=0)
    result = study.replay(case.spec, table, most=3, population=(model, population))
    assert abs(result.difference(("adaptive", 0), ("random", 0))[0]) < 1e-6
    mean, error = result.difference(("adaptive", 3), ("random", 3))
    assert mean < -2 * error
    result.save(tmp_path)
    paired = pd.read_csv(tmp_path / "differences.csv").set_index("questions").loc[3]
    assert paired.tolist() == ["adaptive", "random", pytest.approx(mean), pytest.approx(error)]
    assert f"{mean:+.3f} ± {error:.3f}" in str(result)
    assert list(pd.read_csv(tmp_path / "results.csv"))[:3] == ["rule", "questions", "nll"]


def test_a_split_leaves_everyone_tested_something_to_ask_and_to_predict():
    people = np.arange(30).repeat(np.arange(30) % 5 + 1)
    split = Split.of(0, people, 1 / 3)
    assert len(set(people[split.tested])) == 8
    assert set(people[split.held_out]) == set(people[split.tested & ~split.held_out])
    assert not set(people[split.tested]) & set(people[~split.tested])


def test_copies_of_a_person_s_answers_do_not_shrink_a_clustered_error():
    values = np.random.default_rng(0).normal(size=20)
    assert clustered_error(values.repeat(5), np.arange(20).repeat(5)) == pytest.approx(
        stats.sem(values)
    )
