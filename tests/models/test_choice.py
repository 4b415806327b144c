import distrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import iidlp
from iidlp.models import answers
from tests.helpers import choice_probabilities, random_designs

PERSON = {"rationality": 0.7, "risk_aversion": 0.4}


@pytest.mark.parametrize("options", [1, 2, 3, 7])
def test_equation_1(options):
    design = random_designs(options, options=options)
    expected = choice_probabilities(0.7, 0.4, design)
    answer = iidlp.mean_variance(PERSON, design)
    np.testing.assert_allclose(answers.probabilities(answer), expected, rtol=1e-5)
    np.testing.assert_allclose(answers.log_probabilities(answer), np.log(expected), atol=1e-5)
    each = [answers.log_probability(answer, k) for k in range(options)]
    np.testing.assert_allclose(each, np.log(expected), atol=1e-5)
    entropy = answers.probabilities_and_entropy(answer)[1]
    np.testing.assert_allclose(entropy, stats.entropy(expected), atol=1e-6)
    assert answers.log_probability(answer, options) == -np.inf


@pytest.mark.parametrize("available", [[1, 0], [0, 1], [1, 0, 1], [0, 1, 1, 0]])
def test_unavailable_options_stay_out_of_values_and_gradients(available):
    available = np.array(available, bool)
    design = random_designs(1, options=len(available))
    expected = np.zeros(len(available))
    expected[available] = choice_probabilities(0.7, 0.4, design[available])
    design[~available] = np.nan

    def summary(hidden, design):
        answer = iidlp.mean_variance(hidden, iidlp.Menu(design, available))
        entropy = answers.probabilities_and_entropy(answer)[1]
        return answers.log_probability(answer, available.argmax()) + entropy, answer

    slopes, answer = jax.grad(summary, (0, 1), has_aux=True)(PERSON, design)
    np.testing.assert_allclose(answers.probabilities(answer), expected, atol=1e-6)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(slopes))
    assert answers.log_probability(answer, available.argmin()) == -np.inf


@pytest.mark.parametrize("odds", [-1e20, -1e4, -88.0, -20.0, 0.0, 1e-8, 20.0, 104.0, 1e4, 1e20])
def test_extreme_log_odds(odds):
    def log_yes(odds):
        return answers.log_probability(distrax.Bernoulli(logits=odds), 1)

    def entropy(odds):
        return answers.probabilities_and_entropy(distrax.Bernoulli(logits=odds))[1]

    no, yes = np.exp(-np.logaddexp(0, [odds, -odds]))
    np.testing.assert_allclose(log_yes(odds), -np.logaddexp(0, -odds), rtol=1e-5, atol=1e-30)
    np.testing.assert_allclose(jax.grad(log_yes)(odds), no, rtol=1e-5, atol=1e-30)
    np.testing.assert_allclose(jax.hessian(log_yes)(odds), -no * yes, rtol=1e-5, atol=1e-30)
    np.testing.assert_allclose(entropy(odds), stats.entropy([no, yes]), rtol=1e-5, atol=1e-30)
    np.testing.assert_allclose(jax.grad(entropy)(odds), -odds * no * yes, rtol=1e-5, atol=1e-30)


def test_rationality_is_positive_unless_unconstrained():
    raw = {"rationality": jnp.array(-3.0), "risk_aversion": jnp.array(-3.0)}
    assert iidlp.mean_variance.constrain(raw)["rationality"] == pytest.approx(np.exp(-3), 1e-4)
    assert iidlp.mean_variance.unconstrained().constrain(raw)["rationality"] == -3


@pytest.mark.parametrize(
    ("design", "message"), [(np.ones(2), "options, attributes"), (np.ones((2, 3)), "3 attributes")]
)
def test_a_misshapen_design_is_named(design, message):
    with pytest.raises(ValueError, match=message):
        iidlp.mean_variance(PERSON, design)


def test_a_behaviour_must_return_one_answer_s_distribution():
    with pytest.raises(ValueError, match="distrax"):
        iidlp.behaviour(x=iidlp.real)(lambda design, x: x)({"x": 0.0}, 0.0)
    with pytest.raises(ValueError, match="batch shape"):
        iidlp.behaviour(x=iidlp.real)(lambda d, x: distrax.Normal(d, 1))({"x": 0.0}, jnp.ones(3))


@pytest.mark.parametrize("odds", [-200.0, -3.0, 18.0, 200.0])
def test_probabilities_that_round_to_0_or_1_keep_finite_gradients(odds):
    def likelier(odds):
        yes = jax.nn.sigmoid(odds)
        forms = distrax.Bernoulli(probs=yes), distrax.Categorical(probs=jnp.stack([1 - yes, yes]))
        return sum(answers.log_probability(form, 1 * (odds > 0)) for form in forms) / 2

    assert likelier(odds) == pytest.approx(-np.logaddexp(0, -abs(odds)), abs=1e-6)
    assert jax.grad(likelier)(odds) == pytest.approx(
        np.sign(odds) / (1 + np.exp(abs(odds))), abs=1e-6
    )
