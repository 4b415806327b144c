import distrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import iidlp
from tests.helpers import KEY, Linear, central_difference, measurement

MODEL, PRIOR = iidlp.Model(measurement, Linear()), iidlp.MeanField.around(jnp.zeros((1, 1)), 1.0)
LARGEST = iidlp.Method(None, lambda key, period: period.candidates)
CONTEXTS, CANDIDATES = np.ones((3, 2, 1)), np.tile([0.2, 1.0, 0.5], (3, 1))


def test_the_sequential_bounds_of_a_linear_gaussian_policy():
    """Each period adds 2 (1² + 0.5²) to a precision that starts at one."""
    expected = np.log1p(2.5 * np.arange(1, 4)) / 2
    arguments = KEY, MODEL, LARGEST, PRIOR, CONTEXTS, CANDIDATES
    for bound in iidlp.score_policy(*arguments, rollouts=1500, contrastive=500, questions=2):
        assert np.all(abs(bound.value - expected) < 3.5 * bound.standard_error)
        assert not bound.saturated.any()
    lower, upper = iidlp.score_policy(*arguments, rollouts=500, contrastive=2, questions=2)
    assert np.all((lower.value < expected) & (expected < upper.value) & lower.saturated)


def test_a_plain_prior_and_candidates_by_person():
    """One person of the two is offered nothing but zeros."""

    def prior(key, contexts):
        return {"level": jax.random.normal(key) * contexts[:, 0]}

    candidates = iidlp.PerPerson(CANDIDATES[..., None] * [1, 0])
    method = iidlp.Method(None, lambda key, period: period.candidates.designs)
    lower, _ = iidlp.score_policy(KEY, MODEL, method, prior, CONTEXTS, candidates, rollouts=800)
    assert np.all(abs(lower.value - np.log1p([1, 2, 3]) / 2) < 3.5 * lower.standard_error)


def test_stored_samples_are_no_prior():
    with pytest.raises(ValueError, match="fresh draws"):
        iidlp.score_policy(
            KEY, MODEL, LARGEST, iidlp.Samples(jnp.ones((9, 1, 1))), CONTEXTS, CANDIDATES
        )


def slopes(model, method, candidates, rollouts):
    def total(candidates):
        arguments = jax.random.key(2), model, method, PRIOR, np.ones((2, 1, 1)), candidates
        return iidlp.score_policy(*arguments, rollouts=rollouts, contrastive=300).lower.value[-1]

    return jax.grad(total)(jnp.array(candidates))


def test_the_gradient_through_continuous_answers():
    """The total EIG is ½ log(1 + d₁² + d₂²). Scores from a fit pick the second candidate."""
    method = iidlp.Method(
        iidlp.Laplace(iidlp.FixedPrior(PRIOR)), iidlp.InformationGain("shared", 64, 64)
    )
    found = slopes(MODEL, method, [[0.0, 1.0], [0.0, 1.0]], 1000)
    np.testing.assert_allclose(found, [[0, 1 / 3]] * 2, atol=0.05)


def test_the_gradient_through_discrete_answers_that_a_policy_reacts_to():
    def follow(key, period):  # The second candidate follows a yes.
        return jnp.where(period.history.answer[0] == 1, 1.0, -1.0) * jnp.arange(2)

    def exact(designs):
        levels = np.linspace(-7, 7, 1401)
        first, after_no, after_yes = (special.expit(2 * levels - d) for d in designs)
        paths = [(1 - first) * (1 - after_no), (1 - first) * after_no]
        paths += [first * (1 - after_yes), first * after_yes]
        masses = stats.norm.pdf(levels) / stats.norm.pdf(levels).sum()
        return special.entr(paths @ masses).sum() - special.entr(paths).sum(0) @ masses

    steep = iidlp.behaviour(level=iidlp.real)(
        lambda d, *, level: distrax.Bernoulli(logits=2 * level - d)
    )
    found = slopes(
        iidlp.Model(steep, Linear()), iidlp.Method(None, follow), [[1.0, 9.0], [-4.0, -1.0]], 20_000
    )
    expected = central_difference(exact, [1.0, -4.0, -1.0])
    np.testing.assert_allclose(found.ravel(), np.insert(expected, 1, 0), atol=0.007)
    assert abs(expected).min() > 0.014


def test_people_who_return_keep_their_parameters():
    """Each of two people has a level of their own, and answers at 1 and then at 0.5."""

    def prior(key, contexts):
        return {"level": jax.random.normal(key, (len(contexts),))}

    arguments = jax.random.key(4), MODEL, LARGEST, prior, CONTEXTS[:2], CANDIDATES[:2]
    lower, _ = iidlp.score_policy(*arguments, people=[[7, 3], [3, 7]], rollouts=1000)
    assert np.all(abs(lower.value - np.log([2, 2.25])) < 3.5 * lower.standard_error)
