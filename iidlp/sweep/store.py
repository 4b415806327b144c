"""A work folder's finished runs: one file each, from which `results.csv` is derived."""

import dataclasses
import json
import urllib.parse
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeAlias

import jax
import numpy as np
import pandas as pd

from iidlp.base.types import Tree
from iidlp.host import files
from iidlp.sweep.plan import Label

FORMAT = 1
_FOLDER = "histories"

Stored: TypeAlias = list[tuple[Label, dict[str, list[float]]]]


def path_of(workdir: Path, label: Label) -> Path:
    """Where a run is kept."""
    parts = [f"{name}={value}" for name, value in sorted(label.point.items())]
    parts += [f"{label.setting}.{label.method}.{label.seed}.npz"]
    return workdir.joinpath(_FOLDER, *(urllib.parse.quote(part, safe="=+") for part in parts))


def save(workdir: Path, label: Label, history: Tree, metrics: dict[str, Any]) -> None:
    """Writes one finished run, whole or not at all."""
    leaves, _ = jax.tree.flatten_with_path(history)
    arrays = {jax.tree_util.keystr(path, simple=True, separator="."): v for path, v in leaves}
    columns = {name: np.asarray(values).tolist() for name, values in metrics.items()}
    record = {"format": FORMAT, "label": dataclasses.asdict(label), "metrics": columns}
    with files.replacing(path_of(workdir, label)) as draft:
        np.savez(draft, record=json.dumps(record), **arrays)


def load_all(workdir: Path) -> Stored:
    """The label and the metrics by period of every finished run."""
    runs = []
    for path in sorted(workdir.glob(f"{_FOLDER}/**/[!.]*.npz")):
        record = json.loads(str(files.read_arrays(path, "record").get("record", "{}")))
        if record.get("format") != FORMAT:
            raise ValueError(f"{path} is not a run of format {FORMAT}, which this version reads")
        runs.append((Label(**record["label"]), record["metrics"]))
    return runs


def refuse_mixing(workdir: Path, runs: Stored, labels: Sequence[Label]) -> None:
    """Raises if `workdir` holds runs that differ from these in more than their place in a grid."""
    wanted = {name: digest for label in labels for name, digest in label.inputs.items()}
    now = labels[0]
    for stored, _ in runs:
        changes = [
            f"{name} was {value!r} and is now {now.fields[name]!r}"
            for name, value in stored.fields.items()
            if now.fields.get(name, value) != value
        ]
        changes += [f"{n} has changed" for n, d in stored.inputs.items() if wanted.get(n, d) != d]
        if set(stored.point) != set(now.point):
            changes.append(f"the swept fields were {list(stored.point)}")
        if changes:
            raise ValueError(
                f"{workdir} holds results of another configuration ({changes[0]}): "
                "choose another --workdir"
            )


def results(runs: Stored, method_order: Sequence[str]) -> pd.DataFrame:
    """One row per finished run and period."""
    rank = {name: place for place, name in enumerate(method_order)}

    def place(label: Label) -> tuple[Any, ...]:
        point = sorted(label.point.items())
        return label.setting, rank.get(label.method, len(rank)), label.method, point, label.seed

    return pd.DataFrame(
        {"setting": label.setting, "method": label.method, **label.point, "seed": label.seed}
        | dict(zip(metrics, values, strict=True))
        for label, metrics in sorted(runs, key=lambda run: place(run[0]))
        for values in zip(*metrics.values(), strict=True)
    )
