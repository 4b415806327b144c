"""What the two commands do: run a sweep in a work folder, and report on it."""

import functools
import json
import urllib.parse
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from iidlp.host import files
from iidlp.sweep import figures, results, runner, store, tables, workers
from iidlp.sweep.devices import Placement
from iidlp.sweep.fields import Fields
from iidlp.sweep.plan import Plan

CONFIG_FILE = "config.json"
_DEFAULT_BASELINE = "Random"


def run_sweep(
    fields: Fields,
    sweeps: Mapping[str, Sequence[Any]],
    workdir: Path,
    placement: Placement = Placement(),  # noqa: B008
) -> list[str]:
    """Makes this host's runs that `workdir` lacks, and returns the failures.

    A lone host also rewrites the results. Among several, one calls `gather` when all are done.
    """
    plan, stored = Plan(fields, sweeps), store.load_all(workdir)
    store.refuse_mixing(workdir, stored, plan.labels)
    if not stored:
        _refuse_foreign(workdir)
    if fields["baseline"]:
        _match(fields["baseline"], plan.methods + [label.method for label, _ in stored])
    with files.replacing(workdir / CONFIG_FILE) as draft:
        resolved = fields | {"methods": plan.methods, "sweep": sweeps}
        draft.write_text(json.dumps(resolved, indent=2) + "\n", encoding="utf-8")
    batches = runner.cut(plan, placement)
    try:
        work = functools.partial(runner.run_all, plan, batches, workdir)
        return workers.run(work, placement.workers, len(batches))
    finally:
        if placement.hosts == 1:
            _write_results(workdir, plan)


def gather(fields: Fields, sweeps: Mapping[str, Sequence[Any]], workdir: Path) -> list[str]:
    """Rewrites the results from every host's runs, and says if any are missing."""
    plan = Plan(fields, sweeps)
    _write_results(workdir, plan)
    missing = [label for label in plan.labels if not store.path_of(workdir, label).exists()]
    return [
        f"{len(missing)} of {len(plan.runs)} runs are missing, such as {label}: they failed, or "
        "their host has another work folder"
        for label in missing[:1]
    ]


def _refuse_foreign(workdir: Path) -> None:
    """Raises if files that a sweep would replace are something else's."""
    config = workdir / CONFIG_FILE
    ours = config.is_file() and b'\n  "sweep": {' in config.read_bytes()
    for path in (config, workdir / results.FILE):
        if path.exists() and not ours:
            raise ValueError(
                f"{path} is not a sweep's, and would be replaced: choose another --workdir"
            )


def _write_results(workdir: Path, plan: Plan) -> None:
    if stored := store.load_all(workdir):
        # Another command may have written to the folder since this one checked it.
        store.refuse_mixing(workdir, stored, plan.labels)
        results.write_results(store.results(stored, plan.methods), workdir)


def report(workdir: Path, baseline: str = "") -> str:
    """Writes the tables and the figures from `results.csv`, and returns the table.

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
    (workdir / "table.tex").write_text(tables.latex(table), encoding="utf-8")
    drawn = {
        f"curves_{urllib.parse.quote(setting, safe='')}": figures.learning_curves(table, setting)
        for setting in table["setting"].unique()
    }
    if figures.mse_columns(table):
        drawn["mse"] = figures.mse_bars(table)
    for name, figure in drawn.items():
        figures.save(figure, workdir / name)
    return text


def _match(baseline: str, methods: Sequence[str]) -> str:
    for method in methods:
        if method.casefold() == baseline.casefold():
            return method
    known = ", ".join(dict.fromkeys(methods))
    raise ValueError(f"the baseline {baseline!r} is not among the methods: {known}")
