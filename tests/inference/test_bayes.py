import distrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpyro import diagnostics
from scipy import special, stats

import iidlp
from iidlp.inference.mcmc import chains as markov
from iidlp.inference.mcmc import monitoring
from iidlp.inference.predictive import summarise
from iidlp.models.panel import Layout
from tests.helpers import KEY, Linear, choice_probabilities, measurement, random_designs, threshold

CONTEXTS, DESIGNS = np.random.default_rng(0).normal(size=(600, 3)), random_designs(1, 600)
RISK_AVERSION = 0.6 + 0.5 * abs(CONTEXTS[:, 0]) - 0.3 * CONTEXTS[:, 1]
CHANCES = choice_probabilities(1.5, RISK_AVERSION, DESIGNS)[:, 1]
CHOICES = (np.random.default_rng(2).random(600) < CHANCES).astype(int)
SHORT_FIT = jax.jit(iidlp.fit)


def intervals(contexts=CONTEXTS, designs=DESIGNS, choices=CHOICES, mask=None):
    history = iidlp.make_history(contexts, designs, choices, mask=mask)
    fit, info = SHORT_FIT(KEY, iidlp.Model(), iidlp.Bayes(), history)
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
    fit, _ = SHORT_FIT(KEY, iidlp.Model(), iidlp.Bayes(), history)
    for median, lower, upper in iidlp.credible_intervals(
        KEY, iidlp.Model(), fit.posterior, contexts[:200]
    ).values():
        assert np.isfinite(median).all()
        assert np.all(lower < upper)


@pytest.mark.parametrize("seed", range(3))
def test_the_chains_agree_with_importance_sampling_from_the_prior(seed):
    """The limit is in standard errors, which independent fits measure, and so suits any data.

    This also covers a user's own network, and a behaviour that declares no units.
    """
    model, contexts, designs = iidlp.Model(threshold, Linear()), CONTEXTS[:12, :1], CONTEXTS[:12, 1]
    choices = np.random.default_rng(seed).random(12) < special.expit(1 + contexts[:, 0] - designs)
    history = iidlp.make_history(contexts, designs, choices)
    prior = iidlp.prior_of(model.with_prior(iidlp.Target.of(model, history).population))
    levels = np.asarray(iidlp.draw_hidden(KEY, model, prior, contexts, 400_000)["level"], float)
    weights = special.softmax(special.log_expit((2 * choices - 1) * (levels - designs)).sum(1))
    chances = special.expit(levels - designs)
    expected = weights @ chances

    @jax.jit
    def sampled(key):
        fit, _ = iidlp.fit(key, model, iidlp.Bayes(draws=500), history)
        return iidlp.predict(key, model, fit.posterior, contexts, designs, draws=2000)[:, 1]

    fits = np.array([sampled(key) for key in jax.random.split(jax.random.key(seed), 20)])
    error = np.sqrt(stats.sem(fits) ** 2 + weights**2 @ (chances - expected) ** 2)
    assert error.max() < 0.004
    assert (abs(fits.mean(0) - expected) / error).max() < 4.5


def test_a_behaviour_without_units_finds_parameters_far_from_one():
    random = np.random.default_rng(3)
    model, prices = iidlp.Model(threshold), random.uniform(70, 130, 600)
    truth = 100 + 8 * CONTEXTS[:, 0]
    history = iidlp.make_history(
        CONTEXTS, prices, random.random(600) < special.expit(truth - prices)
    )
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
    values = np.random.default_rng(4).normal(size=(3, 41, 5)).cumsum(1)
    expected = diagnostics.split_gelman_rubin(values)
    np.testing.assert_allclose(monitoring.split_r_hat(values), expected, rtol=1e-5)


def test_only_trapped_chains_are_restarted():
    chains = jax.vmap(markov.Chain.at)(jnp.arange(5.0)[:, None], jnp.zeros((5, 0, 0)))._replace(
        neg_log_likelihood=jnp.array([100.0, 60, 103, 140, 101]),
        step_size=jnp.array([0.2, 0.01, 0.2, 0.2, 0.2])[:, None],
    )
    assert markov.restart_stuck(chains).latents.ravel().tolist() == [0, 4, 2, 4, 4]


def test_intervals_from_few_draws_cover_as_stated():
    _, lower, upper = summarise(jnp.asarray(np.random.default_rng(5).normal(size=(40, 5000))), 0.9)
    assert np.mean(stats.norm.cdf(upper) - stats.norm.cdf(lower)) == pytest.approx(0.9, abs=0.004)


@iidlp.behaviour(line=iidlp.Parameter(iidlp.real, 2))
def growth(age, *, line):
    return distrax.Normal(line[0] + line[1] * age, 1.0)


@iidlp.behaviour(start=iidlp.real, rise=iidlp.real)
def shared_growth(age, *, start, rise):
    return distrax.Normal(start + rise * age, 1.0)


