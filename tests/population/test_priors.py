"""The Population contract, explicit priors against closed forms, and the default's settings."""

import dataclasses

import distrax
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from numpyro import distributions
from scipy import stats

import iidlp
from tests.helpers import KEY, Linear, measurement

CONTEXTS = np.random.default_rng(0).normal(size=(40, 2))


@iidlp.behaviour(shares=iidlp.Parameter(iidlp.simplex, 3), rate=iidlp.positive)
def counting(design, *, shares, rate):
    """Which of three kinds comes up, and a count."""
    return distrax.Joint([distrax.Categorical(probs=shares), distrax.Gamma(1.0, rate * design)])


CONJUGATE = {
    "distrax": {
        "shares": distrax.Dirichlet(jnp.array([1.0, 2.0, 3.0])),
        "rate": distrax.Gamma(3, 0.02),
    },
    "numpyro": {
        "shares": distributions.Dirichlet(jnp.array([1.0, 2.0, 3.0])),
        "rate": distributions.Gamma(3.0, 0.02),
    },
}
EXPLICIT = iidlp.Model(counting, prior=CONJUGATE["distrax"])
KINDS, WAITS = np.repeat([0, 1, 2], [30, 6, 12]), np.random.default_rng(1).exponential(0.004, 48)


def pilot():
    target = iidlp.Target.of(
        iidlp.Model(measurement), iidlp.make_history(CONTEXTS, *np.ones((2, 40)))
    )
    return iidlp.Pilot.of(iidlp.Fit(target.posterior(0.5 * target.sample_prior(KEY, 400))))


MODELS = {
    "default": lambda: iidlp.Model(counting, individual=["shares"]),
    "structure": lambda: iidlp.Model(counting, iidlp.Structure(shares="linear", rate="network")),
    "own network": lambda: iidlp.Model(counting, nn.Dense(3)),
    "explicit": lambda: iidlp.Model(counting, prior=CONJUGATE["numpyro"], individual=["rate"]),
    "weights": lambda: iidlp.Model(
        measurement, Linear(), prior=iidlp.MeanField.around(jnp.ones((2, 1)), 3.0)
    ),
    "pilot": lambda: iidlp.Model(measurement, prior=pilot()),
}


@pytest.mark.parametrize("name", MODELS)
def test_the_contract_of_every_population(name):
    model = MODELS[name]()
    population = model.population(CONTEXTS, jnp.ones(1))

    @jax.jit
    def use(population):
        latents = population.sample(KEY, 4000)
        slopes = jax.vmap(jax.grad(population.log_prob))(latents)
        function = population.draw(latents[0])
        return (
            latents,
            slopes,
            function.new_people(KEY, CONTEXTS),
            function(CONTEXTS[:1]),
            function(CONTEXTS),
        )

    latents, slopes, people, first, typical = use(population)
    assert latents.shape == (4000, population.size)
    assert np.all((latents.std(0) > 0.5) & (latents.std(0) < 2))
    # Stein's identities hold only if `log_prob` is the density of `sample`.
    for terms in (slopes, latents * slopes + 1):
        assert abs(terms.mean(0) / stats.sem(terms)).max() < 4.5
    for parameter, declared in model.behaviour.declared:
        low, high = declared.constraint.support
        assert people[parameter].shape == (40, *declared.shape)
        assert np.all((low < people[parameter]) & (people[parameter] < high))
        np.testing.assert_allclose(first[parameter][0], typical[parameter][0], rtol=1e-4)
        assert np.allclose(people[parameter], typical[parameter]) != (parameter in model.individual)


class Importance(iidlp.Learner):
    """A learner written from the exported contracts alone."""

    def init(self, key, target):
        return self.update(key, target, None)[0]

    def update(self, key, target, fit):
        latents = target.sample_prior(key, 200_000)
        logs = jax.lax.map(target.log_likelihood, latents, batch_size=1000)
        return iidlp.Fit(target.posterior(latents, logs)), iidlp.FitInfo.of(-logs.max(), 1)


