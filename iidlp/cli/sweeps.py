"""The commands that compare methods. Each imports what it needs, so that --help is quick."""

from collections.abc import Sequence
from pathlib import Path

from iidlp.cli import runtime
from iidlp.sweep.config import DEFAULTS, is_argument, meanings


def field_flags(arguments: Sequence[str] = ()) -> dict[str, str]:
    """The help of every `--config.FIELD`, with the plug-ins' parameters that `arguments` set."""
    meaning = meanings()
    helps = {name: f"{meaning[name]} By default {value!r}." for name, value in DEFAULTS.items()}
    named = (one.lstrip("-").partition("=")[0].removeprefix("config.") for one in arguments)
    helps |= dict.fromkeys(filter(is_argument, named), "A parameter of your own code.")
    return {f"config.{name}": text for name, text in helps.items()}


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

    Each parameter of your own code is a field too: method.NAME for a method's, and likewise
    setting.NAME, model.NAME, network.NAME, evaluator.NAME and metric.NAME.

    Args:
        workdir: The work folder. By default one under runs/.
        config: default, published, tasks, or a .py or .json file.
        sweep: FIELD=a,b adds an axis to the grid.
        trust: Modules that a .json configuration may import, if it names your own module:name.
        jobs: Batches to work on at once. 0 is one per core of a CPU, as far as memory allows.
        batch: The most runs on each device at once. 0 is one on a CPU, and what fits on a GPU.
        coordinator: ADDRESS:PORT of host 0, to share the sweep among hosts.
        hosts: How many. 0 reads that and --host from Slurm.
        host: This one's number, from 0.
        **given: The configuration's fields.
    """
    from iidlp.cli import configuration
    from iidlp.cli.hosts import joined
    from iidlp.sweep import work_folder
    from iidlp.sweep.report.outputs import write_report
    from iidlp.sweep.run.devices import Placement
    from iidlp.sweep.run.sweep import gather, run_sweep

    runtime.configure()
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


def report(
    folder: str,
    *,
    baseline: str = "",
    show: Sequence[str] = (),
    against: str = "",
    spread: str = "",
) -> None:
    """Redraws a work folder's table and figures from its results.csv.

    Args:
        folder: The work folder.
        baseline: The method to take differences from.
        show: The columns to table and plot, each NAME, NAME:higher or NAME:lower for the better.
        against: A column to plot them against, such as seconds, as well as the period.
        spread: The spread over seeds to show, sd or se.
    """
    from iidlp.sweep.report.outputs import write_report

    print(write_report(Path(folder).expanduser(), baseline, show, against, spread))