@pytest.mark.parametrize("case", ["long", "short", "a shared parameter", "brief"])
def test_random_effects_agree_with_their_exact_integral(case):
    """People answer up to 9 times, so some are near the prior and some have several chunks."""
    random = np.random.default_rng(6)
    counts = 1 + np.arange(3, 15) % (3 if case == "brief" else 9)
    people = np.arange(12).repeat(counts)
    ages, effects = random.normal(size=len(people)), random.normal(size=12)[people]
    heights = 1 + effects + (0.5 * effects - 1) * ages + random.normal(size=len(people))
    model = iidlp.Model(growth, prior={"line": distrax.Normal(0.0, 1.0)}, individual="line")
    if case == "a shared parameter":
        prior = dict.fromkeys(["start", "rise"], distrax.Normal(0.0, 1.0))
        model = iidlp.Model(shared_growth, prior=prior, individual="start")
    population = model.population()

    @jax.jit
    @jax.vmap
    def moments(latents):
        draw = population.draw(latents)

        def line(scores):
            hidden = draw(jnp.zeros((1, 0)), scores)
            return jnp.hstack([hidden[name].ravel() for name in model.behaviour.parameters])

        zero = jnp.zeros((len(draw.effects.outputs), 1))
        root = jax.jacfwd(line)(zero)[..., 0]
        return line(zero), root @ root.T

    def summaries(mean, covariance):
        sd = np.sqrt(covariance[:, 0, 0])
        return np.c_[mean, np.log(sd), covariance[:, 0, 1] / sd][
            :, : 3 + (case != "a shared parameter")
        ]

    mean, covariance = jax.tree.map(np.float64, moments(population.sample(KEY, 400_000)))
    logs = np.zeros(len(mean))
    for own in (people == person for person in range(12)):
        x = np.c_[np.ones(own.sum()), ages[own]]
        errors, total = heights[own] - mean @ x.T, np.eye(2) + covariance @ x.T @ x
        solved = np.linalg.solve(total, covariance @ (errors @ x)[..., None])[..., 0]
        logs -= (
            np.sum(errors**2, 1) - np.sum(errors @ x * solved, 1) + np.log(np.linalg.det(total))
        ) / 2
    weights, exact = special.softmax(logs), summaries(mean, covariance)
    levels = np.array([0.05, 0.25, 0.5, 0.75, 0.95])
    ends = np.quantile(exact, levels, axis=0, weights=weights, method="inverted_cdf")

    history = iidlp.make_history(None, ages, heights, people=people)
    fit = SHORT_FIT if case == "short" else iidlp.fit
    result, info = fit(KEY, model, iidlp.Bayes(draws=1000), history)
    drawn = summaries(*jax.device_get(moments(result.posterior.latent_draws()[1])))
    below = drawn[:, None] < ends
    size = iidlp.convergence(below.reshape(4, 1000, *ends.shape)).bulk
    error = np.sqrt((levels * (1 - levels))[:, None] * (1 / size + weights @ weights))
    assert info.reliable
    assert error.max() < 0.03
    assert (abs(below.mean(0) - levels[:, None]) / error).max() < 4


def test_a_narrow_mode_that_is_far_better_is_kept():
    chains = jax.vmap(markov.Chain.at)(jnp.arange(4.0)[:, None], jnp.zeros((4, 0, 0)))._replace(
        neg_log_likelihood=jnp.array([100.0, 600, 601, 602]),
        step_size=jnp.array([0.02, 0.2, 0.2, 0.2])[:, None],
    )
    assert markov.restart_stuck(chains).latents.ravel().tolist() == [0, 1, 2, 3]


def test_an_empty_history_needs_no_likelihood_and_a_layout_must_hold_the_answers():
    @iidlp.behaviour(level=iidlp.real)
    def logarithmic(price, *, level):
        return distrax.Bernoulli(logits=level * jnp.log(price))

    model = iidlp.Model(logarithmic, prior={"level": distrax.Normal(0.0, 1.0)}, individual="level")
    learner = iidlp.Bayes(layout=Layout(width=1, chunks=4, people=4))
    empty = iidlp.empty_history(model, design=1.0, capacity=8)
    fit, info = SHORT_FIT(KEY, model, learner, empty)
    assert info.status == 0
    assert info.reliable
    assert np.isfinite(fit.chains.curvature).all()
    full = iidlp.make_history(None, np.ones(8), np.zeros(8, int))
    assert SHORT_FIT(KEY, model, learner, full)[1].status == iidlp.Status.MISFIT_LAYOUT


def test_a_long_run_of_one_chain_works_in_double_precision():
    model = iidlp.Model(measurement, prior={"level": distrax.Normal(0.0, 1.0)})
    with jax.enable_x64():
        history = iidlp.make_history(None, [1.0, 1.0, 1.0], [1.0, 2.0, 3.0])
        fit, info = iidlp.fit(KEY, model, iidlp.Bayes(chains=1), history)
        levels = np.asarray(iidlp.draw_hidden(KEY, model, fit.posterior, count=2000)["level"])
    assert info.reliable
    assert levels.dtype == np.float64
    assert (levels.mean(), levels.std()) == pytest.approx((1.5, 0.5), abs=0.06)
