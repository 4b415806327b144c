import jax
import jax.numpy as jnp
import numpy as np
import pytest

import iidlp
from tests.helpers import KEY, SMALL_MODEL, Linear, choice_probabilities, small_recipe, small_world


def test_vmap_over_seeds_and_rates_matches_a_loop():
    evaluator = iidlp.LikelihoodEvaluator(SMALL_MODEL, small_recipe().mle)

    def run(seed, scale):
        inference = small_recipe().variational.replace(prior=iidlp.RandomPrior(scale))
        method = iidlp.Method(inference, iidlp.InformationGain(draws=32))
        return iidlp.run_experiment(
            jax.random.key(seed), SMALL_MODEL, method, small_world(seed), evaluator
        )

    seeds, scales = jnp.arange(3), jnp.array([0.1, 0.5, 1.0])
    together = jax.jit(jax.vmap(run))(seeds, scales)
    assert not together.status.any()
    for number in range(3):
        alone = run(seeds[number], scales[number])
        np.testing.assert_array_equal(together.candidates[number], alone.candidates)
        np.testing.assert_allclose(together.metrics.nll[number], alone.metrics.nll, rtol=1e-3)


def test_an_experiment_in_float64():
    with jax.enable_x64():
        method = iidlp.get_method("I-ID-LP", small_recipe())
        evaluator = iidlp.published_evaluator(SMALL_MODEL)
        run = iidlp.run_experiment(
            jax.random.PRNGKey(0), SMALL_MODEL, method, small_world(), evaluator
        )
        assert run.metrics.nll.dtype == run.diagnostics.scores.dtype == np.float64
        assert run.history.size == 24


def test_the_metrics_of_known_weights():
    model, world = iidlp.Model(network=Linear(2)), small_world()
    weights = np.random.default_rng(0).normal(size=(3, 2))
    evaluator = iidlp.LikelihoodEvaluator(model, iidlp.MaximumLikelihood(0.0, start=weights))
    metrics = iidlp.run_experiment(KEY, model, iidlp.get_method("Random"), world, evaluator).metrics
    test, raw = world.test, np.asarray(world.test.contexts) @ weights
    chances = choice_probabilities(np.exp(raw[:, 0]), raw[:, 1], test.designs)
    nll = -np.log(chances[np.arange(200), test.answers]).mean()
    np.testing.assert_allclose(metrics.nll, [nll] * 3, rtol=1e-5)
    np.testing.assert_allclose(metrics.excess_nll, nll - test.true_nll, rtol=1e-4)
    error = np.mean((raw[:, 1] - test.hidden["risk_aversion"]) ** 2)
    np.testing.assert_allclose(metrics.mse["risk_aversion"], error, rtol=1e-5)


def test_each_period_is_scored_on_the_answers_so_far():
    def evaluator(key, history, test):
        return iidlp.Metrics.of(history.mask.sum() * 1.0, {}, test, 0)

    method, counter = iidlp.get_method("Random"), jax.tree_util.Partial(evaluator)
    run = iidlp.run_experiment(KEY, SMALL_MODEL, method, small_world(), counter)
    assert run.metrics.nll.tolist() == [8, 16, 24]


def test_a_cell_of_table_1(published_data):
    start = iidlp.load_weights(published_data / "initial_weights.npz")
    world = iidlp.load_stream(published_data / "D.npz", periods=15)
    evaluator = iidlp.published_evaluator(iidlp.Model(), start)
    method = iidlp.get_method("ID-LP", iidlp.published_recipe(start))
    run = iidlp.run_experiment(KEY, evaluator.model, method, world, evaluator)
    assert run.metrics.nll[-1] == pytest.approx(0.376, abs=0.03)
