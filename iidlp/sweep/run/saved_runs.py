"""A work folder's finished runs: one file each, from which `results.csv` is derived."""

import dataclasses
import json
import re
import urllib.parse
from collections.abc import Mapping, Sequence
from pathlib import Path

import jax
import msgspec
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from iidlp.base.types import Tree
from iidlp.host import files
from iidlp.sweep import work_folder
from iidlp.sweep.config import DEFAULTS
from iidlp.sweep.plan import Label, Run

FORMAT = 1


@dataclasses.dataclass(frozen=True)
class SavedRun:
    """What a run's file records beside its history."""

    label: Label
    metrics: dict[str, list[int | float]]  # each column of the results, by scored period
    digest: str = ""  # the same for runs that differ only in fields that they ignore


def path_of(workdir: Path, label: Label) -> Path:
    """Where a run is kept."""
    parts = [f"{name}={value}" for name, value in sorted(label.point.items())]
    parts += [f"{label.setting}.{label.method}.{label.seed}.npz"]
    # A name that starts with a dot would be taken for an unfinished draft.
    names = (re.sub(r"^\.", "%2E", urllib.parse.quote(part, safe="=+")) for part in parts)
    return workdir.joinpath(work_folder.RUNS, *names)


def has(workdir: Path, label: Label) -> bool:
    """Whether a run is finished."""
    return path_of(workdir, label).exists()


def save(workdir: Path, run: Run, history: Tree, metrics: Mapping[str, ArrayLike]) -> None:
    """Writes one finished run, whole or not at all."""
    leaves, _ = jax.tree.flatten_with_path(history)
    arrays = {jax.tree_util.keystr(path, simple=True, separator="."): v for path, v in leaves}
    columns = {name: np.asarray(values).tolist() for name, values in metrics.items()}
    record = {"format": FORMAT} | dataclasses.asdict(SavedRun(run.label, columns, run.digest))
    with files.replacing(path_of(workdir, run.label)) as draft:
        np.savez(draft, record=json.dumps(record), **arrays)


def copy_equal(workdir: Path, saved: Sequence[SavedRun], runs: Sequence[Run]) -> None:
    """Saves each missing run that equals a saved one, as a baseline does at another swept value."""
    equal = {one.digest: one for one in saved if has(workdir, one.label)}
    for run in runs:
        if (one := equal.get(run.digest)) and not has(workdir, run.label):
            arrays = files.read_arrays(path_of(workdir, one.label))
            del arrays["record"]
            save(workdir, run, arrays, one.metrics)


def load_all(workdir: Path) -> list[SavedRun]:
    """Every finished run."""
    return [_load(path) for path in sorted(workdir.glob(f"{work_folder.RUNS}/**/[!.]*.npz"))]


def _load(path: Path) -> SavedRun:
    text = str(files.read_arrays(path, "record").get("record", "{}"))
    try:
        if (record := json.loads(text))["format"] == FORMAT:
            return msgspec.convert(record, SavedRun)
    except KeyError, TypeError, ValueError, msgspec.ValidationError:
        pass
    raise ValueError(f"{path} is not a run of format {FORMAT}, which this version reads")


def refuse_mixing(workdir: Path, runs: Sequence[SavedRun], labels: Sequence[Label]) -> None:
    """Raises if `workdir` holds runs that differ from these in more than their place in a grid."""
    wanted = {name: digest for label in labels for name, digest in label.inputs.items()}
    given = {name: values for label in labels for name, values in label.arguments.items()}
    by_setting = {label.setting: label for label in labels}
    for stored in (run.label for run in runs):
        now = by_setting.get(stored.setting, labels[0])
        # Each setting may have its own number of periods.
        free = {*stored.point, *["periods"] * (stored.setting != now.setting)}
        changes = [
            f"{name} was {value!r} and is now {now.fields[name]!r}"
            for name, value in (DEFAULTS | stored.fields).items()  # It may predate a field.
            if name not in free and now.fields.get(name, value) != value
        ]
        changes += [
            f"{name} of {plugin} was {then.get(name, 'its default')} "
            f"and is now {given[plugin].get(name, 'its default')}"
            for plugin, then in stored.arguments.items()
            for name in then | given.get(plugin, {})
            if given.get(plugin, then).get(name) != then.get(name)
        ]
        changes += [f"{n} has changed" for n, d in stored.inputs.items() if wanted.get(n, d) != d]
        if set(stored.point) != set(now.point):
            changes.append(f"the swept fields were {list(stored.point)}")
        if changes:
            raise ValueError(
                f"{workdir} holds results of another configuration ({changes[0]}): "
                "choose another --workdir"
            )


def results(runs: Sequence[SavedRun], method_order: Sequence[str]) -> pd.DataFrame:
    """One row per finished run and period."""
    rank = {name: place for place, name in enumerate(method_order)}

    def place(run: SavedRun) -> tuple[object, ...]:
        label = run.label
        point = sorted(label.point.items())
        return label.setting, rank.get(label.method, len(rank)), label.method, point, label.seed

    return pd.DataFrame(
        {"setting": run.label.setting, "method": run.label.method}
        | {**run.label.point, "seed": run.label.seed}
        | dict(zip(run.metrics, values, strict=True))
        for run in sorted(runs, key=place)
        for values in zip(*run.metrics.values(), strict=True)
    )
