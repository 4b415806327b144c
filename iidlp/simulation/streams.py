"""Worlds from recorded streams: named arrays of arrivals, candidates and every answer."""

from collections.abc import Mapping

import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from iidlp.base import compiling
from iidlp.base.status import StatusError, raise_for_status
from iidlp.models.behaviour import Behaviour
from iidlp.models.behaviours.choice import mean_variance
from iidlp.models.history import check_history, make_history
from iidlp.models.likelihood import row_log_probability
from iidlp.simulation.world import HeldOut, Recorded, World

_AXES = {
    "contexts": "TNF",
    "candidates": "TD*",
    "choices": "TND+",
    "test_contexts": "MF",
    "test_designs": "M*",
    "test_choices": "M+",
}
"""The letters of each array's axes. `*` stands for those of one design, `+` for one answer's
and `?` for one parameter's."""

_check_history = compiling.jit(check_history)


def stream_world(
    arrays: Mapping[str, NDArray[np.generic]],
    behaviour: Behaviour = mean_variance,
    *,
    periods: int | None = None,
) -> World:
    """Checks a stream and returns the world that replays its first `periods` periods.

    Args:
        arrays: `contexts` [T, N, F], `candidates` [T, D, ...], `choices` [T, N, D],
            `test_contexts` [M, F], `test_designs` [M, ...] and `test_choices` [M]. An optional
            `test_<parameter>` [M, ...] holds the true values of a hidden parameter.
        behaviour: The behaviour that will be fitted. Every answer must be one that it allows.
        periods: By default all of them.

    Returns:
        A `World` for `run_experiment`, whose people answer only the stream's candidates.

    >>> stream = {
    ...     "contexts": jnp.ones((1, 1, 1)), "candidates": [[5.0, 9.0]], "choices": [[[1, 0]]],
    ...     "test_contexts": [[0.0]], "test_designs": [7.0], "test_choices": [1],
    ... }
    >>> iidlp.stream_world(stream, iidlp.posted_price).candidates.tolist()
    [[5.0, 9.0]]
    """
    shapes = {name: one.shape for name, one in (*mean_variance.declared, *behaviour.declared)}
    optional = {f"test_{name}": "M?" for name in shapes}
    axes = _AXES | {name: letters for name, letters in optional.items() if name in arrays}
    sizes = _check_arrays(arrays, axes)
    periods = sizes["T"] if periods is None else periods
    if not 1 <= periods <= sizes["T"]:
        raise ValueError(f"cannot run {periods} periods: the stream has {sizes['T']}")
    data = {name: jnp.asarray(arrays[name]) for name in axes}
    contexts, candidates, choices = (
        data[n][:periods] for n in ("contexts", "candidates", "choices")
    )
    test = data["test_contexts"].astype(float), data["test_designs"], data["test_choices"]

    period, person, candidate = np.indices(choices.shape[:3]).reshape(3, -1)
    asked = jnp.zeros((len(period), 0)), candidates[period, candidate]
    for name, rows in {
        "choices": (*asked, choices[period, person, candidate]),
        "test_choices": test,
    }.items():
        try:
            raise_for_status(_check_history(behaviour, make_history(*rows)))
        except StatusError as error:
            raise ValueError(f"{name} holds an answer that its design does not allow") from error

    hidden = {n.removeprefix("test_"): data[n].astype(float) for n in optional if n in data}
    for name, values in hidden.items():
        if values.shape != (needed := (sizes["M"], *shapes[name])):
            raise ValueError(f"test_{name} must have shape {needed}, not {values.shape}")
    true_nll = jnp.full((), jnp.nan, float)
    for truth in (mean_variance, behaviour):
        if set(truth.parameters) <= set(hidden):
            true_nll = -row_log_probability(truth, hidden, *test[1:]).mean()
    held_out = HeldOut(*test, hidden, {}, true_nll)
    return World(contexts.astype(float), candidates, Recorded(choices), held_out)


def _check_arrays(
    arrays: Mapping[str, NDArray[np.generic]], axes: dict[str, str]
) -> dict[str, int]:
    """The size of each lettered axis, if every array is present, finite and in agreement."""
    seen: dict[str, tuple[tuple[int, ...], str]] = {}
    for name, letters in axes.items():
        if name not in arrays:
            raise ValueError(f"the array {name!r} is missing")
        array, named = np.asarray(arrays[name]), letters.rstrip("*+?")
        shape = array.shape
        if len(shape) < len(named) or (named == letters and len(shape) > len(named)) or 0 in shape:
            raise ValueError(f"{name} must have the axes [{', '.join(named)}], not shape {shape}")
        if array.dtype.kind not in "biuf" or not np.isfinite(array).all():
            raise ValueError(f"{name} holds a value that is not a finite number")
        for axis, letter in enumerate(letters.rstrip("?")):
            size = shape[axis : axis + 1] if letter in named else shape[axis:]
            expected, source = seen.setdefault(letter, (size, name))
            if size != expected:
                raise ValueError(
                    f"{name} has shape {shape}, which does not fit {source}, "
                    f"of shape {np.shape(arrays[source])}"
                )
    return {letter: size[0] for letter, (size, _) in seen.items() if letter.isalpha()}
