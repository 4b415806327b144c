"""Times whole design loops against a baseline script, in one process and on the same streams.

python -m benchmarks.loops BASELINE.py DATA [--seeds=2] [--setting=A]

BASELINE.py is a plain JAX implementation of the published recipe with `run(stream, method, seed)`.
Both sides run 15 periods and evaluate the last, and take turns seed by seed. Pin the process to
one core (`taskset -c 0`) for figures that do not depend on threading.
"""

import runpy
import time
from collections.abc import Callable
from pathlib import Path

import jax
import numpy as np
import pandas as pd
from absl import app, flags

import iidlp
from iidlp.simulation.experiment import learning_curve

_SEEDS = flags.DEFINE_integer("seeds", 2, "Timed runs of each loop.", lower_bound=1)
_SETTING = flags.DEFINE_string("setting", "A", "The stream.")


def _timed(function: Callable[[int], float], seed: int) -> dict[str, float]:
    began = time.perf_counter()
    nll = function(seed)
    return {"seconds": time.perf_counter() - began, "nll": nll}


def main(argv: list[str]) -> None:
    """Prints each loop's mean time and test NLL, and the ratios."""
    if len(argv) != 3:
        raise app.UsageError("name the baseline script and the folder of streams")
    baseline, path = runpy.run_path(argv[1]), Path(argv[2], f"{_SETTING.value}.npz")
    stream, world = dict(np.load(path)), iidlp.load_stream(path, periods=15)
    start = iidlp.load_weights(path.with_name("initial_weights.npz"))
    published = iidlp.published_evaluator(iidlp.Model(), start)

    def ours(name: str) -> Callable[[int], float]:
        evaluator = iidlp.BayesEvaluator() if name == "auto" else published
        method = iidlp.get_method(name, iidlp.published_recipe(start))

        def run(key: jax.Array) -> jax.Array:
            history = iidlp.run_experiment(key, evaluator.model, method, world).history
            return learning_curve(key, evaluator, history, world, first=15).nll[0]

        compiled = jax.jit(run).lower(jax.random.key(0)).compile()
        return lambda seed: float(compiled(jax.random.key(seed)))

    def theirs(name: str) -> Callable[[int], float]:
        return lambda seed: baseline["run"](stream, name, seed)

    loops = {("baseline", name): theirs(name) for name in ("ID-LP", "I-ID-LP")}
    loops |= {("iidlp", name): ours(name) for name in ("ID-LP", "I-ID-LP", "auto")}
    # These compile every function that the baseline's loops call.
    history = np.zeros((750, 16), "f"), np.ones((750, 2), "f"), np.zeros(750, "f")
    cohort = stream["contexts"][1], stream["candidates"][1, :, 0]
    baseline["choose"](jax.random.key(0), "I-ID-LP", history, 50, *cohort)
    baseline["run"](stream, "Random", 0)

    runs = pd.DataFrame(
        {"side": side, "method": name, "seed": seed, **_timed(loop, seed)}
        for seed in range(_SEEDS.value)
        for (side, name), loop in loops.items()
    )
    table = runs.groupby(["side", "method"], sort=False)[["seconds", "nll"]].agg(["mean", "sem"])
    print(table.dropna(axis=1).round(3).to_string(), end="\n\n")
    seconds = table["seconds", "mean"]
    for name, rival in {"ID-LP": "ID-LP", "I-ID-LP": "I-ID-LP", "auto": "I-ID-LP"}.items():
        ratio = seconds["baseline", rival] / seconds["iidlp", name]
        print(f"{name} is {ratio:.1f} times as fast as the baseline's {rival}.")


if __name__ == "__main__":
    app.run(main)
