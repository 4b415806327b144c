"""What optimised designs and larger menus add to `auto`. The test designs keep two options.

python -m experiments.richer_designs [--workdir=DIR] [--seeds=20]
"""

import pandas as pd
from absl import app

from experiments import launch
from iidlp.sweep.report import tables


def main(argv: list[str]) -> None:
    """Crosses given or optimised designs with menus of one or three portfolios."""
    folder = launch.workdir("richer_designs")
    axes = "--sweep=world.options=2,4", "--sweep=optimise=false,true"
    fields = {"methods": "auto", "settings": "A", "first_scored": 15, "world.test_options": 2}
    table = launch.sweep(folder, *axes, **fields)
    excess = launch.final(table, "excess_nll", "world.options", "optimise")
    plain = excess["2", "False"]
    rows = {
        "Excess NLL with 10 candidates of one portfolio": plain,
        "Change with optimised designs": excess["2", "True"] - plain,
        "Change with three portfolios": excess["4", "False"] - plain,
        "Change with both": excess["4", "True"] - plain,
    }
    launch.publish(
        folder, "richer.md", tables.markdown(launch.mean_and_error(pd.DataFrame(rows))[["A"]])
    )


if __name__ == "__main__":
    app.run(main)
