"""ADOpy's side of `benchmarks.adopy`. It runs in an environment of its own, and imports no iidlp.

python adopy_peer.py ROWS.csv OUT.csv MOST
"""

import sys
import time

import numpy as np
import pandas as pd
from adopy import Engine
from adopy.tasks.dd import ModelHyp, TaskDD

DESIGN = ["t_ss", "t_ll", "r_ss", "r_ll"]
GRID = {"k": np.geomspace(1e-4, 1, 60), "tau": np.geomspace(0.01, 10, 20)}
LAPSE = 0.01  # to each option, through ADOpy's own noise ratio
EM_STEPS = 30


def learnt_prior(engine: Engine, rows: pd.DataFrame) -> np.ndarray:
    """The log of a distribution on the grid, fitted to some people by a few steps of EM."""
    terms = engine.log_lik[rows["design"].to_numpy(), :, rows["choice"].to_numpy()]
    logs = pd.DataFrame(terms).groupby(rows["person"].to_numpy()).sum().to_numpy()
    likelihood, prior = np.exp(logs - logs.max(1, keepdims=True)), np.ones(logs.shape[1])
    for _ in range(EM_STEPS):
        posterior = likelihood * prior
        prior = (posterior / posterior.sum(1, keepdims=True)).sum(0) + 1 / len(prior)
    return np.log(prior / prior.sum())


def one_person(engine: Engine, rows: pd.DataFrame, most: int) -> tuple[list[float], float]:
    """The NLL of the held-out rows after each question, and the seconds per question."""
    engine.reset()
    test, left = (
        rows[rows["held_out"]],
        dict(rows.loc[~rows["held_out"], ["design", "choice"]].values),
    )
    tested = np.exp(engine.log_lik[test["design"].to_numpy(), :, test["choice"].to_numpy()])
    curve, seconds = [-np.log(tested @ engine.post).mean()], 0.0
    for _ in range(most):
        began, unasked = time.perf_counter(), list(left)
        best = unasked[np.argmax(engine.mutual_info[unasked])]
        engine.update(engine.grid_design.iloc[best].to_dict(), {"choice": left.pop(best)})
        seconds += time.perf_counter() - began
        curve.append(-np.log(tested @ engine.post).mean())
    return curve, seconds / most


def main(source: str, out: str, most: str) -> None:
    """Writes each tested person's curve under both priors."""
    rows = pd.read_csv(source)
    designs = rows[DESIGN].drop_duplicates().reset_index(drop=True)
    rows = rows.merge(designs.rename_axis("design").reset_index())
    grid = {tuple(DESIGN): designs.to_numpy()}
    engine = Engine(TaskDD(), ModelHyp(), grid, GRID, {"choice": [0, 1]}, noise_ratio=LAPSE)
    flat, results = engine.log_prior, []
    for split, part in rows.groupby("split"):
        for name, prior in {
            "flat": flat,
            "learnt": learnt_prior(engine, part[~part["tested"]]),
        }.items():
            engine.log_prior = prior.astype(engine.dtype)
            for person, own in part[part["tested"]].groupby("person"):
                curve, seconds = one_person(engine, own, int(most))
                results += [
                    (f"ADOpy, {name} prior", split, person, *point, seconds)
                    for point in enumerate(curve)
                ]
    columns = ["rule", "split", "person", "questions", "nll", "seconds"]
    pd.DataFrame(results, columns=columns).to_csv(out, index=False)


if __name__ == "__main__":
    main(*sys.argv[1:])
