"""Fits against a conjugate model, SciPy and NumPyro."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro import infer
from scipy import optimize, special, stats

import iidlp
from tests.helpers import KEY, Linear, measurement, threshold

RNG = np.random.default_rng(0)
CONTEXTS = RNG.normal(size=(130, 3)) @ np.array([[1, 0.6, 0], [0, 0.8, 0.3], [0, 0, 1]])
DESIGNS = RNG.uniform(0.2, 0.6, 130)
LEVELS = CONTEXTS @ np.array([1.0, -0.5, 0.3])
READINGS = LEVELS * DESIGNS + RNG.normal(size=130)
CHOICES = (RNG.random(130) < special.expit(LEVELS - DESIGNS)).astype(int)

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
    samples = iidlp.Samples(RNG.normal(size=(7, 3, 1)))
    expected = special.expit(samples.weights[..., 0] @ CONTEXTS.T - DESIGNS).mean(0)
    for memory in (1, None):
        chances = iidlp.predict(KEY, LOGISTIC[0], samples, CONTEXTS, DESIGNS, memory=memory)
        np.testing.assert_allclose(chances, np.stack([1 - expected, expected], 1), atol=1e-6)


INFERENCES = [
    iidlp.MaximumLikelihood(restarts=2, max_epochs=30),
    iidlp.Variational(max_epochs=30),
    iidlp.Variational(max_epochs=30, warm_start=True),
    iidlp.Laplace(iidlp.RandomPrior()),
]


@pytest.mark.parametrize("inference", INFERENCES, ids=lambda one: type(one).__name__)
def test_the_contract_of_every_inference_method(inference):
    model, history = LOGISTIC
    fitted = jax.jit(lambda key, history: iidlp.fit(key, model, inference, history))

    def levels(history, key=KEY):
        fit, info = fitted(key, history)
        assert info.status == 0
        return iidlp.draw_hidden(KEY, model, fit.posterior, np.eye(3), 2000)["level"].mean(0)

    for size in (0, 1, 2):
        assert np.isfinite(levels(history.prefix(size))).all()
    hidden_rows = history.context.at[60:].set(jnp.nan)
    masked = history.prefix(60).replace(context=hidden_rows)
    np.testing.assert_array_equal(levels(masked), levels(history.prefix(60)))
    assert levels(history)[0] > levels(history.prefix(0))[0]
    assert fitted(KEY, history.replace(context=hidden_rows))[1].status
    assert fitted._cache_size() == 1

    keys = jax.random.split(KEY, 2)
    together = jax.vmap(fitted, (0, None))(keys, history)[1].loss
    np.testing.assert_allclose(together, [fitted(key, history)[1].loss for key in keys], rtol=1e-4)


def test_with_no_answers_q_is_the_prior():
    inference = iidlp.Variational(prior=iidlp.FixedPrior(PRIOR))
    fitted = posterior(inference, LINEAR[0], LINEAR[1].prefix(0))
    np.testing.assert_allclose(fitted.mean, PRIOR.mean)
    np.testing.assert_allclose(fitted.scale, PRIOR.scale, rtol=1e-5)


def test_an_impossible_answer_raises():
    model, history = LOGISTIC
    with pytest.raises(iidlp.StatusError, match="not one that its design allows"):
        iidlp.fit(KEY, model, INFERENCES[0], history.replace(answer=history.answer.at[3].set(2)))
