"""Per-person selection, design search and stopping."""

import distrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import optimize, special, stats

import iidlp
from tests.helpers import (
    KEY,
    Linear,
    brute_force_gain,
    choice_probabilities,
    measurement,
    small_world,
    threshold,
)


@iidlp.behaviour(first=iidlp.real, second=iidlp.real)
def probe(design, *, first, second):
    return distrax.Bernoulli(logits=design[0] * first + design[1] * second)


def period(candidates, people=6, questions=1):
    """Identical people, two independent unknowns, and candidates that each probe a mixture."""
    weights = np.random.default_rng(0).normal(size=(256, 1, 2))
    model, fit = iidlp.Model(probe, Linear(2)), iidlp.Fit(iidlp.Samples(weights))
    history = iidlp.empty_history(model, jnp.ones(1), jnp.ones(2), capacity=4)
    return iidlp.Period(
        model, None, fit, history, jnp.ones((people, 1)), jnp.array(candidates), questions
    )


def picks(selection, period):
    return selection(KEY, period, iidlp.InformationGain("per_person")(KEY, period).value)[0]


def test_a_cohort_spreads_over_what_is_unknown():
    both = period([[2.5, 0.0], [0.0, 2.0], [0.1, 0.0]])
    assert picks(iidlp.best_per_person, both).ravel().tolist() == [0] * 6
    chosen = picks(iidlp.Complementary(), both).ravel()
    assert chosen[:2].tolist() == [0, 1]

    def joint_gain(chosen):
        yes = special.expit(
            both.fit.posterior.weights[:, 0] @ np.asarray(both.candidates)[chosen].T
        )
        return brute_force_gain(np.stack([1 - yes, yes], -1)).mean()

    best = max(joint_gain([0] * count + [1] * (6 - count)) for count in range(7))
    assert joint_gain(np.asarray(chosen)) > 0.99 * best > 1.3 * joint_gain([0] * 6)


def test_pending_questions_count_as_picks():
    one = period([[2.5, 0.0], [0.0, 2.0]], people=1)
    pending = iidlp.Questions(
        jnp.zeros(1), one.contexts, jnp.zeros(1), one.candidates[:1], jnp.ones(1)
    )
    assert picks(iidlp.Complementary(), one.replace(pending=pending)).tolist() == [[1]]


def test_a_person_gets_near_duplicates_last():
    candidates = [[3.0, 0.0], [2.95, 0.0], [0.0, 0.2]]
    assert picks(iidlp.Complementary(), period(candidates, 1, 3)).tolist() == [[0, 2, 1]]
    assert picks(
        iidlp.Complementary(duplicate_distance=0.0), period(candidates, 1, 2)
    ).tolist() == [[0, 1]]


def test_epig_follows_the_designs_that_matter():
    both = period([[3.0, 0.0], [0.0, 1.0]])
    scores = iidlp.PredictiveGain(designs=jnp.array([[0.0, 2.0]]), targets=8)(KEY, both)
    assert np.all(scores[1] > 20 * scores[0])
    assert np.all(iidlp.PredictiveGain(targets=8)(KEY, both).argmax(0) == 0)


def test_epig_s_targets_span_a_long_list_of_candidates():
    scores = iidlp.PredictiveGain(targets=8)(KEY, period([[1.0, 0.0]] * 8 + [[0.0, 1.0]] * 24, 1))
    assert scores[-1] > 2 * scores[0]


def test_a_joint_gain_counts_each_unknown_once_and_ignores_what_no_target_needs():
    both = period([[1.0, 0.0], [0.0, 1.2]], 1)
    mostly_first = jnp.array([[2.0, 0.0]] * 7 + [[0.0, 2.0]])
    single = iidlp.PredictiveGain(designs=mostly_first, targets=8)
    joint = single.replace(jointly=iidlp.get_method("auto").criterion.jointly)
    assert (single(KEY, both).argmax(), joint(KEY, both).argmax()) == (0, 1)
    scores = joint.replace(designs=mostly_first[:1])(KEY, both)
    assert scores[0] > 20 * scores[1]


def test_the_search_reaches_scipy_s_constrained_optimum():
    risk_aversion = stats.norm(0.9, 0.3).ppf((np.arange(50)[:, None] + 0.5) / 50)
    draws = {"rationality": np.ones((50, 1)), "risk_aversion": risk_aversion}

    def exact(portfolio):
        return brute_force_gain(choice_probabilities(**draws, design=[portfolio, [0, 0]])).mean()

    frontier = {"type": "ineq", "fun": lambda p: p[1] - 0.3 * p[0] ** 2}
    best = optimize.minimize(
        lambda p: -exact(p), [3, 5], bounds=[(1, 10), (2, 10)], constraints=frontier
    )
    assert frontier["fun"](best.x) == pytest.approx(0, abs=1e-4)

    def objective(design):
        return iidlp.summed_eig(iidlp.mean_variance, draws, design[None]).value[0]

    found = iidlp.optimise_design(KEY, objective, iidlp.portfolio_space((1, 10), (2, 10), risk=0.3))
    assert exact(found.designs[0, 0]) == pytest.approx(-best.fun, rel=0.02)
    assert np.all(found.designs[:, 0, 1] >= 0.3 * found.designs[:, 0, 0] ** 2 - 1e-5)
    assert not found.designs[:, 1].any()


