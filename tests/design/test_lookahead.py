"""Designs that look ahead, against closed forms for small models."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import iidlp
from iidlp.cli.main import main
from iidlp.design.lookahead import pacing, picking, signals, stakes
from iidlp.design.lookahead.appraisal import Appraisal
from tests.helpers import KEY, Linear, measurement, threshold

MODEL = iidlp.Model(threshold, Linear())
WEIGHTS = np.random.default_rng(0).normal(size=(256, 2, 1)).astype(np.float32)
FIT = iidlp.Fit(iidlp.Samples(WEIGHTS))  # Each of two kinds of people has its own unknown level.
FIRST, SECOND = np.eye(2, dtype=np.float32)
LEVELS = np.array([-6.0, 0.0, 6.0, 7.0, 8.0])
SMALL = iidlp.Lookahead(targets=16, planned=16)


def miss(action, hidden):
    return -((action - hidden["level"]) ** 2)


GUESS = iidlp.DecisionProblem(np.linspace(-4, 4, 81), miss)


def start(policy, budget=None, model=MODEL, fit=FIT):
    method = iidlp.Method(policy=policy, stopping=budget and iidlp.Stopping(budget=budget))
    return iidlp.init(
        KEY, model, method, iidlp.empty_history(model, FIRST, 0.0, capacity=32), fit=fit
    )


def explained(levels, design):
    """The variance of the posterior mean after one answer, which is its value to a guess."""
    yes = special.expit(levels - design)
    return np.cov(levels, yes, ddof=0)[0, 1] ** 2 / (yes.mean() * (1 - yes.mean()))


def test_the_ready_problems_give_the_best_action_and_its_regret():
    random = np.random.default_rng(1)
    first, second = random.uniform(0.5, 1.5, (2, 7, 6))
    prices, shelf, fees = np.arange(4.0, 16.0), np.array([[2.0, 1.0], [5, 4], [8, 9]]), [1, 2, 3]
    cases = (
        (
            iidlp.price_posting(prices, 3.0),
            {"valuation": 10 * first, "sharpness": second},
            (prices - 3) * special.expit(second[..., None] * (10 * first[..., None] - prices)),
        ),
        (
            iidlp.portfolio_offer(shelf, fees),
            {"risk_aversion": first, "rationality": second},
            fees
            * special.expit(second[..., None] * (shelf[:, 0] - first[..., None] * shelf[:, 1])),
        ),
    )
    for problem, values, profit in cases:
        draws, truth = ({k: v[part] for k, v in values.items()} for part in (slice(1, None), 0))
        best = profit[1:].mean(0).argmax(1)
        found = jax.jit(lambda own, *given: (own.best(given[0]), own.regret(*given)))(
            problem, draws, truth
        )
        assert found[0].tolist() == best.tolist()
        regret = profit[0].max(1) - profit[0, np.arange(6), best]
        np.testing.assert_allclose(found[1], regret, atol=1e-5)


def test_an_answer_s_value_to_a_guess_is_the_variance_that_it_explains():
    criterion = iidlp.DecisionValue(GUESS.replace(people=10.0), FIRST[None], targets=4)
    state = start(iidlp.ScoreAndSelect(criterion, iidlp.best_per_person))
    designs = np.linspace(-2, 2, 5)
    scores = iidlp.propose(KEY, state, [FIRST, SECOND], designs)[2].scores
    expected = [10 * explained(WEIGHTS[:, 0, 0], design) for design in designs]
    np.testing.assert_allclose(scores[:, 0], expected, rtol=0.07)
    assert np.all(abs(scores[:, 1]) < 0.01 * scores[:, 0])


def test_an_answer_that_cannot_change_a_decision_still_has_its_marginal_value():
    """For two actions it is half the density at the boundary, times the variance explained."""
    levels = 1 + stats.norm.ppf((np.arange(1000) + 0.5) / 1000)
    problem = iidlp.DecisionProblem([0.0, 1.0], lambda action, hidden: action * hidden["level"])
    yes = special.expit(levels - 1)
    assert min(levels @ yes, levels @ (1 - yes)) > 0

    @jax.jit
    def value(levels):
        at_stake = stakes.decision_stakes(problem, {"level": levels[None]})
        signal = signals.signal_of(KEY, threshold, {"level": levels}, 1.0)
        return signals.value_of(signal @ signal.T, signal @ at_stake @ signal.T)

    assert value(levels) == pytest.approx(stats.norm.pdf(1) / 2 * explained(levels, 1), rel=0.06)


def test_greedy_picks_are_those_of_a_kalman_filter_that_starts_anew_each_time():
    random = np.random.default_rng(2)
    rows, root = random.normal(size=(4, 3, 2, 6)), random.normal(size=(6, 6))
    at_stake, allowed, earned = root @ root.T, random.random((4, 3)) < 0.8, random.random((4, 3))
    appraisal = Appraisal(jnp.array(rows), jnp.array(earned))
    relevance = np.asarray(jax.jit(Appraisal.relevance)(appraisal, at_stake))
    precision, expected = 2 * np.eye(6), [[] for _ in range(4)]
    for _ in range(6):
        values = {}
        for n, d in itertools.product(range(4), range(3)):
            if allowed[n, d] and d not in expected[n] and len(expected[n]) < 2:
                fall = np.linalg.inv(precision) - np.linalg.inv(
                    precision + rows[n, d].T @ rows[n, d]
                )
                values[n, d] = relevance[n, d] * np.trace(at_stake @ fall) + earned[n, d]
        n, d = max(values, key=values.get)
        expected[n].append(d)
        precision += rows[n, d].T @ rows[n, d]
    picks = jax.jit(picking.pick, static_argnames=["questions", "optional"])(
        appraisal, allowed, at_stake, jnp.eye(6) / 2, quota=6, questions=2, optional=False
    )
    assert [
        own[asked].tolist() for own, asked in zip(*jax.device_get(picks[:2]), strict=True)
    ] == expected


@pytest.mark.parametrize(
    ("counts", "cost", "budget", "expected"),
    [
        ([100, 100], 0, 28, [9, 19]),  # Neyman's allocation
        ([100, 15], 0, 28, [13, 15]),
        ([100, 100], 0.01, np.inf, [9, 19]),  # until one more is worth its cost
        ([10, 15], 0, 100, [10, 15]),
    ],
)
def test_the_plan_minimises_the_loss_of_two_means(counts, cost, budget, expected):
    """The loss is 1 / (1 + n₁) + 4 / (1 + n₂)."""
    rows = np.array([[1, 1, 1, 1], [1, 1, -1, -1]] * np.ones((32, 1, 1))).transpose(1, 0, 2)
    rows = rows.reshape(2, -1) / 128**0.5
    prospects = Appraisal(jnp.array(rows[:, None]), jnp.full(2, -float(cost)))
    at_stake = rows.T * [1, 4] @ rows
    plan = jax.jit(pacing.allocate)(
        prospects, np.array(counts, float), at_stake, np.zeros((128, 128)), float(budget)
    )
    np.testing.assert_allclose(plan, expected, atol=0.6)


def test_the_budget_is_kept_for_those_who_teach_about_the_people_served():
    arrivals = np.array([[FIRST] * 4, [FIRST, SECOND] * 2, [SECOND] * 4])

    def asked(served, counts):
        state, wanted = start(SMALL, 4), []
        for period, cohort in enumerate(arrivals):
            outlook = iidlp.Outlook(period, arrivals=arrivals, counts=counts, served=[served])
            state, rows, _ = iidlp.propose(KEY, state, cohort, LEVELS, outlook=outlook)
            assert np.all(rows.design[rows.wanted] == 0)
            wanted.append(rows.wanted)
        return np.array(wanted)

    for served in FIRST, SECOND:
        wanted = asked(served, np.ones((3, 4)))
        assert arrivals[wanted].tolist() == [served.tolist()] * 4
    assert asked(SECOND, np.ones((3, 4)) * [[1], [0], [0]]).sum(1).tolist() == [4, 0, 0]


def test_answers_are_bought_while_they_are_worth_their_cost_and_sold_if_they_earn():
    def money(cost, margin, design, answer):
        return margin * answer - cost

    def ask(cost, margin=0.0):
        earnings = jax.tree_util.Partial(money, cost, margin)
        problem = GUESS.replace(earnings=earnings, people=100.0)
        state = start(SMALL.replace(problem=problem, contexts=FIRST[None]))
        rows = iidlp.propose(KEY, state, [FIRST, SECOND] * 2, LEVELS)[1]
        return rows.wanted.tolist(), rows.design[rows.wanted].tolist()

    first = 100 * explained(WEIGHTS[:, 0, 0], 0)
    assert ask(1.1 * first) == ([False] * 4, [])
    assert ask(0.85 * first) == ([True, False, False, False], [0])
    assert ask(1.0) == ([True, False] * 2, [0, 0])
    assert ask(0.0, margin=10.0) == ([True] * 4, [0, -6, 0, -6])


def test_pending_questions_and_bars_are_respected():
    state = start(SMALL.replace(problem=GUESS, contexts=np.eye(2)), budget=3)
    allowed = np.array([[True, True], [False, False], *[[True, True]] * 3])
    for kind in range(2):
        waiting = iidlp.Questions(
            np.arange(8), np.eye(2)[[kind] * 8], np.ones(8, int), np.zeros(8), np.ones(8, bool)
        )
        given = {"pending": waiting, "questions": 2, "people": [8, 9]}
        scores = iidlp.propose(KEY, state, np.eye(2), LEVELS, **given)[2].scores
        assert scores[1, kind] < 0.3 * scores[1, 1 - kind]
    rows = iidlp.propose(KEY, state, np.eye(2), LEVELS, allowed=allowed, **given)[1]
    picks = {(int(row.person[0]), int(row.candidate[0])) for row in rows[rows.wanted]}
    assert len(picks) == 3
    assert not {candidate for _, candidate in picks} & {1}


def test_a_search_finds_the_most_precise_measurement_of_a_continuous_answer():
    policy = SMALL.replace(problem=GUESS, search=iidlp.Search(iidlp.Space(0.0, 3.0), steps=2))
    state = start(policy, model=iidlp.Model(measurement, Linear()))
    _, rows, diagnostics = iidlp.propose(KEY, state, FIRST[None])
    assert rows.design[0] > 2.5
    assert diagnostics.scores.max() == pytest.approx(WEIGHTS[:, 0].var() * 9 / 10, rel=0.25)


def test_a_respondent_s_own_decision_is_asked_about_at_its_boundary():
    model = iidlp.Model(iidlp.posted_price.fix(sharpness=20.0), iidlp.Structure(valuation="shared"))
    fit = iidlp.Fit(
        iidlp.Individuals(iidlp.Point(model.init(KEY, FIRST[None])), {"valuation": 0.5})
    )
    problem = iidlp.DecisionProblem([0.0, 1.0], lambda sell, own: sell * (own["valuation"] - 1.6))
    policy = iidlp.ScoreAndSelect(iidlp.DecisionValue(problem, respondents=True))
    rows = iidlp.propose(KEY, start(policy, None, model, fit), FIRST[None], [0.5, 1, 1.6, 2.5, 3])[
        1
    ]
    assert rows.design.tolist() == pytest.approx([1.6])


def test_even_spending_draws_people_at_random_and_gives_each_their_own_design():
    def nearest(key, period):
        return -abs(period.candidates.designs - period.contexts[:, 0])

    cohort = np.arange(6.0)[:, None] * FIRST
    candidates = iidlp.PerPerson(cohort[:, 0] + np.array([[0.25], [-3.0]]))
    for policy in (
        iidlp.ScoreAndSelect(nearest, iidlp.best_per_person),
        iidlp.get_method("Random-per-person").chooser,
    ):
        state, wanted = start(iidlp.EvenSpending(policy), budget=12), []
        for period, key in enumerate(jax.random.split(KEY, 6)):
            outlook = iidlp.Outlook(period, horizon=6)
            state, rows, _ = iidlp.propose(key, state, cohort, candidates, outlook=outlook)
            offsets = (rows.design - cohort[:, 0])[rows.wanted]
            assert set(offsets.tolist()) <= ({0.25, -3} if policy.handles_padding else {0.25})
            wanted.append(tuple(rows.wanted.tolist()))
        assert np.sum(wanted, 1).tolist() == [2] * 6
        assert len(set(wanted)) > 2


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: iidlp.DecisionProblem([1.0], miss, miss), "how many people"),
        (lambda: iidlp.DecisionProblem([1.0], 3.0), "must be a function"),
        (lambda: iidlp.portfolio_offer([[1.0, 2.0]], [1.0, 2.0]), "fees must have shape"),
        (lambda: iidlp.price_posting([1.0], behaviour=measurement), "does not list"),
        (lambda: iidlp.Lookahead(problem=miss), "must be a DecisionProblem"),
        (lambda: iidlp.Method(iidlp.MaximumLikelihood(), policy=SMALL), "needs a posterior"),
        (lambda: iidlp.Outlook(arrivals=np.ones((3, 2))), r"\[periods, people, 2\]"),
        (lambda: iidlp.Outlook(served=[[np.nan, 0]]), "must be finite"),
        (lambda: iidlp.Outlook(counts=np.ones((3, 2))), "each of the arrivals"),
        (lambda: iidlp.Outlook(-1), "whole number"),
        (lambda: iidlp.Outlook(), "needs a problem"),
    ],
)
def test_mistakes_are_named(build, message):
    state = start(iidlp.ScoreAndSelect(iidlp.DecisionValue()))
    with pytest.raises(ValueError, match=message):
        iidlp.propose(KEY, state, FIRST[None], LEVELS, outlook=build())


class Certain(iidlp.Learner):
    """Believes, whatever the answers, that valuations are near 10."""

    def init(self, key, target):
        return iidlp.Fit(iidlp.ParameterDraws({"valuation": jnp.array([9.9, 10.0, 10.1])}))

    def update(self, key, target, fit):
        return fit, iidlp.FitInfo.of(0.0, 1)


def takings(price, bought):
    return price * bought - 1


SHOP = iidlp.Model(iidlp.posted_price.fix(sharpness=50.0))
LOOKING = iidlp.Method(Certain(), policy=SMALL)
JUDGE = iidlp.BayesEvaluator(SHOP, Certain())


@functools.partial(jax.jit, static_argnames="periods")
def shop(key, periods):
    problem = iidlp.price_posting([9.0, 19.0], behaviour=SHOP.behaviour)
    return iidlp.simulate_world(
        key,
        SHOP.behaviour,
        truth=lambda key, contexts: {"valuation": 10 + 10 * contexts[:, 0]},
        arrivals=lambda key, count, period: jnp.zeros((count, 1)),
        served=lambda key, count: jnp.ones((count, 1)),
        offers=lambda key, count, period: jnp.array([5.0, 2.0])[:count],
        problem=problem.replace(earnings=takings, people=9),
        periods=periods,
        people=3,
        candidates=2,
        test_size=4,
    )


def test_the_launcher_reports_regret_and_earnings(tmp_path):
    """Those served would pay 19 and are offered 9. Each respondent buys at 5, and costs 1."""
    here = "tests.design.test_lookahead"
    flags = f"seeds=1 periods=2 budget=4 model={here}:SHOP settings={here}:shop"
    flags += f" methods={here}:LOOKING evaluator={here}:JUDGE"
    assert main(["run", f"--workdir={tmp_path}", *(f"--config.{f}" for f in flags.split())]) == 0
    table = pd.read_csv(tmp_path / "results.csv")
    assert table["answers"].tolist() == [2, 4]
    assert table["regret"].tolist() == pytest.approx([10, 10])
    assert table["earnings"].tolist() == [8, 16]
