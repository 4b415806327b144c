"""From Python, `propose` and `observe` pad to sizes that recur. Compiled callers do not."""

import chex
import jax
import numpy as np
import pytest

import iidlp
from iidlp.design import criteria
from iidlp.paper import baselines
from tests.compilations import counting_compilations
from tests.helpers import Linear, measurement, small_recipe, threshold

KEY = jax.random.key(5)
MODEL = iidlp.Model(threshold, Linear())
PRIOR = iidlp.MeanField.around(np.zeros((2, 1), np.float32), 1.0)
EPIG, COMPLEMENTARY = iidlp.PredictiveGain(targets=12, draws=32), iidlp.Complementary(draws=32)
SEARCH = iidlp.Search(iidlp.Space(-3.0, 3.0), restarts=1, steps=4, draws=16)
STOPPING = iidlp.Stopping(min_gain=1e-4, budget=7)


def frozen(*parts, stopping=None, **options):
    return iidlp.Method(policy=iidlp.ScoreAndSelect(*parts, **options), stopping=stopping)


def start(method, model=MODEL):
    history = iidlp.empty_history(model, np.zeros(2), np.float32(0), capacity=256)
    fit = iidlp.Fit(PRIOR) if method.inference is None else None
    return iidlp.init(KEY, model, method, history, fit=fit)


def inputs(seed, people, candidates):
    rng = np.random.default_rng(seed)
    return rng.normal(size=(people, 2)), rng.normal(size=candidates)


CASES = {
    "auto": (frozen(EPIG, COMPLEMENTARY, stopping=STOPPING), "pending"),
    "auto by person": (frozen(EPIG, iidlp.best_per_person), "by person"),
    "adaptive": (frozen(iidlp.OwnInformation(32), COMPLEMENTARY), "allowed"),
    "summed": (frozen(iidlp.InformationGain(draws=32), iidlp.Rank(0.5)), None),
    "shared": (frozen(iidlp.InformationGain("shared", 32, 32)), "continuous"),
    "nested": (frozen(iidlp.InformationGain("nested", 8, 8), iidlp.Rank(0.0)), None),
    "entropy": (frozen(baselines.PredictiveEntropy()), None),
    "random": (frozen(criteria.random_scores), None),
    "random by person": (frozen(criteria.random_scores_per_person, iidlp.best_per_person), None),
    "search": (frozen(EPIG, iidlp.best_per_person, search=SEARCH), None),
    "search alone": (frozen(EPIG, iidlp.Rank(), search=SEARCH.replace(per_person=False)), "none"),
    "alternation": (
        iidlp.Method(small_recipe().variational, small_recipe().eig, small_recipe().alternation),
        None,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_padding_changes_no_score_or_pick(name):
    method, twist = CASES[name]
    state = start(method, iidlp.Model(measurement, Linear()) if twist == "continuous" else MODEL)
    contexts, candidates = inputs(0, 3, (7, 3) if twist == "by person" else 7)
    candidates = None if twist == "none" else candidates
    earlier = iidlp.Questions(
        np.arange(5), *inputs(1, 5, 5)[:1], np.zeros(5, int), inputs(1, 5, 5)[1], np.ones(5, bool)
    )
    state = iidlp.observe(state, earlier[:2], [0, 1])
    options = {
        "pending": {"pending": earlier[2:]},
        "allowed": {"allowed": np.arange(21).reshape(7, 3) // (1, 1, 18) % 4 > 0},
    }.get(twist, {})
    arguments = (
        KEY,
        state,
        contexts,
        iidlp.PerPerson(candidates) if twist == "by person" else candidates,
    )
    options["questions"] = 2
    padded = iidlp.propose(*arguments, **options)
    exact = jax.jit(lambda *arguments: iidlp.propose(*arguments, **options))(*arguments)
    chex.assert_trees_all_equal_shapes_and_dtypes(padded[1:], exact[1:])
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, rtol=2e-3, atol=2e-5), padded, exact)
    answers = np.arange(6) % 2
    chex.assert_trees_all_equal(
        iidlp.observe(padded[0], padded[1], answers).history,
        jax.jit(iidlp.observe)(padded[0], padded[1], answers).history,
    )


def test_new_sizes_within_a_bucket_compile_nothing():
    learner = small_recipe().variational
    state = start(iidlp.Method(learner, EPIG, COMPLEMENTARY))

    def period(state, people, candidates, pending):
        state, asked, diagnostics = iidlp.propose(
            KEY, state, *inputs(people, people, candidates), pending=pending
        )
        assert diagnostics.scores.shape == (candidates, people)
        return iidlp.observe(state, asked[:-5], np.arange(people - 5) % 2), asked[3:]

    pending = iidlp.Questions(*(np.zeros(shape, kind) for shape, kind in ROWS))
    state, pending = period(state, 11, 6, pending)
    with counting_compilations() as compiled:
        for people, candidates in zip(range(12, 19), [7, 8, 9, 10, 6, 7, 8], strict=True):
            state, pending = period(state, people, candidates, pending)
    assert compiled == []
    assert state.history.size == state.asked - 8 * 5 == sum(range(6, 14))


ROWS = (2, np.int32), ((2, 2), np.float32), (2, np.int32), (2, np.float32), (2, bool)


def test_a_user_s_parts_see_the_true_sizes():
    seen = []

    def criterion(key, period):
        seen.append((len(period.contexts), len(period.candidates), period.allowed))
        return period.candidates

    class Counting(iidlp.Rank):
        def __call__(self, key, period, scores):
            criterion(key, period)
            return super().__call__(key, period, scores)

    for method in (
        iidlp.Method(None, criterion),
        iidlp.Method(None, criteria.random_scores, Counting()),
    ):
        iidlp.propose(KEY, start(method), *inputs(2, 3, 7))
    assert seen == [(3, 7, None)] * 2
