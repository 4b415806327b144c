"""One test over every learner, and one over every posterior. Their parameter has a shape."""

import distrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import iidlp
from tests.helpers import KEY

LOGIT = iidlp.multinomial_logit(worths=iidlp.Parameter(iidlp.real, 2))
MODEL = iidlp.Model(LOGIT, iidlp.Structure(worths="linear"))
CONTEXTS = np.random.default_rng(0).normal(size=(400, 1))
OPTIONS = np.random.default_rng(1).normal(size=(400, 2, 2))
WORTHS = np.array([1.5, -1.0]) + CONTEXTS * [0.0, 1.0]
ODDS = np.sum((OPTIONS[:, 1] - OPTIONS[:, 0]) * WORTHS, 1)
HISTORY = iidlp.make_history(
    CONTEXTS, OPTIONS, np.random.default_rng(2).random(400) < special.expit(ODDS)
)
LEARNERS = {
    "Bayes": iidlp.Bayes(),
    "Newton": iidlp.Newton(),
    "SMC": iidlp.SMC(256),
    "Automatic": iidlp.Automatic(),
    "MaximumLikelihood": iidlp.MaximumLikelihood(0.03, restarts=2, max_epochs=30),
    "Variational": iidlp.Variational(max_epochs=30, prior=iidlp.RandomPrior(1.0)),
    "warm Variational": iidlp.Variational(
        max_epochs=30, prior=iidlp.RandomPrior(1.0), warm_start=True
    ),
    "Laplace": iidlp.Laplace(iidlp.RandomPrior(1.0)),
}


def test_every_exported_learner_is_under_the_contract():
    exported = (getattr(iidlp, name) for name in iidlp.__all__)
    learners = {one for one in exported if isinstance(one, type) and issubclass(one, iidlp.Learner)}
    assert learners == {iidlp.Learner, *map(type, LEARNERS.values())}


@pytest.mark.parametrize("name", LEARNERS)
def test_the_contract_of_every_learner(name):
    learner = LEARNERS[name]
    fitted = jax.jit(lambda key, history: iidlp.fit(key, MODEL, learner, history))

    def worths(history):
        fit, info = fitted(KEY, history)
        assert info.status == 0
        return iidlp.draw_hidden(KEY, MODEL, fit.posterior, [[-1.0], [1.0]], 200)["worths"]

    for size in (0, 1, 2):
        assert np.isfinite(worths(HISTORY.prefix(size))).all()
    unseen = HISTORY.context.at[60:].set(jnp.nan)
    masked = HISTORY.prefix(60).replace(context=unseen)
    np.testing.assert_array_equal(worths(masked), worths(HISTORY.prefix(60)))
    draws = worths(HISTORY)
    np.testing.assert_allclose(draws.mean(0), [[1.5, -2], [1.5, 0]], atol=0.6)
    assert (draws.std(0).min() > 0.05) == (iidlp.Feature.UNCERTAINTY in learner.provides)
    assert fitted(KEY, HISTORY.replace(context=unseen))[1].status
    assert fitted._cache_size() == 1

    def both(keys):
        target = iidlp.Target.of(MODEL, HISTORY)
        start = jax.vmap(learner.init, (0, None))(keys, target)
        return start, jax.vmap(learner.update, (0, None, 0))(keys, target, start)[0]

    start, later = jax.eval_shape(both, jax.random.split(KEY, 2))
    assert jax.tree.structure(start) == jax.tree.structure(later)
    assert list(map(np.shape, jax.tree.leaves(start))) == list(
        map(np.shape, jax.tree.leaves(later))
    )


def weights(level):
    return {"levels": {"worths": level}, "slopes": {"worths": jnp.zeros((*level.shape, 1))}}


def posteriors():
    """Each has worths with means of 1 and 2, and standard deviations of a half."""
    mean, scores = jnp.array([1.0, 2.0]), jax.random.normal(jax.random.key(1), (4000, 2))
    stated = iidlp.Model(LOGIT, prior={"worths": distrax.Normal(mean, 0.5)})
    target, wide = iidlp.Target.of(stated, HISTORY), 1.5 * scores
    ratios = jax.vmap(target.log_prior)(wide) + jnp.sum(scores**2, 1) / 2
    return {
        "MeanField": (MODEL, iidlp.MeanField(weights(mean), weights(jnp.full(2, 0.5)))),
        "Gaussian": (MODEL, iidlp.Gaussian(weights(mean), jnp.diag(jnp.array([0.5, 0.5, 0, 0])))),
        "Samples": (MODEL, iidlp.Samples(weights(mean + scores / 2))),
        "Individuals": (MODEL, iidlp.Individuals(iidlp.Point(weights(mean)), {"worths": 0.5})),
        "ParameterDraws": (MODEL, iidlp.ParameterDraws({"worths": mean + scores / 2})),
        "prior": (stated, iidlp.prior_of(stated)),
        "weighted": (stated, target.posterior(wide, ratios)),
    }


