"""How long respondents wait for `iidlp study serve` over loopback, and what a kill loses.

python -m benchmarks.serving [--studies=conjoint,discounting,lottery] [--respondents=200]

Each study starts from its priors with nothing cached. Its seats fill within one think time, and
someone new takes the seat of each who finishes. A wait is from sending an enrolment or an answer to
having the next question. After `--seconds` the server is killed, and is started again.
"""

import contextlib
import http.client
import itertools
import json
import os
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from absl import app, flags

from iidlp.study import example

_STUDIES = flags.DEFINE_list("studies", ["conjoint", "discounting", "lottery"], "Which to serve.")
_RESPONDENTS = flags.DEFINE_integer("respondents", 200, "At once.", lower_bound=1)
_THINK = flags.DEFINE_float("think", 3.0, "Seconds between one's answers.", lower_bound=0)
_SECONDS = flags.DEFINE_float("seconds", 90.0, "Before the kill.", lower_bound=1)

_SECRET, _CANDIDATES = "only for this benchmark", 1000
_CAMERA = Path(__file__).parent.parent / "experiments" / "specs" / "camera.toml"
_CONTEXT = """
[survey.context]
age = { range = [18, 80] }
income = { range = [5000, 300000] }
job = { choices = ["employed", "student", "retired"] }
"""
_LOTTERY = """
behaviour = "prospect_theory"
lapse = true
[options]
sure = { outcomes = ["sure"] }
gamble = { outcomes = ["win", "lose"], probabilities = ["chance"] }
"""

type Json = dict[str, Any]
type Chooser = Callable[[Json], float]
"""A simulated respondent's utility of an option's values."""


def _write(kind: str, folder: Path) -> list[str]:
    """The study's files, and the flags that name them."""
    random = np.random.default_rng(0)
    spec = {
        "conjoint": _CAMERA.read_text(),
        "discounting": example.SPEC + _CONTEXT,
        "lottery": _LOTTERY,
    }
    (folder / "spec.toml").write_text(spec[kind])
    ranges = {"amount_now": (10, 60), "amount_later": (60, 100), "days": (7, 365)}
    if kind == "lottery":
        ranges = {"sure": (-10, 40), "win": (20, 100), "lose": (-50, 1), "chance": (1, 10)}
    table = pd.DataFrame(
        {name: random.integers(*ends, _CANDIDATES) for name, ends in ranges.items()}
    )
    table.apply(lambda one: one / 10 if one.name == "chance" else one).to_csv(
        folder / "q.csv", index=False
    )
    return ["--spec=spec.toml", *["--questions=q.csv"] * (kind != "conjoint")]


def _person(kind: str, random: np.random.Generator) -> tuple[Json, Chooser]:
    """Someone's context, and their tastes."""
    if kind == "conjoint":
        worths: dict[tuple[str, str], float] = {}
        price, none = random.normal(-2, 1), random.normal(-3, 2)

        def worth(values: Json) -> float:
            levels = [one for one in values.items() if one[0] != "price"]
            own = sum(worths.setdefault(one, random.normal(0, 0.8)) for one in levels)
            return own + price * values["price"] if values else none

        return {}, worth
    if kind == "lottery":
        power, aversion = random.lognormal([-0.2, 0.5], [0.15, 0.3])
        value = np.vectorize(lambda x: x**power if x > 0 else -aversion * (-x) ** power)
        return {}, lambda one: 0.4 * value(np.array(one["outcomes"])) @ one["probabilities"]
    age, income = int(random.integers(18, 80)), int(random.integers(10_000, 150_000))
    rate = np.exp(random.normal(-4.5 - 0.03 * (age - 50)))
    context = {"age": age, "income": income, "job": str(random.choice(["employed", "student"]))}
    return context, lambda one: 0.4 * one["amount"] / (1 + rate * one["delay"])


