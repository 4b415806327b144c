"""Effective samples a second on two public panels, beside a Gibbs sampler and NumPyro's NUTS.

python -m benchmarks.sampling YARDSTICK_FOLDER [--data=swiss,camera] [--seeds=3] [--nuts]

The folder holds `mixed_logit.py`, which reads the data and has both peers. Each fit runs in a fresh
process without a compilation cache, and its time runs from the arrays to the draws. The score is
the least effective sample size (ESS) of the random effects' means and standard deviations, by the
same estimator for all.
"""

import concurrent.futures
import importlib
import multiprocessing
import sys
import time

import jax
import numpy as np
import pandas as pd
from absl import app, flags

_DATA = flags.DEFINE_list("data", ["swiss", "camera"], "The panels.")
_SEEDS = flags.DEFINE_integer("seeds", 3, "Of iidlp. The peers' are fixed.", lower_bound=1)
_NUTS = flags.DEFINE_bool("nuts", False, "Whether to run NUTS on the Swiss data, for six minutes.")
_GIBBS_SWEEPS = {"swiss": 12_000, "camera": 4000}


def measure(folder: str, data: str, sampler: str, seed: int) -> tuple[float, float, float]:
    """The seconds, the least ESS and the worst R-hat of one fit."""
    from numpyro import diagnostics

    from iidlp import Bayes, Model, fit, make_history, multinomial_logit, negative, real

    jax.config.update("jax_enable_compilation_cache", False)
    sys.path.append(folder)
    peers = importlib.import_module("mixed_logit")
    names, options, choices, link, start = vars(peers)[data]()
    began, (people, each) = time.perf_counter(), choices.shape
    if sampler == "iidlp":
        sign, kind = (-1.0, negative) if data == "swiss" else (1.0, real)
        model = Model(multinomial_logit(**dict.fromkeys(names, kind)), individual=names)
        designs, numbers = sign * np.concatenate(options), np.arange(people).repeat(each)
        history = make_history(None, designs, choices.ravel(), people=numbers)
        posterior = fit(jax.random.key(seed), model, Bayes(), history)[0].posterior
        parts = np.column_stack(
            [posterior.population.weights["levels"], *posterior.spread.values()]
        )
        draws = parts.reshape(Bayes.chains, -1, 2 * len(names))
    else:
        likelihood = peers.likelihood(options, choices, link)
        draws = np.concatenate(
            vars(peers)[sampler](likelihood, start, people, _GIBBS_SWEEPS[data]), -1
        )
    seconds, size = time.perf_counter() - began, diagnostics.effective_sample_size(draws).min()
    return seconds, size, diagnostics.split_gelman_rubin(draws).max()


def main(argv: list[str]) -> None:
    """Prints a row for each fit."""
    if len(argv) != 2:
        raise app.UsageError("name the yardstick's folder, and nothing else")
    rows, fits = [], [("gibbs", 0), *(("iidlp", seed) for seed in range(_SEEDS.value))]
    plan = [(data, *fit) for data in _DATA.value for fit in fits]
    for data, sampler, seed in plan + [("swiss", "nuts", 0)] * _NUTS.value:
        context = multiprocessing.get_context("spawn")
        with concurrent.futures.ProcessPoolExecutor(1, context) as pool:
            result = pool.submit(measure, argv[1], data, sampler, seed).result()
        rows.append((data, sampler, seed, *result, result[1] / result[0]))
        print(*rows[-1], file=sys.stderr)
    columns = ["data", "sampler", "seed", "seconds", "least ESS", "R-hat", "ESS a second"]
    print(pd.DataFrame(rows, columns=columns).round(3).to_markdown(index=False))


if __name__ == "__main__":
    app.run(main)
