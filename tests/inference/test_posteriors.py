"""Fits against a conjugate model, SciPy and NumPyro."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import optax
import pytest
from numpyro import infer
from scipy import optimize, special, stats

import iidlp
from tests.helpers import KEY, Linear, measurement, threshold

CONTEXTS = np.random.default_rng(0).normal(size=(130, 3)) @ np.array(
    [[1, 0.6, 0], [0, 0.8, 0.3], [0, 0, 1]]
)
DESIGNS = np.random.default_rng(1).uniform(0.2, 0.6, 130)
LEVELS = CONTEXTS @ np.array([1.0, -0.5, 0.3])
READINGS = LEVELS * DESIGNS + np.random.default_rng(2).normal(size=130)
CHOICES = (np.random.default_rng(3).random(130) < special.expit(LEVELS - DESIGNS)).astype(int)

PRIOR = iidlp.MeanField(jnp.array([[0.5], [0.0], [-0.5]]), jnp.array([[0.3], [1.0], [2.0]]))
PRIOR_MEAN, PRIOR_SCALE = np.ravel(PRIOR.mean), np.ravel(PRIOR.scale)
INPUTS = CONTEXTS * DESIGNS[:, None]
PRECISION = np.diag(PRIOR_SCALE**-2) + INPUTS.T @ INPUTS
MEAN = np.linalg.solve(PRECISION, PRIOR_MEAN / PRIOR_SCALE**2 + INPUTS.T @ READINGS)

LINEAR = iidlp.Model(measurement, Linear()), iidlp.make_history(CONTEXTS, DESIGNS, READINGS)
LOGISTIC = iidlp.Model(threshold, Linear()), iidlp.make_history(CONTEXTS, DESIGNS, CHOICES)
PATIENT = {"learning_rate": 0.003, "max_epochs": 1500, "patience": 1500, "draws": 64}


def posterior(inference, model, history):
    return iidlp.fit(KEY, model, inference, history)[0].posterior


def test_laplace_is_exact_for_a_conjugate_model():
    fitted = posterior(iidlp.Laplace(iidlp.FixedPrior(PRIOR), tolerance=1e-6), *LINEAR)
    np.testing.assert_allclose(fitted.mean.ravel(), MEAN, atol=2e-3)
    np.testing.assert_allclose(fitted.factor @ fitted.factor.T, np.linalg.inv(PRECISION), atol=1e-5)
    expected = stats.multivariate_normal(MEAN, np.linalg.inv(PRECISION))
    assert fitted.log_prob(PRIOR.mean) == pytest.approx(expected.logpdf(PRIOR_MEAN), abs=0.05)
    drawn = iidlp.draw_hidden(KEY, LINEAR[0], fitted, np.eye(3), 20_000)["level"]
    np.testing.assert_allclose(np.cov(drawn.T), expected.cov, atol=2e-3)

    diagonal = posterior(iidlp.Laplace(iidlp.FixedPrior(PRIOR), diagonal=True), *LINEAR)
    np.testing.assert_allclose(diagonal.scale.ravel(), np.diag(PRECISION) ** -0.5, rtol=1e-4)


def test_mean_field_has_the_conjugate_mean_and_precisions():
    fitted = posterior(iidlp.Variational(prior=iidlp.FixedPrior(PRIOR), **PATIENT), *LINEAR)
    np.testing.assert_allclose(fitted.mean.ravel(), MEAN, atol=0.03)
    np.testing.assert_allclose(fitted.scale.ravel(), np.diag(PRECISION) ** -0.5, rtol=0.1)


def test_the_evidence_bound_is_the_evidence_at_the_true_posterior():
    exact = iidlp.Gaussian(MEAN[:, None], np.linalg.cholesky(np.linalg.inv(PRECISION)))
    covariance = np.eye(130) + INPUTS * PRIOR_SCALE**2 @ INPUTS.T
    evidence = stats.multivariate_normal(INPUTS @ PRIOR_MEAN, covariance).logpdf(READINGS)
    bound = iidlp.evidence_bound(KEY, LINEAR[0], exact, PRIOR, LINEAR[1])
    assert bound == pytest.approx(evidence, abs=2e-3)


def test_logistic_posteriors_agree_with_numpyro():
    def logistic():
        weights = numpyro.sample("w", dist.Normal(PRIOR_MEAN, PRIOR_SCALE).to_event(1))
        numpyro.sample("y", dist.BernoulliLogits(CONTEXTS @ weights - DESIGNS), obs=CHOICES)

    guide = infer.autoguide.AutoNormal(logistic)
    svi = infer.SVI(logistic, guide, numpyro.optim.Adam(0.003), infer.Trace_ELBO(32))
    theirs = svi.run(KEY, 3000, progress_bar=False).params
    ours = posterior(iidlp.Variational(prior=iidlp.FixedPrior(PRIOR), **PATIENT), *LOGISTIC)
    np.testing.assert_allclose(ours.mean.ravel(), theirs["w_auto_loc"], atol=0.04)
    np.testing.assert_allclose(ours.scale.ravel(), theirs["w_auto_scale"], rtol=0.1)

    guide = infer.autoguide.AutoLaplaceApproximation(logistic)
    svi = infer.SVI(logistic, guide, numpyro.optim.Adam(0.01), infer.Trace_ELBO())
    theirs = guide.get_posterior(svi.run(KEY, 2000, progress_bar=False).params)
    ours = posterior(iidlp.Laplace(iidlp.FixedPrior(PRIOR)), *LOGISTIC)
    np.testing.assert_allclose(ours.mean.ravel(), theirs.mean, atol=5e-3)
    np.testing.assert_allclose(ours.factor @ ours.factor.T, theirs.covariance_matrix, atol=5e-4)


def test_maximum_likelihood_agrees_with_scipy_and_centres_the_learnt_prior():
    def loss(weights):
        return -stats.bernoulli(special.expit(CONTEXTS @ weights - DESIGNS)).logpmf(CHOICES).sum()

    expected = optimize.minimize(loss, np.zeros(3)).x
    estimator = iidlp.MaximumLikelihood(0.01, batch_size=130, patience=50, validation_fraction=0.0)
    np.testing.assert_allclose(posterior(estimator, *LOGISTIC).weights.ravel(), expected, atol=0.02)
    learnt = iidlp.Variational(prior=iidlp.LearntPrior(estimator, 0.7), max_epochs=1)
    prior = iidlp.fit(KEY, LOGISTIC[0], learnt, LOGISTIC[1])[0].prior
    np.testing.assert_allclose(prior.mean.ravel(), expected, atol=0.02)
    np.testing.assert_allclose(prior.scale, 0.7)


def test_folds_hold_out_each_answer_once():
    """Weights that cannot move leave held-out losses whose mean is the loss of all answers."""
    frozen = iidlp.MaximumLikelihood(0.0, restarts=5, cross_validate=True, start=PRIOR.mean)
    scores = frozen.train_all(KEY, *LINEAR).score
    expected = -stats.norm(INPUTS @ PRIOR_MEAN).logpdf(READINGS).mean()
    assert scores.mean() == pytest.approx(expected, rel=1e-5)
    assert len(set(scores.tolist())) == 5


def test_predictions_average_over_the_posterior():
    samples = iidlp.Samples(np.random.default_rng(4).normal(size=(7, 3, 1)))
    expected = special.expit(samples.weights[..., 0] @ CONTEXTS.T - DESIGNS).mean(0)
    for memory in (1, None):
        chances = iidlp.predict(KEY, LOGISTIC[0], samples, CONTEXTS, DESIGNS, memory=memory)
        np.testing.assert_allclose(chances, np.stack([1 - expected, expected], 1), atol=1e-6)


def test_with_no_answers_q_is_the_prior():
    inference = iidlp.Variational(prior=iidlp.FixedPrior(PRIOR))
    fitted = posterior(inference, LINEAR[0], LINEAR[1].prefix(0))
    np.testing.assert_allclose(fitted.mean, PRIOR.mean)
    np.testing.assert_allclose(fitted.scale, PRIOR.scale, rtol=1e-5)


def test_an_impossible_answer_raises():
    model, history = LOGISTIC
    with pytest.raises(iidlp.StatusError, match="not one that its design allows"):
        iidlp.fit(
            KEY,
            model,
            iidlp.MaximumLikelihood(max_epochs=30),
            history.replace(answer=history.answer.at[3].set(2)),
        )


def test_public_draws_have_full_resolution():
    q = iidlp.MeanField.around(jnp.zeros((1, 1)), 1.0)
    draws = iidlp.draw_hidden(KEY, LINEAR[0], q, [[1.0]], 200_000)["level"]
    assert len(np.unique(draws)) > 2 * 2**16
    assert stats.kstest(draws.ravel(), "norm").pvalue > 0.01


@pytest.mark.parametrize(
    "settings",
    [
        {"learning_rate": optax.cosine_decay_schedule(0.1, 300)},
        {"optimiser": optax.lbfgs()},
        {"optimiser": optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(0.01, 0.9))},
    ],
    ids=["schedule", "line search", "chain"],
)
def test_any_optimiser_finds_the_least_squares_weights(settings):
    learner = iidlp.MaximumLikelihood(
        batch_size=130, patience=50, validation_fraction=0.0, **settings
    )
    expected = np.linalg.lstsq(INPUTS, READINGS)[0]
    np.testing.assert_allclose(posterior(learner, *LINEAR).weights.ravel(), expected, atol=0.02)


def test_an_optimiser_sees_the_structure_of_what_it_trains():
    scales_alone = optax.partition(
        {"fixed": optax.set_to_zero(), "free": optax.adam(0.01)}, ("fixed", "free")
    )
    learner = iidlp.Variational(prior=iidlp.FixedPrior(PRIOR), optimiser=scales_alone, **PATIENT)
    fitted = posterior(learner, *LINEAR)
    np.testing.assert_array_equal(fitted.mean, PRIOR.mean)
    np.testing.assert_allclose(fitted.scale.ravel(), np.diag(PRECISION) ** -0.5, rtol=0.2)


@pytest.mark.parametrize("learner", [iidlp.Bayes(draws=500), iidlp.Newton(), iidlp.Laplace()])
def test_a_prior_over_weights_is_the_same_under_every_learner(learner):
    model = iidlp.Model(measurement, Linear(), prior=PRIOR)
    fitted = posterior(learner, model, LINEAR[1])
    drawn = iidlp.draw_hidden(KEY, model, fitted, np.eye(3), 2000)["level"]
    sd = np.diag(np.linalg.inv(PRECISION)) ** 0.5
    np.testing.assert_allclose((drawn.mean(0) - MEAN) / sd, 0, atol=0.12)
    np.testing.assert_allclose(drawn.std(0), sd, rtol=0.1)