def test_options_stay_apart_and_an_empty_space_is_reported():
    space = iidlp.portfolio_space((1, 10), (2, 10), options=3).replace(separation=0.2)
    best = iidlp.optimise_design(KEY, jnp.sum, space).designs[0]
    assert np.linalg.norm(best[0] - best[1]) >= 2 - 1e-4
    assert best.sum() > 37
    with pytest.raises(iidlp.StatusError, match="meets the constraints"):
        iidlp.optimise_design(KEY, jnp.sum, iidlp.portfolio_space((1, 10), (2, 10), risk=11.0))


def known_prior(behaviour, **parts):
    model = iidlp.Model(behaviour, Linear())
    prior = iidlp.FixedPrior(iidlp.MeanField(jnp.full((1, 1), 7.0), jnp.full((1, 1), 2.0)))
    method = iidlp.Method(
        iidlp.Laplace(prior), iidlp.PredictiveGain(), iidlp.Complementary(), **parts
    )
    return iidlp.init(KEY, model, method, iidlp.empty_history(model, jnp.ones(1), 0.0, capacity=16))


@pytest.mark.parametrize("per_person", [True, False])
def test_a_method_searches_for_each_person_or_for_all(per_person):
    """The best threshold for a level that is N(7x, (2x)²) is 7x."""
    search = iidlp.Search(iidlp.Space(-20.0, 20.0), per_person, draws=1000)
    contexts = np.array([[1.0], [-0.5 if per_person else 1.0]])
    state = known_prior(threshold, search=search)
    _, questions, _ = iidlp.propose(KEY, state, contexts, np.linspace(-8, 12, 11))
    np.testing.assert_allclose(questions.design[0], 7, atol=1)
    np.testing.assert_allclose(questions.design[1], 7 * contexts[1], atol=2.5)


def test_continuous_answers_through_the_whole_loop():
    state = known_prior(
        measurement, search=iidlp.Search(iidlp.Space(0.0, 0.5)), stopping=iidlp.Stopping(0.01)
    )
    state, questions, diagnostics = iidlp.propose(KEY, state, np.ones((2, 1)), np.ones(3))
    assert np.all(questions.design > 0.4)
    assert diagnostics.gain == pytest.approx(np.log(2) / 2, rel=0.35)
    assert iidlp.observe(state, questions, [3.1, 3.9]).history.size == 2


def test_a_study_stops_for_good_when_the_gain_is_low():
    state, contexts = (
        known_prior(threshold, stopping=iidlp.Stopping(min_gain=0.15)),
        np.ones((2, 1)),
    )
    state, questions, diagnostics = iidlp.propose(KEY, state, contexts, np.array([7.0]))
    assert diagnostics.gain == pytest.approx(0.231138, abs=0.03)
    assert (questions.wanted.all(), state.stopped) == (True, False)
    for level in (3.0, 7.0):
        state, questions, _ = iidlp.propose(KEY, state, contexts, np.array([level]))
        assert (questions.wanted.any(), state.stopped, state.asked) == (False, True, 2)
    with pytest.raises(ValueError, match="needs a posterior"):
        iidlp.get_method("Random").replace(stopping=iidlp.Stopping(min_gain=0.1))


def test_a_budget_is_spent_exactly():
    method = iidlp.get_method("Random-per-person").replace(stopping=iidlp.Stopping(budget=11))
    run = iidlp.run_experiment(KEY, iidlp.Model(), method, small_world())
    assert run.history.mask.tolist() == [True] * 11 + [False] * 13
    assert len(set(run.candidates[0].tolist())) > 1


def test_auto_asks_each_person_their_own_questions_and_learns():
    world = small_world(periods=5, people=20, test_size=2000)
    given = iidlp.Model(), iidlp.get_method("auto"), world, iidlp.BayesEvaluator()
    keys = map(jax.random.key, range(5))
    run, *others = (iidlp.run_experiment(key, *given, questions=2) for key in keys)
    pairs = run.candidates.reshape(-1, 2)
    assert np.all(pairs[:, 0] != pairs[:, 1])
    assert len(set(run.candidates[-1, ::2].tolist())) > 1
    assert run.metrics.excess_nll[-1] < run.metrics.excess_nll[0]
    errors = [one.metrics.mse["risk_aversion"][-1] for one in (run, *others)]  # with a long tail
    assert np.median(errors) < world.test.hidden["risk_aversion"].var() / 3
    assert run.metrics.coverage["risk_aversion"][-1] > 0.6
    assert np.all(np.diff(run.diagnostics.scores.max((1, 2))[jnp.array([0, -1])]) < 0)
