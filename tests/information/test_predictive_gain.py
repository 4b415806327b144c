import distrax
import jax
import numpy as np
import pytest
from scipy import special

import iidlp
from iidlp.information.predictive_gain import joint_epig
from tests.helpers import (
    KEY,
    central_difference,
    choice_probabilities,
    random_designs,
    random_draws,
)
from tests.information.answer_kinds import KINDS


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


def test_the_joint_gain_of_faint_answers_is_that_of_a_linear_model():
    @iidlp.behaviour(first=iidlp.real, second=iidlp.real)
    def probe(design, *, first, second):
        return distrax.Bernoulli(logits=design[0] * first + design[1] * second)

    white = np.linalg.qr(np.c_[np.ones(60), np.random.default_rng(0).normal(size=(60, 2))])[0]
    own = {"first": 60**0.5 * white[:, 1:2], "second": 60**0.5 * white[:, 2:]}
    others = {name: values.repeat(3, 1) for name, values in own.items()}
    designs = np.array([[0.2, 0.0], [0.0, 0.25], [0.1, -0.2]])
    targets = np.array([[0.2, 0.0], [0.2, 0.05], [0.15, 0.1]])
    for jointly in (1, 300, 10_000):  # An answer's Fisher information is a quarter of d dᵀ.
        left = np.linalg.inv(np.eye(2) + jointly * targets.T @ targets / 3 / 4)
        before, after = (np.sum(designs @ one * designs, 1) / 4 for one in (np.eye(2), left))
        gains = joint_epig(KEY, probe, own, designs, others, targets, jointly)
        np.testing.assert_allclose(
            jointly * gains[:, 0], (np.log1p(before) - np.log1p(after)) / 2, rtol=0.04
        )


@pytest.mark.parametrize(
    ("name", "power"), [("normal", 1), ("lognormal", 1), ("three readings", 14)]
)
def test_continuous_answers_share_what_their_correlation_implies(name, power):
    """Two answers that each measure the level share -½ log(1 - ρ²), far above log 16."""
    behaviour, designs = KINDS[name][0], np.array([0.5, 2.0, 10.0, 100.0])

    def shared(designs, key, others=0.0):
        level, other = jax.random.normal(key, (2, 128, 1))
        target = {"level": np.sqrt(1 - others) * level + np.sqrt(others) * other}
        return iidlp.epig(key, behaviour, {"level": level}, designs, target, np.array([100.0]))[
            :, 0
        ]

    def exact(designs, others=0.0):
        own, target = (power * d**2 / (1 + power * d**2) for d in (designs, 100.0))
        return -np.log1p(-own * target * (1 - others)) / 2

    keys = jax.random.split(jax.random.key(1), 24)
    for others in (0.0, 0.2, 1.0):
        values = jax.vmap(lambda key, others=others: shared(designs, key, others))(keys)
        np.testing.assert_allclose(values.mean(0), exact(designs, others), rtol=0.1, atol=0.03)
    slopes = jax.vmap(jax.grad(lambda d, key: shared(d, key).sum()), (None, 0))(designs, keys)
    np.testing.assert_allclose(
        slopes.mean(0), central_difference(lambda d: exact(d).sum(), designs), rtol=0.3
    )


def test_gains_of_answers_with_several_parts_call_no_lapack():
    """Batches of such calls can deadlock on a CPU with few cores."""

    def total(designs):
        draws = {"level": jax.random.normal(KEY, (32, 2))}
        return iidlp.epig(KEY, KINDS["three readings"][0], draws, designs, draws, designs).sum()

    assert "lapack" not in jax.jit(jax.grad(total)).lower(np.ones(2)).as_text()
