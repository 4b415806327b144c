import jax
import jax.numpy as jnp
import numpy as np
import pytest

from iidlp.base import blocks


@pytest.mark.parametrize(("count", "memory"), [(7, 1), (7, 3), (12, 5), (13, 6), (5, 100)])
def test_blocks_agree_with_the_whole(count, memory):
    items = np.random.default_rng(count).normal(size=(count, 3))
    np.testing.assert_allclose(
        blocks.map_blocks(jnp.sin, items, 1, memory), np.sin(items), atol=1e-6
    )
    total, slopes = jax.value_and_grad(lambda x: blocks.sum_blocks(jnp.sin, x, 1, memory).sum())(
        items
    )
    np.testing.assert_allclose(total, np.sin(items).sum(), atol=1e-5)
    np.testing.assert_allclose(slopes, np.cos(items), atol=1e-6)


def test_a_block_fits_its_budget_and_wastes_at_most_half():
    for count, item_bytes, memory in np.random.default_rng(0).integers(1, 500, (200, 3)):
        size = blocks.block_size(count, item_bytes, memory)
        most = max(1, min(count, memory // item_bytes))
        assert most / 2 <= size <= most


def test_an_accelerator_gets_larger_blocks(monkeypatch):
    on_cpu = blocks.block_size(2**20, 2**12, blocks.CPU_MEMORY)
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    assert blocks.block_size(2**20, 2**12, None) > 100 * on_cpu


@pytest.mark.parametrize("count", [1, 21, 104, 503])
def test_the_largest_is_found_wherever_it_stands(count):
    assert np.all(jax.jit(jax.vmap(blocks.largest))(np.eye(count)) == 1)
