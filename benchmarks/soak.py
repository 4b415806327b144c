"""Runs a long live study, and checks that its compiled programs and memory maps stay bounded.

python -m benchmarks.soak [--rules=adaptive,population] [--respondents=3000] [--workdir=DIR]

Each rule runs in a process of its own with an empty compilation cache, and adds a row to
`RULE.csv` at every refit. The exit status is 1 if a limit is broken.
"""

import concurrent.futures
import math
import multiprocessing
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import jax
import numpy as np
import pandas as pd
from absl import app, flags
from scipy import special

from iidlp import study

_RULES = flags.DEFINE_list("rules", ["adaptive", "population"], "The rules to run.")
_RESPONDENTS = flags.DEFINE_integer("respondents", 3000, "How many people arrive.", lower_bound=200)
_QUESTIONS = flags.DEFINE_integer("questions", 2, "For a respondent who stays.", lower_bound=1)
_INFERENCE = flags.DEFINE_enum("inference", "auto", ["auto", "newton"], "The spec's learner.")
_WORKDIR = flags.DEFINE_string("workdir", "soak", "Where the results go.")

REFIT_EVERY = 50  # respondents
DROP_OUT = 0.2  # the share who leave one of their questions open
MOST_MAPS = 20_000
MOST_PER_DOUBLING = 10  # compilations for each doubling of the study after its first 100 people
MOST_SLOWDOWN = 3  # of the median `ask` in CPU time, from the study's second quarter to its last

_COMPILED = "/jax/core/compile/backend_compile_duration"
_SHARPNESS = 0.4  # known, since two answers a person hardly tell it, and refits would be long
_SPEC = {
    "behaviour": "posted_price",
    "design": "price",
    "options": ["buy", "decline"],
    "person": "person",
    "context": ["x"],
    "parameters": {"sharpness": _SHARPNESS},
}


def periods(live: study.Study, respondents: int, questions: int) -> Iterator[dict[str, float]]:
    """Lets people arrive one at a time, and yields what was measured up to each refit."""
    random, compiled, waits, work = np.random.default_rng(0), [], [], []
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, *_, **__: compiled.extend([event] * (event == _COMPILED))
    )
    for person in range(1, respondents + 1):
        x = random.normal()
        valuation = 20 * np.exp(0.2 * x + 0.35 * random.normal())
        leaves_at = random.integers(questions) if random.random() < DROP_OUT else None
        for number in range(questions):
            began, used = time.perf_counter(), time.process_time()
            asked = live.ask(person if number else {"person": person, "x": x})
            waits.append(1000 * (time.perf_counter() - began))
            work.append(1000 * (time.process_time() - used))
            if number == leaves_at:
                break
            buys = random.random() < special.expit(_SHARPNESS * (valuation - asked["price"]))
            live.record(asked | {"answer": "buy" if buys else "decline"})
        if person % REFIT_EVERY == 0:
            began = time.perf_counter()
            live.refit()
            seconds, status = time.perf_counter() - began, live.status()
            yield {
                "respondents": person,
                "answers": status["answered"],
                "compilations": len(compiled),
                "maps": Path("/proc/self/maps").read_bytes().count(b"\n"),
                "ask_median_ms": np.median(waits),
                "ask_95th_ms": np.quantile(waits, 0.95),
                "ask_slowest_ms": max(waits),
                "ask_cpu_ms": np.median(work),
                "refit_s": seconds,
                "reliable": status["fit_reliable"],
            }
            waits, work = [], []


def soak(rule: str, respondents: int, questions: int, inference: str, results: Path) -> None:
    """Runs one study, and rewrites `results` after each refit."""
    jax.config.update("jax_enable_compilation_cache", False)
    with tempfile.TemporaryDirectory() as folder:
        live = study.Study.create(
            Path(folder, "soak.db"),
            spec=_SPEC | {"inference": inference},
            people=pd.DataFrame({"person": [1, 2], "x": [-1, 1]}),
            questions=pd.DataFrame({"price": np.linspace(2, 50, 97)}),
            rule=rule,
        )
        rows = []
        for row in periods(live, respondents, questions):
            rows.append(row)
            pd.DataFrame(rows).round(2).to_csv(results, index=False)


def broken_limits(rows: pd.DataFrame) -> list[str]:
    """What a study's rows show to be growing too fast."""
    early, last = rows.iloc[1], rows.iloc[-1]
    doublings = math.ceil(math.log2(last["respondents"] / early["respondents"]))
    quarters = np.array_split(rows["ask_cpu_ms"].to_numpy(), 4)
    measured = {
        "memory maps": (rows["maps"].max(), MOST_MAPS),
        "later compilations": (
            last["compilations"] - early["compilations"],
            MOST_PER_DOUBLING * doublings,
        ),
        "slowdown of ask": (np.median(quarters[3]) / np.median(quarters[1]), MOST_SLOWDOWN),
    }
    return [
        f"{name}: {value:g}, against a limit of {limit}"
        for name, (value, limit) in measured.items()
        if value > limit
    ]


def main(argv: list[str]) -> int:
    """Prints each rule's rows at every doubling of the study, and any limit that it broke."""
    (folder := Path(_WORKDIR.value)).mkdir(parents=True, exist_ok=True)
    failed = False
    for rule in _RULES.value:
        results = folder / f"{rule}.csv"
        with concurrent.futures.ProcessPoolExecutor(
            1, multiprocessing.get_context("spawn")
        ) as pool:
            settings = _RESPONDENTS.value, _QUESTIONS.value, _INFERENCE.value
            pool.submit(soak, rule, *settings, results).result()
        rows = pd.read_csv(results)
        shown = [n.bit_count() == 1 or n == len(rows) for n in range(1, len(rows) + 1)]
        print(
            rule, rows[shown].to_markdown(index=False), f"peak maps: {rows['maps'].max()}", sep="\n"
        )
        for problem in broken_limits(rows):
            print(f"BROKEN: {problem}")
            failed = True
    return int(failed)


if __name__ == "__main__":
    app.run(main)
