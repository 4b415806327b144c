import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special

import iidlp
from iidlp.inference import one_person
from iidlp.inference.one_person import Normal, OwnAnswers
from iidlp.population.base import Examples
from iidlp.population.scaling import Scaling

KEY = jax.random.key(0)


def plain_scaling(behaviour):
    return Scaling.of(behaviour, Examples(jnp.zeros((1, 1)), jnp.array(1), None))


def test_a_logit_s_posterior_and_evidence_match_plain_importance_sampling():
    random = np.random.default_rng(0)
    behaviour = iidlp.multinomial_logit(worths=iidlp.Parameter(iidlp.real, 4))
    mean, root = random.normal(size=4), np.tril(random.normal(size=(4, 4))) / 2 + np.eye(4)
    designs, answers = random.normal(size=(16, 3, 4)), np.full(16, -1)
    truth = mean + root @ random.normal(size=4)
    answers[:10] = np.argmax(designs @ truth + random.gumbel(size=(16, 3)), 1)[:10]
    draws = mean[:, None] + root @ random.normal(size=(4, 200_000))
    weights = special.softmax(designs[:10] @ draws, 1)[np.arange(10), answers[:10]].prod(0)
    centre = draws @ weights / weights.sum()
    sd = np.sqrt((draws - centre[:, None]) ** 2 @ weights / weights.sum())

    given = plain_scaling(behaviour), Normal(mean, root), OwnAnswers(designs, answers)
    found = one_person.own_posterior(KEY, behaviour, *given)
    assert (abs(found.normal.mean - centre) < 0.15 * sd).all()
    np.testing.assert_allclose(np.linalg.norm(found.normal.root, axis=1), sd, rtol=0.15)
    assert (abs(found.outputs.mean(1) - centre) < 0.25 * sd).all()
    assert found.log_evidence == pytest.approx(np.log(weights.mean()), abs=0.15)


@pytest.mark.parametrize(
    ("prices", "bought"),
    [
        ([1, 3, 2, 2.5, 2.2, 2.35], [1, 0, 1, 0, 1, 0]),
        ([0.5, 0.6, 3, 3.2], [0, 0, 1, 1]),  # Two modes: either pair was a lapse.
        ([], []),
    ],
)
def test_a_sharp_behaviour_with_lapses_matches_a_grid(prices, bought):
    behaviour = iidlp.with_lapse(iidlp.posted_price).fix(sharpness=20.0, lapse=0.05)
    grid, weights = np.linspace(-5, 5, 4001), np.exp(-(np.linspace(-5, 5, 4001) ** 2) / 2)
    for price, answer in zip(prices, bought, strict=True):
        weights *= 0.025 + 0.95 * special.expit((2 * answer - 1) * 20 * (np.exp(grid) - price))
    padding = 16 - len(prices)
    own = OwnAnswers(np.r_[prices, np.ones(padding)], np.array(bought + [-1] * padding))
    prior = Normal(np.zeros(1), np.eye(1))
    found = one_person.own_posterior(KEY, behaviour, plain_scaling(behaviour), prior, own)
    levels = np.interp(np.sort(found.outputs[0]), grid, weights.cumsum() / weights.sum())
    assert abs(levels - np.linspace(0, 1, len(levels))).max() < 0.1


def test_a_new_person_s_prior_adds_the_random_effects_to_the_population_s_uncertainty():
    shared = iidlp.Structure(a="shared", b="shared")
    model = iidlp.Model(iidlp.multinomial_logit(a=iidlp.real, b=iidlp.real), shared)
    weights = jax.tree.map(lambda leaf: jnp.stack([0 * leaf + 1, 0 * leaf + 3]), model.init(KEY))
    posterior = iidlp.Individuals(iidlp.Samples(weights), {"b": 2.0})
    prior = one_person.new_person(model, posterior, jnp.zeros(1))
    np.testing.assert_allclose(prior.mean, [2, 2], atol=1e-3)
    np.testing.assert_allclose(prior.root @ prior.root.T, [[1, 1], [1, 5]], atol=1e-2)
