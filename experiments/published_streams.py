"""`auto` on the authors' streams, choosing only among their candidates.

python -m experiments.published_streams DATA [--workdir=DIR] [--seeds=20]
"""

import pandas as pd
from absl import app

from experiments import launch, table1
from iidlp.sweep.report import tables


def main(argv: list[str]) -> None:
    """Sets its final error beside that of the paper's best method."""
    folder = launch.workdir("published_streams")
    fields = {"methods": "auto,Random", "settings": launch.SETTINGS, "first_scored": 15}
    table = launch.sweep(folder, data=launch.data_path(argv), **fields)
    nll, excess = launch.final(table, "nll"), launch.final(table, "excess_nll")
    paper = pd.read_csv(table1.PAPER, comment="#").groupby("setting")["mean"].min()
    paper_excess = (excess["auto"] - nll["auto"]).add(paper, level="setting")
    rows = {
        "NLL of `auto`": nll["auto"],
        "Its excess NLL": excess["auto"],
        "As a share of the paper's best": excess["auto"] / paper_excess,
        "`auto` minus Random, same learner": nll["auto"] - nll["Random"],
    }
    launch.publish(
        folder, "accuracy.md", tables.markdown(launch.mean_and_error(pd.DataFrame(rows)))
    )


if __name__ == "__main__":
    app.run(main)
