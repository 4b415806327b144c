"""One person's EIG for answers that cannot be enumerated, and the parts that use it."""

import distrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import iidlp
from iidlp.information.own import own_eig
from tests.helpers import Linear, measurement
from tests.information.answer_kinds import KINDS

KEY = jax.random.key(7)


def repeated(behaviour, designs, shape=(64,), times=48):
    """Values, saturation and slopes [D, times], each from fresh standard normal draws."""

    def one(key, design):
        draw_key, key = jax.random.split(key)
        gain = own_eig(key, behaviour, {"level": jax.random.normal(draw_key, shape)}, design)
        return gain.value, gain.saturated

    each = jax.vmap(jax.value_and_grad(one, 1, has_aux=True), (0, None))
    (values, saturated), slopes = jax.lax.map(
        lambda d: each(jax.random.split(KEY, times), d), designs
    )
    return values, saturated, slopes


@pytest.mark.parametrize("name", KINDS)
def test_gains_and_their_slopes_match_quadrature(name):
    behaviour, exact = KINDS[name]
    designs = np.array([1.0, 3.0, 30.0 if name == "count" else 100.0])
    values, _, slopes = repeated(behaviour, designs)
    np.testing.assert_allclose(values.mean(1), [exact(d) for d in designs], rtol=0.05, atol=0.03)
    expected = np.array([(exact(1.05 * d) - exact(0.95 * d)) / (0.1 * d) for d in designs])
    assert np.all(abs(slopes.mean(1) - expected) < 0.12 * expected + 3 * slopes.std(1) / 48**0.5)


def test_gains_far_beyond_the_logarithm_of_the_number_of_draws():
    """Each entry of a parameter with a shape has a reading of its own."""
    each = iidlp.behaviour(level=iidlp.Parameter(iidlp.real, 3))(
        lambda d, *, level: distrax.MultivariateNormalDiag(d * level * jnp.ones(3), jnp.ones(3))
    )
    designs = np.array([0.0, 1.0, 10.0, 1e4])
    values, saturated, slopes = repeated(each, designs, (64, 3))
    np.testing.assert_allclose(values.mean(1), 1.5 * np.log1p(designs**2), rtol=0.06, atol=1e-5)
    np.testing.assert_allclose(slopes.mean(1)[2:], 3 / designs[2:], rtol=0.06)
    assert not saturated.any()


def test_two_possible_levels_give_at_most_one_bit():
    gain = own_eig(KEY, measurement, {"level": np.repeat([-1.0, 1.0], 64)}, 100.0)
    assert gain.value == pytest.approx(np.log(2), abs=0.01)


def test_answers_come_from_all_of_some_sorted_draws():
    """A third of the draws, the last, are told apart from the rest."""
    gain = own_eig(KEY, measurement, {"level": np.repeat([0.0, 0.0, 1.0], 70)}, 100.0)
    assert gain.value == pytest.approx(np.log(3) - 2 / 3 * np.log(2), abs=0.03)


def propose(candidates, behaviour=measurement, posterior=None, people=1, stopping=None, **parts):
    model = iidlp.Model(behaviour, Linear())
    policy = iidlp.ScoreAndSelect(**{"criterion": iidlp.OwnInformation()} | parts)
    state = iidlp.init(
        KEY,
        model,
        iidlp.Method(policy=policy, stopping=stopping),
        iidlp.empty_history(model, [1.0], 0.0, capacity=4),
        fit=iidlp.Fit(posterior or iidlp.MeanField.around(jnp.zeros((1, 1)), 1.0)),
    )
    return iidlp.propose(KEY, state, np.ones((people, 1)), candidates)


def test_a_precise_answer_is_worth_asking_for():
    for min_gain in (3.0, 4.3, 5.0):
        state, asked, diagnostics = propose([10.0, 100.0], stopping=iidlp.Stopping(min_gain))
        assert (asked.design.tolist(), state.stopped) == ([100], min_gain > 4.61)
    assert diagnostics.gain == pytest.approx(4.61, abs=0.2)
    np.testing.assert_allclose(diagnostics.scores[:, 0], [2.31, 4.61], atol=0.25)


def test_the_search_climbs_beyond_the_draws_ceiling():
    _, asked, _ = propose(None, search=iidlp.Search(iidlp.Space(1.0, 1e4)))
    assert asked.design[0] > 9900


def test_a_more_precise_answer_complements_a_precise_one():
    """After one answer at 100 another adds 0.35 nats, and one at 10,000 adds 4.6."""
    candidates = iidlp.PerPerson(np.array([[100.0, 1e4], [1.0, 0.5]]))

    @iidlp.behaviour(level=iidlp.real)
    def either(design, *, level):  # A design below 2 measures something else, and gives 0.8 nats.
        return distrax.Normal(
            jnp.where(design < 2, 2.8 * jnp.sin(1e3 * level), design * level), 1.0
        )

    _, asked, _ = propose(candidates, either, people=2, selection=iidlp.Complementary())
    assert asked.design.tolist() == [100, 1e4]


def test_a_saturated_estimate_stops_nothing():
    """The answer names the level's thousandth, which 16 draws cannot show to be worth 6 nats."""

    @iidlp.behaviour(level=iidlp.real)
    def names(design, *, level):
        return distrax.Categorical(logits=-design * (jnp.linspace(-3, 3, 1000) - level) ** 2)

    few = iidlp.Samples(np.linspace(-2, 2, 16).reshape(16, 1, 1))
    for design, stops in ((1e5, False), (0.1, True)):
        state, _, diagnostics = propose([design], names, few, stopping=iidlp.Stopping(3.0))
        assert (diagnostics.gain < 3, state.stopped) == (True, stops)