@pytest.mark.parametrize(
    ("learner", "tolerance"),
    [
        (iidlp.Bayes(draws=250), 0.15),
        (Importance(), 0.2),
        (iidlp.Newton(), 0.2),
        (iidlp.Laplace(), 0.2),
        (iidlp.Variational(0.01, max_epochs=1000, patience=1000, draws=64), 0.25),
    ],
    ids=lambda value: type(value).__name__,
)
def test_every_learner_gives_the_conjugate_posterior(learner, tolerance):
    history = iidlp.make_history(None, np.ones(48), (KINDS, WAITS))
    history = history.replace(answer=list(history.answer))
    fit, _ = iidlp.fit(KEY, EXPLICIT, learner, history)
    draws = iidlp.draw_hidden(KEY, EXPLICIT, fit.posterior, count=4000)
    shares, rate = stats.dirichlet([31, 8, 15]), stats.gamma(51, scale=1 / (0.02 + WAITS.sum()))
    for values, exact in ((draws["shares"][:, 0], shares), (draws["rate"][:, 0], rate)):
        sd = np.sqrt(exact.var())
        np.testing.assert_allclose((values.mean(0) - exact.mean()) / sd, 0, atol=tolerance)
        np.testing.assert_allclose(values.std(0), sd, rtol=tolerance)


@pytest.mark.parametrize(
    ("prior", "exact"),
    [
        (distrax.Uniform(2.0, 5.0), stats.uniform(2, 3)),
        (distrax.Beta(2.0, 5.0), stats.beta(2, 5)),
        (
            distrax.Transformed(distrax.Normal(1.0, 2.0), distrax.Lambda(jnp.exp)),
            stats.lognorm(2, 0, np.e),
        ),
        (distributions.HalfNormal(2.0), stats.halfnorm(0, 2)),
        (distributions.TruncatedNormal(0.0, 1.0, high=0.5), stats.truncnorm(-np.inf, 0.5)),
        (distributions.StudentT(3.0, 1e4, 1e3), stats.t(3, 1e4, 1e3)),
    ],
)
def test_an_explicit_prior_is_the_distribution_stated(prior, exact):
    model = iidlp.Model(measurement, prior={"level": prior})
    population, grid = model.population(), jnp.linspace(-40, 40, 8001)[:, None]
    values = jax.vmap(lambda z: population.draw(z)(jnp.zeros((1, 0)))["level"][0])(grid)
    masses = 0.01 * np.exp(jax.vmap(population.log_prob)(grid))
    for share in (0.1, 0.5, 0.9):
        assert masses[values < exact.ppf(share)].sum() == pytest.approx(share, abs=0.006)
    draws = iidlp.draw_hidden(KEY, model, iidlp.prior_of(model), count=2000)["level"]
    assert stats.kstest(draws.ravel(), exact.cdf).pvalue > 0.001


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({"rate": distrax.Normal(9.0, 1.0)}, {}, "outside what its constraint allows"),
        ({"shares": distrax.Beta(1.0, 1.0)}, {}, "as shares"),
        ({"shares": distrax.Dirichlet(jnp.ones(4))}, {}, r"has shape \(3,\)"),
        ({"rate": distributions.Poisson(3.0)}, {}, "continuous"),
        ({"rat": distrax.Gamma(1.0, 1.0)}, {}, "unknown parameter 'rat'"),
        ({"rate": None}, {}, "no distribution for rate"),
        ({"rate": 3.0}, {}, "distrax or NumPyro"),
        ({}, {"network": Linear(3)}, "no room for a network"),
    ],
)
def test_a_prior_that_cannot_work_is_refused_when_the_model_is_built(changes, options, message):
    prior = {name: one for name, one in (CONJUGATE["distrax"] | changes).items() if one is not None}
    with pytest.raises(ValueError, match=message):
        iidlp.Model(counting, prior=prior, **options)


def test_a_learner_that_would_ignore_the_model_s_prior_refuses_it():
    history = iidlp.make_history(CONTEXTS, *np.ones((2, 40)))
    changed = iidlp.Model(measurement, prior=iidlp.Hierarchical(slopes=iidlp.Slopes(1.0)))
    with pytest.raises(ValueError, match="fit with Bayes or Newton"):
        iidlp.fit(KEY, changed, iidlp.Variational(), history)
    model = MODELS["weights"]()
    with pytest.raises(ValueError, match="has a prior already"):
        iidlp.fit(KEY, model, iidlp.Laplace(iidlp.FixedPrior(model.prior)), history)


