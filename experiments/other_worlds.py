"""`auto` and its learner in worlds unlike the paper's.

python -m experiments.other_worlds [--workdir=DIR] [--seeds=20]
"""

import pandas as pd
from absl import app

from experiments import launch, worlds
from iidlp.sweep.report import tables


def main(argv: list[str]) -> None:
    """Compares it with random designs, under its own learner and the paper's."""
    folder = launch.workdir("other_worlds")
    names = {f"experiments.worlds:{name}": name for name in worlds.WORLDS}
    fields = {"methods": "auto,Random", "settings": ",".join(names), "first_scored": 15}
    launch.sweep(folder, "--sweep=evaluator=bayes", **fields)
    scaled = [name for name in names if names[name] != "raw_units"]  # `mle` refuses the other.
    fields |= {"methods": "Random", "settings": ",".join(scaled)}
    table = launch.sweep(folder, "--sweep=evaluator=mle", **fields)
    table = table.assign(setting=table["setting"].map(names))
    excess = launch.final(table, "excess_nll", "evaluator", "method")
    coverage = launch.final(table, "coverage_risk_aversion", "evaluator", "method")
    columns = {
        "Excess NLL of `auto`": excess["bayes", "auto"],
        "Minus Random, same learner": excess["bayes", "auto"] - excess["bayes", "Random"],
        "Minus Random under `mle`": excess["bayes", "auto"] - excess["mle", "Random"],
        "Coverage of r": coverage["bayes", "auto"],
    }
    summary = launch.mean_and_error(pd.DataFrame(columns)).drop(columns="pooled").T
    launch.publish(folder, "worlds.md", tables.markdown(summary.replace("nan ± nan", "Refused")))


if __name__ == "__main__":
    app.run(main)
