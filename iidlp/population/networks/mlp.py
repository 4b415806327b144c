"""The paper's network."""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from iidlp.base.hardware import on_cpu
from iidlp.base.types import Array, Hidden
from iidlp.models.constraints import Shape

_TILE = 16  # columns of a CPU's matrix product. One of 64 columns is faster than one of 50.


class MLP(nn.Module):
    """The paper's network: ReLU layers, then one linear head per hidden parameter.

    Layers are named `hidden1`, `hidden2` and so on, and heads after their parameters. Kernels are
    [outputs, inputs]. Weights start uniform within 1/√inputs of zero, as in PyTorch.

    Attributes:
        outputs: The names of the hidden parameters.
        widths: The units of each hidden layer.
        shapes: The shape of each head's output. `Model` sets them.

    >>> model = iidlp.Model(network=iidlp.MLP(iidlp.mean_variance.parameters, widths=(8,)))
    >>> model.init(jax.random.key(0), jnp.zeros((1, 3)))["params"]["hidden1_kernel"].shape
    (8, 3)
    """

    outputs: tuple[str, ...]
    widths: tuple[int, ...] = (16, 16)
    shapes: tuple[Shape, ...] = ()

    @nn.compact
    def __call__(self, contexts: Array) -> Hidden:
        """Maps contexts [N, F] to one output [N, ...] per head."""
        sizes = contexts.shape[1], *self.widths
        shapes = {f"hidden{n}": (sizes[n], sizes[n - 1]) for n in range(1, len(sizes))}
        heads = dict(zip(self.outputs, self.shapes or [()] * len(self.outputs), strict=True))
        layers = self._layers(shapes | {n: (math.prod(one), sizes[-1]) for n, one in heads.items()})
        # With people on the last axis, the first layer is one matrix product for all weight draws
        # and no later layer needs a transpose.
        people = len(contexts)
        spare = -people % _TILE if on_cpu() and people > 2 * _TILE else 0
        units = jnp.pad(contexts, [(0, spare), (0, 0)]).T
        for kernel, bias in layers[: len(self.widths)]:
            units = _relu(_affine(kernel, bias, units))

        def head(shape: Shape, kernel: Array, bias: Array) -> Array:
            if not shape:
                return (kernel[0] @ units + bias[0])[:people]
            return _affine(kernel, bias, units).T[:people].reshape(people, *shape)

        last = dict(zip(heads, layers[len(self.widths) :], strict=True))
        return {name: head(shape, *last[name]) for name, shape in heads.items()}

    def _layers(self, shapes: dict[str, tuple[int, int]]) -> list[tuple[Array, Array]]:
        """Each kernel and bias. One draw starts them all, since a draw is slow to compile."""
        ends = np.cumsum([outputs * (inputs + 1) for outputs, inputs in shapes.values()])
        drawn: Array | np.ndarray = np.zeros(ends[-1], np.float32)
        if self.is_initializing():
            drawn = jax.random.uniform(self.make_rng("params"), drawn.shape, minval=-1.0)

        def layer(name: str, end: int) -> tuple[Array, Array]:
            outputs, inputs = shapes[name]
            own = drawn[end - outputs * (inputs + 1) : end].reshape(outputs, inputs + 1)
            own = own / max(inputs, 1) ** 0.5
            kernel = self.param(f"{name}_kernel", lambda _: own[:, 1:])
            return kernel, self.param(f"{name}_bias", lambda _: own[:, 0])

        return list(map(layer, shapes, ends, strict=True))


@jax.custom_jvp
def _relu(inputs: Array) -> Array:
    """ReLU whose derivative reads its output, so that its input need not be kept."""
    return jnp.maximum(inputs, 0)


_relu.defjvps(lambda change, output, _: jnp.where(output > 0, change, 0))


@jax.custom_jvp
def _affine(kernel: Array, bias: Array, units: Array) -> Array:
    """One layer. Its gradient transposes the small kernel and not the large units."""
    return kernel @ units + bias[:, None]


_affine.defjvps(
    lambda change, _, kernel, bias, units: change @ units,
    # Its transpose is a product with ones, which is faster than a sum over people.
    lambda change, output, *_: change[:, None] @ jnp.ones_like(output[:1]),
    lambda change, _, kernel, bias, units: jnp.einsum(
        "io,in->on", jax.lax.optimization_barrier(kernel.T), change
    ),
)
