"""The commands that compare methods in simulation."""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path

from iidlp.cli import configuration, runtime
from iidlp.sweep import results, workflow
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
    **given: str,
) -> int:
    """Compares design methods, and leaves results, a table and figures in a work folder.

    Args:
        workdir: The work folder. By default one under runs/.
        config: default, published, or a .py or .json file.
        sweep: FIELD=a,b adds an axis to the grid.
        jobs: Runs to make at once. 0 is one per core.
        **given: The configuration's fields.
    """
    overrides = {flag.removeprefix("config."): value for flag, value in given.items()}
    fields, sweeps = configuration.resolve(config, overrides, sweep)
    identity = json.dumps([list(sweeps), {k: v for k, v in fields.items() if k not in GRID}])
    name = f"{Path(config).stem}-{hashlib.sha256(identity.encode()).hexdigest()[:8]}"
    folder = Path(workdir or Path("runs", name)).expanduser()
    failures = workflow.run_sweep(fields, sweeps, folder, jobs=runtime.jobs(jobs))
    if (folder / results.FILE).exists():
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
