"""What looking ahead gains: to a decision (`profit`), and to known arrivals (`arrivals`).

python -m experiments.lookahead [--seeds=20] [--first_seed=0] [--worlds=a,b] [--workdir=DIR]

Every rule of an experiment meets the same people, candidates and noise, gets the same number of
answers, and is scored by the same learner. The loss of `profit` is the regret as a share of the
most profit possible, averaged over its two decisions. That of `arrivals` is the excess negative
log-likelihood. Finished runs are kept, so the command resumes, and processes can share a folder.
"""

import itertools
import json
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import jax
import pandas as pd
from absl import app, flags

import iidlp
from experiments import launch, lookahead_worlds
from iidlp.base import compiling
from iidlp.base.types import Array, Key
from iidlp.base.version import VERSION
from iidlp.cli import runtime
from iidlp.design.outlook import Outlook
from iidlp.host import files

_PERIODS = 10
_BUDGET_SHARE = 5  # In `arrivals`, one person in so many can be asked.
_EXPERIMENTS = {"profit": ["pricing", "funds"], "arrivals": ["rollout"]}
_EXTRA_WORLDS = ["plain_pricing", "plain_funds"]
_USUAL_WORLDS = list(itertools.chain(*_EXPERIMENTS.values()))
_FIRST_SEED = flags.DEFINE_integer("first_seed", 0, "The lowest seed.", lower_bound=0)
_WORLDS = flags.DEFINE_list("worlds", _USUAL_WORLDS, f"Also {', '.join(_EXTRA_WORLDS)}.")


class Rule(NamedTuple):
    """A method, and how much of a world's outlook it is told."""

    method: iidlp.Method
    told: Callable[[Outlook], Outlook] = lambda outlook: outlook


def profit_rules(world: iidlp.World) -> dict[str, Rule]:
    """Each asks everyone. `auto-aimed` predicts the answers to the decision's own offers."""
    auto, (offers, _) = iidlp.get_method("auto"), world.test.problem.actions
    return {
        "lookahead": Rule(iidlp.get_method("lookahead")),
        "auto": Rule(auto),
        "random": Rule(iidlp.get_method("Random-per-person")),
        "auto-aimed": Rule(auto.replace(criterion=auto.criterion.replace(designs=offers))),
    }


