import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpyro import diagnostics
from scipy import special, stats

import iidlp
from iidlp.inference import hamiltonian
from iidlp.inference.hierarchy import IndexNetwork, Rescaled
from iidlp.inference.predictive import summarise
from iidlp.inference.scaling import Scaling
from iidlp.inference.surfaces import Surface
from tests.helpers import KEY, Linear, choice_probabilities, random_designs, threshold

RNG = np.random.default_rng(0)
CONTEXTS, DESIGNS = RNG.normal(size=(600, 3)), random_designs(1, 600)
RISK_AVERSION = 0.6 + 0.5 * abs(CONTEXTS[:, 0]) - 0.3 * CONTEXTS[:, 1]
CHOICES = (RNG.random(600) < choice_probabilities(1.5, RISK_AVERSION, DESIGNS)[:, 1]).astype(int)


def intervals(contexts=CONTEXTS, designs=DESIGNS, choices=CHOICES, mask=None):
    history = iidlp.make_history(contexts, designs, choices, mask=mask)
    fit, info = iidlp.fit(KEY, iidlp.Model(), iidlp.Bayes(), history)
    assert info.sampling.reliable
    return iidlp.credible_intervals(KEY, iidlp.Model(), fit.posterior, contexts[:200])


def test_it_recovers_a_bent_truth_in_any_units():
    plain = intervals()
    median, lower, upper = plain["risk_aversion"]
    truth = RISK_AVERSION[:200]
    assert np.std(median - truth) < 0.4 * truth.std()
    assert np.mean((lower < truth) & (truth < upper)) > 0.8
    assert plain["rationality"].median.mean() == pytest.approx(1.5, rel=0.25)

    contexts = CONTEXTS * [1e4, 1e-3, 1] + [5e4, 0, 2000]
    rescaled = intervals(contexts, DESIGNS * [0.01, 1e-4])  # Percentages become fractions.
    for name, interval in plain.items():
        error = abs(rescaled[name].median / 100 - interval.median) / (
            interval.upper - interval.lower
        )
        assert error.mean() < 0.12


@pytest.mark.filterwarnings("ignore::iidlp.SamplingWarning")
@pytest.mark.parametrize("case", ["alike", "constant", "huge", "one answer", "no answers"])
def test_awkward_histories_give_finite_intervals(case):
    contexts, choices, mask = CONTEXTS.copy(), CHOICES, np.arange(600) < 100
    if case == "alike":
        choices = 0 * CHOICES
    elif case == "constant":
        contexts[:100] = 0.1
    elif case == "huge":
        contexts[0] = 1e30
    else:
        mask = np.arange(600) < (case == "one answer")
    history = iidlp.make_history(contexts, DESIGNS, choices, mask=mask)
    fit, _ = iidlp.fit(KEY, iidlp.Model(), iidlp.Bayes(), history)
    for median, lower, upper in iidlp.credible_intervals(
        KEY, iidlp.Model(), fit.posterior, contexts[:200]
    ).values():
        assert np.isfinite(median).all()
        assert np.all(lower < upper)


def test_the_chains_agree_with_importance_sampling_from_the_prior():
    """This also covers a user's own network, and a behaviour that declares no units."""
    model, contexts, designs = iidlp.Model(threshold, Linear()), CONTEXTS[:12, :1], CONTEXTS[:12, 1]
    choices = (RNG.random(12) < special.expit(1 + contexts[:, 0] - designs)).astype(int)
    history = iidlp.make_history(contexts, designs, choices)
    prior = iidlp.Bayes(chains=1, draws=200_000).init(KEY, model, history).posterior
    assert prior.hierarchy == Rescaled(Linear())
    levels = np.asarray(iidlp.draw_hidden(KEY, model, prior, contexts, 200_000)["level"], float)
    weights = special.softmax(special.log_expit((2 * choices - 1) * (levels - designs)).sum(1))
    fit, _ = iidlp.fit(KEY, model, iidlp.Bayes(draws=500), history)
    chances = iidlp.predict(KEY, model, fit.posterior, contexts, designs, draws=2000)[:, 1]
    np.testing.assert_allclose(chances, weights @ special.expit(levels - designs), atol=0.015)


def test_a_behaviour_without_units_finds_parameters_far_from_one():
    model, prices = iidlp.Model(threshold), RNG.uniform(70, 130, 600)
    truth = 100 + 8 * CONTEXTS[:, 0]
    history = iidlp.make_history(CONTEXTS, prices, RNG.random(600) < special.expit(truth - prices))
    fit, _ = iidlp.fit(KEY, model, iidlp.Bayes(), history)
    median = iidlp.credible_intervals(KEY, model, fit.posterior, CONTEXTS)["level"].median
    assert np.sqrt(np.mean((median - truth) ** 2)) < 1.5


def test_bad_sampling_is_reported():
    crippled = iidlp.Bayes(leapfrog_steps=1, warmup=1, draws=8, max_attempts=1, max_r_hat=1.05)
    with pytest.warns(iidlp.SamplingWarning, match="R-hat"):
        _, info = iidlp.fit(
            KEY, iidlp.Model(), crippled, iidlp.make_history(CONTEXTS, DESIGNS, CHOICES)
        )
    assert not info.sampling.reliable


def test_r_hat_is_numpyro_s():
    values = RNG.normal(size=(3, 41, 5)).cumsum(1)
    expected = diagnostics.split_gelman_rubin(values)
    np.testing.assert_allclose(hamiltonian.split_r_hat(values), expected, rtol=1e-5)


def test_only_trapped_chains_are_restarted():
    chains = hamiltonian.start_chains(jnp.arange(5.0)[:, None])._replace(
        misfit=jnp.array([100.0, 60, 103, 140, 101]),
        step_size=jnp.array([0.2, 0.01, 0.2, 0.2, 0.2]),
    )
    assert hamiltonian.cull(chains).position.ravel().tolist() == [0, 4, 2, 4, 4]


def test_an_output_s_level_is_its_mean_over_normal_contexts():
    network, contexts = IndexNetwork(), RNG.normal(size=(4000, 6))
    scaling = Scaling(threshold, jnp.zeros(6), jnp.ones(6), {"level": 1.0}, {})
    latents = jax.tree.map(lambda leaf: RNG.normal(size=leaf.shape), network.zeros(scaling))
    latents["outputs"][:, 0] = [np.arcsinh(3), 0, 0, -2, 0]
    levels = Surface(network.expand(latents, scaling), scaling, network)(contexts)["level"]
    assert levels.mean() == pytest.approx(3, abs=0.03)
    assert 0.2 < levels.std() < 1


def test_intervals_from_few_draws_cover_as_stated():
    _, lower, upper = summarise(jnp.asarray(RNG.normal(size=(40, 5000))), 0.9)
    assert np.mean(stats.norm.cdf(upper) - stats.norm.cdf(lower)) == pytest.approx(0.9, abs=0.004)
