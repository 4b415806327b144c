import chex
import jax
import numpy as np
import pytest

import iidlp
from tests.helpers import KEY, SMALL_MODEL, choice_probabilities, small_stream, small_world


@pytest.mark.parametrize(
    ("setting", "least_rationality", "spread", "noisy"),
    [
        ("A", 0.6, 0.68, 1),
        ("B", 0.6, 0.6, 0),
        ("C", 0.4, 0.47, 1),
        ("D", 0.6, 0.47, 1),
        ("E", 0.6, 0.48, 0),
    ],
)
def test_settings_resemble_the_authors_data(setting, least_rationality, spread, noisy):
    worlds = jax.vmap(lambda key: iidlp.simulate_setting(key, setting, periods=1, test_size=1000))(
        jax.random.split(KEY, 12)
    )
    test = worlds.test
    rationality, risk_aversion = test.hidden["rationality"], test.hidden["risk_aversion"]
    np.testing.assert_allclose(
        [rationality.min(), rationality.max()], [least_rationality, 0.8], atol=0.01
    )
    np.testing.assert_allclose([risk_aversion.min(), risk_aversion.max()], [-1.5, 1.5], atol=0.05)
    assert risk_aversion.std(1).mean() == pytest.approx(spread, abs=0.1)
    assert (abs(test.noise_free["risk_aversion"] - risk_aversion).max() > 1e-3) == noisy
    chances = choice_probabilities(rationality, risk_aversion, test.designs)
    taken = np.take_along_axis(chances, np.asarray(test.answers)[..., None], -1)
    np.testing.assert_allclose(test.true_nll, -np.log(taken).mean((1, 2)), rtol=1e-4)
    assert test.answers.mean() == pytest.approx(chances[..., 1].mean(), abs=0.01)
    assert not worlds.candidates[..., 1, :].any()


def test_more_periods_extend_a_world_and_drift_moves_it():
    short, long = small_world(), small_world(periods=5)
    for pick in (lambda w: w.contexts, lambda w: w.candidates, lambda w: w.respondents.hidden):
        chex.assert_trees_all_close(
            pick(short), jax.tree.map(lambda a: a[:3], pick(long)), atol=1e-5
        )
    chex.assert_trees_all_close(short.test, long.test, atol=1e-5)
    drifting = small_world(arrival_drift=0.5, candidate_drift=0.1)
    np.testing.assert_allclose(drifting.contexts[2], short.contexts[2] + 1, atol=1e-6)
    np.testing.assert_allclose(drifting.candidates[2], short.candidates[2] * np.exp(0.2), rtol=1e-5)


def test_methods_that_ask_the_same_get_the_same_answers():
    world = small_world(periods=30, candidates=2)
    one, other = (
        iidlp.run_experiment(jax.random.key(seed), SMALL_MODEL, iidlp.get_method(name), world)
        for seed, name in enumerate(["Random", "MaxVar"])
    )
    same = (one.candidates == other.candidates).ravel()
    assert 0 < same.mean() < 1
    np.testing.assert_array_equal(one.history.answer[same], other.history.answer[same])
    hidden = jax.tree.map(np.ravel, world.respondents.hidden)
    chances = choice_probabilities(
        hidden["rationality"], hidden["risk_aversion"], one.history.design
    )
    assert np.corrcoef(one.history.answer, chances[:, 1])[0, 1] > 0.5


def test_a_stream_replays_its_recorded_answers():
    stream = small_stream()
    world = iidlp.stream_world(stream, periods=2)
    run = iidlp.run_experiment(KEY, SMALL_MODEL, iidlp.get_method("Random"), world, questions=2)
    expected = stream["choices"][np.arange(2)[:, None], np.arange(6).repeat(2), run.candidates]
    np.testing.assert_array_equal(run.history.answer, expected.ravel())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda s: s.pop("choices"), "'choices' is missing"),
        (lambda s: s.update(choices=s["choices"][:, 1:]), r"choices has shape \(3, 5, 4\)"),
        (lambda s: s.update(test_contexts=s["test_contexts"][:, 1:]), "does not fit contexts"),
        (lambda s: s.update(test_designs=s["test_designs"][:, 1:]), "does not fit candidates"),
        (lambda s: s.update(contexts=s["contexts"][0]), r"axes \[T, N, F\]"),
        (lambda s: s["contexts"].fill(np.nan), "contexts holds a value that is not a finite"),
        (lambda s: s["choices"].fill(3), "choices holds an answer"),
        (lambda s: s["test_choices"].fill(-1), "test_choices holds an answer"),
    ],
)
def test_a_faulty_stream_is_named(change, message):
    change(stream := small_stream())
    with pytest.raises(ValueError, match=message):
        iidlp.stream_world(stream)


def test_the_true_nll_of_the_published_streams(published_data):
    for setting, expected in zip("ABCDE", [0.301, 0.226, 0.328, 0.310, 0.325], strict=True):
        world = iidlp.load_stream(published_data / f"{setting}.npz", periods=1)
        assert world.test.true_nll == pytest.approx(expected, abs=6e-4)
