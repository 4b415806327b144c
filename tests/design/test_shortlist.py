"""Among very many candidates, `auto` works in full on a shortlist alone."""

import jax
import numpy as np
import pytest
from scipy import special

import iidlp

KEY = jax.random.key(0)
SHARPNESS, COUNT = 2.0, 1203  # which `propose` pads
MODEL = iidlp.Model(iidlp.posted_price.fix(sharpness=SHARPNESS))
VALUATIONS = 20 + 2 * special.ndtri((np.arange(512) + 0.5) / 512)


def propose(criterion, candidates, **options):
    draws = iidlp.ParameterDraws({"valuation": np.random.default_rng(0).permutation(VALUATIONS)})
    method = iidlp.Method(policy=iidlp.ScoreAndSelect(criterion, iidlp.Complementary()))
    history = iidlp.empty_history(MODEL, design=0.0, capacity=16)
    state = iidlp.init(KEY, MODEL, method, history, fit=iidlp.Fit(draws))
    return iidlp.propose(KEY, state, None, candidates, people=np.arange(2), **options)[1:]


def predictive_gain(prices, target):
    """The mutual information between the answers to each price and to the target's."""
    buys, then = (special.expit(SHARPNESS * (VALUATIONS - p[:, None])) for p in (prices, target))
    joint = np.einsum("ads,bs->dab", np.stack([buys, 1 - buys]), np.r_[then, 1 - then]) / 512
    return special.rel_entr(joint, joint.sum(2)[:, :, None] * joint.sum(1)[:, None]).sum((1, 2))


@pytest.mark.parametrize("barred", [0, 900, COUNT - 1])
def test_the_best_allowed_candidate_is_found_and_scored_in_full(barred):
    prices, target = np.random.default_rng(1).uniform(0, 40, COUNT), np.array([22.0])
    exact = predictive_gain(prices, target)
    allowed = np.ones((COUNT, 2), bool)
    allowed[np.argsort(-exact)[:barred], 1] = False
    asked, diagnostics = propose(iidlp.PredictiveGain(designs=target), prices, allowed=allowed)
    first, second = asked.candidate.tolist()
    assert exact[first] > 0.999 * exact.max()
    assert allowed[second, 1]
    assert asked.wanted.all()
    np.testing.assert_allclose(asked.design, prices[[first, second]], rtol=1e-6)
    assert diagnostics.scores.shape == (COUNT, 2)
    np.testing.assert_allclose(diagnostics.scores[first, 0], exact[first], rtol=2e-3)


def test_a_criterion_of_your_own_sees_every_candidate_and_later_picks_leave_the_crowd():
    # The 700 best are near-duplicates, so a list of the best alone would offer nothing else.
    prices = np.r_[np.linspace(20, 20.001, 700), np.linspace(16, 19, COUNT - 700)]
    merits = np.linspace(1, 0.5, COUNT)
    asked, diagnostics = propose(lambda key, period: merits, prices, questions=2)
    np.testing.assert_allclose(diagnostics.scores, merits, rtol=1e-6)
    assert asked.candidate[0] == 0
    assert asked.candidate[1] >= 700


def test_each_person_s_shortlist_is_of_their_own_candidates():
    prices = np.random.default_rng(2).uniform(0, 40, (COUNT, 2))
    merits = -abs(prices - [10, 30])
    asked, _ = propose(lambda key, period: 1 + merits / 40, iidlp.PerPerson(prices))
    np.testing.assert_allclose(asked.design, prices[asked.candidate, [0, 1]], rtol=1e-6)
    np.testing.assert_allclose(asked.design, [10, 30], atol=1)
