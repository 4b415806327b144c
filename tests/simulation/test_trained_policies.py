"""Training, a trained policy in the loop, and its file."""

import json

import distrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import iidlp
from iidlp.design.trained.coordinates import Coordinates, Standard
from iidlp.simulation.training.problem import Problem
from iidlp.simulation.training.rollouts import roll_out

KEY = jax.random.key(2)


@iidlp.behaviour(slope=iidlp.real, level=iidlp.real)
def reading(place, *, slope, level):
    return distrax.Normal(level + slope * place, 0.001)


LINE = iidlp.Model(reading, prior=dict.fromkeys(reading.parameters, distrax.Normal(0.0, 1.0)))


def test_a_fixed_design_for_a_line_is_its_two_ends_and_resolves_more_than_log_l_nats():
    training = iidlp.PolicyTraining(steps=200, rate=0.05)
    found = iidlp.optimise_fixed_design(KEY, LINE, iidlp.Space(-1.0, 1.0), training, periods=2)
    assert np.sort(found.designs.ravel()) == pytest.approx([-1, 1], abs=0.01)
    assert found.information.value == pytest.approx(np.log1p(2e6), abs=0.15)  # 14.5, from 128
    assert found.curves.shape == (4, 200)
    state = iidlp.init(KEY, LINE, found.policy, iidlp.empty_history(LINE, design=0.0))
    for design in found.designs.ravel():  # It needs no answers.
        state, asked, _ = iidlp.propose(KEY, state)
        assert asked.design[0] == pytest.approx(float(design))
    state, asked, _ = iidlp.propose(KEY, state)
    assert state.stopped
    assert not asked.wanted.any()


def test_a_zero_gradient_is_an_error_only_if_there_never_was_one():
    def optimise(space):
        hasty = iidlp.PolicyTraining(steps=200, rate=2.0)
        return iidlp.optimise_fixed_design(KEY, LINE, space, hasty, periods=2, restarts=1)

    assert abs(optimise(iidlp.Space(-1.0, 1.0)).designs).min() == 1
    with pytest.raises(ValueError, match="the gradient is zero"):
        optimise(iidlp.Space(1.0, 1.0))


@iidlp.behaviour(taste=iidlp.real)
def pick(offer, *, taste):
    return distrax.Categorical(jnp.append(taste * offer["size"] - offer["price"], 0))


def tastes(key, contexts):
    return {"taste": contexts[:, 0] + jax.random.normal(key, (len(contexts),))}


SHOP = iidlp.Model(pick)
OFFERS = iidlp.Space(
    {"price": [0.0, 0.0], "size": [1, 1]},
    {"price": [4.0, np.inf], "size": [5, 5]},
    constraint=lambda offer: offer["price"].sum() - offer["size"][0],
    integer={"price": False, "size": True},
)
CONTEXTS, PEOPLE = (
    np.array([[[0.5], [-2.0]], [[1.0], [0.5]], [[-2.0], [1.0]]]),
    [[7, 3], [4, 7], [3, 4]],
)


@pytest.fixture(scope="module")
def shop():
    """A problem with everything in it, and a random network for it."""
    problem = Problem.of(KEY, SHOP, OFFERS, None, CONTEXTS, np.array(PEOPLE), 2, tastes)
    policy, rng = problem.untrained(KEY, 8), np.random.default_rng(0)
    shapes = policy.sizes.shapes.items()
    layers = {name: jnp.asarray(0.2 * rng.normal(size=shape), float) for name, shape in shapes}
    return problem, policy.replace(layers=layers)


def start(policy, model=SHOP, context=(0.0,), design=OFFERS.lower):
    design = jax.tree.map(lambda leaf: np.asarray(leaf, np.float32), design)
    return iidlp.init(KEY, model, policy, iidlp.empty_history(model, np.array(context), design))


def test_a_saved_policy_asks_in_the_loop_what_it_asks_in_training(shop, tmp_path):
    problem, policy = shop
    truth = {"taste": jnp.ones((1, 5))}
    rows = jax.jit(lambda key: roll_out(key, policy, pick, problem.world, truth, np.inf))(KEY)
    designs, answers = jax.tree.map(lambda x: np.asarray(x)[..., 3], (rows.design, rows.answer))
    assert policy.sizes.personal
    assert np.all(designs["price"].sum(1) <= designs["size"][:, 0])
    assert set(designs["size"].flat) <= {1, 2, 3, 4, 5}

    iidlp.save_policy(tmp_path / "shop", policy)
    state = start(iidlp.load_policy(tmp_path / "shop", OFFERS))
    for period, own in enumerate(np.arange(12).reshape(3, 4)):
        arrivals = {"people": PEOPLE[period], "questions": 2}
        state, asked, _ = iidlp.propose(KEY, state, CONTEXTS[period], **arrivals)
        assert asked.design["price"] == pytest.approx(designs["price"][own], abs=1e-3)
        assert np.array_equal(asked.design["size"], designs["size"][own])
        state = iidlp.observe(state, asked[::-1], answers[own][::-1])  # in any order


