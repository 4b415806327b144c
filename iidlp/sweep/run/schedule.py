"""Cutting a plan into batches and queueing them, so that one failure loses no other run."""

import collections
import concurrent.futures
import itertools
import traceback
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from tqdm import tqdm

from iidlp.host import files
from iidlp.sweep import work_folder
from iidlp.sweep.plan import Plan, Run, signature
from iidlp.sweep.run import devices, saved_runs
from iidlp.sweep.run.batch import run_batch, twins
from iidlp.sweep.run.devices import LIVE_FAMILIES, Placement


class Batch(NamedTuple):
    """Runs to make side by side, by their places in the plan. Those of a group share a history."""

    groups: list[list[int]]
    size: int  # with padding


class _Failure(NamedTuple):
    run: str
    reason: str
    traceback: str


def cut(plan: Plan, placement: Placement) -> list[Batch]:
    """This host's batches, with a few kinds of run at a time taking turns.

    They are cut from the whole plan, so that all hosts agree and a resumed sweep has the same
    shapes, and so the same rounding.
    """
    groups, families = collections.defaultdict(list), collections.defaultdict(list)
    for place, run in enumerate(plan.runs):
        groups[run.collection].append(place)
    for group in groups.values():
        families[_family([plan.runs[place] for place in group])].append(group)
    batches = []
    for number, family in enumerate(families.values()):
        own = family[(placement.host - number) % placement.hosts :: placement.hosts]
        size = placement.batch_size(max(len(own), 1))
        for turn, first in enumerate(range(0, len(own), size)):
            batches.append((number // LIVE_FAMILIES, turn, Batch(own[first : first + size], size)))
    return [batch for *_, batch in sorted(batches)]


def run_all(
    plan: Plan,
    batches: Sequence[Batch],
    workdir: Path,
    pool: concurrent.futures.Executor,
    host: int = 0,
) -> list[str]:
    """Makes the runs that `workdir` lacks, and returns a line for each kind of failure.

    Their tracebacks go to `errors.log`, which has the number of any `host` but 0 in its name.
    """
    log = workdir / work_folder.ERRORS.format(host=f".{host}" if host else "")
    failed: dict[str, list[_Failure]] = collections.defaultdict(list)
    pending: dict[concurrent.futures.Future[list[_Failure]], int] = {}
    for groups, size in batches:
        if left := [g for g in groups if not all(_is_saved(plan.runs[n], workdir) for n in g)]:
            pending[pool.submit(_attempt, plan, Batch(left, size), workdir)] = sum(map(len, left))
    total = sum(pending.values())
    with tqdm(total=total, unit="run", smoothing=0, disable=not total) as progress:
        for future in concurrent.futures.as_completed(pending):
            for failure in future.result():
                failed[failure.reason].append(failure)
            if future.result():
                _write_log(log, failed)
            progress.update(pending[future])
    return [
        f"{len(alike)} of {len(plan.runs)} runs failed, such as {alike[0].run}: {reason}"
        for reason, alike in failed.items()
    ]


def _write_log(path: Path, failed: Mapping[str, Sequence[_Failure]]) -> None:
    """For each kind of failure, the runs that had it and the first one's traceback."""
    kinds = (
        "".join(f"{failure.run}\n" for failure in alike) + alike[0].traceback
        for alike in failed.values()
    )
    files.write_text(path, "\n".join(kinds))


def _attempt(plan: Plan, batch: Batch, workdir: Path) -> list[_Failure]:
    groups = [[plan.runs[place] for place in group] for group in batch.groups]
    try:
        errors = run_batch(groups, batch.size, workdir)
    except Exception as error:
        # Halving the runs at the same size finds out whose fault it was, with the same rounding.
        size = devices.smaller_batch(batch.size, error)
        if size or len(groups) > 1:
            error.__traceback__ = None  # Its frames hold the batch's arrays.
            each = size or -(-len(groups) // 2)
            parts = (batch.groups[first : first + each] for first in range(0, len(groups), each))
            retried = (_attempt(plan, Batch(part, size or batch.size), workdir) for part in parts)
            return list(itertools.chain.from_iterable(retried))
        errors = [(run, error) for run in groups[0] if not _is_saved(run, workdir)]
    return [_describe(run, error) for run, error in errors]


def _describe(run: Run, error: Exception) -> _Failure:
    kind = "" if isinstance(error, ValueError) else f"{type(error).__name__}: "
    reason = kind + str(error).partition("\n")[0]
    return _Failure(str(run.label), reason, "".join(traceback.format_exception(error)))


def _family(group: Sequence[Run]) -> Hashable:
    """What groups must share to be stacked. Their arrays, such as swept rates, may differ."""
    run, scorings = group[0], tuple(signature(runs[0].scoring) for runs in twins(group))
    return run.label.setting, run.label.method, run.program, scorings


def _is_saved(run: Run, workdir: Path) -> bool:
    return saved_runs.has(workdir, run.label)
