import concurrent.futures
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import iidlp
from iidlp.base import compiling
from tests.compilations import counting_compilations


def test_a_program_in_use_stays_while_the_others_are_dropped(monkeypatch):
    monkeypatch.setattr(compiling, "MOST_OPERATIONS", 3000)
    total = compiling.jit(lambda x: x.sum())
    with counting_compilations() as compiled:
        for size in range(2, 8):
            assert (total(np.ones(size)).item(), total(np.ones(1)).item()) == (size, 1)
        assert len(compiled) == 7
        total(np.ones(7))
        assert len(compiled) == 7
        total(np.ones(2))
        assert len(compiled) == 8


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="only Linux lists memory maps")
def test_dropped_programs_give_back_their_memory_maps(monkeypatch):
    monkeypatch.setattr(compiling, "MOST_OPERATIONS", 2000)

    def growth(function):
        counts = []
        for size in range(2, 18):
            function(np.ones(size)).block_until_ready()
            counts.append(Path("/proc/self/maps").read_bytes().count(b"\n"))
        return counts[-1] - counts[3]

    def work(x):
        return jnp.sort(jnp.sin(x).cumsum()) @ x

    assert growth(compiling.jit(work)) < growth(jax.jit(work)) / 4


def test_transformations_static_arguments_and_threads(monkeypatch):
    monkeypatch.setattr(compiling, "MOST_OPERATIONS", 2000)
    power = compiling.jit(lambda x, order: jnp.prod(x.repeat(order)), "order")
    slopes = jax.jit(jax.vmap(jax.grad(lambda x: power(x, order=3))))(jnp.array([1.0, 2.0]))
    assert slopes.tolist() == [3, 12]
    orders = [1, 2, 3, 4] * 4
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda n: power(np.float32(2), n), orders)) == [2**n for n in orders]


def test_a_search_compiles_once_and_follows_what_its_objective_reads():
    space, aim = iidlp.Space(-5.0, 5.0), {}

    def objective(design):
        return -((design - aim["at"]) ** 2)

    def best(objective, at):
        aim["at"] = at
        return np.asarray(iidlp.optimise_design(jax.random.key(1), objective, space).designs)[0]

    assert best(objective, jax.device_put(np.float32(1))) == pytest.approx(1, abs=0.05)
    with counting_compilations() as compiled:
        for at in jax.device_put([np.float32(-2), np.float32(3)]):
            assert best(objective, at) == pytest.approx(at.item(), abs=0.05)
            assert best(lambda design: objective(design), at) == pytest.approx(at.item(), abs=0.05)
    assert not compiled
    for number in (-4.0, 4.0):
        assert best(objective, number) == pytest.approx(number, abs=0.05)


def test_sums_that_some_versions_of_xla_miscompile_are_right():
    rows = np.random.default_rng(0).normal(size=(32_769, 3)).astype(np.float32)
    squares = compiling.jit(jax.vmap(lambda row: jnp.sum((jnp.eye(3) @ row) ** 2)))
    np.testing.assert_allclose(squares(rows), (rows**2).sum(1), rtol=1e-5)
    # JAX refuses compiler options inside another program, even for arguments that are known.
    assert jax.jit(lambda: squares(rows[:2]))().shape == (2,)
