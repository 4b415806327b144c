"""Runs a plan in batches on several threads, so that one failure loses no other run."""

import collections
import concurrent.futures
import traceback
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
from tqdm import tqdm

from iidlp.sweep import collecting, store
from iidlp.sweep.devices import Placement, Programs
from iidlp.sweep.plan import Run

_Batch = tuple[list[list[Run]], int]


def run_all(
    runs: Sequence[Run], workdir: Path, placement: Placement, programs: Programs
) -> list[str]:
    """Makes this host's runs that `workdir` lacks, and returns a line for each kind of failure.

    Their tracebacks go to `errors.log`.
    """
    failures: dict[str, list[str]] = collections.defaultdict(list)
    batches = list(_pending(runs, workdir, placement))

    def attempt(groups: list[list[Run]], size: int) -> list[tuple[Run, Exception]]:
        try:
            return collecting.run_batch(groups, size, workdir, programs)
        except Exception as error:
            if len(groups) > 1:  # Find out whose fault it was.
                return [failure for group in groups for failure in attempt([group], size)]
            return [(run, error) for run in groups[0] if not _is_saved(run, workdir)]

    total = sum(len(group) for groups, _ in batches for group in groups)
    progress = tqdm(total=total, unit="run", smoothing=0, disable=not total)
    with progress, concurrent.futures.ThreadPoolExecutor(placement.threads) as pool:
        futures = {pool.submit(attempt, *batch): batch[0] for batch in batches}
        try:
            for future in concurrent.futures.as_completed(futures):
                for run, error in future.result():
                    kind = "" if isinstance(error, ValueError) else f"{type(error).__name__}: "
                    failures[kind + str(error).partition("\n")[0]].append(str(run.label))
                    with (workdir / "errors.log").open("a", encoding="utf-8") as log:
                        print(run.label, *traceback.format_exception(error), sep="\n", file=log)
                progress.set_postfix_str(str(futures[future][0][0].label), refresh=False)
                progress.update(sum(map(len, futures[future])))
        finally:
            pool.shutdown(cancel_futures=True)
    return [
        f"{len(names)} of {len(runs)} runs failed, such as {names[0]}: {reason}"
        for reason, names in failures.items()
    ]


def _pending(runs: Sequence[Run], workdir: Path, placement: Placement) -> Iterator[_Batch]:
    """This host's unfinished batches, with their sizes.

    They are cut from the whole plan, so that all hosts agree and a resumed sweep has the same
    shapes, and so the same rounding.
    """
    groups, families = collections.defaultdict(list), collections.defaultdict(list)
    for run in runs:
        groups[run.collection].append(run)
    for group in groups.values():
        families[_family(group)].append(group)
    batches = []
    for number, family in enumerate(families.values()):
        own = family[(placement.host - number) % placement.hosts :: placement.hosts]
        size = placement.batch_size(max(len(own), 1))
        batches += [(at // size, own[at : at + size], size) for at in range(0, len(own), size)]
    for _, members, size in sorted(batches, key=lambda batch: batch[0]):
        if left := [g for g in members if not all(_is_saved(run, workdir) for run in g)]:
            yield left, size


def _family(group: Sequence[Run]) -> Any:
    """What groups must share to be stacked. Swept floats are traced, and may differ."""
    label = group[0].label
    fixed = tuple((name, v) for name, v in label.point.items() if not isinstance(v, float))
    return label.setting, label.method, fixed, jax.tree.structure(group[0].method)


def _is_saved(run: Run, workdir: Path) -> bool:
    return store.path_of(workdir, run.label).exists()
