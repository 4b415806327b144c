"""Compilation that does not grow without bound.

`jax.jit` keeps thousands of programs. Each holds memory maps, roughly in proportion to its number
of operations, and Linux ends a process that has 65,530 of those. `jit` here keeps only the
programs that were used last, up to a total size for the whole process.
"""

import collections
import concurrent.futures
import contextlib
import dataclasses
import enum
import functools
import inspect
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import jax
import jax.extend.core
import numpy as np
from flax import struct

from iidlp.base.hardware import on_cpu
from iidlp.base.types import Tree

MOST_OPERATIONS = 100_000
"""The total size of the programs that are kept, in traced operations. Three cost about one map."""
_LEAST_OPERATIONS = 1000
"""What even the smallest program counts for, since compiling and holding it has a fixed cost."""


class Effort(enum.IntEnum):
    """How hard XLA optimises a program for a CPU, where users mostly wait for the compiler."""

    LEAST = 0  # Compiles in half the time and runs up to five times as long: for bookkeeping.
    USUAL = 1  # Within a tenth of the speed of `MOST`.
    MOST = 3  # XLA's default, under which each random draw of several axes can take seconds.

    @property
    def options(self) -> dict[str, str | bool | int]:
        """For the compiler of the current device."""
        return {"xla_backend_optimization_level": int(self)} if on_cpu() else {}


class _Program(NamedTuple):
    function: jax.stages.Wrapped  # jitted, and called with one structure and set of shapes
    operations: int


class _Programs:
    """Programs by signature. The one used longest ago is dropped first."""

    def __init__(self) -> None:
        self._kept: collections.OrderedDict[Hashable, _Program] = collections.OrderedDict()
        self._lock = threading.Lock()

    def find(self, signature: Hashable) -> _Program | None:
        with self._lock:
            if program := self._kept.get(signature):
                self._kept.move_to_end(signature)
            return program

    def keep(self, signature: Hashable, program: _Program) -> _Program:
        """Returns `program`, or the one that another thread has kept in the meantime."""
        with self._lock:
            program = self._kept.setdefault(signature, program)
            total = sum(kept.operations for kept in self._kept.values())
            while total > MOST_OPERATIONS and len(self._kept) > 1:
                _, oldest = self._kept.popitem(last=False)
                total -= oldest.operations
                # JAX's caches refer to the function weakly, but it is part of a reference cycle.
                oldest.function.clear_cache()  # type: ignore[attr-defined]
            return program


# A call inside another program compiles nothing, and must not displace the calls that do.
_CALLED, _TRANSFORMED = _Programs(), _Programs()


def jit[**P, R](
    function: Callable[P, R],
    static_argnames: str | Sequence[str] = (),
    *,
    effort: Effort = Effort.USUAL,
) -> Callable[P, R]:
    """`jax.jit`, with a bound on the compiled programs that the process keeps.

    A program that was dropped is compiled again when it is next needed. The result may be called
    from several threads, and under `jit`, `vmap` and `grad`.

    Args:
        function: A pure function of pytrees of arrays.
        static_argnames: Hashable arguments that are part of the program, as for `jax.jit`.
        effort: The compiler's. Inside another program, that program's holds.

    Returns:
        A function with the same arguments and results.

    >>> from iidlp.base import compiling
    >>> compiling.jit(lambda x, times: x.repeat(times), "times")(jnp.ones(1), 2).tolist()
    [1.0, 1.0]
    """
    names = (static_argnames,) if isinstance(static_argnames, str) else tuple(static_argnames)
    places = [i for i, name in enumerate(inspect.signature(function).parameters) if name in names]

    def fresh(inside: bool) -> jax.stages.Wrapped:
        # JAX files programs under the function's identity, so each signature gets its own.
        @functools.wraps(function)
        def own(*args: P.args, **kwargs: P.kwargs) -> R:
            with _full_precision():
                return function(*args, **kwargs)

        options = None if inside else effort.options
        return jax.jit(own, static_argnames=names, compiler_options=options)

    @functools.wraps(function)
    def bounded(*args: P.args, **kwargs: P.kwargs) -> R:
        traced = dict(kwargs) | {str(place): value for place, value in enumerate(args)}
        fixed = tuple(traced.pop(str(name), None) for name in (*places, *names))
        leaves, structure = jax.tree.flatten(traced)
        signature = function, effort, fixed, structure, tuple(map(np.shape, leaves))
        inside = transforming()  # JAX then refuses compiler options.
        programs = _TRANSFORMED if inside else _CALLED
        if (program := programs.find(signature)) is None:
            jitted = fresh(inside)
            size = _operations(jitted.trace(*args, **kwargs).jaxpr.jaxpr)
            program = programs.keep(signature, _Program(jitted, max(size, _LEAST_OPERATIONS)))
        return program.function(*args, **kwargs)

    return bounded


