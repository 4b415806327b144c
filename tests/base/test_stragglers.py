import jax
import jax.numpy as jnp
import numpy as np
import pytest

from iidlp.base import stragglers


@pytest.mark.parametrize(("size", "slow"), [(5, 0.5), (300, 0.1), (300, 0.9), (256, 0.0)])
def test_each_member_takes_its_own_steps_and_few_wait(size, slow, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    random = np.random.default_rng(size)
    needed = np.where(random.random(size) < slow, random.integers(0, 5, size), 1)
    rates, shift, stepped = random.uniform(1, 2, size), jnp.float32(0.5), []

    def member(needed, rate):
        def step(now):
            jax.debug.callback(stepped.append, now[0])
            return now[0] + 1, now[1] * rate + shift

        return stragglers.while_loop(lambda now: now[0] < needed, step, (0, jnp.ones(2)))

    steps, values = jax.jit(jax.vmap(member))(needed, rates)
    np.testing.assert_array_equal(steps, needed)
    expected = rates**needed + 0.5 * (rates**needed - 1) / (rates - 1)
    np.testing.assert_allclose(values, np.c_[expected, expected], rtol=1e-5)
    jax.effects_barrier()
    if slow == 0.1:  # A plain loop would make every member take four steps.
        assert len(stepped) == size + 3 * (size // 8)
