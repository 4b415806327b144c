"""A whole sweep in a work folder: checking the folder, making the runs and writing the results."""

import functools
from pathlib import Path

from iidlp.sweep import results, work_folder
from iidlp.sweep.config import Axes, Fields
from iidlp.sweep.plan import Plan
from iidlp.sweep.run import saved_runs, schedule, workers
from iidlp.sweep.run.devices import Placement


def run_sweep(fields: Fields, axes: Axes, workdir: Path, placement: Placement) -> list[str]:
    """Makes those of this host's runs that the work folder lacks.

    A lone host also rewrites the results. Among several, one calls `gather` when all are done.

    Args:
        fields: The value of every field of the configuration.
        axes: The values of each swept field, which take the place of its value in `fields`.
        workdir: A new folder, or one that holds runs of the same configuration.
        placement: Which runs are this host's, and how many it makes at once.

    Returns:
        A line for each kind of failure among the runs.
    """
    plan, saved = Plan(fields, axes), saved_runs.load_all(workdir)
    saved_runs.refuse_mixing(workdir, saved, plan.labels)
    if not saved:
        work_folder.refuse_foreign(workdir)
    if plan.baseline:
        results.match_baseline(plan.baseline, plan.methods + [run.label.method for run in saved])
    work_folder.write_config(workdir, fields | {"methods": plan.methods}, axes)
    batches = schedule.cut(plan, placement)
    try:
        work = functools.partial(schedule.run_all, plan, batches, workdir, host=placement.host)
        return workers.run(work, placement.workers, len(batches))
    finally:
        if placement.hosts == 1:
            _write_results(workdir, plan)


def gather(fields: Fields, axes: Axes, workdir: Path) -> list[str]:
    """Rewrites the results from every host's runs, and returns a line if any are missing."""
    plan = Plan(fields, axes)
    _write_results(workdir, plan)
    missing = [label for label in plan.labels if not saved_runs.path_of(workdir, label).exists()]
    return [
        f"{len(missing)} of {len(plan.runs)} runs are missing, such as {label}: they failed, or "
        "their host has another work folder"
        for label in missing[:1]
    ]


def _write_results(workdir: Path, plan: Plan) -> None:
    if saved := saved_runs.load_all(workdir):
        # Another command may have written to the folder since this one checked it.
        saved_runs.refuse_mixing(workdir, saved, plan.labels)
        results.write_results(saved_runs.results(saved, plan.methods), workdir)