def light[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """`jit` for a function that does too little arithmetic to repay optimising it."""
    return jit(function, effort=Effort.LEAST)


def _full_precision() -> contextlib.AbstractContextManager[None]:
    """Unless the user has chosen, overrides an accelerator's default of 10-bit matrix products.

    Their rounding reorders designs that are nearly tied, and swamps a long sum of log-likelihoods.
    """
    if on_cpu() or jax.default_matmul_precision.value:
        return contextlib.nullcontext()
    return jax.default_matmul_precision("highest")


def threads(count: int) -> concurrent.futures.ThreadPoolExecutor:
    """A pool whose threads have the caller's precision and device, which JAX keeps by thread."""
    settings = jax.enable_x64.value, jax.default_device.value
    entered = threading.local()

    def inherit() -> None:
        entered.contexts = contextlib.ExitStack()
        entered.contexts.enter_context(jax.enable_x64(settings[0]))
        entered.contexts.enter_context(jax.default_device(settings[1]))

    return concurrent.futures.ThreadPoolExecutor(count, initializer=inherit)


def transforming() -> bool:
    """Whether the caller runs under `jit`, `vmap` or `grad`."""
    current = jax.extend.core.get_opaque_trace_state()
    with jax.core.eval_context():
        return current != jax.extend.core.get_opaque_trace_state()


def _operations(jaxpr: jax.extend.core.Jaxpr) -> int:
    return len(jaxpr.eqns) + sum(map(_operations, jax.extend.core.subjaxprs(jaxpr)))


def opened(
    function: Callable[..., Tree], *examples: Tree
) -> tuple[list[Tree], Callable[..., Tree]]:
    """The arrays that `function` closes over, and a version that takes them as a first argument."""
    closed, results = jax.make_jaxpr(function, return_shape=True)(*examples)
    jaxpr, structure = closed.jaxpr, jax.tree.structure(results)

    def run(constants: list[Tree], *arguments: Tree) -> Tree:
        flat = jax.core.eval_jaxpr(jaxpr, constants, *jax.tree.leaves(arguments))
        return jax.tree.unflatten(structure, flat)

    return list(closed.consts), run


@dataclasses.dataclass(frozen=True)
class _Code:
    """A traced function, equal to any other that lowers to the same text."""

    text: Hashable
    run: Callable[..., Tree] = dataclasses.field(compare=False)


class Snapshot(struct.PyTreeNode):
    """A function as it behaves now, as a pytree whose leaves are the arrays that it closes over.

    As an argument of a jitted function it compiles once for all functions that do the same
    operations, and again if a function has changed. Keying on the function's identity would
    compile for each new lambda, and would miss a change in a variable that the function reads.
    """

    constants: list[Tree]
    code: _Code = struct.field(pytree_node=False)

    @classmethod
    def of(cls, function: Callable[..., Tree], *examples: Tree) -> "Snapshot":
        """Traces `function` for arguments like `examples`. Take its derivatives beforehand."""
        constants, run = opened(function, *examples)
        text = jax.jit(run, keep_unused=True).lower(constants, *examples).as_text()
        # The text does not say which Python function a callback calls.
        return cls(constants, _Code(object() if "callback" in text else text, run))

    def __call__(self, *arguments: Tree) -> Tree:
        """The function's result."""
        return self.code.run(self.constants, *arguments)
