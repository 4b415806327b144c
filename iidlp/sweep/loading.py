"""Reading recorded streams and starting weights."""

from pathlib import Path

import numpy as np

from iidlp.base.types import Weights
from iidlp.host.files import read_arrays
from iidlp.models.behaviour import Behaviour
from iidlp.models.behaviours.choice import mean_variance
from iidlp.simulation.streams import stream_world
from iidlp.simulation.world import World


def load_stream(
    path: str | Path, behaviour: Behaviour = mean_variance, *, periods: int | None = None
) -> World:
    """Reads a recorded stream: who arrived, what was on offer and what each would have chosen.

    A stream holds every respondent's answer to every candidate design, so any method that picks
    among the candidates can be replayed on it. Nothing in the file is unpickled.

    Args:
        path: An `.npz` file with `contexts` [T, N, F], `candidates` [T, D, ...], `choices`
            [T, N, D], `test_contexts` [M, F], `test_designs` [M, ...] and `test_choices` [M].
            T counts periods, N respondents in each, F covariates, D candidates and M test rows.
        behaviour: The likelihood that will be fitted. It must allow every answer in the file.
        periods: How many periods to keep from the start. By default, all of them.

    Returns:
        A world that answers from the record, for `run_experiment`.

    Raises:
        ValueError: If the file is damaged, or an array is missing or has the wrong shape.

    >>> import numpy as np, tempfile
    >>> design = [[5.0, 2.0], [0.0, 0.0]]  # a portfolio's mean and variance, or not investing
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     np.savez(
    ...         f"{folder}/pilot.npz", contexts=np.ones((4, 3, 2)), candidates=[[design]] * 4,
    ...         choices=np.zeros((4, 3, 1), int), test_contexts=[[0.0, 1.0]],
    ...         test_designs=[design], test_choices=[1],
    ...     )
    ...     world = iidlp.load_stream(f"{folder}/pilot.npz", periods=2)
    >>> world.contexts.shape
    (2, 3, 2)
    """
    arrays = read_arrays(path)
    try:
        return stream_world(arrays, behaviour, periods=periods)
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error


def load_weights(path: str | Path) -> Weights:
    """Reads the weights of an `MLP`, such as those that the paper's fits start from.

    Args:
        path: An `.npz` file with `LAYER_kernel` [inputs, outputs] and `LAYER_bias` [outputs] for
            each layer. The layers are `hidden1`, `hidden2` and so on, and one for each of the
            behaviour's parameters, under its name.

    Returns:
        The network's weights, with each kernel as [outputs, inputs]. They can be the `start` of
        `MaximumLikelihood` or of `published_recipe`.

    Raises:
        ValueError: If the file is damaged, or holds anything but finite numbers.

    >>> import numpy as np, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     np.savez(f"{folder}/start.npz", rate_kernel=np.ones((3, 1)), rate_bias=[0.5])
    ...     weights = iidlp.load_weights(f"{folder}/start.npz")
    >>> weights["params"]["rate_kernel"].shape
    (1, 3)
    """
    arrays = read_arrays(path)
    for name, array in arrays.items():
        if array.dtype.kind not in "iuf" or not np.isfinite(array).all():
            raise ValueError(f"{path}: {name} holds a value that is not a finite number")
    return {"params": {name: array.T for name, array in arrays.items()}}
