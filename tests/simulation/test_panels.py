"""Worlds in which respondents return, and hidden parameters that have shapes."""

import chex
import distrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import iidlp
from tests.helpers import SMALL_MODEL, small_stream, small_world, threshold

KEY = jax.random.key(11)


def test_cohorts_stay_with_their_contexts_and_random_effects():
    plain, world = small_world(periods=5), small_world(periods=5, stay=2, random_effect=0.5)
    arrived = np.array([0, 0, 2, 2, 4])
    np.testing.assert_array_equal(world.people, arrived[:, None] // 2 * 8 + np.arange(8))
    np.testing.assert_array_equal(world.contexts, plain.contexts[arrived])
    np.testing.assert_array_equal(world.candidates, plain.candidates)
    own, panel = world.respondents.hidden["risk_aversion"], world.test.panel
    np.testing.assert_array_equal(own, panel.hidden["risk_aversion"][world.people])
    effects = world.test.hidden["risk_aversion"] - plain.test.hidden["risk_aversion"]
    assert effects.std() == pytest.approx(0.5, rel=0.15)
    chex.assert_trees_all_close(world.test.noise_free, plain.test.noise_free, atol=1e-6)
    with pytest.raises(ValueError, match="stay must be positive"):
        small_world(stay=0)


def test_nobody_answers_a_candidate_twice():
    world = small_world(periods=4, stay=3, fixed_candidates=True)
    method = iidlp.get_method("Random-per-person")
    run = iidlp.run_experiment(KEY, SMALL_MODEL, method, world, questions=2)
    history, picks = run.history, run.candidates.ravel()
    assert history.mask.reshape(4, -1).sum(1).tolist() == [16, 16, 8, 16]
    for person in range(8):
        assert sorted(picks[history.mask & (history.person == person)]) == [0, 1, 2, 3, 4]


def test_the_adaptive_rule_learns_a_panel_s_own_parameters():
    world = iidlp.simulate_world(
        KEY,
        threshold,
        truth=lambda key, x: {
            "level": 0 * x[:, 0] + (0 if key is None else 4 * jax.random.normal(key, (len(x),)))
        },
        arrivals=lambda key, count, period: jax.random.normal(key, (count, 1)),
        offers=lambda key, count, period: jnp.linspace(-30, 30, count),
        periods=8,
        people=30,
        candidates=50,
        test_size=50,
        stay=8,
        fixed_candidates=True,
    )
    model = iidlp.Model(threshold, iidlp.Structure(level="shared"), individual=["level"])
    evaluator = iidlp.BayesEvaluator(model)
    adaptive, random = (
        iidlp.run_experiment(KEY, model, iidlp.get_method(name), world, evaluator).metrics
        for name in ("adaptive", "Random-per-person")
    )
    spread = world.test.panel.hidden["level"].var()
    assert adaptive.person_mse["level"][-1] < min(spread / 6, random.person_mse["level"][-1])
    assert adaptive.mse["level"][-1] > spread / 2  # Nothing tells a new respondent's level.


def test_errors_average_over_those_who_answered_and_over_a_parameter_s_entries():
    test = small_world(stay=2).test
    panel = test.panel.replace(hidden={"worth": jnp.zeros((16, 2))})
    estimates = {"worth": jnp.arange(16.0)[:, None] * jnp.array([1.0, 3.0])}
    history = iidlp.make_history(
        np.ones((3, 1)), np.ones(3), np.ones(3), mask=[1, 1, 0], people=[1, 3, 9]
    )
    metrics = iidlp.Metrics.of(0.0, {}, test, 0).with_panel(estimates, panel, history)
    assert metrics.person_mse["worth"] == (1 + 9 + 9 + 81) / 4


@pytest.mark.parametrize(
    "answer", [lambda x: distrax.Bernoulli(logits=x), lambda x: distrax.Normal(x, 1.0)]
)
def test_a_vector_parameter_is_scored_as_its_entries_are(answer):
    vector = iidlp.behaviour(worth=iidlp.Parameter(iidlp.real, 2))(
        lambda d, *, worth: answer(jnp.sum(d * worth))
    )
    scalars = iidlp.behaviour(a=iidlp.real, b=iidlp.real)(
        lambda d, *, a, b: answer(d[0] * a + d[1] * b)
    )
    rng = np.random.default_rng(0)
    worth, designs = rng.normal(size=(20, 3, 2)), rng.normal(size=(3, 2))

    def scores(behaviour, draws):
        return (
            iidlp.shared_nested_eig(KEY, behaviour, draws, draws, designs).lower.value,
            iidlp.epig(KEY, behaviour, draws, designs, draws, designs),
            iidlp.joint_gain(KEY, behaviour, draws, designs[0]),
        )

    expected = scores(scalars, {"a": worth[..., 0], "b": worth[..., 1]})
    chex.assert_trees_all_close(scores(vector, {"worth": worth}), expected, atol=1e-4)


def test_a_stream_holds_the_true_values_of_a_parameter_with_a_shape():
    logit = iidlp.multinomial_logit(worths=iidlp.Parameter(iidlp.real, 2))
    stream = {name: one for name, one in small_stream(seed=5).items() if "test_r" not in name}
    world = iidlp.stream_world(stream | {"test_worths": np.zeros((50, 2))}, logit)
    assert world.test.true_nll == pytest.approx(np.log(3))
    with pytest.raises(ValueError, match=r"test_worths must have shape \(50, 2\)"):
        iidlp.stream_world(stream | {"test_worths": np.zeros(50)}, logit)
