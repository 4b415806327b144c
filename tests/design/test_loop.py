import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import iidlp
from iidlp.design.criteria import random_scores
from tests.helpers import KEY, SMALL_MODEL, Linear, random_designs, small_recipe

CONTEXTS, CANDIDATES = np.random.default_rng(0).normal(size=(4, 3)), random_designs(0, 5)
ANSWERS = np.array([0, 1, 1, 0])


def start(method="MaxVar", capacity=16):
    method = iidlp.get_method(method, small_recipe()) if isinstance(method, str) else method
    history = iidlp.empty_history(SMALL_MODEL, CONTEXTS[0], CANDIDATES[0], capacity=capacity)
    return iidlp.init(KEY, SMALL_MODEL, method, history)


@pytest.mark.parametrize("key", [KEY, jax.random.PRNGKey(0)], ids=["typed", "raw"])
def test_a_growing_history_compiles_once(key):
    chex.clear_trace_counter()

    @chex.assert_max_traces(1)
    def criterion(key, period):
        return iidlp.InformationGain(draws=16)(key, period)

    state = start(iidlp.Method(small_recipe().variational, criterion))
    for _ in range(4):
        state, questions, _ = iidlp.propose(key, state, CONTEXTS, CANDIDATES)
        state = iidlp.observe(state, questions, ANSWERS)
    assert state.history.person.tolist() == list(range(16))


def test_late_and_missing_answers_and_a_history_that_grows():
    state, first, _ = iidlp.propose(KEY, start(capacity=3), CONTEXTS, CANDIDATES)
    state = iidlp.observe(state, first[:2], [1, -1], mask=[True, False])
    state, second, _ = iidlp.propose(KEY, state, CONTEXTS[:1], CANDIDATES, people=np.array([2]))
    state = iidlp.observe(state, second, [0])
    state = iidlp.observe(state, first[np.array([3])], [1.0])
    history = iidlp.observe(state, first[:0], []).history
    assert history.capacity >= history.size == 4
    assert history.person[history.mask].tolist() == [0, 2, 3]
    assert history.answer[history.mask].tolist() == [1, 0, 1]


def test_compiled_code_reports_overflow_and_keeps_the_history():
    state, questions, _ = iidlp.propose(KEY, start(capacity=6), CONTEXTS, CANDIDATES)
    state = jax.jit(iidlp.observe)(state, questions, ANSWERS)
    full = jax.jit(iidlp.observe)(state, questions, ANSWERS)
    chex.assert_trees_all_equal(full.history, state.history)
    with pytest.raises(iidlp.StatusError, match="history is full"):
        iidlp.raise_for_status(full.status)


def test_candidates_by_person_and_several_questions():
    candidates = random_designs(1, 5, 4)
    method = iidlp.get_method("MaxVar").replace(selection=iidlp.best_per_person)
    _, questions, _ = iidlp.propose(
        KEY, start(method), CONTEXTS, iidlp.PerPerson(candidates), questions=2
    )
    expected = np.argsort(-candidates[:, :, 0, 1], axis=0)[:2].T.ravel()
    assert questions.person.tolist() == [0, 0, 1, 1, 2, 2, 3, 3]
    np.testing.assert_array_equal(questions.candidate, expected)
    np.testing.assert_allclose(questions.design, candidates[expected, questions.person], rtol=1e-6)


def test_ties_go_to_the_first_candidate_and_one_candidate_is_enough():
    for count in (1, 5):
        _, questions, _ = iidlp.propose(KEY, start(), CONTEXTS[:1], CANDIDATES[[2] * count])
        assert questions.candidate.tolist() == [0]


@pytest.mark.parametrize("method", ["ID", "Random"])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_non_finite_value_never_becomes_a_design(method, value):
    state, candidates, contexts = start(method), CANDIDATES.copy(), CONTEXTS.copy()
    candidates[3, 0, 1] = contexts[1, 1] = value
    for inputs in ((CONTEXTS, candidates), (contexts, CANDIDATES)):
        with pytest.raises(iidlp.StatusError, match="not finite"):
            iidlp.propose(KEY, state, *inputs)
    failed, questions, _ = jax.jit(iidlp.propose)(KEY, state, CONTEXTS, candidates)
    assert failed.status
    assert np.all(questions.candidate == -1)
    assert np.isnan(questions.design).all()
    assert jax.jit(iidlp.observe)(failed, questions, ANSWERS).history.size == 0


