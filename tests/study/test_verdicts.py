"""A failed fit gives no estimates unasked, wherever it goes.

Most of these tests stand draws from the prior in for the sampler's, and spoil them at will.
"""

import contextlib
import sqlite3
import types

import jax
import numpy as np
import pandas as pd
import pytest

import iidlp
from iidlp import study
from iidlp.cli.main import main
from iidlp.inference import fitting
from iidlp.inference.base import Sampling
from iidlp.study import Study, UnreliableFitError

SPEC = {"behaviour": "posted_price", "design": "price", "options": ["buy", "decline"]}
SPEC |= {"person": "person", "individual": False, "derived": {"odd": "log(valuation - 9)"}}
PEOPLE, PRICES = pd.DataFrame({"person": ["ann", "bo"]}), pd.DataFrame({"price": range(1, 41)})
ANSWERS = PEOPLE.merge(PRICES[:9], "cross").assign(answer="buy")

pytestmark = pytest.mark.filterwarnings("ignore::iidlp.SamplingWarning")


@pytest.fixture
def sampler(monkeypatch):
    """Its own checks always pass, but one chain lies apart in the first `bad` refinements."""
    state = types.SimpleNamespace(bad=0, made=0)

    def refinements(key, model, learner, history):
        target, count = iidlp.Target.of(model, history), 2000 // learner.chains
        info = iidlp.FitInfo.of(0.5, 1).replace(sampling=Sampling(True, 1.0, 1.0, 0.0, 2e3, 2e3))
        for number in range(learner.max_attempts):
            state.made += 1
            latents = target.sample_prior(jax.random.key(1), 2000)
            yield iidlp.Fit(target.posterior(latents.at[:count].add(number < state.bad))), info

    monkeypatch.setattr(fitting, "refinements", refinements)
    return state


def test_a_fit_goes_on_until_the_reported_quantities_pass(sampler):
    sampler.bad = 1
    report = study.fit(SPEC, ANSWERS, held_out=0)
    assert (sampler.made, report.facts["reliable"]) == (2, True)
    assert np.isnan(report.estimates.loc["odd", "typical"]).all()  # which fails no check


def test_a_failed_fit_says_what_to_do_and_keeps_its_estimates_back(sampler, tmp_path, capsys):
    sampler.bad = iidlp.Bayes.max_attempts
    with pytest.warns(iidlp.SamplingWarning, match="reported quantities miss"):
        report = study.fit(SPEC, ANSWERS, held_out=0)
    assert (sampler.made, report.facts["reliable"]) == (sampler.bad, False)
    for name in ("estimates", "table", "draws", "curves", "people"):
        with pytest.raises(UnreliableFitError, match="effort=4"):
            getattr(report, name)

    (spec := tmp_path / "spec.json").write_text(pd.Series(SPEC).to_json())
    ANSWERS.to_csv(answers := tmp_path / "answers.csv")
    folder, model = tmp_path / "fit", str(tmp_path / "fit/model.npz")
    fit = ["fit", str(spec), str(answers), "--held_out=0", f"--workdir={folder}", "--overwrite"]
    assert main([*fit, "--allow_unreliable"]) == 0
    assert "The fit is unreliable" in (text := (folder / "report.md").read_text())
    assert "## Estimates" in text
    capsys.readouterr()
    assert main(fit) == 1
    out, error = capsys.readouterr()
    assert "## Estimates" not in out
    assert (error.count("\n"), "--effort=4" in error) == (1, True)
    assert {path.name for path in folder.iterdir()} == {"model.npz", "report.md", "traces.png"}

    live = str(tmp_path / "study.db")
    for command in (
        ["predict", model, str(answers)],
        ["study", "init", live, f"--pilot={model}", f"--answers={answers}"],
        *(
            ["study", "export", live, f"--{x}={tmp_path / x}"]
            for x in ("estimates", "model", "report")
        ),
    ):
        before = set(tmp_path.iterdir())
        assert (main(command), set(tmp_path.iterdir())) == (1, before)
        assert "--allow_unreliable" in capsys.readouterr().err
        assert main([*command, "--allow_unreliable"]) == 0
    assert Study(live).status()["fit_reliable"] is False
    assert not study.load_model(tmp_path / "model").reliable
    assert main([*fit, "--effort=4"]) == 0
    assert study.load_model(model).verdict.effort == 4


def test_a_study_asks_from_its_last_good_fit_until_more_effort_mends_it(sampler, tmp_path):
    path = tmp_path / "study.db"
    live = Study.create(path, spec=SPEC, questions=PRICES, answers=ANSWERS, rule="random")
    live.record(live.ask("ann") | {"answer": "buy"})
    sampler.bad, sampler.made = iidlp.Bayes.max_attempts, 0
    live.propose()
    live.propose()
    assert main(["study", "refit", str(path)]) == 1
    assert sampler.made == sampler.bad  # It was fitted once.
    assert live.status().items() >= {"fit": 3, "fit_reliable": False, "fit_in_use": 2}.items()
    assert (live.model.reliable, set(live.export()["fit"].dropna())) == (True, {2})
    for withheld in (live.estimates, lambda: live.report().estimates):
        with pytest.raises(UnreliableFitError):
            withheld()
    assert main(["study", "refit", str(path), "--effort=2"]) == 0
    assert live.status().items() >= {"fit": 4, "fit_reliable": True, "fit_in_use": 4}.items()
    assert len(live.estimates()) == 2
    with pytest.raises(ValueError, match="effort must be"):
        live.refit(effort=0)


def test_a_study_keeps_few_of_its_models(sampler, tmp_path):
    live = Study.create(
        tmp_path / "s.db", spec=SPEC, people=PEOPLE, questions=PRICES, rule="random"
    )
    for fit in range(2, 16):
        sampler.bad = 99 * (fit > 11)
        live.record(live.ask("ann") | {"answer": "buy"})
        live.refit()
    with contextlib.closing(sqlite3.connect(live.path)) as connection:
        kept = [fit for (fit,) in connection.execute("SELECT fit FROM fits WHERE model NOTNULL")]
    assert sorted(kept) == [1, 2, 4, 8, 10, 11, 14, 15]
    assert Study(live.path).model.reliable


def test_a_model_that_contradicts_its_answers_is_unreliable():
    random = np.random.default_rng(0)
    rows = pd.DataFrame({"fare": random.uniform(-3, 3, 400)})
    rows["answer"] = np.where(random.logistic(size=400) > 4 * rows["fare"], "bus", "walk")
    spec = {"behaviour": "multinomial_logit", "inference": "newton"}
    spec |= {"options": {"bus": {"cost": "fare"}, "walk": {"cost": 0}}}
    report = study.fit(spec | {"parameters": {"cost": {"sign": "positive"}}}, rows, held_out=0)
    with pytest.raises(UnreliableFitError, match=r"simple regression.* sign"):
        report.model.predict(rows)
