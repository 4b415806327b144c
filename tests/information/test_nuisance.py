"""The EIG about part of the parameters, against closed forms and quadrature."""

import distrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import iidlp
from iidlp.base import compiling
from tests.helpers import KEY

DESIGNS = np.array([[1.0, 0.0], [3.0, 3.0], [0.0, 30.0], [3.0, 1.0]])
_declared = iidlp.behaviour(a=iidlp.real, b=iidlp.real)
READING = _declared(lambda d, *, a, b: distrax.Normal(d[0] * a + d[1] * b, 1.0))
CHOICE = _declared(lambda d, *, a, b: distrax.Bernoulli(logits=d[0] * a + d[1] * b))


@compiling.jit
def gains(behaviour, criterion):
    model, history = iidlp.Model(behaviour), iidlp.make_history(None, DESIGNS, np.zeros(4))

    def one(key):
        draws = dict(zip("ab", jax.random.normal(key, (2, 1024)), strict=True))
        fit = iidlp.Fit(iidlp.ParameterDraws(draws))
        period = iidlp.Period(model, None, fit, history, jnp.zeros((1, 0)), jnp.asarray(DESIGNS))
        return criterion(jax.random.fold_in(key, 9), period)[:, 0]

    return jax.lax.map(one, jax.random.split(KEY, 12)).mean(0)


@pytest.mark.parametrize(
    ("about", "axis"), [("a", [1, 0]), (lambda one: jnp.exp(one["a"] + one["b"]), [0.5**0.5] * 2)]
)
def test_a_normal_reading(about, axis):
    variance = 1 + np.sum(DESIGNS**2, 1)
    exact = np.log(variance / (variance - (DESIGNS @ axis) ** 2)) / 2
    found = gains(READING, iidlp.OwnInformation(1024, about))
    np.testing.assert_allclose(found, exact, rtol=0.1, atol=0.06)


def test_a_choice():
    scores = stats.norm.ppf((np.arange(400) + 0.5) / 400)
    odds = DESIGNS[:, :1, None] * scores[:, None] + DESIGNS[:, 1:, None] * scores
    chances = special.expit(odds).mean(2)
    exact = np.log(2) - (special.entr(chances) + special.entr(1 - chances)).mean(1)
    np.testing.assert_allclose(gains(CHOICE, iidlp.OwnInformation(1024, ["a"])), exact, atol=0.015)


def test_an_unknown_name_is_refused():
    with pytest.raises(ValueError, match="unknown parameter 'c'"):
        gains(CHOICE, iidlp.OwnInformation(about=["c"]))