def test_sparse_units_each_bend_along_a_few_features():
    def share_of_the_largest(network):
        model = iidlp.Model(measurement, prior=iidlp.Hierarchical(network=network))
        kernels = iidlp.prior_of(model, np.eye(20), np.ones(1)).population_draw(model, KEY, 0)
        squares = np.asarray(kernels.weights.kernel) ** 2
        return np.mean(squares.max(1) / squares.sum(1))

    alone = iidlp.IndexNetwork(width=400, inequality=0.0, own_direction=1e4)
    z = np.random.default_rng(0).normal(size=(4000, 20))
    for sparsity, weights in ((0.0, z), (1.0, np.sinh(2 * z))):
        expected = np.mean(np.max(weights**2, 1) / np.sum(weights**2, 1))
        found = share_of_the_largest(dataclasses.replace(alone, unit_sparsity=sparsity))
        assert found == pytest.approx(expected, abs=0.04)


def test_the_default_prior_is_the_model_that_the_manual_writes_out():
    behaviour = iidlp.posted_price.fix(sharpness=1.0)
    prior = iidlp.Hierarchical(
        levels=iidlp.Levels(scale=(0.5, 9.0)),
        slopes=iidlp.Slopes(scale=0.4, tail=1.0),
        effects=iidlp.RandomEffects(log_sd=-1.0, log_sd_scale=0.3),
    )
    model = iidlp.Model(
        behaviour, iidlp.Structure(valuation="linear"), individual="valuation", prior=prior
    )
    contexts, z = np.array([[10.0], [30.0]]), np.random.default_rng(0).normal(size=(4, 20_000))
    draws = iidlp.draw_hidden(KEY, model, iidlp.prior_of(model, contexts, [7.0]), [[40.0]], 20_000)
    expected = 7 * np.exp(0.5 * z[0] + 2 * 0.4 * np.sinh(z[1]) + np.exp(-1 + 0.3 * z[2]) * z[3])
    assert stats.ks_2samp(draws["valuation"].ravel(), expected).pvalue > 0.01


def test_an_output_s_level_is_its_mean_over_normal_contexts():
    random, unit = np.random.default_rng(0), measurement.with_units(lambda _: {"level": 1.0})
    contexts = random.normal(size=(4000, 6))
    population = iidlp.Model(unit).population(contexts, [1.0])
    latents = jax.tree.map(lambda leaf: random.normal(size=leaf.shape), population.shapes)
    latents["outputs"][:, 0] = [np.arcsinh(3), 0, 0, -2, 0]
    levels = population.draw(jax.flatten_util.ravel_pytree(latents)[0])(contexts)["level"]
    assert levels.mean() == pytest.approx(3, abs=0.03)
    assert 0.2 < levels.std() < 1


@pytest.mark.parametrize(
    ("constraint", "typical"),
    [
        (jax.nn.softplus, 400 * np.log(2)),
        (lambda raw: 1 + jnp.exp(raw), 401),
        (iidlp.Between(0, 1e3), 400),
    ],
)
def test_units_count_under_any_constraint(constraint, typical):
    behaviour = iidlp.behaviour(level=constraint)(measurement.function)
    behaviour = behaviour.with_units(lambda designs: {"level": designs.mean()})
    model, scaled = iidlp.Model(behaviour), behaviour.scaled_to([400.0])
    draws = iidlp.draw_hidden(KEY, model, iidlp.prior_of(model, designs=[400.0]), count=4000)
    assert np.median(draws["level"]) == pytest.approx(typical, rel=0.1)
    assert scaled.constrain({"level": 0.0})["level"] == pytest.approx(typical, rel=1e-4)


class Normalised(nn.Module):
    running: bool = True

    @nn.compact
    def __call__(self, contexts):
        return nn.Dense(1)(nn.BatchNorm(self.running)(contexts))


