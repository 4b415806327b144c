"""Cohorts of several people, against brute-force enumeration."""

import distrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import iidlp
from iidlp import mean_variance
from tests.helpers import (
    KEY,
    brute_force_gain,
    central_difference,
    choice_probabilities,
    measurement,
    random_designs,
    random_draws,
)


def table(draws, design):
    return choice_probabilities(draws["rationality"], draws["risk_aversion"], design)


def resampler(draws):
    def sample(key, count):
        index = jax.random.randint(key, (count,), 0, len(draws["rationality"]))
        return {name: jnp.asarray(values)[index] for name, values in draws.items()}

    return sample


@pytest.mark.parametrize("options", [2, 3])
@pytest.mark.parametrize("per_person", [False, True])
def test_joint_and_summed_gain(options, per_person):
    draws, reference = random_draws(0, 12, 4), random_draws(1, 9, 4)
    plain = random_designs(2, *[4][:per_person], options=options)
    design = iidlp.PerPerson(plain) if per_person else plain
    own, other = table(draws, plain), table(reference, plain)
    joint = iidlp.joint_gain(KEY, mean_variance, draws, design, reference=reference)
    np.testing.assert_allclose(joint, brute_force_gain(own, other), atol=1e-5)
    summed = iidlp.summed_gain(mean_variance, draws, design, reference=reference)
    expected = sum(brute_force_gain(own[:, [n]], other[:, [n]]) for n in range(4))
    np.testing.assert_allclose(summed, expected, atol=1e-5)


def test_sampled_joint_gain():
    draws, design = random_draws(0, 6, 11), random_designs(2)
    sampled = iidlp.joint_gain(KEY, mean_variance, draws, design, answers=8000)
    np.testing.assert_allclose(sampled, brute_force_gain(table(draws, design)), atol=0.04)


@pytest.mark.parametrize("options", [2, 3])
def test_joint_eig(options):
    draws, designs = random_draws(0, 10, 4), random_designs(3, 3, options=options)
    expected = np.array([brute_force_gain(table(draws, design)).mean() for design in designs])
    many = {name: values.repeat(1000, 0) for name, values in draws.items()}
    shared = iidlp.shared_nested_eig(KEY, mean_variance, many, draws, designs).upper
    fresh = iidlp.nested_eig(KEY, mean_variance, resampler(draws), designs, outer=4000, inner=400)
    for estimate in (shared, fresh):
        assert np.all(abs(estimate.value - expected) < 3.5 * estimate.standard_error)
    assert np.all(iidlp.summed_eig(mean_variance, draws, designs).value > expected)


def test_a_large_cohort_saturates_the_joint_estimate_but_not_the_sum():
    rng = np.random.default_rng(0)
    draws = {"rationality": np.ones((200, 50)), "risk_aversion": rng.normal(1, 2, (200, 50))}
    outer, inner = ({n: v[half] for n, v in draws.items()} for half in (np.s_[:100], np.s_[100:]))
    designs = np.array([[[5.0, 5], [0, 0]], [[0.01, 0.01], [0, 0]]])
    lower, upper = iidlp.shared_nested_eig(KEY, mean_variance, outer, inner, designs)
    assert lower.saturated.tolist() == [True, False]
    assert lower.value[0] == pytest.approx(np.log(101), abs=0.01)
    assert upper.value[0] > 2 * lower.value[0]
    assert not iidlp.summed_eig(mean_variance, draws, designs).saturated.any()
    few = {name: values[:5] for name, values in draws.items()}
    assert iidlp.summed_eig(mean_variance, few, designs).saturated[0]


def test_the_block_size_changes_nothing():
    draws, designs = random_draws(0, 31, 7), random_designs(1, 5, options=3)
    sampler = resampler(draws)

    def estimates(memory):
        return (
            iidlp.summed_eig(mean_variance, draws, designs, memory=memory),
            iidlp.per_person_eig(mean_variance, draws, designs, memory=memory),
            iidlp.shared_nested_eig(KEY, mean_variance, draws, draws, designs, memory=memory),
            iidlp.nested_eig(KEY, mean_variance, sampler, designs, outer=9, inner=8, memory=memory),
        )

    for small, large in zip(
        *map(jax.tree.leaves, (estimates(3000), estimates(2**30))), strict=True
    ):
        np.testing.assert_allclose(small, large, atol=1e-5)


@pytest.mark.parametrize("differentiate", [False, True])
def test_memory_follows_the_budget(differentiate):
    draws = {name: jax.ShapeDtypeStruct((10_000, 50), float) for name in mean_variance.parameters}

    def total(designs, draws):
        nested = iidlp.shared_nested_eig(KEY, mean_variance, draws, draws, designs, memory=2**22)
        summed = iidlp.summed_eig(mean_variance, draws, designs, memory=2**22)
        return nested.lower.value.sum() + summed.value.sum()

    function = jax.jit(jax.grad(total) if differentiate else total)
    program = function.lower(jnp.ones((1000, 2, 2)), draws).compile()
    assert program.memory_analysis().temp_size_in_bytes < 100e6  # One I by J table takes 400e6.


