"""The total information that `auto` and random designs gather on the field's standard tasks.

python -m experiments.standard_tasks [--tasks=a,b] [--rollouts=N] [--methods=a,b] [--workdir=DIR]

Finished batches of rollouts are kept, so the command resumes and extends. A rollout's truth and
noise depend on its number alone, so methods are paired. Seconds are the process's CPU time for
the fit and the choice of a design, without compilation or scoring.
"""

import functools
import time
from pathlib import Path

import jax
import numpy as np
import pandas as pd
from absl import app, flags
from matplotlib import figure

import iidlp
from experiments import launch
from experiments.task_rollouts import collect, save
from iidlp.base.types import Tree
from iidlp.base.version import VERSION
from iidlp.cli import runtime
from iidlp.host import files
from iidlp.simulation import policy_bounds, tasks

_DEFAULT = "auto"
_TASKS = flags.DEFINE_list("tasks", list(tasks.STANDARD), "Which to run.")
_ROLLOUTS = flags.DEFINE_integer("rollouts", 1000, "Of each task and method.", lower_bound=2)
_METHODS = flags.DEFINE_list("methods", [_DEFAULT, "random"], "auto, random, light or heavy.")
_BATCH = 50
_CONTRASTS, _PRIOR_CONTRASTS = 2000, 10_000
_TRUTH = {"location": ["sources"], "ces": ["rho", "alpha", "u"], "discounting": ["k", "alpha"]}


def method_of(name: str, space: iidlp.Space) -> iidlp.Method:
    """`light` and `heavy` are `auto` with about a quarter and four times its work."""
    auto = iidlp.get_method("auto")

    def scaled(particles: int, final: int, **search: int) -> iidlp.Method:
        parts = iidlp.SMC(particles), iidlp.OwnInformation(final), auto.selection
        return iidlp.Method(*parts, search=iidlp.Search(space, **search))

    known = {
        "auto": auto,
        "random": iidlp.get_method("Random"),
        "light": scaled(256, 128, restarts=3, steps=5, draws=32, population=24),
        "heavy": scaled(4096, 1024, steps=12, draws=128, population=48),
    }
    if name not in known:
        raise app.UsageError(f"unknown method {name!r}: choose from {', '.join(known)}")
    return known[name]


def rollout(name: str, method: iidlp.Method, number: int) -> dict[str, Tree]:
    """One experiment, and its terms of the bounds [T]."""
    began = time.process_time()
    world, history, status, lost, rival_key = jax.block_until_ready(
        collect(number, iidlp.standard_task(name), method)
    )
    seconds = time.process_time() - began
    iidlp.raise_for_status(status)
    bounds = functools.partial(policy_bounds.history_bounds, rival_key, world, history)
    fitted, plain, hidden = jax.device_get(
        (bounds(_CONTRASTS), bounds(_PRIOR_CONTRASTS, adaptive=False), world.respondents.hidden)
    )
    return {
        "truth": np.concatenate([hidden[part][0, 0].ravel() for part in _TRUTH[name]]),
        "designs": np.reshape(history.design, (world.periods, -1)),
        "answers": history.answer,
        "lower": fitted.lower.value,
        "upper": fitted.upper.value,
        "spce": plain.lower.value,
        "snmc": plain.upper.value,
        "seconds": seconds / world.periods,
        "lost": lost,
    }


def rollouts(name: str, method_name: str, folder: Path) -> dict[str, np.ndarray]:
    """All of one method's on a task."""
    method, batches = method_of(method_name, iidlp.standard_task(name).space), []
    for first in range(0, _ROLLOUTS.value, _BATCH):
        numbers = range(first, min(first + _BATCH, _ROLLOUTS.value))
        path = folder / VERSION / f"{name}.{method_name}.{numbers[0]}-{numbers[-1]}.npz"
        if not path.exists():
            collect(0, iidlp.standard_task(name), method).status.block_until_ready()
            rows = [rollout(name, method, number) for number in numbers]
            save(path, {key: np.stack([row[key] for row in rows]) for key in rows[0]})
        batches.append(files.read_arrays(path))
    return {key: np.concatenate([batch[key] for batch in batches]) for key in batches[0]}


def _row(found: dict[str, np.ndarray]) -> dict[str, float]:
    lower, upper = found["lower"][:, -1], found["upper"][:, -1]
    # sPCE can be trusted while the truth has a small share among its contrasts.
    shares = np.exp(found["spce"]).mean(0) / (_PRIOR_CONTRASTS + 1)
    last = max(np.sum(np.maximum.accumulate(shares) < 0.02) - 1, 0)
    return {
        "lower": lower.mean(),
        "upper": upper.mean(),
        "standard_error": lower.std(ddof=1) / len(lower) ** 0.5,
        "seconds_per_design": found["seconds"].mean(),
        "share_of_fits_lost": found["lost"].mean() / found["lower"].shape[1],
        "last_unsaturated_period": last + 1,
        "lower_there": found["lower"][:, last].mean(),
        "spce_there": found["spce"][:, last].mean(),
    }


def _plot(results: dict[tuple[str, str], dict[str, np.ndarray]], path: Path) -> None:
    sheet = figure.Figure((3.4 * len(_TASKS.value), 3), layout="constrained")
    panels = dict(
        zip(_TASKS.value, sheet.subplots(1, len(_TASKS.value), squeeze=False)[0], strict=True)
    )
    for (name, method), found in results.items():
        means, panel = found["lower"].mean(0), panels[name]
        if method == "random":
            panel.axhline(means[-1], color="grey", linestyle="--", label="random, at the end")
        else:
            milliseconds = 1000 * found["seconds"].mean() * np.arange(1, len(means) + 1)
            panel.semilogx(milliseconds, means, ".-", label=method)
        panel.set(title=name, xlabel="CPU time so far, ms", ylabel="Information so far, nats")
    sheet.legend(*panel.get_legend_handles_labels(), loc="outside upper center", ncols=4)
    with files.replacing(path) as draft:
        sheet.savefig(draft, format="png", dpi=110)


def main(argv: list[str]) -> None:
    """Writes results.csv, information.png and the default method's experiments."""
    runtime.configure()
    if len(argv) > 1 or (set(_TASKS.value) - set(tasks.STANDARD)):
        raise app.UsageError(f"give only flags, with tasks from {', '.join(tasks.STANDARD)}")
    folder = launch.workdir("standard_tasks")
    results = {(t, m): rollouts(t, m, folder) for t in _TASKS.value for m in _METHODS.value}
    for name in _TASKS.value if _DEFAULT in _METHODS.value else ():
        found = results[name, _DEFAULT]
        save(folder / f"{name}.npz", {k: found[k] for k in ("truth", "designs", "answers")})
    table = pd.DataFrame([{"task": t, "method": m} | _row(one) for (t, m), one in results.items()])
    files.write_text(folder / "results.csv", table.iloc[:, :6].to_csv(index=False))
    _plot(results, folder / "information.png")
    launch.publish(folder, "results.md", table.round(4).to_markdown(index=False))


if __name__ == "__main__":
    app.run(main)
