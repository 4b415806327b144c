"""A user's policy in a live study, and what a study compiles as it grows."""

import concurrent.futures
import json
import sqlite3
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import iidlp
from iidlp.study import Study
from iidlp.study.data.answers import Answers
from iidlp.study.data.spec import load_spec
from iidlp.study.estimation.estimator import Estimator
from iidlp.study.estimation.spec_fit import prepare
from iidlp.study.live import proposing, unlisted
from tests.compilations import counting_compilations

SPEC = {"behaviour": "posted_price", "design": "price", "options": ["buy", "decline"]}
SPEC |= {"person": "person", "context": ["age"]}
PEOPLE = pd.DataFrame({"person": ["ann", "bo"], "age": [30, 50]})
RULE = "own_rules:rising"


class Rising(iidlp.Policy):
    """Each period costs 1.1 more, and each person's number adds 100. It stops after `periods`."""

    periods: int = 9

    def init(self, key, model, history):
        return {"period": 0, "key": key}

    def decide(self, key, period, state):
        state = {"period": state["period"] + 1, "key": jax.random.split(state["key"])[0]}
        prices = 1.1 * state["period"] + 100 * period.people[:, None] + jnp.zeros(period.shape)
        return iidlp.Decision(prices, state, stop=state["period"] == self.periods)


rising = Rising()


@pytest.fixture
def live(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "own_rules", sys.modules[__name__])
    return Study.create(tmp_path / "s.db", spec=SPEC, people=PEOPLE, rule=RULE)


def test_a_policy_makes_its_own_questions_and_keeps_its_state(live):
    first = live.propose()
    assert first["price"].tolist() == [1.1, 101.1]
    assert live.record(first.assign(answer="buy")).new == 2
    reopened = Study(live.path, trust="own_rules")
    assert reopened.ask("bo")["price"] == live.ask("bo")["price"] == 102.2
    assert reopened.ask({"person": "al", "age": 40})["price"] == pytest.approx(203.3)
    listed = live.propose(PEOPLE, pd.DataFrame({"question": ["x"], "price": 4.4}), refit=False)
    assert (listed["question"] == "x").tolist() == [True, False]
    assert live.export()["score"].isna().all()


def test_concurrent_proposals_each_advance_a_policy_once_until_it_stops(live):
    def propose(_):
        return Study(live.path, trust="own_rules").propose(PEOPLE[:1])["ask"].size

    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        assert sum(pool.map(propose, range(12))) == 8
    np.testing.assert_allclose(live.export()["price"], 1.1 * np.arange(1, 9), rtol=1e-6)
    assert live.ask("bo") is None


def test_a_policy_whose_state_has_changed_is_refused(live, monkeypatch):
    class Other(Rising):
        def init(self, key, model, history):
            return {"period": jnp.zeros(2), "key": key}

    live.propose()
    monkeypatch.setattr(sys.modules[__name__], "rising", Other())
    with pytest.raises(ValueError, match="unlike what the study stored"):
        live.propose()


NOW_OR_LATER = {"now": {"amount": "a"}, "later": {"amount": "b", "delay": "days"}}
GAMBLE = {"safe": {"outcomes": "a"}, "risky": {"outcomes": ["b", 0], "probabilities": ["p"]}}
MODES = {"bus": {"time": "a"}, "car": {"time": "b", "available": "owns"}}
LONG = {"option": "mode", "question": "q", "attributes": {"time": "t"}}


@pytest.mark.parametrize(
    ("behaviour", "fields", "design", "shown"),
    [
        ("hyperbolic_discounting", {"options": NOW_OR_LATER}, [[5, 0], [7.1, 30]], [5, 7.1, 30]),
        (
            "power_utility",
            {"options": GAMBLE},
            [[[5, 1], [0, 0]], [[9, 0.3], [0, 0.7]]],
            [5, 9, 0.3],
        ),
        ("multinomial_logit", {"options": MODES}, ([[3], [4]], [True, False]), [3, 0, 0]),
        (
            "multinomial_logit",
            LONG | {"options": ["bus", "car"]},
            ([[3], [4]], [True, True]),
            [3, 4, 1, 1],
        ),
    ],
)
def test_a_design_is_shown_in_the_spec_s_columns(behaviour, fields, design, shown):
    _, form = prepare(load_spec({"behaviour": behaviour} | fields))
    if isinstance(design, tuple):
        designs = iidlp.Menu._make([np.float32([design[0]]), np.array([design[1]])])
    else:
        designs = np.float32([design])
    (question,) = unlisted.questions(form, designs)
    assert list(json.loads(question.cells).values()) == shown


