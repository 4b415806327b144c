"""How many periods `auto` needs to match 15 of Random's, in worlds unlike the paper's and in its.

python -m experiments.other_worlds [--workdir=DIR] [--seeds=20] [--worlds=a,b] [--reduced]

Each world has a folder of its own, so processes with different `--worlds` can share `--workdir`.
`--norun` then summarises the worlds that have results there.
"""

from pathlib import Path

import pandas as pd
from absl import app, flags

from experiments import answers_saved, launch, worlds
from iidlp.sweep import results, work_folder
from iidlp.sweep.report import tables

_PAPER = launch.SETTINGS.split(",")
_ALL = [*worlds.WORLDS, *_PAPER]
_POOLS = {
    "All plain": list(worlds.PLAIN),
    "All curved": list(worlds.CURVED),
    "All held out": list(worlds.HELD_OUT),
    "All unlike the paper's": list(worlds.WORLDS),
    "A to E": _PAPER,
}

_WORLDS = flags.DEFINE_list("worlds", _ALL, "The worlds to run and to summarise.")
_REDUCED = flags.DEFINE_bool("reduced", False, "Whether to use dense units and single targets.")
_RUN = flags.DEFINE_bool("run", True, "Whether to make the runs that are missing.")
flags.register_validator("worlds", lambda names: set(names) <= set(_ALL), f"choose from {_ALL}")


def run(folder: Path, world: str, reduced: bool) -> None:
    """Runs or resumes `auto` and Random in one world, with one learner."""
    auto = "experiments.variants:single_targets" if reduced else "auto"
    launch.sweep(
        folder / world,
        methods=f"{auto},Random",
        settings=world if world in _PAPER else f"experiments.worlds:{world}",
        metrics="experiments.variants:information",
        **({"model": "experiments.variants:dense_model"} if reduced else {}),
    )


def read(folder: Path, names: list[str]) -> pd.DataFrame:
    """The results of those worlds that have any, under their short names."""
    done = [name for name in names if (folder / name / work_folder.RESULTS).exists()]
    if not done:
        raise app.UsageError(f"{folder} holds no results")
    table = pd.concat(results.read_results(folder / name).assign(setting=name) for name in done)
    return table.assign(method=table["method"].where(table["method"] == "Random", "auto"))


def periods_to_match(table: pd.DataFrame) -> str:
    """When `auto`'s mean curve over the table's worlds reaches the end of Random's."""
    auto, random = (
        table[table["method"] == name].pivot_table("excess_nll", "seed", "period")
        for name in ("auto", "Random")
    )
    return "{periods:.2f} ± {error:.2f}".format(**answers_saved.bootstrap(auto, random))


def summarise(table: pd.DataFrame) -> dict[str, str]:
    """A row of the docs' table, pooled over the worlds in `table`."""
    excess = launch.final(table, "excess_nll")
    columns = {
        "Excess NLL of auto": excess["auto"],
        "Of Random": excess["Random"],
        "Coverage of r": launch.final(table, "coverage_risk_aversion")["auto"],
    }
    cells = launch.mean_and_error(pd.DataFrame(columns))["pooled"].to_dict()
    return {"Periods to match": periods_to_match(table), **cells}


def information(table: pd.DataFrame) -> pd.DataFrame:
    """By period, the Fisher information of `auto`'s and the best candidates, to a random one's."""
    means = table[table["method"] == "auto"].groupby(["period", "setting"])
    asked, best, typical = (means[name].mean() for name in ("asked", "best", "typical"))
    ratios = pd.DataFrame({"auto": asked / typical, "Knowing the truth": best / typical})
    return ratios.groupby("period").mean().map("{:.2f}".format).T.rename(columns=str)


def main(argv: list[str]) -> None:
    """Runs each world, and tables them singly and pooled."""
    folder, names = launch.workdir("other_worlds"), _WORLDS.value
    folder /= "reduced" if _REDUCED.value else "auto"
    for name in names if _RUN.value else ():
        run(folder, name, _REDUCED.value)
    table = read(folder, names)
    done = list(table["setting"].unique())
    pools = {name: [name] for name in done} | {
        pool: members for pool, members in _POOLS.items() if set(members) <= set(done)
    }
    rows = {pool: summarise(table[table["setting"].isin(own)]) for pool, own in pools.items()}
    parts = pd.DataFrame(rows).T, information(table)
    launch.publish(folder, "worlds.md", "\n\n".join(map(tables.markdown, parts)))


if __name__ == "__main__":
    app.run(main)
