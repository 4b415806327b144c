"""Reading recorded streams and starting weights."""

from pathlib import Path

import numpy as np

from iidlp.base.types import Weights
from iidlp.host.files import read_arrays
from iidlp.models.behaviour import Behaviour
from iidlp.models.choice import mean_variance
from iidlp.simulation.streams import stream_world
from iidlp.simulation.world import World


def load_stream(
    path: str | Path, behaviour: Behaviour = mean_variance, *, periods: int | None = None
) -> World:
    """The world recorded in an `.npz` file with the arrays of `stream_world`."""
    arrays = read_arrays(path)
    try:
        return stream_world(arrays, behaviour, periods=periods)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error


def load_weights(path: str | Path) -> Weights:
    """`MLP` weights from a file of `<layer>_kernel` [inputs, outputs] and `<layer>_bias`."""
    arrays = read_arrays(path)
    for name, array in arrays.items():
        if array.dtype.kind not in "iuf" or not np.isfinite(array).all():
            raise ValueError(f"{path}: {name} holds a value that is not a finite number")
    return {"params": {name: array.T for name, array in arrays.items()}}
