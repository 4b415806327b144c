"""Reproduces Table 1 of Zhou and Yu, and sets each cell beside the paper's.

python -m experiments.table1 DATA [--workdir=DIR] [--seeds=20]
"""

from pathlib import Path

import numpy as np
import pandas as pd
from absl import app

from experiments import launch
from iidlp.sweep import results
from iidlp.sweep.report import tables

PAPER = Path(__file__).with_name("paper_table1.csv")
TOLERANCE = 0.02


def compare(table: pd.DataFrame) -> str:
    """Our final NLLs beside the paper's, marking those off by more than its sd and 0.02."""
    paper = pd.read_csv(PAPER, comment="#", index_col=["method", "setting"])
    ours = results.last_period(table).groupby(["method", "setting"])["nll"].agg(["mean", "std"])
    paper = paper[paper.index.isin(ours.index)]
    ours = ours.loc[paper.index]
    missed = (ours["mean"] - paper["mean"]).abs() > np.maximum(paper["sd"], TOLERANCE)
    marks = missed.map({True: " \\*", False: ""}).unstack(fill_value="")
    both = {"iidlp": tables.plus_minus(ours) + marks, "paper": tables.plus_minus(paper)}
    rows = pd.concat(both, names=["source"]).swaplevel().loc[paper.index.unique("method")]
    return (
        f"{tables.markdown(rows.reset_index('source'))}\n\n{(~missed).sum()} of {len(missed)} "
        f"cells are within the paper's sd or {TOLERANCE}, whichever is larger. Others have a \\*."
    )


def main(argv: list[str]) -> None:
    """Runs the published configuration on the authors' streams."""
    folder = launch.workdir("table1")
    table = launch.sweep(folder, "--config=published", data=launch.data_path(argv))
    launch.publish(folder, "comparison.md", compare(table))


if __name__ == "__main__":
    app.run(main)
