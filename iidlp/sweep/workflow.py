"""What the two commands do: run a sweep in a work folder, and report on it."""

import json
import urllib.parse
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from iidlp.host import files
from iidlp.sweep import figures, plan, results, runner, store, tables
from iidlp.sweep.fields import Fields

CONFIG_FILE = "config.json"
_DEFAULT_BASELINE = "Random"


def run_sweep(
    fields: Fields, sweeps: Mapping[str, Sequence[Any]], workdir: Path, *, jobs: int = 1
) -> list[str]:
    """Makes the runs that `workdir` lacks and rewrites its results. Returns the failures."""
    runs = plan.plan(fields, sweeps)
    store.refuse_mixing(workdir, [run.label for run in runs])
    methods = plan.method_names(fields["methods"])
    if fields["baseline"]:
        _match(fields["baseline"], methods + [run.method for run, _ in store.load_all(workdir)])
    with files.replacing(workdir / CONFIG_FILE) as draft:
        resolved = fields | {"methods": methods, "sweep": sweeps}
        draft.write_text(json.dumps(resolved, indent=2) + "\n", encoding="utf-8")
    try:
        return runner.run_all(runs, workdir, jobs=jobs)
    finally:
        if not (finished := store.results(workdir, methods)).empty:
            results.write_results(finished, workdir)


def report(workdir: Path, baseline: str = "") -> str:
    """Writes `table.md` and the figures from `results.csv`, and returns the table.

    The baseline is by default the configured one, or else Random, or else the first method.
    """
    table = results.read_results(workdir)
    methods = list(table["method"].unique())
    if not baseline and (workdir / CONFIG_FILE).exists():
        configured = json.loads((workdir / CONFIG_FILE).read_bytes()).get("baseline", "")
        baseline = configured if configured.casefold() in map(str.casefold, methods) else ""
    fallback = _DEFAULT_BASELINE if _DEFAULT_BASELINE in methods else methods[0]
    text = tables.summary(table, _match(baseline or fallback, methods))
    (workdir / "table.md").write_text(text, encoding="utf-8")
    for setting in table["setting"].unique():
        name = f"curves_{urllib.parse.quote(setting, safe='')}.png"
        figures.learning_curves(table, setting).savefig(workdir / name, dpi=130)
    if figures.mse_columns(table):
        figures.mse_bars(table).savefig(workdir / "mse.png", dpi=130)
    return text


def _match(baseline: str, methods: Sequence[str]) -> str:
    for method in methods:
        if method.casefold() == baseline.casefold():
            return method
    known = ", ".join(dict.fromkeys(methods))
    raise ValueError(f"the baseline {baseline!r} is not among the methods: {known}")