def arrival_rules(world: iidlp.World) -> dict[str, Rule]:
    """`whom` knows only the horizon, and `whom-aimed` also whom the model will serve."""
    limit = iidlp.Stopping(budget=world.periods * world.contexts.shape[1] // _BUDGET_SHARE)
    lookahead, auto, random = (
        iidlp.get_method(name).replace(stopping=limit)
        for name in ("lookahead", "auto-even", "Random-even")
    )
    return {
        "lookahead": Rule(lookahead),
        "auto": Rule(auto),
        "random": Rule(random),
        "whom": Rule(lookahead, lambda all_: Outlook(all_.period, world.periods)),
        "whom-aimed": Rule(
            lookahead, lambda all_: Outlook(all_.period, world.periods, served=all_.served)
        ),
    }


def collect(key: Key, model: iidlp.Model, rule: Rule, world: iidlp.World) -> iidlp.History:
    """The answers. This is `run_experiment`, unrolled so that rules share one compiled fit."""
    contexts, candidates = jax.device_get((world.contexts, world.candidates))
    rows = world.periods * contexts.shape[1]
    history = iidlp.empty_history(model, contexts[0, 0], candidates[0, 0], capacity=rows)
    state = iidlp.init(key, model, rule.method, history)
    for period, own_key in enumerate(jax.random.split(key, world.periods)):
        cohort = contexts[period], candidates[period]
        outlook = rule.told(world.outlook(period))
        state, asked, _ = iidlp.propose(own_key, state, *cohort, outlook=outlook)
        state = iidlp.observe(state, asked, _answer(world, period, asked), mask=asked.wanted)
    return state.history


_answer = compiling.jit(iidlp.World.answer)


@compiling.jit
def _loss(
    key: Key, model: iidlp.Model, history: iidlp.History, world: iidlp.World
) -> tuple[Array, Array]:
    test = world.test
    metrics = iidlp.BayesEvaluator(model, iidlp.get_method("auto").inference)(key, history, test)
    if test.problem is None:
        return metrics.excess_nll, metrics.status
    return metrics.regret / test.problem.utilities(test.hidden).max(0).mean(), metrics.status


def runs(name: str, seed: int, folder: Path) -> list[dict[str, object]]:
    """A row for each rule in one world."""
    world_key, method_key, fit_key = jax.random.split(jax.random.key(seed), 3)
    world = getattr(lookahead_worlds, name)(world_key, _PERIODS)
    model, rows = iidlp.Model(world.respondents.behaviour), []
    for label, rule in (profit_rules if world.test.problem else arrival_rules)(world).items():
        if not (path := folder / VERSION / f"{name}.{label}.{seed}.json").exists():
            history = collect(method_key, model, rule, world)
            loss, status = _loss(fit_key, model, history, world)
            iidlp.raise_for_status(status)
            files.write_text(
                path, json.dumps({"loss": float(loss), "answers": int(history.mask.sum())})
            )
        rows.append({"world": name, "rule": label, "seed": seed} | json.loads(path.read_text()))
    return rows


def by_experiment(table: pd.DataFrame) -> pd.DataFrame:
    """The mean loss over its worlds, for each experiment of which all were run."""
    complete = {
        world: name
        for name, worlds in _EXPERIMENTS.items()
        for world in worlds
        if set(worlds) <= set(table["world"])
    }
    named = table.assign(experiment=table["world"].map(complete))
    return named.groupby(["experiment", "rule", "seed"], sort=False)["loss"].mean().reset_index()


def summary(table: pd.DataFrame, by: str) -> pd.DataFrame:
    """Each rule's mean loss, and its ratio to that of `auto`, with paired standard errors."""
    rows = []
    for name, part in table.groupby(by, sort=False):
        losses = part.pivot(index="seed", columns="rule", values="loss")
        for rule in part["rule"].unique():
            own, auto = losses[rule], losses["auto"]
            ratio = own.mean() / auto.mean()
            error = (own - ratio * auto).sem() / auto.mean()  # by the delta method
            loss = f"{own.mean():.4f} ± {own.sem():.4f}"
            rows.append((name, rule, loss, f"{ratio:.2f} ± {error:.2f}"))
    return pd.DataFrame(rows, columns=["where", "rule", "loss", "ratio to auto"])


def main(argv: list[str]) -> None:
    """Writes results.csv by experiment, worlds.csv by world, and their summary in results.md."""
    runtime.configure()
    if len(argv) > 1 or not _WORLDS.value or set(_WORLDS.value) - {*_USUAL_WORLDS, *_EXTRA_WORLDS}:
        known = ", ".join(_USUAL_WORLDS + _EXTRA_WORLDS)
        raise app.UsageError(f"give only flags, with worlds from {known}")
    # The short fits that choose designs may fail their loose diagnostics, under any rule.
    warnings.simplefilter("ignore", iidlp.SamplingWarning)
    folder = launch.workdir("lookahead")
    seeds = range(_FIRST_SEED.value, _FIRST_SEED.value + launch.SEEDS.value)
    each = itertools.product(dict.fromkeys(_WORLDS.value), seeds)
    table = pd.DataFrame([row for name, seed in each for row in runs(name, seed, folder)])
    results = by_experiment(table)
    files.write_text(folder / "worlds.csv", table.to_csv(index=False))
    files.write_text(folder / "results.csv", results.to_csv(index=False))
    both = pd.concat([summary(results, "experiment"), summary(table, "world")])
    launch.publish(folder, "results.md", both.to_markdown(index=False))


if __name__ == "__main__":
    app.run(main)
