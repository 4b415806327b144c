"""The Parameter contract: a shape and a constraint, and the table of a behaviour's parameters.

A behaviour takes its parameters by name, each with its own shape. Priors and learners see them as
P unconstrained numbers, the *outputs*, stacked on a leading axis in the order declared. Working on
the stack keeps compile time flat as coefficients are added.
"""

import dataclasses
import itertools
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping

import jax.numpy as jnp
import numpy as np

from iidlp.base.types import Array, Hidden
from iidlp.models.constraints import Constraint, Function, Shape


@dataclasses.dataclass(frozen=True, init=False)
class Parameter:
    """A hidden parameter's constraint and shape. A constraint alone declares a scalar.

    Args:
        constraint: A `Constraint`, or a monotonic function of each unconstrained number.
        shape: The shape of one person's value. Draws of it have the shape [S, N, *shape].

    >>> sources = iidlp.Parameter(iidlp.real, (2, 2))
    >>> sources.size, iidlp.Parameter(iidlp.simplex, 3).raw_shape
    (4, (2,))
    """

    constraint: Constraint
    shape: Shape

    def __init__(
        self, constraint: Callable[[Array], Array], shape: int | Iterable[int] = ()
    ) -> None:
        if not callable(constraint) or isinstance(constraint, type):
            raise ValueError(f"{constraint!r} is not a constraint, such as iidlp.real")
        lengths = np.atleast_1d(np.asarray(shape)).tolist()
        if not all(type(length) is int and length > 0 for length in lengths):
            raise ValueError(f"a shape is made of positive integers, unlike {shape!r}")
        mapping = constraint if isinstance(constraint, Constraint) else Function(constraint)
        object.__setattr__(self, "constraint", mapping)
        object.__setattr__(self, "shape", tuple(lengths))
        mapping.raw_shape(self.shape)  # which refuses a shape that it cannot have

    @property
    def raw_shape(self) -> Shape:
        """The shape of its unconstrained numbers."""
        return self.constraint.raw_shape(self.shape)

    @property
    def size(self) -> int:
        """How many unconstrained numbers it has."""
        return math.prod(self.raw_shape)


type Declaration = Parameter | Callable[[Array], Array]
"""A `Parameter`, or the constraint of a scalar one."""


@dataclasses.dataclass(frozen=True)
class Parameters:
    """A behaviour's hidden parameters in order, and their places among the P outputs."""

    items: tuple[tuple[str, Parameter], ...]

    @classmethod
    def of(cls, declared: Mapping[str, Declaration]) -> "Parameters":
        """From each name's declaration."""
        return cls(
            tuple(
                (name, one if isinstance(one, Parameter) else Parameter(one))
                for name, one in declared.items()
            )
        )

    def __iter__(self) -> Iterator[tuple[str, Parameter]]:
        return iter(self.items)

    def __getitem__(self, name: str) -> Parameter:
        if name not in self.names:
            raise ValueError(f"unknown parameter {name!r}: choose from {', '.join(self.names)}")
        return dict(self.items)[name]

    @property
    def names(self) -> tuple[str, ...]:
        """In the order declared."""
        return tuple(name for name, _ in self)

    @property
    def size(self) -> int:
        """P."""
        return sum(one.size for _, one in self)

    def only(self, names: Iterable[str]) -> "Parameters":
        """Some of the parameters, in the order of `names`."""
        return Parameters(tuple((name, self[name]) for name in names))

    def with_constraints(self, constraints: Mapping[str, Constraint]) -> "Parameters":
        """The same parameters, some with other constraints."""
        changed = {name: Parameter(one, self[name].shape) for name, one in constraints.items()}
        return Parameters.of(dict(self) | changed)

    def rows(self, names: Iterable[str]) -> np.ndarray:
        """The places of these parameters' outputs, in the order of `names`."""
        owners = self.per_output(lambda name, _: name)
        return np.array([row for name in names for row in np.flatnonzero(owners == name)], int)

    def per_output(self, fact: Callable[[str, Constraint], object]) -> np.ndarray:
        """A fact about each parameter's name and constraint, repeated for its outputs [P]."""
        facts = [fact(name, one.constraint) for name, one in self]
        return np.array(facts).repeat([one.size for _, one in self]) if facts else np.zeros(0)

    def stack(self, raw: Hidden, batch: Shape = ()) -> Array:
        """Outputs [P, *batch], from each parameter's, which broadcast to [*batch, *raw_shape]."""
        parts = [
            jnp.broadcast_to(raw[name], batch + one.raw_shape).reshape(*batch, one.size)
            for name, one in self
        ]
        return jnp.concatenate([jnp.moveaxis(part, -1, 0) for part in parts])

    def unstack(self, outputs: Array) -> Hidden:
        """Each parameter's outputs [..., *raw_shape], from the stack [P, ...]."""
        parts = _split(outputs, [one.size for _, one in self])
        return {name: _shaped(part, one) for (name, one), part in zip(self, parts, strict=True)}

    def constrain(
        self, outputs: Array, units: Array | None = None, measured: Collection[str] = ()
    ) -> Hidden:
        """The parameters [..., *shape] that `outputs` [P, ...] stand for.

        Those named in `measured` are in the `units` [P] of their outputs.
        """

        def alike(item: tuple[str, Parameter]) -> object:
            name, one = item
            return name if one.shape else (one.constraint, name in measured)

        # Neighbouring scalars with the same constraint are mapped in one operation.
        runs = [Parameters(tuple(run)) for _, run in itertools.groupby(self, alike)]
        hidden: Hidden = {}
        for run, raw in zip(runs, _split(outputs, [run.size for run in runs]), strict=True):
            (name, one), rows = run.items[0], self.rows(run.names)
            raw = _shaped(raw, one) if one.shape else raw
            if units is None or name not in measured:
                values = one.constraint(raw)
            else:
                shape = one.shape or (-1, *[1] * (outputs.ndim - 1))
                values = one.constraint.in_units(raw, units[rows[0] : rows[-1] + 1].reshape(shape))
            hidden |= zip(run.names, [values] if one.shape else jnp.unstack(values), strict=True)
        return hidden


def entry_names(name: str, shape: Shape) -> list[str]:
    """What tables call each number of a parameter: `name`, or `name[0, 1]` and so on."""
    return [f"{name}{list(index)}" if index else name for index in np.ndindex(shape)]


def _split(outputs: Array, sizes: list[int]) -> list[Array]:
    return jnp.split(outputs, np.cumsum(sizes)[:-1])


def _shaped(rows: Array, parameter: Parameter) -> Array:
    return jnp.moveaxis(rows, 0, -1).reshape(rows.shape[1:] + parameter.raw_shape)