def test_a_design_that_the_spec_cannot_show_is_refused():
    spec = {"behaviour": "hyperbolic_discounting", "options": NOW_OR_LATER}
    with pytest.raises(ValueError, match=r"set now\.delay to 2"):
        unlisted.questions(prepare(load_spec(spec))[1], np.float32([[[5, 2], [7, 30]]]))


def test_new_sizes_of_a_proposal_compile_nothing(tmp_path):
    people = pd.DataFrame({"person": range(5), "age": range(5)})
    prices = pd.DataFrame({"price": np.arange(1, 141)})
    answers = prices[:126].assign(person=0, age=0, answer="buy")
    spec = SPEC | {"individual": False}
    pilot = Study.create(tmp_path / "p.db", spec=spec, people=people, questions=prices).model
    live = Study.create(tmp_path / "s.db", pilot=pilot, people=people, answers=answers)
    live.propose(people[:2], prices, rule="random")
    live.propose(people[:2], prices)
    with counting_compilations() as compiled:
        for size in (3, 4, 5):  # which takes person 0 past 128 questions
            assert len(live.propose(people[:size], prices[: 130 + size])) == size
    assert not compiled


@pytest.mark.parametrize("rule", ["adaptive", "population"])
def test_ask_reads_no_more_of_a_larger_study(tmp_path, monkeypatch, rule):
    """Counts the steps of SQLite's virtual machine."""
    prices = pd.DataFrame({"price": [5, 10]})
    pilot = Study.create(tmp_path / "p.db", spec=SPEC, people=PEOPLE, questions=prices).model
    connect, steps = sqlite3.connect, []

    def counted(*arguments, **options):
        connection = connect(*arguments, **options)
        connection.set_progress_handler(lambda: steps.append(1), 1)
        return connection

    monkeypatch.setattr(proposing, "propose", lambda *_: proposing.Proposal([], None))
    counts = []
    for size in (1100, 4400):
        rows = pd.DataFrame({"person": range(size), "age": 30, "price": 5, "answer": "buy"})
        live = Study.create(tmp_path / f"{size}.db", pilot=pilot, answers=rows, rule=rule)
        with monkeypatch.context() as patch:
            patch.setattr(sqlite3, "connect", counted)
            live.ask({"person": "new", "age": 30})
        counts.append(len(steps))
        steps.clear()
    assert 0 < counts[1] < 1.1 * counts[0]


@pytest.mark.parametrize("growth", ["more people", "more periods"])
def test_the_refits_of_a_growing_study_have_few_shapes(growth):
    model, table_format = prepare(load_spec(SPEC))
    stays, shapes = np.random.default_rng(3).random(4000) < 0.9, set()
    everyone = (np.arange(4000) // 6 if growth == "more people" else np.arange(4000) % 100)[stays]
    for size in range(600, 2401, 100):
        rows = Answers(everyone[:size], np.zeros((size, 1)), np.ones((size, 1)), np.ones(size))
        history = rows.history(table_format, growing=True)
        shapes.add((history.capacity, jax.tree.structure(iidlp.Bayes().sized_for(model, history))))
    assert len(shapes) <= 5


def test_room_to_grow_changes_no_fit():
    """Newton's blocks are padded to a power of two: here three to four."""
    spec = load_spec(SPEC | {"individual": False, "inference": "newton", "context": []})
    random = np.random.default_rng(4)
    prices, contexts = random.uniform(5, 35, (5000, 1)), np.zeros((5000, 1), np.float32)
    bought = prices[:, 0] + random.logistic(0, 2, 5000) < 20
    rows = Answers(np.arange(5000), contexts, prices, 1.0 * bought)
    estimator = Estimator(spec, [], iidlp.Hierarchical(), growing=True)
    fitted, summary = estimator.checked(jax.random.key(4), rows, contexts)
    assert fitted.reliable
    assert summary.draws["valuation", "typical"].median() == pytest.approx(20, abs=0.3)
    assert summary.draws["sharpness", "typical"].median() == pytest.approx(0.5, abs=0.05)
