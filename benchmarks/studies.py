"""Times a live study's next question and its refit, and `iidlp fit` on large tables.

python -m benchmarks.studies [--parts=ask,many,fit,refit] [--behaviours=...] [--sizes=N,...]
"""

import itertools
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

_PARTS = flags.DEFINE_list("parts", ["ask", "many", "fit", "refit"], "What to time.")
_BEHAVIOURS = flags.DEFINE_list("behaviours", list(simulated.CASES), "Which simulated cases.")
_SIZES = flags.DEFINE_list("sizes", ["100000", "1000000"], "Answers in each large table.")
_FORM = flags.DEFINE_enum("form", "linear", ["linear", "network"], "Of the large fits.")
_EACH, _CANDIDATES, _PEOPLE, _QUESTIONS = 10, 1000, 6, 20
_MOST_CANDIDATES = 100_000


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


def many_candidates(folder: Path) -> list[dict[str, object]]:
    """Seconds of the third `Study.propose` among 100,000 candidates, with no answers in between."""
    case, random = simulated.CASES["hyperbolic_discounting"], np.random.default_rng(0)
    pilot = study.fit(case.spec, case.table(0, 150, 16), held_out=0).model
    questions, rows = case.questions(random, _MOST_CANDIDATES), []
    for rule, people, count in itertools.product(["adaptive", "population"], [1, 5], [1, 2]):
        path = folder / f"{rule}-{people}-{count}.db"
        live = study.Study.create(path, pilot=pilot, questions=questions, rule=rule)
        for cohort in np.arange(3 * people).reshape(3, -1):
            arrivals = pd.DataFrame({"person": cohort, "x": random.normal(size=people)})
            began = time.perf_counter()
            live.propose(arrivals, count=count, refit=False)
        size = {"rule": rule, "people": people, "questions each": count}
        rows.append(size | {"seconds": time.perf_counter() - began})
    return rows


def refits(folder: Path) -> list[dict[str, object]]:
    """Seconds of `Study.refit` for a mixed logit of 10 coefficients, as it grows to 1,000 answers.

    Each person chooses 10 times among three options. The first refit compiles.
    """
    random, names = np.random.default_rng(0), [f"x{number}" for number in range(10)]
    options = {option: {name: f"{name}_{option}" for name in names} for option in "abc"}
    columns = [column for option in options.values() for column in option.values()]
    live = study.Study.create(
        folder / "conjoint.db",
        spec={"behaviour": "multinomial_logit", "options": options},
        people=pd.DataFrame({"person": [0]}),
        questions=pd.DataFrame(random.integers(2, size=(200, 30)), columns=columns),
        rule="random",
    )
    worths, rows = random.normal(np.linspace(-1.5, 1.5, 10), 0.8, (100, 10)), []
    for cohort in np.split(np.arange(100), [70, 80, 90]):
        asked = live.propose(pd.DataFrame({"person": cohort}), count=10, refit=False)
        attributes = asked[columns].to_numpy(float).reshape(-1, 3, 10)
        utilities = np.einsum("rka,ra->rk", attributes, worths[asked["person"].astype(int)])
        chosen = np.argmax(utilities + random.gumbel(size=utilities.shape), 1)
        live.record(asked.assign(answer=np.array(list(options))[chosen]))
        began = time.perf_counter()
        facts = live.refit().verdict.facts()
        size = {"answers": live.status()["answered"], "MB": live.path.stat().st_size / 1e6}
        rows.append(size | {"seconds": time.perf_counter() - began} | facts)
    return rows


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
        if "refit" in _PARTS.value:
            print(pd.DataFrame(refits(Path(name))).to_markdown(index=False), end="\n\n")
        if "ask" in _PARTS.value:
            rows = [next_question(one, Path(name)) for one in _BEHAVIOURS.value]
            print(pd.DataFrame(rows).to_markdown(index=False, floatfmt=".1f"), end="\n\n")
        if "many" in _PARTS.value:
            rows = many_candidates(Path(name))
            print(pd.DataFrame(rows).to_markdown(index=False, floatfmt=".1f"))


if __name__ == "__main__":
    app.run(main)
