"""The commands that compare methods in simulation."""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path

from iidlp.cli import configuration, runtime
from iidlp.cli.hosts import joined
from iidlp.sweep import results, workflow
from iidlp.sweep.devices import Placement
from iidlp.sweep.fields import GRID


def field_flags() -> dict[str, str]:
    """The help of every `--config.FIELD`."""
    defaults, _ = configuration.resolve("default", {}, [])
    return {f"config.{field}": f"By default {value!r}." for field, value in defaults.items()}


def run(
    *,
    workdir: str | None = None,
    config: str = "default",
    sweep: Sequence[str] = [],
    jobs: int = 0,
    batch: int = 0,
    coordinator: str | None = None,
    hosts: int = 0,
    host: int = 0,
    **given: str,
) -> int:
    """Compares design methods, and leaves results, a table and figures in a work folder.

    Args:
        workdir: The work folder. By default one under runs/.
        config: default, published, or a .py or .json file.
        sweep: FIELD=a,b adds an axis to the grid.
        jobs: Batches to work on at once. 0 is one per core of a CPU.
        batch: The most runs on each device at once. 0 is one on a CPU, and what fits on a GPU.
        coordinator: ADDRESS:PORT of host 0, to share the sweep among hosts.
        hosts: How many. 0 reads that and --host from Slurm.
        host: This one's number, from 0.
        **given: The configuration's fields.
    """
    overrides = {flag.removeprefix("config."): value for flag, value in given.items()}
    fields, sweeps = configuration.resolve(config, overrides, sweep)
    identity = json.dumps([list(sweeps), {k: v for k, v in fields.items() if k not in GRID}])
    name = f"{Path(config).stem}-{hashlib.sha256(identity.encode()).hexdigest()[:8]}"
    folder = Path(workdir or Path("runs", name)).expanduser()
    with joined(coordinator, hosts, host) as (host, hosts):
        failures = workflow.run_sweep(fields, sweeps, folder, Placement(jobs, batch, host, hosts))
    if hosts > 1 and host == 0:
        failures += workflow.gather(fields, sweeps, folder)
    if host == 0 and (folder / results.FILE).exists():
        print(workflow.report(folder))
        print(f"Results and figures are in {folder}")
    for failure in failures:
        runtime.complain(failure)
    return int(bool(failures))


def report(folder: str, *, baseline: str = "") -> None:
    """Redraws a work folder's table and figures from its results.csv.

    Args:
        folder: The work folder.
        baseline: The method to take differences from.
    """
    print(workflow.report(Path(folder), baseline))
