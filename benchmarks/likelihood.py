"""Times maximum likelihood for two mixed logits against xlogit and jaxlogit.

python -m benchmarks.likelihood DATA_FOLDER --peers=PYTHON

DATA_FOLDER holds swiss_route.csv and swissmetro.dat. PYTHON is an interpreter that has the peers.
Each fit runs in a fresh process without a compilation cache. Every estimate is then scored by an
integral that shares no code with any of them.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from absl import app, flags

from benchmarks import integrals
from benchmarks.integrals import Choices

_PEERS = flags.DEFINE_string("peers", None, "An interpreter that has xlogit and jaxlogit.")
_SIDES = flags.DEFINE_list("sides", None, "Others to time, such as iidlp:SEED,xlogit:DRAWS.")
_MODELS = flags.DEFINE_list("models", ["swiss", "swissmetro"], "Which to fit.")
_LIMIT = flags.DEFINE_float("limit", 90, "The seconds after which a fit is stopped.")

# Each peer at its defaults, and xlogit with the settings that bring it nearer the maximum. Its
# default optimiser stops far short on Swissmetro.
_USUAL = {
    "swiss": ["iidlp:0", "xlogit:1000", "xlogit:5000", "jaxlogit:1000"],
    "swissmetro": ["iidlp:0", "xlogit:1000", "xlogit-lbfgs:1000", "jaxlogit:1000"],
}


class Problem(NamedTuple):
    """A logit whose `random` coefficients are independent."""

    choices: Choices
    random: list[int]
    lognormal: bool = False


def swiss(folder: Path) -> Problem:
    """Four normal coefficients. All but changes are in tens, without which xlogit overflows."""
    table = pd.read_csv(folder / "swiss_route.csv")
    options = np.stack([table.filter(regex=f"^(tt|tc|hw|ch){k}$") for k in "12"], 1)
    options = -options.reshape(-1, 9, 2, 4) / [10, 10, 10, 1]
    chosen = table["choice"].to_numpy().reshape(-1, 9) - 1
    return Problem(Choices(options, np.ones(options.shape[:3], bool), chosen), [0, 1, 2, 3])


def swissmetro(folder: Path) -> Problem:
    """The textbook logit, with a normal coefficient of time for each person."""
    rows = pd.read_csv(folder / "swissmetro.dat", sep="\t").query(
        "PURPOSE in (1, 3) and CHOICE > 0"
    )
    rows.loc[rows["GA"] == 1, ["TRAIN_CO", "SM_CO"]] = 0
    modes = "TRAIN", "SM", "CAR"
    numbers = np.stack([rows[[f"{mode}_TT", f"{mode}_CO"]] / 100 for mode in modes], 1)
    options = np.concatenate([np.tile(np.eye(3)[:, ::2], (len(rows), 1, 1)), numbers], 2)
    available = rows[[f"{mode}_AV" for mode in modes]].to_numpy() > 0
    parts = options, available, rows["CHOICE"].to_numpy() - 1
    return Problem(Choices(*(part.reshape(-1, 9, *part.shape[1:]) for part in parts)), [2])


def timed(problem: Problem, path: Path, side: str, draws: str) -> dict[str, str]:
    """One row of the table."""
    python = sys.executable if side == "iidlp" else _PEERS.value
    command = [python, Path(__file__).parent / "sides/logit_peers.py", side, path, draws]
    environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": "", "XLA_FLAGS": ""}
    row = {"fit by": side if side == "iidlp" else f"{side}, {draws} draws"}
    print(f"Timing {row['fit by']} on {path.stem}", file=sys.stderr)
    try:
        done = subprocess.run(
            command, env=environment, capture_output=True, text=True, timeout=_LIMIT.value
        )
    except subprocess.TimeoutExpired:
        return row | {"seconds": f"over {_LIMIT.value:.0f}"}
    if done.returncode:
        return row | {"seconds": "failed", "means": done.stderr.strip().rpartition("\n")[2]}
    found = json.loads(done.stdout.splitlines()[-1])
    mean, sd = np.array(found["mean"]), np.array(found["sd"])
    root, points = np.eye(len(mean))[:, problem.random] * sd, 2**11
    value, error = integrals.log_likelihood(problem.choices, mean, root, problem.lognormal, points)
    return row | {
        "seconds": f"{found['seconds']:.1f}",
        "CPU seconds": f"{found['cpu']:.1f}",
        "its log-likelihood": f"{found['value']:.2f}",
        "accurate, at its estimate": f"{value:.2f} ± {error:.2f}",
        "means": " ".join(f"{x:.2f}" for x in mean),
        "sds": " ".join(f"{x:.2f}" for x in sd),
    }


def main(argv: list[str]) -> None:
    """Prints a table for each model."""
    if len(argv) != 2:
        raise app.UsageError("name the folder that holds the data")
    for name in _MODELS.value:
        problem = {"swiss": swiss, "swissmetro": swissmetro}[name](Path(argv[1]))
        sides = [side.split(":") for side in _SIDES.value or _USUAL[name]]
        sides = [pair for pair in sides if pair[0] == "iidlp" or _PEERS.value]
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / f"{name}.npz"
            arrays = problem.choices._asdict()
            np.savez(path, **arrays, random=problem.random, lognormal=problem.lognormal)
            rows = [timed(problem, path, side, count) for side, count in sides]
        table = pd.DataFrame(rows).fillna("").to_markdown(index=False, disable_numparse=True)
        print(f"\n{name}\n\n{table}", flush=True)


if __name__ == "__main__":
    app.run(main)