class _Hall:
    """The respondents of one run, and what they saw."""

    def __init__(self, kind: str, port: int) -> None:
        self.kind, self.port, self.over = kind, port, threading.Event()
        self.waits: list[tuple[float, float, bool]] = []  # when, how long, and if it was the first
        self.acknowledged: dict[str, str] = {}
        self.refitting: list[tuple[float, bool]] = []
        self.served_at = [0.0] * _RESPONDENTS.value

    def call(
        self, connection: http.client.HTTPConnection, path: str, body: Json | None = None
    ) -> Json:
        """Sends a request until the server is there to take it, as the page does."""
        headers = {"Content-Type": "application/json", "Authorization": f"Bearer {_SECRET}"}
        while not self.over.is_set():
            try:
                connection.request(
                    "POST" if body else "GET", f"/api/{path}", body and json.dumps(body), headers
                )
                reply = json.load(response := connection.getresponse())
            except OSError, http.client.HTTPException:
                connection.close()
                self.over.wait(1)
                continue
            if response.status != 200:
                raise RuntimeError(f"{path}: {response.status} {reply}")
            return reply
        raise TimeoutError

    def seat(self, number: int) -> None:
        """One respondent after another."""
        connection, random = (
            http.client.HTTPConnection("127.0.0.1", self.port),
            np.random.default_rng(number),
        )
        time.sleep(random.uniform(0, _THINK.value))
        with contextlib.suppress(TimeoutError), contextlib.closing(connection):
            for turn in itertools.count():
                (context, utility), sent = _person(self.kind, random), time.monotonic()
                body = {
                    "person": f"p{number}_{turn}",
                    "context": context,
                    "nonce": random.bytes(16).hex(),
                }
                own = "respondents/" + self.call(connection, "respondents", body)["token"]
                while not (question := self.call(connection, f"{own}/question"))["done"]:
                    now = self.served_at[number] = time.monotonic()
                    self.waits.append((sent, now - sent, turn == 0 and question["number"] == 1))
                    noisy = [
                        utility(one["values"]) + random.gumbel() for one in question["options"]
                    ]
                    label = question["options"][np.argmax(noisy)]["label"]
                    time.sleep(max(sent + _THINK.value - time.monotonic(), 0))
                    sent = time.monotonic()
                    self.call(
                        connection, f"{own}/answers", {"ask": question["ask"], "answer": label}
                    )
                    self.acknowledged[question["ask"]] = label

    def watch(self) -> Json:
        """The researcher, who looks every two seconds."""
        connection, status = http.client.HTTPConnection("127.0.0.1", self.port), {}
        with contextlib.suppress(TimeoutError), contextlib.closing(connection):
            while not self.over.wait(2):
                status = self.call(connection, "researcher/status")
                self.refitting.append((time.monotonic(), status["health"]["refitting"]))
        return status


@contextlib.contextmanager
def _server(folder: Path, options: list[str]) -> Iterator[float]:
    """Gives the seconds that it took to start, and ends it with SIGKILL."""
    own = {"IIDLP_SECRET": _SECRET, "JAX_COMPILATION_CACHE_DIR": str(folder / "cache")}
    command, began = (
        [sys.executable, "-m", "iidlp", "study", "serve", "study.db", *options],
        time.monotonic(),
    )
    with subprocess.Popen(
        command, cwd=folder, env=os.environ | own, stdout=subprocess.PIPE
    ) as process:
        try:
            if not (process.stdout and process.stdout.readline()):
                raise RuntimeError("the server did not start")
            yield time.monotonic() - began
        finally:
            process.kill()


def run(kind: str, folder: Path) -> Json:
    """One study's row of results."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        hall = _Hall(kind, probe.getsockname()[1])
    options = [*_write(kind, folder), f"--port={hall.port}"]
    with ThreadPoolExecutor(_RESPONDENTS.value + 1) as pool:
        try:
            with _server(folder, options) as start:
                jobs = [
                    pool.submit(hall.watch),
                    *(pool.submit(hall.seat, n) for n in range(_RESPONDENTS.value)),
                ]
                time.sleep(_SECONDS.value)
            killed = time.monotonic()
            with _server(folder, options) as restart:
                back = time.monotonic()
                time.sleep(3 * _THINK.value + 3)
                hall.over.set()
        finally:
            hall.over.set()
    status, *_ = (job.result() for job in jobs)
    sent, waits, first = np.array([one for one in hall.waits if sum(one[:2]) < killed]).T
    looked, busy = np.array(hall.refitting).T
    groups = {
        "all": waits,
        "first": waits[first > 0],
        "in a refit": waits[np.interp(sent, looked, busy) == 1],
    }
    row: Json = {
        "start, s": round(start),
        "questions": len(waits),
        "median, ms": round(1e3 * np.median(waits)),
    }
    for name, own in groups.items():
        row[f"95th percentile, {name}"] = round(1e3 * np.quantile(own, 0.95)) if len(own) else None
    row |= {"slowest": round(1e3 * waits.max()), "refits": status["study"]["fit"] - 1}
    row |= {"restart, s": round(restart), "went on": sum(at > back for at in hall.served_at)}
    return row | {"acknowledged": len(hall.acknowledged), "lost": _lost(folder, hall.acknowledged)}


def _lost(folder: Path, acknowledged: dict[str, str]) -> int:
    from iidlp.study import Study

    export = Study(folder / "study.db").export()
    if "concept" in export:
        export = export[export["answer"] == 1].assign(answer=export["concept"])
    stored = dict(zip(export["ask"], export.get("choice", export.get("answer")), strict=True))
    return sum(stored.get(ask) != label for ask, label in acknowledged.items())


def main(argv: list[str]) -> None:
    """Prints a column for each study."""
    rows = {}
    for kind in _STUDIES.value:
        with tempfile.TemporaryDirectory() as folder:
            rows[kind] = run(kind, Path(folder))
    print(pd.DataFrame(rows).to_markdown())


if __name__ == "__main__":
    app.run(main)
