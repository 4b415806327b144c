"""A whole sweep in a work folder: checking the folder, making the runs and writing the results."""

import functools
from collections.abc import Sequence
from pathlib import Path

from iidlp.sweep import arguments, columns, results, work_folder
from iidlp.sweep.config import Axes, Config, Fields, flatten, is_argument
from iidlp.sweep.plan import Plan
from iidlp.sweep.run import own_metrics, saved_runs, schedule, workers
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
    _refuse_unused(fields, axes, workdir)
    plan, saved = Plan(fields, axes), saved_runs.load_all(workdir)
    saved_runs.refuse_mixing(workdir, saved, plan.labels)
    if not saved:
        work_folder.refuse_foreign(workdir)
    if plan.baseline:
        results.match_baseline(plan.baseline, plan.methods + [run.label.method for run in saved])
    _check_shown(Config.of(fields), plan, saved)
    work_folder.write_config(workdir, fields | {"methods": plan.methods}, axes)
    saved_runs.copy_equal(workdir, saved, plan.runs)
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
    missing = [label for label in plan.labels if not saved_runs.has(workdir, label)]
    return [
        f"{len(missing)} of {len(plan.runs)} runs are missing, such as {label}: they failed, or "
        "their host has another work folder"
        for label in missing[:1]
    ]


def _refuse_unused(fields: Fields, axes: Axes, workdir: Path) -> None:
    """Raises for a parameter that no plug-in has, unless the folder's earlier runs needed it."""
    earlier = {name.removeprefix("sweep.") for name in flatten(work_folder.read_config(workdir))}
    for name in filter(is_argument, [*fields, *axes]):
        if name not in earlier and arguments.kind_of(name, fields, axes) is None:
            raise arguments.unknown(name, fields, axes)


def _check_shown(config: Config, plan: Plan, saved: Sequence[saved_runs.SavedRun]) -> None:
    """Raises if the report is to show a column that no run will have."""
    columns.require_spread(config.spread)
    evaluated = any(run.scoring.evaluator is not None for run in plan.runs)
    present = [*columns.LOSSES * evaluated, *own_metrics.checked_columns(plan.runs)]
    present += [name for run in plan.runs for name in run.scoring.outcomes]
    present += columns.BOUNDS * any(run.scoring.contrastive for run in plan.runs)
    present += [*columns.ALWAYS, *(columns.spelt(name) for run in saved for name in run.metrics)]
    for text in filter(None, [*config.show, config.against]):
        name = columns.shown(text).column
        if not (evaluated and columns.BY_PARAMETER.fullmatch(name)):  # The evaluator names those.
            columns.require(name, dict.fromkeys(present))


def _write_results(workdir: Path, plan: Plan) -> None:
    if saved := saved_runs.load_all(workdir):
        # Another command may have written to the folder since this one checked it.
        saved_runs.refuse_mixing(workdir, saved, plan.labels)
        results.write_results(saved_runs.results(saved, plan.methods), workdir)
