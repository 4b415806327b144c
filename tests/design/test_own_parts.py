"""The loop with no contexts, a stated prior, and parts written from the exported contracts."""

import distrax
import jax
import jax.numpy as jnp
import numpy as np
from numpyro import distributions
from scipy import special, stats

import iidlp
from tests.helpers import measurement


class Normal(iidlp.Posterior):
    population: iidlp.Population
    mean: jax.Array
    root: jax.Array

    def population_draw(self, model, key, index):
        noise = jax.random.normal(jax.random.fold_in(key, index), self.mean.shape)
        return self.population.draw(self.mean + self.root @ noise)


class Counted(iidlp.Fit):
    updates: jax.Array


class OneNewtonStep(iidlp.Learner):
    """Exact where the posterior is normal."""

    def init(self, key, target):
        start = Normal(target.population, jnp.zeros(target.size), jnp.eye(target.size))
        return Counted(start, jnp.int32(0))

    def update(self, key, target, fit):
        def loss(latents):
            return -target.log_prior(latents) - target.log_likelihood(latents)

        mean = fit.posterior.mean
        covariance = jnp.linalg.inv(jax.hessian(loss)(mean))
        mean -= covariance @ jax.grad(loss)(mean)
        posterior = Normal(target.population, mean, jnp.linalg.cholesky(covariance))
        return Counted(posterior, fit.updates + 1), iidlp.FitInfo.of(loss(mean), 1)


class Importance(iidlp.Learner):
    def init(self, key, target):
        return self.update(key, target, None)[0]

    def update(self, key, target, fit):
        latents = target.sample_prior(key, 4000)
        logs = jax.vmap(target.log_likelihood)(latents)
        return iidlp.Fit(target.posterior(latents, logs)), iidlp.FitInfo.of(-logs.max(), 1)


class Doubling(iidlp.Policy):
    """With answers of unit noise, each design doubles the posterior's precision."""

    needs = iidlp.Feature.UNCERTAINTY

    def decide(self, key, period, state):
        return iidlp.Decision(1 / period.draw(key, 20_000)["level"].std(0)[:, None])


class Standard(iidlp.Population):
    weight_count = 1

    def outputs(self, weights, features):
        return weights[:, None] + jnp.zeros(features.shape[1])

    def constrain(self, outputs):
        return {"level": outputs[0]}


def test_a_user_s_population_learner_posterior_and_policy_in_the_loop():
    keys = iter(jax.random.split(jax.random.key(20), 6))
    model = iidlp.Model(measurement, prior=Standard())
    method = iidlp.Method(OneNewtonStep(), policy=Doubling())
    history = iidlp.empty_history(model, design=0.0, capacity=4)
    state, readings = iidlp.init(next(keys), model, method, history), np.array([0.5, 1.5, 1.0])
    for reading in readings:
        state, asked, _ = iidlp.propose(next(keys), state)
        state = iidlp.observe(state, asked, [reading])
    designs, fit = state.history.design[:3], iidlp.refit(next(keys), state).fit
    np.testing.assert_allclose(designs**2, [1, 2, 4], rtol=0.06)
    assert fit.updates == 4
    precision = 1 + designs @ designs
    exact = stats.norm(designs @ readings / precision, precision**-0.5)
    found = iidlp.credible_intervals(next(keys), model, fit.posterior, draws=8000)["level"]
    np.testing.assert_allclose(np.ravel(found), exact.ppf([0.5, 0.05, 0.95]), atol=0.03)


@iidlp.behaviour(shares=iidlp.Parameter(iidlp.simplex, 3))
def blurred(clarity, *, shares):
    return distributions.Categorical(clarity * shares + (1 - clarity) / 3)


DICE = iidlp.Model(blurred, prior={"shares": distrax.Dirichlet(jnp.ones(3))})
GREEDY = iidlp.Method(Importance(), iidlp.InformationGain(draws=4000))
CLARITIES = [0.0, 1.0, 0.5]
FIRST_GAIN = np.log(3) - special.digamma(4) + special.digamma(2)


def test_a_dirichlet_prior_without_contexts_through_propose_and_observe():
    keys = iter(jax.random.split(jax.random.key(21), 8))
    history = iidlp.empty_history(DICE, design=0.0, capacity=4)
    state, gains = iidlp.init(next(keys), DICE, GREEDY, history), []
    for answer in (0, 2, 0, 0):
        state, asked, diagnostics = iidlp.propose(next(keys), state, candidates=CLARITIES)
        state, gains = iidlp.observe(state, asked, [answer]), [*gains, diagnostics.scores]
    np.testing.assert_allclose(gains[0][:2], [0, FIRST_GAIN], atol=0.012)
    assert state.history.design.tolist() == [1] * 4
    fit, _ = iidlp.fit(next(keys), DICE, Importance(), state.history)
    shares = iidlp.draw_hidden(next(keys), DICE, fit.posterior, count=4000)["shares"]
    np.testing.assert_allclose(shares.mean(0)[0], np.array([4, 1, 2]) / 7, atol=0.02)


def test_the_same_model_s_sequential_bounds():
    method = GREEDY.replace(criterion=iidlp.InformationGain(draws=100))
    bounds = iidlp.score_policy(
        jax.random.key(22), DICE, method, candidates=CLARITIES, periods=1, rollouts=300
    )
    for bound in bounds:
        assert bound.standard_error[0] < 0.05
        assert abs(bound.value[0] - FIRST_GAIN) < 3.5 * bound.standard_error[0]
