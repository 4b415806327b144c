"""A trained policy as named arrays. docs/formats.md lists them."""

from pathlib import Path
from typing import Any

import jax
import msgspec
import numpy as np
from numpy.typing import NDArray

from iidlp.base import trees
from iidlp.base.version import VERSION
from iidlp.design.search.space import Space
from iidlp.design.trained.coordinates import Coordinates, Standard, has_constraints
from iidlp.design.trained.network import Sizes
from iidlp.design.trained.policy import Signature, TrainedPolicy
from iidlp.host import files

type _Arrays = dict[str, NDArray[Any]]

FORMAT = 1
_BOUNDS = "low", "high", "whole"


class _Version(msgspec.Struct):
    policy_format: int


class _Record(_Version):
    library: str
    sizes: Sizes
    signature: Signature
    constrained: bool


def save_policy(path: str | Path, policy: TrainedPolicy) -> None:
    """Writes a policy to an `.npz` file without pickles, whole or not at all.

    Args:
        path: The file, under exactly this name. One that exists is replaced.
        policy: From `train_policy` or `optimise_fixed_design`.

    >>> iidlp.save_policy("auto.npz", iidlp.get_method("auto"))
    Traceback (most recent call last):
    ValueError: only a TrainedPolicy can be saved, not a Method
    """
    if not isinstance(policy, TrainedPolicy):
        raise ValueError(f"only a TrainedPolicy can be saved, not a {type(policy).__name__}")
    coordinates = policy.coordinates
    standards = {
        "design": coordinates.standard,
        "answer": policy.answers,
        "context": policy.contexts,
    }
    arrays: dict[str, Any] = {f"layers::{name}": one for name, one in policy.layers.items()}
    arrays |= {f"design::{name}": vars(coordinates)[name] for name in _BOUNDS}
    for name, standard in standards.items():
        arrays |= {f"{name}::centre": standard.centre, f"{name}::scale": standard.scale}
    if constrained := coordinates.anchor is not None:
        arrays["design::anchor"] = coordinates.anchor
    record = {
        "policy_format": FORMAT,
        "library": VERSION,
        "sizes": policy.sizes._asdict(),
        "signature": policy.signature._asdict(),
        "constrained": constrained,
    }
    with files.replacing(Path(path)) as draft, draft.open("wb") as file:
        np.savez(file, record=msgspec.json.encode(record).decode(), **arrays)


def load_policy(path: str | Path, space: Space | None = None) -> TrainedPolicy:
    """Reads a policy that `save_policy` wrote. Nothing in the file is unpickled or run.

    `init` refuses the policy if a study's parameters, contexts, designs or answers have other names
    or shapes than those that it was trained for.

    Args:
        path: The file.
        space: The space that it was trained in. A file holds only the bounds, so this is needed if
            the space has a constraint or keeps the options of a menu apart.

    Returns:
        The policy.

    Raises:
        ValueError: If the file is damaged, holds something else, or does not fit `space`.

    >>> iidlp.load_policy("absent.npz")
    Traceback (most recent call last):
    ValueError: cannot read absent.npz: No such file or directory
    """
    arrays = files.read_arrays(path)
    record = _record(str(arrays.pop("record", "")), path)
    _require_intact(arrays, record, path)

    def read(name: str) -> jax.Array:
        return trees.as_float(arrays[name])

    def standard(name: str) -> Standard:
        return Standard(read(f"{name}::centre"), read(f"{name}::scale"))

    low, high, whole = (read(f"design::{name}") for name in _BOUNDS)
    coordinates = Coordinates(low, high, whole != 0, standard("design"))
    if record.constrained and space is None:
        raise ValueError(
            f"{path} was trained under constraints, which a file cannot hold: pass its space"
        )
    if space is not None:
        anchor = read("design::anchor") if record.constrained else None
        if not _fits(coordinates, anchor, space):
            raise ValueError(f"{path} was trained in a space with other bounds or constraints")
        if record.constrained:
            coordinates = coordinates.replace(space=space.replace(random=None), anchor=anchor)
    layers = {name: read(f"layers::{name}") for name in record.sizes.shapes}
    standards = standard("answer"), standard("context")
    return TrainedPolicy(layers, coordinates, *standards, record.sizes, record.signature)


def _record(text: str, path: str | Path) -> _Record:
    try:
        if (version := msgspec.json.decode(text, type=_Version).policy_format) > FORMAT:
            raise ValueError(f"{path} has format {version}, which needs a newer iidlp")
        fields = msgspec.json.decode(text)
        for name, kind in (("sizes", Sizes), ("signature", Signature)):
            fields[name] = [fields[name][field] for field in kind._fields]
        return msgspec.convert(fields, _Record)
    except (msgspec.MsgspecError, KeyError, TypeError) as error:
        raise ValueError(f"{path} is not a saved iidlp policy") from error


def _require_intact(arrays: _Arrays, record: _Record, path: str | Path) -> None:
    """Raises unless the arrays are those that the record describes."""
    sizes = record.sizes
    shapes = {f"layers::{name}": shape for name, shape in sizes.shapes.items()}
    rest = [*_BOUNDS, "anchor"] if record.constrained else _BOUNDS
    shapes |= {f"design::{name}": (sizes.numbers,) for name in rest}
    answer = sizes.inputs - sizes.numbers - sizes.features
    for name, size in (("design", sizes.numbers), ("answer", answer), ("context", sizes.features)):
        shapes |= {f"{name}::centre": (size,), f"{name}::scale": (size,)}
    for name, shape in shapes.items():
        array = arrays.get(name)
        if array is None or array.shape != shape or array.dtype.kind not in "bf":
            raise ValueError(f"{path} is damaged: {name} must be numbers of shape {list(shape)}")
        unbounded = name in ("design::low", "design::high")
        if np.any(np.isnan(array) if unbounded else ~np.isfinite(array)):
            raise ValueError(f"{path} is damaged: {name} holds a number that is not finite")


def _fits(coordinates: Coordinates, anchor: jax.Array | None, space: Space) -> bool:
    """Whether `space` has these bounds, and constraints that allow the anchor if there is one."""
    if space.size != len(coordinates.low) or has_constraints(space) != (anchor is not None):
        return False
    own = (vars(coordinates)[name] for name in _BOUNDS)
    if not all(map(np.allclose, space.bounds, own, strict=True)):
        return False
    return anchor is None or bool(space.violation(coordinates.design(anchor, space.lower)) <= 0)
