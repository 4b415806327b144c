"""Searches of spaces whose best design is known."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import iidlp
from tests.helpers import KEY

INF = np.inf
MIXED = iidlp.Space(
    {"drug": 0, "doses": [1, 1], "hours": 0.0, "shift": -INF},
    {"drug": 5, "doses": [40, 40], "hours": INF, "shift": INF},
    constraint=lambda design: design["doses"].sum() - 30,
    integer={"drug": False, "doses": True, "hours": False, "shift": False},
    categorical={"drug": True, "doses": False, "hours": False, "shift": False},
)


def test_a_point_is_the_inverse_of_a_design():
    points = jax.random.uniform(KEY, (300, MIXED.size))
    designs = jax.vmap(MIXED.design)(points)
    again = jax.vmap(lambda design: MIXED.design(MIXED.point(design)))(designs)
    jax.tree.map(
        lambda a, b: np.testing.assert_allclose(a, b, rtol=5e-3, atol=1e-6), again, designs
    )
    assert set(designs["drug"].tolist()) == set(range(6))
    assert set(np.ravel(designs["doses"])) == set(range(1, 41))
    below = iidlp.Space(-INF, 3.0)
    assert below.design(below.point(-7.0)) == pytest.approx(-7, rel=1e-4)


def test_random_designs_are_uniform_among_those_allowed():
    triangle = iidlp.Space([0.0, 0.0], [3.0, 3.0], lambda design: design.sum() - 3)
    designs = triangle.sample(KEY, 2000)
    assert designs.sum(1).max() <= 3
    np.testing.assert_allclose(designs.mean(0), 1, atol=0.06)


def test_whole_numbers_levels_and_infinite_ranges_under_a_constraint():
    def merit(design):
        potency = jnp.array([0.0, 3, 0, 1, 9, 0])[design["drug"].astype(int)]
        misses = jnp.log(design["hours"] / 500) ** 2 + (design["shift"] + 2) ** 2
        return potency + jnp.log(design["doses"]) @ jnp.array([10.0, 20.0]) - misses

    best = jax.tree.map(lambda leaf: leaf[0], iidlp.optimise_design(KEY, merit, MIXED).designs)
    assert (best["drug"], best["doses"].tolist()) == (4, [10, 20])
    np.testing.assert_allclose([best["hours"], best["shift"]], [500, -2], rtol=0.1)


def test_a_step_in_a_hundredth_of_the_range_under_any_criterion():
    """The score is zero outside a window, and flat on each of five steps inside it."""

    def found(key, start):
        def steps(_, period):
            height = jnp.ceil((period.candidates - start) * 5)
            return jnp.where((height > 0) & (height <= 5), height, 0)

        model = iidlp.Model(iidlp.posted_price)
        method = iidlp.Method(None, steps, search=iidlp.Search(iidlp.Space(0.0, 100.0)))
        state = iidlp.init(key, model, method, iidlp.empty_history(model, design=0.0, capacity=4))
        return iidlp.propose(key, state)[1].design[0] - start

    places = jax.jit(jax.vmap(found))(jax.random.split(KEY, 50), jnp.linspace(0.3, 98.7, 50))
    assert np.all((places > 0) & (places <= 1.0001))
    assert np.mean(places > 0.8) > 0.85
