"""The numbered experiments on which every method meets a standard task."""

from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

import iidlp
from iidlp.base import compiling
from iidlp.base.types import Array, Key
from iidlp.host import files
from iidlp.simulation import experiment


class Rollout(NamedTuple):
    """One experiment."""

    world: iidlp.World
    history: iidlp.History
    status: Array
    lost: Array  # how many of its fits failed their diagnostics
    rival_key: Key  # for the contrasts that score it


@compiling.jit
def collect(number: int, task: iidlp.Task, method: iidlp.Method | iidlp.Policy) -> Rollout:
    """Its truth and noise depend on `number` alone, so methods are paired."""
    key, rival_key = jax.random.split(jax.random.key(number))
    world_key, method_key = jax.random.split(key)
    world = task.world(world_key)
    run = iidlp.run_experiment(method_key, task.model, method, world)
    lost = experiment.unmixed(run.diagnostics, None).sum()
    return Rollout(world, run.history, run.status, lost, rival_key)


def save(path: Path, arrays: dict[str, np.ndarray]) -> None:
    """Writes an `.npz` file whole or not at all."""
    with files.replacing(path) as draft, draft.open("wb") as file:
        np.savez(file, **arrays)
