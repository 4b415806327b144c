"""Compares with ADOpy on the people and the held-out questions of `experiments.discounting`.

python -m benchmarks.adopy DISCOUNTING.csv WORKDIR PYTHON

WORKDIR is that experiment's. PYTHON is an interpreter that has ADOpy, which is under the GPL and
needs NumPy below 1.24.
"""

import subprocess
from pathlib import Path

import pandas as pd
from absl import app

from iidlp import study
from iidlp.study.report.replay import Split

_NAMES = {"delay_days": "t_ll", "amount_now": "r_ss", "amount_later": "r_ll"}


def main(argv: list[str]) -> None:
    """Prints both sides' curves, and their paired differences."""
    if len(argv) != 4:
        raise app.UsageError("name the data, the experiment's work folder and ADOpy's interpreter")
    folder, rows = Path(argv[2]), pd.read_csv(argv[1]).rename(columns=_NAMES)
    ours = pd.read_csv(folder / "by_person.csv").query("rule in ('adaptive', 'flat')")
    rows = rows.assign(t_ss=0, choice=(rows["choice"] == "later") * 1)
    splits = [
        Split.of(seed, pd.factorize(rows["person"])[0], 1 / 3) for seed in ours["split"].unique()
    ]
    given, result = folder / "adopy_rows.csv", folder / "adopy.csv"
    parts = (rows.assign(split=s.seed, tested=s.tested, held_out=s.held_out) for s in splits)
    pd.concat(parts).to_csv(given, index=False)
    peer = [argv[3], Path(__file__).parent / "sides/adopy_peer.py", given, result]
    subprocess.run([*peer, str(ours["questions"].max())], check=True)
    theirs = pd.read_csv(result)
    both = study.Replay(pd.concat([ours, theirs], ignore_index=True))
    print(both)
    for rule in theirs["rule"].unique():
        for count in (2, 4, 10):
            mean, error = both.difference(("adaptive", count), (rule, count))
            print(f"After {count}, adaptive minus {rule}: {mean:+.4f} ± {error:.4f}")
    print(f"ADOpy takes {1000 * theirs['seconds'].mean():.1f} ms per question.")


if __name__ == "__main__":
    app.run(main)