@pytest.mark.parametrize(
    "name",
    ["MeanField", "Gaussian", "Samples", "Individuals", "ParameterDraws", "prior", "weighted"],
)
def test_the_contract_of_every_posterior(name):
    model, posterior = posteriors()[name]
    draws = iidlp.draw_hidden(KEY, model, posterior, CONTEXTS[:3], 6000)["worths"]
    assert draws.shape == (posterior.count or 6000, 3, 2)
    rough = iidlp.draw_hidden(KEY, model, posterior.for_scoring(), CONTEXTS[:3], 6000)["worths"]
    for values in (draws, rough):
        np.testing.assert_allclose(values.mean(0), [[1, 2]] * 3, atol=0.04)
        np.testing.assert_allclose(values.std(0), 0.5, atol=0.03)
    blocked = iidlp.draw_hidden(KEY, model, posterior, CONTEXTS[:3], 6000, memory=10**5)["worths"]
    np.testing.assert_allclose(blocked, draws, atol=1e-5)
    interval = iidlp.credible_intervals(KEY, model, posterior, CONTEXTS[:3], draws=4000)["worths"]
    np.testing.assert_allclose(interval.upper, [stats.norm([1, 2], 0.5).ppf(0.95)] * 3, atol=0.08)


def test_a_target_s_likelihood_gives_each_person_one_set_of_random_effects():
    @iidlp.behaviour(level=iidlp.real)
    def reading(design, *, level):
        return distrax.Normal(level, 1.0)

    model = iidlp.Model(reading, prior={"level": distrax.Normal(0.0, 1.0)}, individual="level")
    readings = np.array([0.5, 2.0, 9.0, 1.0])
    history = iidlp.make_history(
        None, np.zeros(4), readings, people=[8, 3, 3, 8], mask=[1, 1, 0, 1]
    )
    target, scores = iidlp.Target.of(model, history), np.array([0.3, -1.0, 50.0, 50.0])
    latents = jnp.concatenate([jnp.array([0.2, 0.4]), scores])
    levels = target.population.draw(latents[:2])(np.zeros((2, 0)), scores[None, :2])["level"]
    expected = stats.norm(levels[np.array([0, 1, 0])]).logpdf(readings[[0, 1, 3]]).sum()
    assert target.size == 6
    assert target.log_likelihood(latents) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("learner", [iidlp.Bayes(draws=64), iidlp.Newton(points=8)])
def test_a_vector_of_random_effects_is_recovered(learner):
    """There are more of them than are worked on one by one."""

    @iidlp.behaviour(levels=iidlp.Parameter(iidlp.real, 7))
    def readings(design, *, levels):
        return distrax.MultivariateNormalDiag(levels, jnp.full(7, 0.5))

    random, people = np.random.default_rng(0), np.arange(200).repeat(2)
    truth = random.normal(np.arange(7) / 3, 1, (200, 7)) + random.normal(size=(200, 1))
    history = iidlp.make_history(
        None, np.zeros(400), random.normal(truth[people], 0.5), people=people
    )
    model = iidlp.Model(readings, individual="levels")
    fit, _ = iidlp.fit(KEY, model, learner, history)
    new = iidlp.draw_hidden(KEY, model, fit.posterior, np.zeros((100, 0)), 200)["levels"].reshape(
        -1, 7
    )
    np.testing.assert_allclose(new.mean(0), truth.mean(0), atol=0.15)
    np.testing.assert_allclose(np.cov(new.T), np.cov(truth.T), atol=0.35)
    own = iidlp.draw_people(KEY, model, fit.posterior, None, np.arange(10), history, 200)["levels"]
    assert np.sqrt(np.mean((own.mean(0) - truth[:10]) ** 2)) < 0.42


@pytest.mark.parametrize("learner", [iidlp.Bayes(), iidlp.Newton(), iidlp.Variational()])
def test_a_program_does_not_grow_with_a_parameter_s_shape(learner):
    def length(count):
        logit = iidlp.multinomial_logit(worths=iidlp.Parameter(iidlp.real, count))
        model = iidlp.Model(
            logit, individual=[] if isinstance(learner, iidlp.Variational) else "worths"
        )
        history = iidlp.make_history(np.ones((4, 2)), np.ones((4, 3, count)), np.ones(4, int))
        return jax.jit(iidlp.fit).lower(KEY, model, learner, history).as_text().count("\n")

    assert length(30) < 1.1 * length(3)
