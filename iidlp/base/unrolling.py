"""Rewrites a function of small arrays as one of their entries, so that it vectorises under `vmap`.

A user writes `jnp.sum((place - sources) ** 2, 1)` for one draw. Mapped over many draws, that has
short last axes, and XLA's CPU compiler runs it one draw at a time. Entry by entry it is one loop
over the draws, which runs on vector units and is several times as fast.
"""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from iidlp.base.hardware import on_cpu
from iidlp.base.types import Array, Tree

type _Entries = np.ndarray[Any, np.dtype[np.object_]]
_MOST_ENTRIES = 32  # An operation on a larger array is left as it is.
_ELEMENTWISE = """
    abs add and atan2 clamp convert_element_type cos div eq erf erfc exp exp2 expm1 ge gt
    integer_pow is_finite le lgamma log log1p logistic lt max min mul ne neg not or pow rsqrt
    select_n sign sin sqrt square stop_gradient sub tanh
""".split()  # noqa: SIM905
_COMBINERS: dict[str, Callable[[Array, Array], Array]] = {
    "reduce_sum": operator.add,
    "reduce_prod": operator.mul,
    "reduce_max": jnp.maximum,
    "reduce_min": jnp.minimum,
}


def unrolled(function: Callable[..., Tree]) -> Callable[..., Tree]:
    """The same function of pytrees of arrays, up to rounding."""
    if not on_cpu():
        return function

    def rewritten(*arguments: Tree) -> Tree:
        closed, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
        results = _evaluate(closed, list(map(_Value, jax.tree.leaves(arguments))))
        return jax.tree.unflatten(jax.tree.structure(shapes), [one.whole for one in results])

    return rewritten


class _Value:
    """An array, whole or as its entries. Each form is made from the other when first needed."""

    def __init__(self, whole: Array | None = None, entries: _Entries | None = None) -> None:
        vars(self).update({"entries": entries} if whole is None else {"whole": whole})

    @functools.cached_property
    def whole(self) -> Array:
        entries: Any = self.entries
        return jnp.stack(list(entries.flat)).reshape(entries.shape) if entries.ndim else entries[()]

    @functools.cached_property
    def entries(self) -> _Entries:
        whole = self.whole
        return _tabulate(jnp.shape(whole), lambda index: whole[index] if index else whole)


def _evaluate(closed: core.ClosedJaxpr, arguments: Sequence[_Value]) -> list[_Value]:
    jaxpr, given = closed.jaxpr, [*map(_Value, closed.consts), *arguments]
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], given, strict=True))

    def read(atoms: Sequence[core.Var | core.Literal]) -> list[_Value]:
        return [_Value(a.val) if isinstance(a, core.Literal) else values[a] for a in atoms]

    for equation in jaxpr.eqns:
        values.update(zip(equation.outvars, _apply(equation, read(equation.invars)), strict=True))
    return read(jaxpr.outvars)


def _apply(equation: core.JaxprEqn, operands: list[_Value]) -> list[_Value]:
    primitive, name, settings = equation.primitive, equation.primitive.name, equation.params
    if name == "jit":
        return _evaluate(settings["jaxpr"], operands)
    bind = functools.partial(primitive.bind, **primitive.get_bind_params(settings))
    shapes = [atom.aval.shape for atom in (*equation.invars, *equation.outvars)]  # type: ignore[attr-defined]
    if any(shapes) and all(0 < math.prod(shape) <= _MOST_ENTRIES for shape in shapes):
        if name in _ELEMENTWISE:
            parts = [np.broadcast_to(one.entries, shapes[-1]) for one in operands]
            return [_Value(entries=_tabulate(shapes[-1], lambda i: bind(*(p[i] for p in parts))))]
        if (results := _rearranged(name, settings, shapes[-1], operands)) is not None:
            return [_Value(entries=entries) for entries in results]
    wholes = bind(*(one.whole for one in operands))
    return list(map(_Value, wholes if primitive.multiple_results else [wholes]))


def _rearranged(
    name: str, settings: dict[str, Any], shape: tuple[int, ...], operands: list[_Value]
) -> Sequence[_Entries] | None:
    """The results of an operation that moves or combines entries, or None for any other."""
    match name:
        case "squeeze" | "reshape" if name == "squeeze" or settings["dimensions"] is None:
            return [operands[0].entries.reshape(shape)]
        case "broadcast_in_dim":
            new = [
                axis for axis in range(len(shape)) if axis not in settings["broadcast_dimensions"]
            ]
            return [np.broadcast_to(np.expand_dims(operands[0].entries, new), shape)]
        case "slice":
            strides = settings["strides"] or [1] * len(shape)
            index = map(
                slice, settings["start_indices"], settings["limit_indices"], strides, strict=True
            )
            return [operands[0].entries[tuple(index)]]
        case "transpose":
            return [operands[0].entries.transpose(settings["permutation"])]
        case "concatenate":
            return [np.concatenate([one.entries for one in operands], settings["dimension"])]
        case "stack":
            return [np.stack([one.entries for one in operands], settings["axis"])]
        case "split":
            return np.split(
                operands[0].entries, np.cumsum(settings["sizes"])[:-1], settings["axis"]
            )
        case "unstack":
            moved = np.moveaxis(operands[0].entries, settings["axis"], 0)
            return [moved[place, ...] for place in range(len(moved))]
        case "dot_general" if not settings["dimension_numbers"][1][0]:
            summed = settings["dimension_numbers"][0]
            left, right = (
                _last(one.entries, axes) for one, axes in zip(operands, summed, strict=True)
            )

            def product(index: tuple[int, ...]) -> Array:
                pair = left[index[: left.ndim - 1]], right[index[left.ndim - 1 :]]
                return functools.reduce(operator.add, map(jnp.multiply, *pair, strict=True))

            return [_tabulate(shape, product)]
        case _ if name in _COMBINERS:
            terms = _last(operands[0].entries, settings["axes"])
            return [_tabulate(shape, lambda i: functools.reduce(_COMBINERS[name], terms[i]))]
    return None


def _last(entries: _Entries, axes: Sequence[int]) -> _Entries:
    """With `axes` joined into a last one."""
    moved = np.moveaxis(entries, axes, range(entries.ndim - len(axes), entries.ndim))
    return moved.reshape(*moved.shape[: entries.ndim - len(axes)], -1)


def _tabulate(shape: tuple[int, ...], entry: Callable[[tuple[int, ...]], Array]) -> _Entries:
    entries = map(entry, np.ndindex(shape))
    return np.fromiter(entries, object, math.prod(shape)).reshape(shape)
