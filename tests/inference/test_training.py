import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from iidlp.inference.weight_space import noise, training
from tests.helpers import KEY


def run(settings, loss, count=10, **options):
    return training.Trainer(settings, loss, jnp.int32(count), **options).train(
        training.Task(KEY, 0.0, jnp.arange(16))
    )


def test_training_keeps_the_best_epoch_and_stops_when_patience_ends():
    """Under a constant gradient Adam moves by its learning rate, so epoch n ends at n."""
    settings = training.Training(1.0, batch_size=10, patience=9)
    best = run(settings, lambda x, batch, key: -x, monitor=lambda x, *_: abs(x - 4))
    assert (best.parameters, best.epochs) == (pytest.approx(4, abs=1e-3), 13)
    assert run(settings.replace(max_epochs=7), lambda x, batch, key: -x).epochs == 7


def test_each_epoch_visits_every_row_once_in_new_batches():
    seen = []

    def loss(x, batch, key):
        jax.debug.callback(
            lambda rows, live: seen.append(np.asarray(rows)[live]), *batch[:2], ordered=True
        )
        return -x

    jax.block_until_ready(run(training.Training(batch_size=4, max_epochs=60), loss))
    jax.effects_barrier()
    epochs = np.concatenate(seen).reshape(60, 10)
    np.testing.assert_array_equal(np.sort(epochs), np.tile(np.arange(10), (60, 1)))
    assert len({frozenset(epoch[:4]) for epoch in epochs}) > 40


def test_noise_is_standard_normal_and_unshared_within_a_step():
    like = {"a": jnp.zeros((3, 2)), "b": jnp.zeros(4)}
    table = noise.noise_table(KEY, like, 300)
    first, second = (noise.read_noise(jax.random.key(n), table, like, 100, 200) for n in (1, 2))
    assert [leaf.shape for leaf in jax.tree.leaves(first[1])] == [(200, 3, 2), (200, 4)]
    first, second = (np.concatenate([*map(np.ravel, jax.tree.leaves(n))]) for n in (first, second))
    places = noise.read_noise(KEY, jnp.arange(len(table)), like, 100, 200)
    assert len(np.unique(np.concatenate([*map(np.ravel, jax.tree.leaves(places))]))) == 3000
    assert stats.kstest(first, "norm").pvalue > 0.01
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.06


def test_tasks_side_by_side_end_as_each_would_alone():
    settings = training.Training(1.0, batch_size=10, patience=2)
    trainer = training.Trainer(settings, lambda x, *_: -x, jnp.int32(10), lambda x, *_: abs(x))
    distances = np.array([9, 1, 30, 4, 4, 2, 17, 1, 6, 3, 25, 5])
    tasks = training.Task(jax.random.split(KEY, 12), -1.0 * distances, np.zeros((12, 16), int))
    trained = jax.jit(lambda tasks: trainer.train_all(tasks))(tasks)
    np.testing.assert_array_equal(trained.epochs, distances + 2)
    np.testing.assert_allclose(trained.parameters, 0, atol=1e-2)


def test_fast_normals_are_normal_and_their_streams_unrelated():
    draws = jax.vmap(lambda index: noise.normals(KEY, index, 401))(jnp.arange(500))
    assert stats.kstest(draws.ravel(), "norm").pvalue > 0.01
    for table in (draws, draws.T):
        correlations = np.corrcoef(table)[np.triu_indices(len(table), 1)] * table.shape[1] ** 0.5
        assert correlations.std() == pytest.approx(1, abs=0.02)
        assert abs(correlations).max() < 5.5


def test_neighbouring_normals_and_streams_fill_the_plane_evenly():
    draws = jax.vmap(lambda index: noise.normals(KEY, index, 2000))(jnp.arange(1000))
    cells = (stats.norm.cdf(draws) * 32).astype(int)
    neighbours = [(cells[::2], cells[1::2])]
    neighbours += [(cells[:, ::4], cells[:, lag::4]) for lag in (1, 2, 3)]
    for first, second in neighbours:
        assert 0.001 < stats.chisquare(np.bincount(np.ravel(32 * first + second))).pvalue < 0.999
