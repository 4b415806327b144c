"""The benchmarks' rows as JSON, as Markdown and as a plot."""

import importlib.metadata
import json
import platform
from collections.abc import Mapping
from pathlib import Path

import joblib
import pandas as pd
from matplotlib.figure import Figure

from iidlp.host import files

Tables = dict[str, list[dict[str, object]]]


def machine() -> dict[str, object]:
    """What the figures depend on."""
    versions = {
        name: list(importlib.metadata.distributions(name=name))
        for name in ("jax", "numpyro", "torch", "pyro-ppl")
    }
    found = {name: installed[0].version for name, installed in versions.items() if installed}
    return {
        "platform": platform.machine(),
        "cores": joblib.cpu_count(),
        "python": platform.python_version(),
        **found,
    }


def markdown(rows: list[dict[str, object]]) -> str:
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


def write(tables: Tables, folder: Path, device: Mapping[str, object] = {}) -> str:
    """Writes `benchmarks.json`, `.md` and `.png`, and returns the Markdown."""
    about = {**machine(), **device}
    files.write_text(folder / "benchmarks.json", json.dumps({"machine": about, **tables}, indent=1))
    parts = [f"Times are in seconds. {about}"]
    parts += [f"## {name}\n\n{markdown(rows)}" for name, rows in tables.items() if rows]
    files.write_text(folder / "benchmarks.md", text := "\n\n".join(parts) + "\n")
    if compared := tables.get("loops", []) + tables.get("kernels", []):
        with files.replacing(folder / "benchmarks.png") as draft:
            plot(pd.DataFrame(compared)).savefig(draft, dpi=130)
    return text


def plot(rows: pd.DataFrame) -> Figure:
    """Each peer's time as a multiple of iidlp's."""
    peers = rows[rows["ratio"].notna()][::-1] if "ratio" in rows else rows[:0]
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
