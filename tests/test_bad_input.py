"""Degenerate input gets a right answer, and invalid input an error or a NaN, but never a number."""

import os

import jax
import numpy as np
import pandas as pd
import pytest

import iidlp
from iidlp import study
from iidlp.cli.main import main
from tests.helpers import KEY, SMALL_MODEL, random_designs, random_draws, small_world, threshold

BEHAVIOUR = iidlp.mean_variance
ESTIMATORS = {
    "summed": lambda draws, designs: iidlp.summed_eig(BEHAVIOUR, draws, designs).value,
    "per person": lambda draws, designs: iidlp.per_person_eig(BEHAVIOUR, draws, designs).value[
        :, 0
    ],
    "shared": lambda draws, designs: (
        iidlp.shared_nested_eig(KEY, BEHAVIOUR, draws, draws, designs).lower.value
    ),
    "predictive": lambda draws, designs: iidlp.epig(
        KEY, BEHAVIOUR, draws, designs, draws, np.ones((1, 2, 2)) * [[3, 4], [0, 0]]
    )[:, 0],
}
SPEC = {
    "behaviour": "posted_price",
    "person": "person",
    "design": "price",
    "options": {"buy": "yes", "decline": "no"},
    "context": ["x"],
    "parameters": {"sharpness": "shared"},
}
ROWS = pd.DataFrame({"person": np.arange(24) // 4, "price": np.tile([5, 10, 20, 40], 6)})
ROWS = ROWS.assign(x=ROWS["person"] * 1.0, answer=np.where(ROWS["price"] < 15, "yes", "no"))


@pytest.mark.parametrize("name", ESTIMATORS)
def test_estimators(name):
    score, draws = ESTIMATORS[name], random_draws(0, 50, 1)
    designs = random_designs(0, 3).round()[[0, 0, 1]]
    values = score(draws, designs)
    assert values[0] == values[1]
    np.testing.assert_allclose(score(draws, designs.astype(int)), values, rtol=1e-5)
    np.testing.assert_allclose(
        score({n: 0 * v + 1 for n, v in draws.items()}, designs), 0, atol=1e-5
    )
    assert np.isfinite(score(draws, 1e15 * designs)).all()
    designs[2, 0, 0] = np.nan
    assert np.isnan(score(draws, designs)).tolist() == [False, False, True]
    for wrong in (designs[:0], designs[0], np.ones((3, 2, 5))):
        with pytest.raises(ValueError, match=r"shape|attributes"):
            score(draws, wrong)
    with pytest.raises(ValueError, match="draws"):
        score({n: v[:, 0] for n, v in draws.items()}, designs)


def test_predictions():
    posterior = iidlp.MeanField.around(SMALL_MODEL.init(KEY, np.zeros((1, 3))), 0.1)
    contexts, designs = np.array([[1, 2, 3], [1, np.nan, 3]]), random_designs(0, 2)
    chances = iidlp.predict(KEY, SMALL_MODEL, posterior, contexts, designs, draws=8)
    assert np.isnan(chances).any(1).tolist() == [False, True]
    with pytest.raises(ValueError, match="contexts and designs"):
        iidlp.predict(KEY, SMALL_MODEL, posterior, contexts, designs[:1])
    for wrong in (np.ones(3), np.ones((2, 4))):
        with pytest.raises(ValueError, match="contexts"):
            iidlp.draw_hidden(KEY, SMALL_MODEL, posterior, wrong, 8)


@pytest.mark.parametrize("learner", [iidlp.MaximumLikelihood, iidlp.Variational])
def test_the_paper_s_fits_refuse_inputs_that_they_cannot_learn_from(learner):
    contexts, designs, answers = np.ones((20, 3)), random_designs(0, 20), np.arange(20) % 2
    for rows in ((1e4 * contexts, designs), (contexts, 1e4 * designs)):
        with pytest.raises(iidlp.StatusError, match="order one"):
            iidlp.fit(KEY, SMALL_MODEL, learner(max_epochs=2), iidlp.make_history(*rows, answers))
    model = iidlp.Model(BEHAVIOUR.scaled_to(1e4 * designs), SMALL_MODEL.network)
    history = iidlp.make_history(contexts, 1e4 * designs, answers)
    assert iidlp.fit(KEY, model, learner(max_epochs=2), history)[1].loss < 10


X, DESIGNS, CHOICES = np.ones((6, 3)), random_designs(0, 6), np.arange(6) % 2


def experiment(**changes):
    parts = {
        "truth": lambda key, contexts: {"level": contexts[:, 0]},
        "arrivals": lambda key, count, period: np.ones((count, 1)),
        "offers": lambda key, count, period: np.ones(count),
    }
    world = iidlp.simulate_world(KEY, threshold, periods=1, test_size=1, **parts | changes)
    return iidlp.run_experiment(KEY, iidlp.Model(threshold), iidlp.get_method("Random"), world)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda w, h: iidlp.log_likelihood(SMALL_MODEL, w, h.replace(answer=X[:, :1])), "each row"),
        (lambda w, h: iidlp.make_history(X, DESIGNS, CHOICES, mask=X), "people and mask"),
        (lambda w, h: iidlp.fit(KEY, SMALL_MODEL, iidlp.Bayes, h), "a learner"),
        (
            lambda w, h: iidlp.fit(KEY, SMALL_MODEL, iidlp.MaximumLikelihood(), h.prefix(0)),
            "no answers",
        ),
        (
            lambda w, h: iidlp.credible_intervals(
                KEY, SMALL_MODEL, iidlp.MeanField.around(w, 1.0), X, level=0.99, draws=128
            ),
            "needs 199",
        ),
        (lambda w, h: iidlp.init(KEY, SMALL_MODEL, "auto", h), "a Method"),
        (lambda w, h: iidlp.predict(KEY, SMALL_MODEL, w, X, DESIGNS), "not a posterior"),
        (lambda w, h: iidlp.empty_history(SMALL_MODEL, X, DESIGNS[0]), "one context"),
        (lambda w, h: iidlp.optimise_design(KEY, abs, iidlp.Space([0.0], [1.0])), "one number"),
        (lambda w, h: experiment(offers=lambda key, count, period: np.ones(4)), "10 designs"),
        (lambda w, h: experiment(truth=lambda key, x: {"level": 1.0}), "truth"),
        (lambda w, h: experiment(truth=lambda key, x: {"level": np.nan * x[:, 0]}), "not finite"),
        (lambda w, h: threshold.scaled_to(CHOICES), "no units"),
        (lambda w, h: small_world().answer(0, iidlp.Questions(*[CHOICES] * 5)), "whole proposal"),
        (lambda w, h: small_world().answer(3, iidlp.Questions(*[np.ones(8)] * 5)), "from 0 to 2"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call(SMALL_MODEL.init(KEY, X), iidlp.make_history(X, DESIGNS, CHOICES))


def test_large_integers_do_not_wrap():
    history = iidlp.make_history(X[:1], np.array([3_000_000_000]), [1])
    assert float(history.design[0]) == 3e9


def test_a_person_with_one_candidate_left_is_asked_it_once():
    model, method = (
        iidlp.Model(threshold),
        iidlp.Method(None, lambda *_: np.ones(3), lambda *_: (np.zeros((1, 2), int), None)),
    )
    state = iidlp.init(KEY, model, method, iidlp.empty_history(model, X[0], 0.0))
    _, asked, _ = iidlp.propose(KEY, state, X[:1], X[0], questions=2, allowed=[[1], [0], [0]])
    assert asked.wanted.tolist() == [True, False]


def test_a_person_s_invalid_answer_is_not_passed_over():
    model = iidlp.Model(threshold, iidlp.Structure(level="shared"))
    population = iidlp.Individuals(iidlp.Point({"levels": {"level": 0.0}}), {"level": 1.0})
    history = iidlp.make_history(np.zeros((2, 1)), [np.nan, 1.0], [1, 1])
    draws = iidlp.draw_people(KEY, model, population, np.zeros((2, 1)), [0, 1], history, 8)
    assert np.isnan(draws["level"]).all(0).tolist() == [True, False]


@pytest.mark.filterwarnings("ignore:.*the same for everyone")
@pytest.mark.parametrize(
    ("rows", "low", "high"),
    [
        pytest.param(ROWS[:1], 5, 200, id="one answer"),
        pytest.param(ROWS[:4], 7, 30, id="one person"),
        pytest.param(ROWS.assign(answer="yes"), 40, np.inf, id="everyone alike"),
        pytest.param(ROWS.assign(x=7), 10, 20, id="constant"),
        pytest.param(ROWS.assign(x=1e17 + 1e9 * ROWS["x"]), 10, 20, id="huge"),
    ],
)
def test_degenerate_tables(rows, low, high):
    report = study.fit(SPEC, rows)
    assert np.isfinite(report.estimates).all(axis=None)
    assert low < report.estimates["estimate"]["valuation", "typical"] < high


def test_a_study_of_one_person_and_tied_candidates(tmp_path):
    people, twins = ROWS[:1], pd.DataFrame({"question": ["a", "b"], "price": 9})
    live = study.Study.create(tmp_path / "s.db", spec=SPEC, people=people, questions=twins)
    assert live.export().empty
    assert sorted(live.propose(count=5)["question"]) == ["a"]
    assert len(live.propose(questions=twins[:1].assign(price=3))) == 1
    assert live.propose().empty


def test_commands_name_what_they_cannot_read_or_write(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    study.write_example(".")
    ROWS.to_parquet("whole.parquet")
    (tmp_path / "cut.parquet").write_bytes((tmp_path / "whole.parquet").read_bytes()[:-20])
    (tmp_path / "cut.csv").write_bytes((tmp_path / "pilot.csv").read_bytes()[:-12])
    (tmp_path / "cut.toml").write_bytes((tmp_path / "spec.toml").read_bytes()[:30])
    before, access = sorted(tmp_path.iterdir()), os.access
    # A superuser may write anywhere, so the folder only claims to be read-only.
    monkeypatch.setattr(
        os, "access", lambda path, mode: path != tmp_path.parent and access(path, mode)
    )
    for command, named in {
        "fit spec.toml cut.parquet": "cannot read cut.parquet as Parquet",
        "fit spec.toml cut.csv": "cut.csv, line 481 has",
        "fit cut.toml pilot.csv": "cut.toml",
        "fit spec.toml": "ANSWERS is missing",
        "fit spec.toml pilot.csv --level=2": "level",
        "fit spec.toml pilot.csv --workdir=../new": "cannot write",
        "predict pilot.csv people.csv": "not an intact",
        "replay spec.toml pilot.csv --rules=best": "unknown rule",
        "study status absent.db": "no study",
        "study record pilot.csv pilot.csv": "cannot use the study",
        "study init new.db --spec=spec.toml": "give a table of people",
        "study": "unknown command",
        "report .": "results.csv",
        "example .": "not empty",
    }.items():
        assert main(command.split()) == 1
        (line,) = capsys.readouterr().err.splitlines()
        assert named in line, command
    assert sorted(tmp_path.iterdir()) == before


def test_the_new_learners_work_in_double_precision_and_with_raw_keys():
    model = iidlp.Model(threshold, iidlp.Structure(level="linear"), individual=["level"])
    with jax.enable_x64():
        history = iidlp.make_history(
            np.zeros((40, 1)), np.zeros(40), np.ones(40, int), people=np.arange(40) // 4
        )
        for learner in (iidlp.Bayes(), iidlp.Newton()):
            fit, _ = iidlp.fit(jax.random.PRNGKey(0), model, learner, history)
            draws = iidlp.draw_people(KEY, model, fit.posterior, [[0.0]], [0], history, 64)["level"]
            assert draws.dtype == np.float64
            assert np.median(draws) > 2
