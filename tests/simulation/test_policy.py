import jax
import jax.numpy as jnp
import numpy as np
import pytest

import iidlp
from tests.helpers import KEY, Linear, measurement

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