@pytest.mark.parametrize("answer", [2, -1, 0.5, np.nan])
def test_an_answer_that_was_not_on_offer_is_refused(answer):
    state, questions, _ = iidlp.propose(KEY, start(), CONTEXTS, CANDIDATES)
    with pytest.raises(iidlp.StatusError, match="not one that its design allows"):
        iidlp.observe(state, questions, np.array([0, 1, answer, 0]))


def test_menus_with_unavailable_options():
    available = np.array([[1, 1, 1], [0, 1, 1], [0, 0, 1]], bool)
    options = np.where(available[..., None], random_designs(0, 3, options=3), np.nan)
    history = iidlp.empty_history(SMALL_MODEL, CONTEXTS[0], iidlp.Menu(options[1], available[1]))
    state = iidlp.init(KEY, SMALL_MODEL, iidlp.get_method("ID", small_recipe()), history)
    menus = iidlp.Menu(options[1:], available[1:])
    state, questions, diagnostics = iidlp.propose(KEY, state, CONTEXTS, menus)
    assert diagnostics.scores[0] > diagnostics.scores[1] == pytest.approx(0, abs=1e-6)
    with pytest.raises(iidlp.StatusError, match="design allows"):
        iidlp.observe(state, questions, [1, 2, 0, 1])
    state = iidlp.observe(state, questions, [1, 2, 2, 1])
    assert np.isfinite(iidlp.propose(KEY, state, CONTEXTS, menus)[2].fit.loss)


@pytest.mark.parametrize(
    ("contexts", "candidates", "options", "message"),
    [
        (CONTEXTS[0], CANDIDATES, {}, r"contexts must have shape \[people, 3\]"),
        (CONTEXTS[:, :2], CANDIDATES, {}, "contexts must"),
        (CONTEXTS[:0], CANDIDATES, {}, "contexts must"),
        (CONTEXTS, CANDIDATES[0], {}, "candidates must have shape"),
        (CONTEXTS, CANDIDATES[:0], {}, "candidates must"),
        (CONTEXTS, CANDIDATES, {"questions": 6}, "6 different questions from 5"),
        (CONTEXTS, CANDIDATES, {"people": np.arange(3)}, "people must"),
    ],
)
def test_wrong_shapes_are_named(contexts, candidates, options, message):
    with pytest.raises(ValueError, match=message):
        iidlp.propose(KEY, start(), contexts, candidates, **options)


def test_a_rule_that_picks_no_real_candidate_is_caught():
    method = iidlp.Method(None, random_scores, lambda key, period, _: (jnp.array([5]), None))
    with pytest.raises(iidlp.StatusError, match="does not exist"):
        iidlp.propose(KEY, start(method), CONTEXTS, CANDIDATES)


def test_cohorts_of_other_sizes_do_not_compile_the_fit_again():
    traces = []

    class Counted(iidlp.MaximumLikelihood):
        def update(self, key, target, fit):
            history = target.history
            traces.append(history.capacity)
            counted = iidlp.Point(history.mask.sum() * jnp.ones((3, 2)))
            return fit.replace(posterior=counted), iidlp.FitInfo.of(0.0, 0)

    model, method = iidlp.Model(network=Linear(2)), iidlp.Method(Counted(), random_scores)
    state = iidlp.init(KEY, model, method, start().history)
    for size in (2, 3):
        state, questions, _ = iidlp.propose(
            KEY, state, CONTEXTS[:size].tolist(), CANDIDATES.tolist()
        )
        for question in questions:
            state = iidlp.observe(state, question, [1])
    assert traces == [16]
    assert state.fit.posterior.weights[0, 0] == 2
    assert iidlp.refit(KEY, state).fit.posterior.weights[0, 0] == 5
