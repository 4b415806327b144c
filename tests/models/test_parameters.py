"""The Parameter contract, over every constraint."""

import distrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpyro import distributions

import iidlp
from iidlp.models import answers
from iidlp.models.constraints import HalfLine, Standardised
from iidlp.models.parameters import Parameters

CONSTRAINTS = {
    "real": (iidlp.real, -np.inf, np.inf),
    "positive": (iidlp.positive, 0, np.inf),
    "negative": (iidlp.negative, -np.inf, 0),
    "above two": (HalfLine(1.0, 2.0), 2, np.inf),
    "unit interval": (iidlp.unit_interval, 0, 1),
    "between": (iidlp.Between(-2.0, 5.0), -2, 5),
    "simplex": (iidlp.simplex, 0, 1),
    "function": (jax.nn.softplus, 0, np.inf),
    "falling function": (lambda raw: 1 - 3 * jax.nn.sigmoid(raw), -2, 1),
    "standardised": (Standardised.of(iidlp.positive, np.ones(3), np.array([1, 0.5, 2])), 0, np.inf),
}


@pytest.mark.parametrize("name", CONSTRAINTS)
def test_the_contract_of_every_constraint(name):
    given, low, high = CONSTRAINTS[name]
    parameter = iidlp.Parameter(given, 3)
    constraint, raw = parameter.constraint, jnp.array([-1.3, 0.4, 0.9])[: parameter.size]
    value = constraint(raw)
    assert value.shape == (3,)
    assert constraint.support == (low, high)
    assert np.all((low < value) & (value < high))
    np.testing.assert_allclose(constraint.inverse(value), raw, atol=1e-4)
    steps = 0.01 * np.eye(len(raw))
    slopes = [
        (constraint(raw + step) - constraint(raw - step))[: len(raw)] / 0.02 for step in steps
    ]
    assert constraint.log_jacobian(raw) == pytest.approx(np.linalg.slogdet(slopes)[1], abs=2e-3)
    assert hash(parameter) == hash(iidlp.Parameter(given, (3,)))
    if constraint.elementwise:
        scaled = constraint.in_units(raw, 0.3)
        assert np.all((low < scaled) & (scaled < high))
        assert not np.allclose(scaled, value, rtol=0.05)
        np.testing.assert_allclose(constraint.inverse_in_units(scaled, 0.3), raw, atol=1e-3)


def test_stacked_outputs_reach_the_right_numbers():
    declared = Parameters.of(
        {
            "a": iidlp.positive,
            "b": iidlp.positive,
            "grid": iidlp.Parameter(iidlp.real, (2, 2)),
            "shares": iidlp.Parameter(iidlp.simplex, 3),
            "c": iidlp.negative,
        }
    )
    outputs, units = np.random.default_rng(0).normal(size=(9, 5)), np.arange(1.0, 10.0)
    hidden = declared.constrain(jnp.asarray(outputs), jnp.asarray(units), ["b", "grid"])
    np.testing.assert_allclose(hidden["a"], np.exp(outputs[0]), rtol=1e-5)
    np.testing.assert_allclose(hidden["b"], 2 * np.exp(outputs[1]), rtol=1e-5)
    np.testing.assert_allclose(hidden["grid"][:, 1, 0], 5 * outputs[4], rtol=1e-5)
    np.testing.assert_allclose(hidden["shares"].sum(1), np.ones(5), rtol=1e-5)
    np.testing.assert_allclose(hidden["c"], -np.exp(outputs[8]), rtol=1e-5)
    assert declared.rows(["c", "grid"]).tolist() == [8, 2, 3, 4, 5]
    np.testing.assert_allclose(declared.stack(declared.unstack(outputs), (5,)), outputs, rtol=1e-6)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((iidlp.simplex,), "at least two"),
        ((iidlp.real, 0), "positive"),
        ((2.0,), "not a constraint"),
    ],
)
def test_an_impossible_parameter_is_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        iidlp.Parameter(*arguments)


def test_a_parameter_with_a_shape_can_be_fixed_and_its_shape_is_checked():
    logit = iidlp.multinomial_logit(worths=iidlp.Parameter(iidlp.real, 2), price=iidlp.negative)
    options = jnp.array([[1.0, 0.0, 1.0], [0.0, 1.0, 2.0]])
    chance = logit.fix(worths=[0.5, 2.0])({"price": -1.0}, options).probs
    assert chance == pytest.approx(1 / (1 + np.exp(-0.5)))
    with pytest.raises(ValueError, match=r"worths must have shape \(2,\)"):
        logit({"worths": 1.0, "price": -1.0}, options)


@pytest.mark.parametrize(
    ("theirs", "ours", "answer"),
    [
        (lambda x: distributions.Bernoulli(logits=x), lambda x: distrax.Bernoulli(logits=x), 1),
        (
            lambda x: distributions.Categorical(probs=jnp.array([x, 0.5 - x, 0.5])),
            lambda x: distrax.Categorical(probs=jnp.array([x, 0.5 - x, 0.5])),
            1,
        ),
        (lambda x: distributions.Normal(x, 2.0), lambda x: distrax.Normal(x, 2.0), 0.7),
    ],
)
def test_a_behaviour_may_return_a_numpyro_distribution(theirs, ours, answer):
    given, expected = (
        iidlp.behaviour(x=iidlp.real)(lambda design, *, x, kind=kind: kind(x))({"x": 0.2}, 0.0)
        for kind in (theirs, ours)
    )
    assert given.log_prob(answer) == pytest.approx(expected.log_prob(answer))
    assert answers.count_answers(given) == answers.count_answers(expected)
    assert answers.has_paths(given) == answers.has_paths(expected)
