"""Runs a plan on several threads, saving each run as it finishes."""

import collections
import concurrent.futures
import threading
import time
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from tqdm import tqdm

from iidlp.base.status import raise_for_status
from iidlp.base.types import Tree
from iidlp.simulation import experiment
from iidlp.sweep import store
from iidlp.sweep.plan import Run


class _Programs:
    """Compiles each function once per signature, so that timings can leave compilation out."""

    def __init__(self) -> None:
        self._locks: dict[Any, threading.Lock] = {}
        self._compiled: dict[Any, Any] = {}

    def get(self, function: Any, *arguments: Tree, **static: Any) -> Any:
        leaves, structure = jax.tree.flatten(arguments)
        signature = function, structure, tuple(map(jax.typeof, leaves)), tuple(static.items())
        with self._locks.setdefault(signature, threading.Lock()):
            if signature not in self._compiled:
                self._compiled[signature] = function.lower(*arguments, **static).compile()
            return self._compiled[signature]


def run_all(runs: Sequence[Run], workdir: Path, *, jobs: int = 1) -> list[str]:
    """Makes the runs that `workdir` lacks, and returns one line for each kind of failure.

    A failed run does not stop the others. Its traceback goes to `errors.log`.
    """
    pending = [run for run in runs if not store.path_of(workdir, run.label).exists()]
    programs, failures = _Programs(), collections.defaultdict(list)
    progress = tqdm(total=len(runs), initial=len(runs) - len(pending), unit="run", smoothing=0)
    with progress, concurrent.futures.ThreadPoolExecutor(jobs) as pool:
        labels = {pool.submit(_run, run, workdir, programs): run.label for run in pending}
        try:
            for future in concurrent.futures.as_completed(labels):
                label = labels[future]
                name = f"{label.method} in {label.setting} with seed {label.seed}"
                name += "".join(f", {field}={value}" for field, value in label.point.items())
                if error := future.exception():
                    kind = "" if isinstance(error, ValueError) else f"{type(error).__name__}: "
                    failures[kind + str(error).partition("\n")[0]].append(name)
                    with (workdir / "errors.log").open("a", encoding="utf-8") as log:
                        print(name, *traceback.format_exception(error), sep="\n", file=log)
                progress.set_postfix_str(name, refresh=False)
                progress.update()
        finally:
            pool.shutdown(cancel_futures=True)
    return [
        f"{len(names)} of {len(runs)} runs failed, such as {names[0]}: {reason}"
        for reason, names in failures.items()
    ]


def _run(run: Run, workdir: Path, programs: _Programs) -> None:
    world_key, key = jax.random.split(jax.random.key(run.label.seed))
    world, static = run.world(world_key), {"questions": run.questions}
    arguments = key, run.model, run.method, world
    state = programs.get(experiment.start, *arguments, **static)(*arguments)
    seconds, picks, saturated = [], [], []
    for period in np.arange(world.periods, dtype=np.int32):
        advance = programs.get(experiment.advance, key, state, world, period, **static)
        began = time.perf_counter()
        state, (picked, diagnostics) = jax.block_until_ready(advance(key, state, world, period))
        seconds.append(time.perf_counter() - began)
        raise_for_status(state.status)
        picks.append(picked)
        saturated.append(int(bool(diagnostics.estimate and np.any(diagnostics.estimate.saturated))))

    scored = key, run.evaluator, state.history, world
    metrics = programs.get(experiment.learning_curve, *scored)(*scored)
    raise_for_status(metrics.status)
    columns = {"nll": metrics.nll, "excess_nll": metrics.excess_nll}
    columns |= {f"mse_{name}": values for name, values in metrics.mse.items()}
    columns |= {"seconds": np.cumsum(seconds), "saturated": saturated}
    history = vars(state.history) | {"candidate": np.concatenate(picks)}
    del history["size"]
    store.save(workdir, run.label, history, columns)
