"""Trained policies against the best fixed designs, on the field's standard tasks.

python -m experiments.trained_policies [--tasks=a,b] [--rollouts=N] [--effort=X] [--workdir=DIR]

Each finished training and each finished scoring is kept, so the command resumes. The rollouts are
those of `experiments.standard_tasks`, and no training sees them. Seconds of training are the
process's CPU time with compilation. Those of a design are measured anew by every command.
"""

import dataclasses
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
import pandas as pd
from absl import app, flags

import iidlp
from experiments import launch
from experiments.task_rollouts import collect, save
from iidlp.base import compiling, trees
from iidlp.base.types import Array, Tree
from iidlp.base.version import VERSION
from iidlp.cli import runtime
from iidlp.host import files
from iidlp.simulation import policy_bounds


class Recipe(NamedTuple):
    """How one rule is trained."""

    training: iidlp.PolicyTraining
    restarts: int = 1


_TRAINED = "trained"  # Every other rule is a fixed design.
_RECIPES = {
    "discounting": {
        _TRAINED: Recipe(iidlp.PolicyTraining(12_000, contrastive=1024, clipping=2.0)),
        "fixed": Recipe(iidlp.PolicyTraining(2000), 4),
    },
    "location": {
        _TRAINED: Recipe(iidlp.PolicyTraining(30_000, contrastive=256)),
        "fixed": Recipe(iidlp.PolicyTraining(2000, contrastive=512), 4),
        "fixed_by_spce": Recipe(iidlp.PolicyTraining(1500, contrastive=2048, near_truth=False), 2),
    },
}
_TASKS = flags.DEFINE_list("tasks", list(_RECIPES), "Which to run.")
_ROLLOUTS = flags.DEFINE_integer("rollouts", 1000, "Of each task and rule.", lower_bound=2)
_EFFORT = flags.DEFINE_float("effort", 1.0, "Multiplies the steps of training.", lower_bound=0.0)
_TRAINING_SEED = 2**20  # which is no rollout's
_CONTRASTS = 2000
_TIMED = 20  # participants


def trained(name: str, rule: str, folder: Path) -> tuple[iidlp.TrainedPolicy, float]:
    """The policy, and the seconds that it took."""
    path, notes = folder / f"{name}.{rule}.npz", folder / f"{name}.{rule}.training.npz"
    if not (path.exists() and notes.exists()):
        task, (training, restarts) = iidlp.standard_task(name), _RECIPES[name][rule]
        training = dataclasses.replace(
            training, steps=1 + int(_EFFORT.value * (training.steps - 1))
        )
        train = iidlp.train_policy if rule == _TRAINED else iidlp.optimise_fixed_design
        began, key = time.process_time(), jax.random.key(_TRAINING_SEED)
        found = train(
            key, task.model, task.space, training, periods=task.periods, restarts=restarts
        )
        iidlp.save_policy(path, found.policy)
        save(notes, {"seconds": np.array(time.process_time() - began), "curves": found.curves})
    return iidlp.load_policy(path), float(files.read_arrays(notes)["seconds"])


@compiling.jit
def _bounds(key: Array, world: iidlp.World, history: iidlp.History) -> tuple[Array, Array]:
    # Taking the whole history for one period spares the bounds of all the earlier ones.
    contexts, people, hidden = trees.take(
        (world.contexts, world.people, world.respondents.hidden), slice(1)
    )
    respondents = world.respondents.replace(hidden=hidden)
    world = world.replace(contexts=contexts, people=people, respondents=respondents)
    lower, upper = policy_bounds.history_bounds(key, world, history, _CONTRASTS)
    return lower.value[0], upper.value[0]


def scored(name: str, policy: iidlp.Policy, path: Path) -> np.ndarray:
    """Each rollout's terms [2, R] of the lower and the upper bound on its total information."""
    if not path.exists():
        terms = []
        for number in range(_ROLLOUTS.value):
            one = collect(number, iidlp.standard_task(name), policy)
            iidlp.raise_for_status(one.status)
            terms.append(jax.device_get(_bounds(one.rival_key, one.world, one.history)))
        save(path, {"terms": np.transpose(terms)})
    return files.read_arrays(path)["terms"]


def timed(name: str, policy: iidlp.Policy, propose: Callable[..., Tree]) -> np.ndarray:
    """The median CPU seconds of `propose` and of `observe`, called from Python as in a study."""
    task, key = iidlp.standard_task(name), jax.random.key(0)
    history = iidlp.empty_history(task.model, design=task.space.lower)
    start, seconds = iidlp.init(key, task.model, policy, history), []
    for number in range(_TIMED):
        state = start
        for answer in np.asarray(collect(number, task, policy).history.answer):
            began = time.process_time()
            state, question, _ = propose(key, state)
            np.asarray(question.design)
            asked = time.process_time()
            state = iidlp.observe(state, question, [answer])
            seconds.append((asked - began, time.process_time() - asked))
    return np.median(seconds, 0)


def _rows(name: str, folder: Path) -> list[dict[str, object]]:
    policies = {rule: trained(name, rule, folder) for rule in _RECIPES[name]}
    terms = {
        rule: scored(name, policy, folder / f"{name}.{rule}.{_ROLLOUTS.value}.npz")
        for rule, (policy, _) in policies.items()
    }
    best_fixed = max((one[0] for rule, one in terms.items() if rule != _TRAINED), key=np.mean)
    rows = []
    for rule, (policy, seconds) in policies.items():
        (lower, upper), (propose, observe) = terms[rule], timed(name, policy, iidlp.propose)
        rows.append(
            {
                "task": name,
                "rule": rule,
                "lower": lower.mean(),
                "upper": upper.mean(),
                "standard_error": pd.Series(lower).sem(),
                "over_best_fixed": (lower - best_fixed).mean(),
                "paired_error": pd.Series(lower - best_fixed).sem(),
                "training_seconds": seconds,
                "propose_ms": 1000 * propose,
                "jitted_propose_ms": 1000 * timed(name, policy, jax.jit(iidlp.propose))[0],
                "observe_ms": 1000 * observe,
            }
        )
    return rows


def main(argv: list[str]) -> None:
    """Writes results.csv, and keeps the policies."""
    runtime.configure()
    if len(argv) > 1 or (set(_TASKS.value) - set(_RECIPES)):
        raise app.UsageError(f"give only flags, with tasks from {', '.join(_RECIPES)}")
    folder = launch.workdir("trained_policies")
    kept = folder / VERSION / f"effort-{_EFFORT.value:g}"
    table = pd.DataFrame([row for name in _TASKS.value for row in _rows(name, kept)])
    files.write_text(folder / "results.csv", table.to_csv(index=False))
    launch.publish(folder, "results.md", table.round(3).to_markdown(index=False))


if __name__ == "__main__":
    app.run(main)
