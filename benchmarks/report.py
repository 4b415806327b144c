"""The benchmarks' rows as JSON, as Markdown and as a plot."""

import importlib.metadata
import json
import os
import platform
from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

Tables = dict[str, list[dict[str, Any]]]


def machine() -> dict[str, Any]:
    """What the figures depend on."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    versions = {
        name: list(importlib.metadata.distributions(name=name))
        for name in ("jax", "numpyro", "torch", "pyro-ppl")
    }
    found = {name: installed[0].version for name, installed in versions.items() if installed}
    return {
        "platform": platform.machine(),
        "cores": cores,
        "python": platform.python_version(),
        **found,
    }


def markdown(rows: list[dict[str, Any]]) -> str:
    """One table, to three significant digits."""

    def cell(value: object) -> str:
        return (
            ""
            if pd.isna(value)
            else f"{float(f'{value:.3g}'):g}"
            if isinstance(value, float)
            else str(value)
        )

    return pd.DataFrame(rows).map(cell).to_markdown(index=False, disable_numparse=True)


def write(tables: Tables, folder: Path) -> str:
    """Writes `benchmarks.json`, `.md` and `.png`, and returns the Markdown."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "benchmarks.json").write_text(json.dumps({"machine": machine(), **tables}, indent=1))
    parts = [f"Times are in seconds. {machine()}"]
    parts += [f"## {name}\n\n{markdown(rows)}" for name, rows in tables.items() if rows]
    (folder / "benchmarks.md").write_text(text := "\n\n".join(parts) + "\n", encoding="utf-8")
    if compared := tables.get("loops", []) + tables.get("kernels", []):
        plot(pd.DataFrame(compared)).savefig(folder / "benchmarks.png", dpi=130)
    return text


def plot(rows: pd.DataFrame) -> Figure:
    """Each peer's time as a multiple of iidlp's."""
    peers = rows[rows["side"] != "iidlp"][::-1]
    figure = Figure(figsize=(7.5, 1 + 0.34 * len(peers)), layout="constrained")
    axes = figure.subplots()
    if len(peers):
        bars = axes.barh(peers["work"] + ": " + peers["side"], peers["ratio"] - 1, left=1)
        axes.bar_label(bars, [f"{ratio:.3g}×" for ratio in peers["ratio"]], padding=3)
    axes.set(xscale="log", xlabel="The peer's steady time, as a multiple of iidlp's")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.margins(x=0.12)
    axes.spines[["top", "right"]].set_visible(False)
    return figure
