"""The models that a spec can name, from tables as people hold them."""

import dataclasses
from pathlib import Path

import distrax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special

import iidlp
from iidlp import study
from iidlp.study.data import layouts
from iidlp.study.data.spec import load_spec
from iidlp.study.estimation.spec_fit import prepare

BIDS = {"behaviour": "follow_up_bids", "design": ["low", "first", "high"]}
TRIPS = {"options": {mode: {"time": f"time_{mode}", "cost": f"cost_{mode}"} for mode in "ab"}}


@iidlp.behaviour(worths=iidlp.Parameter(iidlp.real, 2), noise=iidlp.positive)
def rating(product, *, worths, noise):
    return distrax.Normal(jnp.sum(product * worths), noise)


def bid_table(size=600):
    """Valuations are logistic, with location 30 and scale 10."""
    random = np.random.default_rng(0)
    rows = pd.DataFrame({"first": random.choice([10, 20, 40, 60], size)})
    rows, value = rows.eval("low = first / 2\nhigh = 2 * first + 5"), random.logistic(30, 10, size)
    rows["second"] = np.where(value > rows["first"], rows["high"], rows["low"])
    for name, bid in {"reply": "first", "then": "second"}.items():
        rows[name] = np.where(value > rows[bid], "Yes", "No")
    return rows.assign(answer=rows["reply"] + "-" + rows["then"])


def read(spec, rows):
    return layouts.read_answers(prepare(load_spec(spec))[1], rows, None, None)[0]


@pytest.mark.parametrize(
    ("fields", "change"),
    [
        ({}, lambda r: r),
        ({}, lambda r: r.assign(low=r["low"].where(r["reply"] == "No"))),
        ({"options": ["yy", "nn", "yn", "ny"]}, lambda r: r.replace("o-?|es-?", "", regex=True)),
        ({"answer": "reply", "follow_up": {"answer": "then"}}, lambda r: r.drop(columns="answer")),
        (
            {
                "answer": "reply",
                "design": "first",
                "follow_up": {"answer": "then", "bid": "second"},
            },
            lambda r: r[["first", "second", "reply", "then"]].replace({"Yes": 1, "No": 0}),
        ),
    ],
)
def test_every_layout_of_bids_reads_alike(fields, change):
    rows = bid_table()
    found = read(BIDS | fields, change(rows))
    np.testing.assert_array_equal(found.designs, rows[BIDS["design"]])
    np.testing.assert_array_equal(
        found.answers, 2 * (rows["reply"] == "Yes") + (rows["then"] == "Yes")
    )


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"design": ["first", "high", "low"]}, "row 0, column 'low': .* is not above 'high'"),
        ({"design": "first"}, "needs its bids in rising order"),
        ({"design": "first", "follow_up": {"bid": "low"}}, "not above the first bid after a yes"),
        ({"follow_up": {"answer": "then"}}, "column 'answer': .* is not one of 1, 0, yes, no"),
    ],
)
def test_faulty_bids_are_refused(fields, message):
    with pytest.raises(ValueError, match=message):
        read(BIDS | fields, bid_table())


def test_maximum_likelihood_gives_the_optimum_its_errors_and_its_criteria():
    rows = bid_table()
    spec = BIDS | {"inference": "maximum_likelihood", "person": "id", "individual": False}
    # Everyone's answer is there twice, which only the clustered errors know.
    report = study.fit(spec, pd.concat([rows.assign(id=rows.index)] * 2), held_out=0)
    edges = np.pad(rows[BIDS["design"]], [(0, 0), (1, 1)], constant_values=(-np.inf, np.inf))
    chosen = np.arange(len(rows)), read(BIDS, rows).answers.astype(int)

    def loss(point):
        return -2 * np.log(np.diff(special.expit((edges - point[0]) / point[1]))[chosen]).sum()

    best = optimize.minimize(loss, [25, 8], method="Nelder-Mead", tol=1e-8)
    hessian = optimize.approx_fprime(best.x, lambda x: optimize.approx_fprime(x, loss, 1e-3), 1e-3)
    table = report.table.xs("typical", level="quantity")
    np.testing.assert_allclose(table["estimate"], best.x, rtol=1e-3)
    errors = np.diag(np.linalg.inv(hessian)) ** 0.5
    np.testing.assert_allclose(table["standard_error"], errors, rtol=0.02)
    np.testing.assert_allclose(table["clustered_error"], 2**0.5 * errors, rtol=0.08)
    expected = {"log_likelihood": -best.fun, "null_log_likelihood": -1200 * np.log(4)}
    expected |= {"aic": 2 * best.fun + 4, "bic": 2 * best.fun + 2 * np.log(1200)}
    assert {name: report.facts[name] for name in expected} == pytest.approx(expected, abs=0.02)
    assert str(report).startswith("## Maximum-likelihood estimates")
    assert "osterior" not in str(report)


def test_an_option_that_nobody_chose_has_only_a_limit(tmp_path):
    options = {"bus": {"is_bus": 1}, "walk": {"is_bus": 0}, "taxi": {"is_taxi": "one"}}
    spec = {"behaviour": "multinomial_logit", "inference": "maximum_likelihood", "options": options}
    rows = pd.DataFrame({"one": 1, "answer": ["bus", "walk", "walk", "walk"] * 50})
    report = study.fit(spec, rows, held_out=0, level=0.95)
    # At the limit the taxi's share costs half of 3.84, and the others keep their ratio.
    limit = np.log(4 / 3 * np.expm1(3.8415 / 2 / 200))
    taxi, bus = (report.estimates.loc[name, "typical"] for name in ("is_taxi", "is_bus"))
    np.testing.assert_allclose(taxi, [np.nan, -np.inf, limit], atol=0.05)
    assert bus["estimate"] == pytest.approx(np.log(1 / 3), abs=0.01)
    report.save(tmp_path)
    assert f"below {taxi['upper']:.4g}" in (tmp_path / "report.md").read_text()


