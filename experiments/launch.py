"""What the launchers share: their arguments, and running a sweep through the `iidlp` command."""

import contextlib
import sys
from pathlib import Path

import pandas as pd
from absl import app, flags

from iidlp.cli import main as cli
from iidlp.host import files
from iidlp.sweep import results
from iidlp.sweep.report import statistics

_WORKDIR = flags.DEFINE_string("workdir", None, "The work folder. By default one under runs/.")
SEEDS = flags.DEFINE_integer("seeds", 20, "How many seeds.", lower_bound=1)

SETTINGS = "A,B,C,D,E"


def workdir(name: str) -> Path:
    """The work folder of the experiment `name`."""
    return Path(_WORKDIR.value or Path("runs", name)).expanduser()


def data_path(argv: list[str]) -> str:
    """The one positional argument."""
    if len(argv) != 2:
        raise app.UsageError("name the data, and nothing else")
    return argv[1]


def sweep(folder: Path, *options: str, **fields: object) -> pd.DataFrame:
    """Runs or resumes `iidlp run` and returns its results. A failure ends the process."""
    overrides = [f"--config.{k}={v}" for k, v in ({"seeds": SEEDS.value} | fields).items()]
    with contextlib.redirect_stdout(sys.stderr):  # Only what is published is a result.
        if status := cli.main(["run", f"--workdir={folder}", *overrides, *options]):
            sys.exit(status)
    return results.read_results(folder)


def publish(folder: Path, name: str, text: str) -> None:
    """Prints a result and keeps it in the work folder."""
    files.write_text(folder / name, text + "\n")
    print(text)


def mean_and_error(values: pd.DataFrame) -> pd.DataFrame:
    """Cells `mean ± standard error` over seeds, by setting and pooled.

    `values` is indexed by setting and seed, and each of its columns becomes a row.
    """
    pooled = pd.concat({"pooled": values.apply(statistics.pool_settings)}, names=["setting"])
    grouped = pd.concat([values, pooled]).groupby("setting", sort=False)
    return (
        grouped.mean().map("{:.4f}".format) + " ± " + grouped.sem().map("{:.4f}".format)
    ).T.rename_axis(index=None, columns=None)


def final(table: pd.DataFrame, value: str, *columns: str) -> pd.DataFrame:
    """A metric in the last period, by setting and seed, with a column per method or `columns`."""
    last = results.last_period(table)
    return last.pivot(index=["setting", "seed"], columns=list(columns or ["method"]), values=value)
