import jax
import jax.numpy as jnp
import numpy as np
import pytest

from iidlp.base.unrolling import unrolled

FUNCTIONS = {
    "distances": lambda a, v: jnp.sum(1 / (1 + jnp.sum((a - v) ** 2, 1))),
    "products": lambda a, v: jnp.einsum("ij,kj->ki", a, a * v) @ a[:, 0] + a.prod(1),
    "rearranged": lambda a, v: jnp.concatenate([a.T[::2], v[None, 1:]]).reshape(2, 3).max(0),
    "stacked": lambda a, v: jnp.stack([*jnp.unstack(a, axis=1), jnp.split(v, [2])[0]], 1).min(
        (0, 1)
    ),
    "selected": lambda a, v: jnp.where(a > 0, jax.nn.softmax(a), jnp.clip(v, -0.5, 0.5))[::-1],
    "left whole": lambda a, v: jnp.sort(v)[jnp.argmax(a[0])] + jnp.outer(jnp.tile(v, 4), v).sum(),
    "in a loop": lambda a, v: jax.lax.scan(lambda t, row: (t * row, t.sum()), v, a)[1],
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_values_and_gradients_are_unchanged(name):
    random = np.random.default_rng(0)
    given = random.normal(size=(5, 2, 3)), random.normal(size=(5, 3))

    def results(function):
        slopes = jax.grad(lambda *both: jnp.sin(function(*both)).sum(), (0, 1))
        return jax.tree.leaves(jax.jit(jax.vmap(lambda *x: (function(*x), slopes(*x))))(*given))

    for ours, theirs in zip(
        results(unrolled(FUNCTIONS[name])), results(FUNCTIONS[name]), strict=True
    ):
        np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-4)


def test_no_reduction_is_left():
    program = jax.make_jaxpr(unrolled(FUNCTIONS["distances"]))(jnp.ones((2, 3)), jnp.ones(3))
    assert "reduce" not in str(program)