def test_a_redundant_constant_is_named():
    options = {"bus": {"is_bus": "one"}, "walk": {"is_walk": 1}, "taxi": {"is_bus": 1}}
    spec = {"behaviour": "multinomial_logit", "inference": "maximum_likelihood", "options": options}
    rows = pd.DataFrame({"one": 1, "answer": ["bus", "walk", "taxi", "walk"] * 50})
    with pytest.warns(iidlp.SamplingWarning, match="do not identify the level of is_"):
        assert not study.fit(spec, rows, held_out=0).model.reliable


def test_willingness_to_pay_space_with_independent_effects(tmp_path):
    random, size = np.random.default_rng(1), 4000
    rows = pd.DataFrame(
        random.uniform(0, 4, (size, 4)), columns=["time_a", "time_b", "cost_a", "cost_b"]
    )
    rows["id"] = np.arange(size) // 20
    value, weight = (x[rows["id"]] for x in random.lognormal([[0.7], [0]], 0.4, (2, 200)))
    saving = rows.eval("cost_b - cost_a") + value * rows.eval("time_b - time_a")
    rows["answer"] = np.where(weight * saving > random.logistic(size=size), "a", "b")
    spec = TRIPS | {"behaviour": "wtp_logit", "price": "cost", "person": "id", "correlated": False}
    spec |= {"inference": "newton", "parameters": {"time": {"sign": "negative"}}}
    report = study.fit(spec, rows, held_out=0)
    found = report.estimates["estimate"]
    assert found["time", "typical"] == pytest.approx(-np.exp(0.7), rel=0.1)
    assert found["time", "deviation sd of log"] == pytest.approx(0.4, abs=0.1)
    assert found["cost", "typical"] == pytest.approx(-1, rel=0.15)
    assert "orrelation" not in str(report)
    report.model.save(tmp_path / "model.npz")
    assert study.load_model(tmp_path / "model.npz").prior.effects.correlation_scale == 0
    for change in ({"price": None}, {"price": "fare"}, {"behaviour": "multinomial_logit"}):
        with pytest.raises(ValueError, match="price"):
            prepare(load_spec(spec | change))


def test_a_parameter_with_a_shape_goes_from_a_fit_to_a_live_study(tmp_path):
    random = np.random.default_rng(2)
    truth = random.multivariate_normal([2, -1], [[0.36, 0.18], [0.18, 0.25]], 60)
    rows = pd.DataFrame(random.normal(size=(480, 2)), columns=["a", "b"])
    rows["id"] = np.arange(480) // 8
    rows["answer"] = np.sum(rows[["a", "b"]] * truth[rows["id"]], 1) + random.normal(0, 0.3, 480)
    spec = {"behaviour": rating, "design": ["a", "b"], "person": "id", "inference": "newton"}
    spec |= {"parameters": {"noise": "shared"}, "derived": {"gap": "worths[0] - worths[1]"}}
    report = study.fit(spec, rows, held_out=0)
    found, names = report.estimates["estimate"], ["worths[0]", "worths[1]"]
    np.testing.assert_allclose(found[:, "typical"][names], truth.mean(0), atol=0.06)
    np.testing.assert_allclose(found[:, "deviation sd"][names], truth.std(0), atol=0.06)
    assert found["gap", "typical"] == pytest.approx(truth.mean(0) @ [1, -1], abs=0.08)
    correlation = found["worths[1]", "correlation with worths[0]"]
    assert correlation == pytest.approx(np.corrcoef(truth.T)[0, 1], abs=0.12)
    assert "worths[1]" in str(report).partition("## Correlations")[2].partition("##")[0]
    assert abs(report.people[names] - truth).mean(axis=None) < 0.15
    report.save(tmp_path)

    model = study.load_model(tmp_path / "model.npz", trust=__name__)
    predicted = model.predict(pd.DataFrame({"id": [0, 1, 99], "a": 1, "b": 0}), answers=rows)
    expected = [*truth[:2, 0], truth[:, 0].mean()]
    for name in ("worths[0]", "expected_answer"):
        np.testing.assert_allclose(predicted[name], expected, atol=0.3)
    live = study.Study.create(tmp_path / "s.db", pilot=model, questions=rows[["a", "b"]][:20])
    for _ in range(4):
        asked = live.ask({"id": "new"})
        live.record(asked | {"answer": 3 * asked["a"]})
    np.testing.assert_allclose(live.estimates().loc[0, [*names, "gap"]], [3, 0, 3], atol=0.25)


def test_a_model_keeps_the_prior_that_it_was_fitted_under(tmp_path):
    # Its latents give its weights again only under the settings of format 1.
    old = study.load_model(Path(__file__).parent / "format1/sampling.npz")
    assert old.verdict is None
    weights, covariance = old.population.expand(old.stored.latents[3])
    for name in ("levels", "slopes"):
        np.testing.assert_allclose(weights[name], old.stored.weights[name][3], atol=1e-5)
    sd = old.population.effects.root(covariance)[0, 0]
    assert float(sd) == pytest.approx(float(old.fit.posterior.spread["rate"][3]), rel=1e-5)
    other = iidlp.Hierarchical(slopes=iidlp.Slopes(scale=9.0))
    dataclasses.replace(old, prior=other).save(tmp_path / "other.npz")
    pilot = study.Study.create(tmp_path / "s.db", pilot=tmp_path / "other.npz").model
    assert pilot.model.prior == other
