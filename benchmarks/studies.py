"""Times a live study's next question, and `iidlp fit` on large tables.

python -m benchmarks.studies [--parts=ask,fit] [--behaviours=...] [--sizes=100000,1000000]
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from absl import app, flags

from experiments import simulated
from iidlp import study
from iidlp.cli import runtime

_PARTS = flags.DEFINE_list("parts", ["ask", "fit"], "What to time.")
_BEHAVIOURS = flags.DEFINE_list("behaviours", list(simulated.CASES), "Which simulated cases.")
_SIZES = flags.DEFINE_list("sizes", ["100000", "1000000"], "Answers in each large table.")
_FORM = flags.DEFINE_enum("form", "linear", ["linear", "network"], "Of the large fits.")
_EACH, _CANDIDATES, _PEOPLE, _QUESTIONS = 10, 1000, 6, 20


def next_question(name: str, folder: Path) -> dict[str, object]:
    """Milliseconds of `Study.ask` and `Study.record`, storage included, after the first person."""
    case, random = simulated.CASES[name], np.random.default_rng(0)
    pilot = study.fit(case.spec, case.table(0, 150, 16), held_out=0).model
    live = study.Study.create(
        folder / f"{name}.db", pilot=pilot, questions=case.questions(random, _CANDIDATES)
    )
    seconds = []
    for person in np.arange(_PEOPLE).repeat(_QUESTIONS).tolist():
        began = time.perf_counter()
        asked = live.ask({"person": person, "x": person / 3 - 1})
        between = time.perf_counter()
        live.record(asked | {"answer": random.choice(list(case.fields["options"]))})
        seconds.append((between - began, time.perf_counter() - between))
    ask, record = 1000 * np.array(seconds[_QUESTIONS:]).T
    timings = {
        "ask, median": np.median(ask),
        "ask, slowest": ask.max(),
        "record": np.median(record),
    }
    return {"behaviour": name, **timings, "first ask, s": seconds[0][0]}


def large_fit(name: str, size: int, folder: Path) -> dict[str, object]:
    """The whole command from CSV to figures, held-out fit and compilation included."""
    case, table = simulated.CASES[name], folder / "answers.csv"
    case.table(0, size // _EACH, _EACH).drop(columns=list(case.truth)).to_csv(table, index=False)
    (spec := folder / "spec.json").write_text(json.dumps(case.spec | {"form": _FORM.value}))
    command = [
        sys.executable,
        "-m",
        "iidlp",
        "fit",
        spec,
        table,
        f"--workdir={folder}",
        "--overwrite",
    ]
    began, uncached = time.perf_counter(), os.environ | {"JAX_COMPILATION_CACHE_DIR": ""}
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, env=uncached) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"the fit of {name} failed")
    seconds, truth = time.perf_counter() - began, pd.Series(case.quantities())
    rows = pd.read_csv(folder / "estimates.csv", index_col=[0, 1]).loc[truth.index]
    found = {"covered": f"{truth.between(rows['lower'], rows['upper']).sum()} of {len(truth)}"}
    found["worst error"] = f"{(rows['estimate'] / truth - 1)[truth != 0].abs().max():.1%}"
    return {
        "behaviour": name,
        "answers": size,
        "seconds": seconds,
        "peak GB": usage.ru_maxrss / 1e6,
        **found,
    }


def main(argv: list[str]) -> None:
    """Prints a table for each part."""
    runtime.configure()
    with tempfile.TemporaryDirectory() as name:
        # A child's peak memory starts from its parent's, so these go first.
        if "fit" in _PARTS.value:
            rows = [
                large_fit(one, int(size), Path(name))
                for one in _BEHAVIOURS.value
                for size in _SIZES.value
            ]
            print(pd.DataFrame(rows).to_markdown(index=False, floatfmt=".2f"), end="\n\n")
        if "ask" in _PARTS.value:
            rows = [next_question(one, Path(name)) for one in _BEHAVIOURS.value]
            print(pd.DataFrame(rows).to_markdown(index=False, floatfmt=".1f"))


if __name__ == "__main__":
    app.run(main)
