import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.test_util import check_grads

import iidlp
from iidlp.models.history import check_history
from tests.helpers import KEY, SMALL_MODEL, Linear, choice_probabilities, random_designs


def rows(count=300, options=3):
    rng = np.random.default_rng(0)
    designs = random_designs(0, count, options=options)
    return rng.normal(size=(count, 3)), designs, rng.integers(options, size=count)


def by_hand(weights, contexts):
    p = jax.tree.map(np.asarray, weights["params"])
    units = np.maximum(contexts @ p["hidden1_kernel"].T + p["hidden1_bias"], 0)
    raw = [units @ p[f"{n}_kernel"][0] + p[f"{n}_bias"] for n in ("rationality", "risk_aversion")]
    return np.exp(raw[0]), raw[1]


def test_log_likelihood_skips_missing_answers_whatever_they_hold():
    contexts, designs, choices = rows()
    weights, mask = SMALL_MODEL.init(KEY, contexts), np.arange(300) % 3 > 0
    chances = choice_probabilities(*by_hand(weights, contexts), designs)
    expected = np.log(chances[np.arange(300), choices])[mask].sum()
    contexts[~mask], designs[~mask], choices[~mask] = np.nan, np.inf, -7
    history = iidlp.make_history(contexts, designs, choices, mask=mask).grow(1000)
    value, slopes = jax.value_and_grad(iidlp.log_likelihood, 1)(SMALL_MODEL, weights, history)
    np.testing.assert_allclose(value, expected, rtol=1e-5)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(slopes))
    assert check_history(SMALL_MODEL.behaviour, history) == 0


@pytest.mark.parametrize("options", [2, 3])
def test_likelihood_gradients_against_finite_differences(options):
    with jax.enable_x64():
        model, history = iidlp.Model(), iidlp.make_history(*rows(12, options))
        weights = model.init(KEY, history.context)
        check_grads(lambda w: iidlp.log_likelihood(model, w, history), (weights,), 1, eps=1e-6)


@pytest.mark.parametrize("network", [nn.Dense(2), Linear(2)])
def test_any_network_and_a_deviation_before_the_constraint(network):
    model, (contexts, _, _) = iidlp.Model(network=network), rows(5)
    weights = model.init(KEY, contexts)
    raw = np.asarray(network.apply(weights, contexts))
    hidden = model.hidden(weights, contexts, {"rationality": jnp.full(5, -2.0)})
    np.testing.assert_allclose(hidden["rationality"], np.exp(raw[:, 0] - 2), rtol=1e-5)
    np.testing.assert_allclose(hidden["risk_aversion"], raw[:, 1], rtol=1e-5)


def test_a_network_of_the_wrong_width_is_named():
    model, contexts = iidlp.Model(network=Linear(3)), jnp.ones((4, 2))
    with pytest.raises(ValueError, match="one number per person"):
        model.hidden(model.init(KEY, contexts), contexts)


def test_append_is_all_or_nothing():
    contexts, designs, choices = rows(3)
    new = iidlp.make_history(contexts, designs, choices)
    history, status = iidlp.empty_history(SMALL_MODEL, contexts[0], designs[0], capacity=5).append(
        new
    )
    assert (status, history.size) == (0, 3)
    np.testing.assert_array_equal(history.answer[:3], choices)
    same, status = history.append(new)
    assert status == iidlp.Status.OVERFLOW
    jax.tree.map(np.testing.assert_array_equal, same, history)


def test_an_integer_example_does_not_truncate_later_designs():
    contexts, designs, choices = rows(3)
    history = iidlp.empty_history(SMALL_MODEL, np.zeros(3, int), np.zeros((3, 2), int))
    history, _ = history.append(iidlp.make_history(contexts, designs, choices))
    np.testing.assert_allclose(history.design[:3], designs, rtol=1e-6)
    np.testing.assert_allclose(history.context[:3], contexts, rtol=1e-6)
