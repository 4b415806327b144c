import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import iidlp
from iidlp.information.own import own_eig
from tests.helpers import (
    KEY,
    central_difference,
    choice_probabilities,
    measurement,
    random_designs,
    random_draws,
)


@pytest.mark.parametrize("options", [2, 3])
def test_epig_is_the_mean_mutual_information_with_the_targets(options):
    both, target_designs = random_draws(0, 30, 7), random_designs(1, 4)
    draws, targets = ({n: v[:, part] for n, v in both.items()} for part in (np.s_[:3], np.s_[3:]))
    designs = random_designs(2, 2, options=options)

    def exact(designs):
        own = np.array([choice_probabilities(**draws, design=design) for design in designs])
        other = choice_probabilities(**targets, design=target_designs)
        joint = np.einsum("dsnk,sml->dnmkl", own, other) / 30
        apart = joint.sum(-1, keepdims=True) * joint.sum(-2, keepdims=True)
        return special.rel_entr(joint, apart).sum((-2, -1)).mean(-1)

    def ours(designs, memory=None):
        return iidlp.epig(
            KEY, iidlp.mean_variance, draws, designs, targets, target_designs, memory=memory
        )

    np.testing.assert_allclose(ours(designs), exact(designs), rtol=1e-3)
    np.testing.assert_allclose(ours(designs, 1), exact(designs), rtol=1e-3)
    slopes = jax.grad(lambda designs: ours(designs).sum())(designs)
    np.testing.assert_allclose(
        slopes, central_difference(lambda d: exact(d).sum(), designs), atol=1e-5
    )


def test_continuous_answers_are_near_their_closed_forms():
    """For y ~ N(θ d, 1) the EIG is ½ log(1 + d²), and two answers share -½ log(1 - ρ²)."""
    levels = stats.norm.ppf((np.arange(400) + 0.5) / 400)
    designs, keys = np.array([0.5, 1.0, 2.0]), jax.random.split(KEY, 50)
    draws = {"level": levels[:, None]}
    shared = jax.vmap(lambda key: iidlp.epig(key, measurement, draws, designs, draws, np.ones(1)))(
        keys
    )
    expected = -np.log1p(-(designs**2) / (1 + designs**2) / 2) / 2
    np.testing.assert_allclose(shared.mean(0)[:, 0], expected, rtol=0.25)
    gains = jax.vmap(
        lambda key: own_eig(key, measurement, {"level": jnp.array(levels)}, 1.0).value
    )(keys)
    assert gains.mean() == pytest.approx(np.log(2) / 2, rel=0.2)