def test_a_study_that_does_not_match_is_refused(shop):
    policy = shop[1]
    other = iidlp.behaviour(mood=iidlp.real)(lambda offer, mood: pick.function(offer, taste=mood))
    with pytest.raises(ValueError, match=r"parameters taste \[\], but this study has mood \[\]"):
        start(policy, iidlp.Model(other))
    with pytest.raises(ValueError, match=r"context \[1\], but this study has \[2\]"):
        start(policy, context=(0.0, 0.0))
    with pytest.raises(ValueError, match=r"design price \[2\], size \[2\], but"):
        start(policy, design=OFFERS.lower | {"size": 1.0})
    with pytest.raises(ValueError, match="questions=2, not 1"):
        iidlp.propose(KEY, start(policy), CONTEXTS[0])


def rewritten(**changes):
    def change(arrays):
        arrays["record"] = json.dumps(json.loads(str(arrays["record"])) | changes)

    return change


@pytest.mark.parametrize(
    ("damage", "space", "message"),
    [
        (rewritten(), None, "pass its space"),
        (rewritten(), OFFERS.replace(constraint=None), "other bounds or constraints"),
        (rewritten(), OFFERS.replace(integer=False), "other bounds or constraints"),
        (rewritten(), iidlp.Space(0.0, 1.0), "other bounds or constraints"),
        (rewritten(policy_format=2), OFFERS, "format 2, which needs a newer iidlp"),
        (rewritten(sizes={}), OFFERS, "not a saved iidlp policy"),
        (lambda arrays: arrays.pop("record"), OFFERS, "not a saved iidlp policy"),
        (lambda arrays: arrays.pop("layers::row"), OFFERS, "damaged: layers::row must be"),
        (lambda arrays: arrays["layers::plan"].fill(np.nan), OFFERS, "not finite"),
        (lambda arrays: arrays.update(record=np.array([{}])), OFFERS, "not an intact"),
    ],
)
def test_a_wrong_or_damaged_file_is_named(shop, tmp_path, damage, space, message):
    iidlp.save_policy(path := tmp_path / "shop.npz", shop[1])
    with np.load(path) as file:
        damage(arrays := dict(file))
    np.savez(path, **arrays)
    with pytest.raises(ValueError, match=message):
        iidlp.load_policy(path, space)


def test_a_design_beyond_a_constraint_is_reflected_with_the_right_derivative():
    plane, origin = jnp.full(2, np.inf), jnp.zeros(2)
    disc = iidlp.Space(-plane, plane, constraint=lambda point: point @ point - 1)
    coordinates = Coordinates(-plane, plane, origin > 0, Standard(origin, origin + 1), disc, origin)
    both = jax.jit(lambda x: jax.jvp(lambda x: coordinates.design(x, origin), (x,), (origin + 1,)))
    inside, outside = np.array([0.3, -0.5], np.float32), np.array([1.2, 1.6], np.float32)
    assert np.array(both(inside)) == pytest.approx(np.array([inside, [1, 1]]))
    inverted = outside / 4, 1 / 4 - 2 * outside * outside.sum() / 16  # x / |x|², and its slope
    assert np.array(both(outside)) == pytest.approx(np.array(inverted), abs=1e-3)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"space": iidlp.Space(0.0, 3.0, categorical=True)}, "categorical"),
        ({"space": iidlp.Space(1.0, -1.0)}, "allows none"),
        ({"space": (0.0, 1.0)}, "a Model and a Space"),
        ({"periods": None}, "either contexts"),
        ({"periods": 0}, "periods must be positive"),
        ({"periods": None, "contexts": np.full((2, 1, 1), np.nan)}, "must be finite"),
        ({"questions": 0}, "questions must be a positive integer"),
        ({"restarts": 0}, "restarts must be a positive integer"),
        ({"training": 100}, "must be a PolicyTraining"),
    ],
)
def test_what_cannot_be_trained_is_refused(given, message):
    with pytest.raises(ValueError, match=message):
        iidlp.train_policy(KEY, LINE, **{"space": iidlp.Space(-1.0, 1.0), "periods": 2} | given)
