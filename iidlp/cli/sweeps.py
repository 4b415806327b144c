"""The commands that compare methods in simulation."""

from collections.abc import Sequence
from pathlib import Path

from iidlp.cli import configuration, runtime
from iidlp.cli.hosts import joined
from iidlp.sweep import work_folder
from iidlp.sweep.config import DEFAULTS, meanings
from iidlp.sweep.report.outputs import write_report
from iidlp.sweep.run.devices import Placement
from iidlp.sweep.run.sweep import gather, run_sweep


def field_flags() -> dict[str, str]:
    """The help of every `--config.FIELD`."""
    meaning = meanings()
    return {f"config.{k}": f"{meaning[k]} By default {value!r}." for k, value in DEFAULTS.items()}


def run(
    *,
    workdir: str | None = None,
    config: str = "default",
    sweep: Sequence[str] = [],
    trust: Sequence[str] = (),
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
        trust: Modules that a .json configuration may import, if it names your own module:name.
        jobs: Batches to work on at once. 0 is one per core of a CPU, as far as memory allows.
        batch: The most runs on each device at once. 0 is one on a CPU, and what fits on a GPU.
        coordinator: ADDRESS:PORT of host 0, to share the sweep among hosts.
        hosts: How many. 0 reads that and --host from Slurm.
        host: This one's number, from 0.
        **given: The configuration's fields.
    """
    overrides = {flag.removeprefix("config."): value for flag, value in given.items()}
    fields, axes = configuration.resolve(config, overrides, sweep, trust)
    folder = Path(workdir or configuration.default_folder(config, fields, axes)).expanduser()
    with joined(coordinator, hosts, host) as (host, hosts):
        failures = run_sweep(fields, axes, folder, Placement(jobs, batch, host, hosts))
    if hosts > 1 and host == 0:
        failures += gather(fields, axes, folder)
    if host == 0 and (folder / work_folder.RESULTS).exists():
        print(write_report(folder))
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
    print(write_report(Path(folder).expanduser(), baseline))
