"""Which kind of device the code that is being traced will run on."""

import contextlib
from collections.abc import Iterator

import jax


def on_cpu() -> bool:
    """Whether it is a CPU, by JAX's default or within `jax.default_device`."""
    chosen = jax.default_device.value or jax.default_backend()
    return (chosen if isinstance(chosen, str) else chosen.platform) == "cpu"


@contextlib.contextmanager
def preferring_cpu() -> Iterator[None]:
    """Computes on the CPU, unless `JAX_PLATFORMS` leaves that out. It also decorates a function.

    A GPU adds in an order that varies, so the same call there need not give the same result.
    """
    allowed = "cpu" in (jax.config.values["jax_platforms"] or "cpu")
    with jax.default_device("cpu") if allowed and not on_cpu() else contextlib.nullcontext():
        yield
