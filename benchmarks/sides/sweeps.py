"""iidlp's sweeps, through the launcher's own runner."""

import contextlib
import io
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.problem import Call
from iidlp.cli import configuration, main, runtime
from iidlp.sweep import results
from iidlp.sweep.plan import Plan
from iidlp.sweep.run import saved_runs, schedule, workers
from iidlp.sweep.run.devices import Placement


def sweep(config: str, seeds: int, batch: int = 0, **fields: object) -> Call:
    """Every run is evaluated after each period and saved. It gives the mean final NLL.

    Each worker first runs a batch of other seeds, to compile.
    """
    runtime.configure()
    placement = Placement(batch=batch)
    size = placement.batch_size(seeds)
    pool = workers.start(placement.workers, -(-seeds // size))
    overrides = {name: str(value) for name, value in fields.items()}

    def run(folder: Path, **more: int) -> object:
        plan = Plan(configuration.resolve(config, overrides, [])[0] | more, {})
        with contextlib.redirect_stderr(io.StringIO()):
            if failures := schedule.run_all(plan, schedule.cut(plan, placement), folder, pool):
                raise RuntimeError(failures[0])
        final = saved_runs.results(saved_runs.load_all(folder), []).groupby("seed")["nll"].last()
        return final.mean(), final.sem()

    with tempfile.TemporaryDirectory() as folder:
        run(Path(folder), seeds=size * placement.workers, first_seed=10**6)

    def call(_: int) -> object:
        with tempfile.TemporaryDirectory() as folder:
            return run(Path(folder), seeds=seeds)

    return call


def command(**fields: object) -> Call:
    """`iidlp run`, compilation and report included.

    It gives the seconds of all runs' design loops, the mean final NLL and its standard error.
    """

    def call(_: int) -> object:
        with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
            options = [f"--config.{name}={value}" for name, value in fields.items()]
            if main.main(["run", f"--workdir={folder}", *options]):
                raise RuntimeError("the sweep failed")
            last = results.last_period(results.read_results(Path(folder)))
        return np.array([last["seconds"].sum(), last["nll"].mean(), last["nll"].sem()])

    return call