class NormalisedNnx(nnx.Module):
    def __init__(self, rngs):
        self.norm, self.drop = nnx.BatchNorm(2, rngs=rngs), nnx.Dropout(0.5, rngs=rngs)
        self.layers = nnx.List([nnx.Linear(2, 1, rngs=rngs)])

    def __call__(self, contexts):
        return self.layers[0](self.drop(self.norm(contexts)))


@pytest.mark.parametrize(
    "network", [Normalised, lambda: NormalisedNnx(nnx.Rngs(0))], ids=["linen", "nnx"]
)
@pytest.mark.parametrize(
    "learner",
    [iidlp.Newton(), iidlp.MaximumLikelihood(0.03, patience=100, validation_fraction=0.0)],
)
def test_a_flax_module_is_fitted_and_its_running_statistics_are_not_weights(network, learner):
    model, readings = iidlp.Model(measurement, network()), 10 * (CONTEXTS @ [1.0, -2.0] + 3)
    assert sum(leaf.size for leaf in jax.tree.leaves(model.init(KEY, CONTEXTS))) == 7
    fit, _ = iidlp.fit(
        KEY, model, learner, iidlp.make_history(CONTEXTS, np.full(40, 10.0), readings)
    )
    levels = iidlp.draw_hidden(KEY, model, fit.posterior, np.eye(2))["level"]
    np.testing.assert_allclose(levels.mean(0), [4, 1], atol=0.1)


def test_a_network_that_mixes_people_is_refused():
    model = iidlp.Model(measurement, Normalised(running=False))
    with pytest.raises(ValueError, match="use_running_average=True"):
        model.hidden(model.init(KEY, CONTEXTS), CONTEXTS)


def test_correlations_are_about_uniform_and_all_effects_alike():
    logit = iidlp.multinomial_logit(worths=iidlp.Parameter(iidlp.real, 5))
    effects = iidlp.Model(logit, individual="worths").population(None, np.eye(5)[None]).effects
    latents = np.random.default_rng(0).normal(size=(20_000, effects.size))

    def roots(latents):
        covariance = effects.expand(latents)
        return effects.root(covariance), effects.inverse_root(covariance)

    root, inverse = jax.device_get(jax.jit(jax.vmap(roots))(latents))
    sd = np.linalg.norm(root, axis=2)
    correlations = (root @ root.mT / sd[:, None] / sd[..., None])[:, *np.tril_indices(5, -1)]
    for one in correlations.T:  # Under a uniform prior each has this beta distribution.
        assert stats.kstest(one, stats.beta(2.5, 2.5, -1, 2).cdf).statistic < 0.025
    np.testing.assert_allclose(np.log(sd), latents[:, :5] - 0.5, atol=1e-4)
    np.testing.assert_allclose(effects.latents_of(root), latents, atol=2e-3)
    np.testing.assert_allclose(inverse[:99], np.linalg.inv(root[:99]), rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("constraint", [iidlp.real, iidlp.positive])
def test_without_declared_units_the_prior_follows_those_of_the_designs(constraint):
    random = np.random.default_rng(1)
    prices = random.uniform(99, 101, 400)
    bought = random.random(400) < stats.logistic.cdf(6 * (100.2 - prices))
    plain = iidlp.behaviour(valuation=constraint, sharpness=iidlp.positive)
    model = iidlp.Model(plain(iidlp.posted_price.function))

    @jax.jit
    def at(latents, prices):
        population = iidlp.Target.of(model, iidlp.make_history(None, prices, bought)).population
        return population.draw(latents)(jnp.zeros((1, 0)))

    centre = at(jnp.zeros(2), prices)
    assert centre["valuation"] == pytest.approx(100.2, abs=0.1)
    assert centre["sharpness"] == pytest.approx(6, rel=0.3)
    apart = at(jnp.ones(2), prices)
    assert 0.3 < apart["valuation"] - centre["valuation"] < 3
    for unit in (1e-4, 1e5):
        scaled = at(jnp.ones(2), unit * prices)
        assert scaled["valuation"] / unit == pytest.approx(apart["valuation"].item(), abs=0.01)
        assert scaled["sharpness"] * unit == pytest.approx(apart["sharpness"].item(), rel=0.01)
