"""Whether each ready behaviour recovers known parameters, with intervals that cover.

python -m experiments.recovery [--workdir=DIR] [--seeds=20] [--people=150] [--answers=16]
"""

import concurrent.futures
import itertools
from pathlib import Path

import joblib
import pandas as pd
from absl import app, flags

from experiments import launch, simulated
from iidlp import study
from iidlp.cli import runtime
from iidlp.study.data.tables import table_files

_PEOPLE = flags.DEFINE_integer("people", 150, "In each table.", lower_bound=2)
_ANSWERS = flags.DEFINE_integer("answers", 16, "By each person.", lower_bound=1)
_BEHAVIOURS = flags.DEFINE_list("behaviours", list(simulated.CASES), "Which to fit.")


def _one_fit(folder: Path, name: str, seed: int) -> pd.DataFrame:
    if not (path := folder / f"{name}.{_PEOPLE.value}x{_ANSWERS.value}.{seed}.parquet").exists():
        case = simulated.CASES[name]
        table = case.table(seed, _PEOPLE.value, _ANSWERS.value)
        report = study.fit(case.spec, table, held_out=0, seed=seed, allow_unreliable=True)
        truth = case.quantities()
        rows = report.estimates.loc[list(truth)].assign(truth=list(truth.values())).reset_index()
        table_files.write(
            rows.assign(behaviour=name, seed=seed, reliable=report.facts["reliable"]), path
        )
    return pd.read_parquet(path)


def main(argv: list[str]) -> None:
    """Fits fresh tables with the default inference, and counts the 90% intervals that hold."""
    runtime.configure()
    folder = launch.workdir("recovery")
    jobs = itertools.product(_BEHAVIOURS.value, range(launch.SEEDS.value))
    with concurrent.futures.ThreadPoolExecutor(joblib.cpu_count()) as pool:
        rows = pd.concat(pool.map(lambda job: _one_fit(folder, *job), jobs), ignore_index=True)
    rows["covered"] = rows["truth"].between(rows["lower"], rows["upper"])
    typical = (rows["quantity"] == "typical") & (rows["parameter"] != "lapse")
    rows["error"] = (rows["estimate"] / rows["truth"] - 1).abs().where(typical)
    by_seed = rows.groupby(["behaviour", "seed"], sort=False)[
        ["covered", "error", "reliable"]
    ].mean()
    mean, error = (by_seed.groupby("behaviour", sort=False).agg(how) for how in ("mean", "sem"))
    table = (mean.map("{:.1%}".format) + error.map(" ± {:.1%}".format)).set_axis(
        ["Coverage", "Error of typical values", "Fits that passed diagnostics"], axis=1
    )
    launch.publish(folder, "recovery.md", table.to_markdown())


if __name__ == "__main__":
    app.run(main)