@pytest.mark.parametrize("seed", range(6))
def test_properties_at_any_scale(seed):
    """0 ≤ joint ≤ summed ≤ N log K, with finite gradients, from tiny logits to huge ones."""
    options, scale = 2 + seed % 2, 10.0 ** (3 * (seed // 2) - 2)
    draws, designs = random_draws(seed, 20, 3), scale * random_designs(seed, 4, options=options)
    available = np.ones((4, options), bool)
    available[0, 0] = False

    def gains(designs):
        menus = iidlp.Menu(designs, available)
        joint = jax.vmap(lambda menu: iidlp.joint_gain(KEY, mean_variance, draws, menu))(menus)
        lower = iidlp.shared_nested_eig(KEY, mean_variance, draws, draws, menus).lower.value
        return jnp.stack(
            [joint.mean(1), iidlp.summed_eig(mean_variance, draws, menus).value, lower]
        )

    values, pull_back = jax.vjp(gains, designs)
    joint, summed, lower = values
    assert np.all((joint > -1e-5) & (joint < summed + 1e-5) & (summed < 3 * np.log(options) + 1e-5))
    assert np.all(lower <= np.log(21) + 1e-5)
    assert np.isfinite(pull_back(jnp.ones_like(values))[0]).all()
    order = np.random.default_rng(seed).permutation(3)
    each = iidlp.per_person_eig(mean_variance, {n: v[:, order] for n, v in draws.items()}, designs)
    np.testing.assert_allclose(each.value.sum(1)[1:], summed[1:], atol=1e-5)


def test_nothing_is_learnt_from_a_certain_belief_and_nan_is_not_hidden():
    draws = {name: values[:1].repeat(5, 0) for name, values in random_draws(0, 5, 3).items()}
    designs = random_designs(0, 2)
    np.testing.assert_allclose(iidlp.summed_eig(mean_variance, draws, designs).value, 0, atol=1e-6)
    draws["risk_aversion"][2, 1] = np.nan
    assert np.isnan(iidlp.summed_eig(mean_variance, draws, designs).value).all()
    bounds = iidlp.shared_nested_eig(KEY, mean_variance, draws, draws, designs)
    assert np.isnan([bounds.lower.value, bounds.upper.value]).all()


@pytest.mark.parametrize("options", [2, 3])
def test_design_gradients_for_choices(options):
    draws, design = random_draws(0, 8, 3), random_designs(5, options=options)

    def exact(design, groups):
        return sum(brute_force_gain(table(draws, design)[:, group]).mean() for group in groups)

    summed = jax.grad(lambda d: iidlp.summed_eig(mean_variance, draws, d[None]).value[0])(design)
    expected = central_difference(lambda d: exact(d, [[0], [1], [2]]), design)
    np.testing.assert_allclose(summed, expected, atol=1e-5)

    many = {name: values.repeat(8000, 0) for name, values in draws.items()}
    estimators = (
        lambda d: iidlp.joint_gain(KEY, mean_variance, draws, d[0]).mean(keepdims=True),
        lambda d: iidlp.shared_nested_eig(KEY, mean_variance, many, draws, d).upper.value,
        lambda d: (
            iidlp.nested_eig(KEY, mean_variance, resampler(draws), d, outer=30_000, inner=99).value
        ),
    )
    expected = central_difference(lambda d: exact(d, [[0, 1, 2]]), design)
    for estimator in estimators:
        slopes = jax.grad(lambda d, estimator=estimator: estimator(d[None])[0])(design)
        np.testing.assert_allclose(slopes, expected, atol=0.1 * abs(expected).max())


def test_design_gradients_for_continuous_answers():
    """y ~ N(θ d, 1) with θ ~ N(0, 1) has EIG ½ log(1 + d²)."""

    def sampler(key, count):
        return {"level": jax.random.normal(key, (count, 1))}

    def eig(design):
        return iidlp.nested_eig(KEY, measurement, sampler, design, outer=4000, inner=200).value[0]

    with jax.enable_x64():
        slope = jax.grad(eig)(jnp.array([1.5]))
        np.testing.assert_allclose(slope, central_difference(eig, [1.5]), rtol=1e-5)
    np.testing.assert_allclose(slope, 1.5 / 3.25, rtol=0.08)


def test_an_answer_may_be_a_pytree():
    """A choice that says nothing beside a measurement leaves the measurement's ½ log 2."""

    @iidlp.behaviour(level=iidlp.real)
    def both(design, *, level):
        parts = {"choice": distrax.Bernoulli(logits=design), "time": distrax.Normal(level, 1.0)}
        return distrax.Joint(parts)

    outer, inner = ({"level": level} for level in jax.random.normal(KEY, (2, 2000, 1)))
    estimate = iidlp.shared_nested_eig(jax.random.key(1), both, outer, inner, jnp.ones(1)).lower
    assert abs(estimate.value - np.log(2) / 2) < 3.5 * estimate.standard_error


def test_what_cannot_be_estimated_says_why():
    draws = {"level": np.ones((5, 2))}
    with pytest.raises(ValueError, match="cannot be enumerated"):
        iidlp.summed_eig(measurement, draws, np.ones(3))
    with pytest.raises(ValueError, match="fresh draws"):
        iidlp.nested_eig(KEY, measurement, lambda key, count: draws, np.ones(3))
    with pytest.raises(ValueError, match="designs for 3 people"):
        iidlp.shared_nested_eig(KEY, measurement, draws, draws, iidlp.PerPerson(np.ones((4, 3))))
    with pytest.raises(ValueError, match="non-empty"):
        iidlp.summed_eig(mean_variance, random_draws(0, 5, 2), np.ones((0, 2, 2)))
