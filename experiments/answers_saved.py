"""How many periods `auto` needs to match 15 of Random's, with one learner and the same candidates.

python -m experiments.answers_saved [--workdir=DIR] [--seeds=20]
"""

from pathlib import Path

import numpy as np
import pandas as pd
from absl import app
from matplotlib.figure import Figure
from numpy.typing import NDArray

from experiments import launch
from iidlp.host import files


def crossing(curve: NDArray[np.float64], level: float) -> float:
    """The period, counted from 1 and interpolated, at which `curve` first falls to `level`."""
    (reached,) = np.nonzero(curve <= level)
    if len(reached) == 0:
        return np.inf
    if (after := reached[0]) == 0:
        return 1.0
    return after + (curve[after - 1] - level) / (curve[after - 1] - curve[after])


def bootstrap(auto: pd.DataFrame, random: pd.DataFrame, resamples: int = 10_000) -> pd.Series:
    """The crossing of the mean curves, with its error over resampled seeds.

    Each argument has a row per seed, averaged over that seed's worlds, and a column per period.
    """
    curves, levels = auto.to_numpy(), random.to_numpy()[:, -1]
    picks = np.random.default_rng(0).integers(len(curves), size=(resamples, len(curves)))
    spread = [crossing(curves[pick].mean(0), levels[pick].mean()) for pick in picks]
    low, high = np.quantile(spread, [0.025, 0.975], method="nearest")
    periods = crossing(curves.mean(0), levels.mean())
    return pd.Series({"periods": periods, "error": np.std(spread), "low": low, "high": high})


def draw(curves: dict[str, pd.DataFrame], periods: float, path: Path) -> None:
    """The two mean curves with their standard errors, and where they are matched."""
    figure = Figure(figsize=(6.4, 3.6), layout="constrained")
    axes = figure.subplots()
    for name, rows in curves.items():
        mean, error = rows.mean(), rows.sem()
        axes.plot(mean, marker=".", label=name)
        axes.fill_between(mean.index, mean - error, mean + error, alpha=0.2, lw=0)
    level = curves["Random"].mean().iloc[-1]
    axes.plot([periods, 15], [level, level], "k:o", ms=4)
    axes.annotate(
        f"{periods:.1f} periods",
        (periods, level),
        (-4, -14),
        textcoords="offset points",
        ha="right",
    )
    axes.set(
        xlabel="Periods of 50 answers", ylabel="Test NLL above the true model's", ylim=(0, None)
    )
    axes.set_xticks(range(1, 16, 2))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    with files.replacing(path) as draft:
        figure.savefig(draft, dpi=130)


def main(argv: list[str]) -> None:
    """Runs both methods in every simulated setting."""
    folder = launch.workdir("answers_saved")
    table = launch.sweep(folder, methods="auto,Random", settings=launch.SETTINGS)
    curves = {
        method: rows.pivot_table("excess_nll", "seed", "period")
        for method, rows in table.groupby("method", sort=False)
    }
    found = bootstrap(curves["auto"], curves["Random"])
    draw(curves, found["periods"], folder / "answers_saved.png")
    text = (
        "auto reaches Random's final excess NLL after {periods:.2f} ± {error:.2f} periods "
        "(95% interval {low:.2f} to {high:.2f})."
    )
    launch.publish(folder, "crossing.md", text.format(**found))


if __name__ == "__main__":
    app.run(main)
