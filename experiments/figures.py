"""Reruns the figures of the manual, one command after another, and copies their tables into it.

python -m experiments.figures DATA [--only=a,b] [--list] [--yardstick=DIR] [--peers=PYTHON] ...

DATA holds the folders `published` and `human`. A figure is skipped if its file in `results/` was
made by the present library, and an interrupted one resumes where its own command can. Several are
timings, so leave the machine idle.
"""

import os
import re
import shlex
import subprocess
import sys
import time
from collections.abc import Mapping
from pathlib import Path

from absl import app, flags

from benchmarks.measure import ROOT
from benchmarks.report import machine
from experiments import result_files

_PLACES = {
    "YARDSTICK": flags.DEFINE_string("yardstick", None, "The folder of the plain JAX baselines."),
    "PEERS": flags.DEFINE_string("peers", None, "A Python that has xlogit and jaxlogit."),
    "ADOPY": flags.DEFINE_string("adopy", None, "A Python that has ADOpy."),
}
_ONLY = flags.DEFINE_list("only", None, "Which figures to make. By default all.")
_LIST = flags.DEFINE_bool("list", False, "Whether only to say which figures are current.")

_BESIDE = "--yardstick=YARDSTICK/baseline.py --data=DATA/published"
_KIRBY = "DATA/human/discounting.csv"
_SETTINGS = "--config.settings=A,B,C,D,E --config.seeds=20 --config.first_scored=15"
COMMANDS = {
    "waiting": "benchmarks.waiting",
    "kernels": f"benchmarks --parts=kernels,scale,accuracy --cores=1 {_BESIDE}",
    "process": f"benchmarks --parts=process {_BESIDE}",
    "loops": f"benchmarks --parts=loops --yardstick_seeds=8 {_BESIDE}",
    "placement": "benchmarks --parts=placement",
    "sampling": "benchmarks.sampling YARDSTICK",
    "questions": "benchmarks.studies --parts=ask,many",
    "refits": "benchmarks.studies --parts=refit",
    "large_fits": "benchmarks.studies --parts=fit --behaviours=posted_price,hyperbolic_discounting",
    "wide": "benchmarks.wide",
    "soak": "benchmarks.soak --rules=adaptive",
    "soak_newton": "benchmarks.soak --rules=population --inference=newton",
    "serving": "benchmarks.serving",
    "estimators": "benchmarks.estimators --seeds=5 --pyro_seeds=3 --designs=2",
    "likelihood": "benchmarks.likelihood DATA/human --peers=PEERS",
    "conjoint": "experiments.conjoint DATA/human",
    "swissmetro": "experiments.swissmetro DATA/human/swissmetro.dat",
    "cases": "experiments.cases DATA/human",
    "discounting": f"experiments.discounting {_KIRBY}",
    "discounting_relative": f"experiments.discounting {_KIRBY} --relative",
    "adopy": f"benchmarks.adopy {_KIRBY} RUNS/discounting ADOPY",
    "recovery": "experiments.recovery",
    "calibration": "experiments.calibration",
    "standard_tasks": "experiments.standard_tasks",
    "trained_policies": "experiments.trained_policies",
    "lookahead": "experiments.lookahead",
    "table1": "experiments.table1 DATA/published",
    "evaluators": "iidlp run --config=published --config.data=DATA/published "
    "--config.methods=ID-LP,MaxVar,Random --config.first_scored=15 --sweep=evaluator=published,mle",
    "published_streams": "experiments.published_streams DATA/published",
    "answers_saved": "experiments.answers_saved",
    "ablation": "experiments.ablation",
    "richer_designs": "experiments.richer_designs",
    "other_worlds": "experiments.other_worlds",
    "auto_full": f"iidlp run {_SETTINGS} --config.methods=auto --config.show=excess_nll,"
    "coverage_risk_aversion",
    "auto_reduced": f"iidlp run {_SETTINGS} --config.methods=experiments.variants:single_targets "
    "--config.model=experiments.variants:dense_model --config.show=excess_nll,"
    "coverage_risk_aversion",
}
"""What follows `python -m`, by the name of its result file. Words in capitals stand for paths."""
_WITHOUT_WORKDIR = tuple(
    f"benchmarks.{name}"
    for name in ("adopy", "likelihood", "sampling", "serving", "studies", "wide")
)


def make(name: str, command: str, places: Mapping[str, str], root: Path = ROOT) -> None:
    """Runs a command in the checkout `root`, and keeps what it prints as the result `name`.

    Raises:
        ValueError: If the command needs a path that `places` lacks, or fails.
    """
    commit, library = result_files.version(root)
    paths = {**places, "RUNS": f"runs/figures-{library}"}  # Work folders never mix two libraries.
    if missing := set(re.findall(r"\b(?:DATA|YARDSTICK|PEERS|ADOPY)\b", command)) - set(paths):
        raise ValueError(f"it needs --{missing.pop().lower()}")
    words = shlex.split(command)
    words += [f"--workdir=RUNS/{name}"] * (not command.startswith(_WITHOUT_WORKDIR))
    pattern = re.compile(rf"\b({'|'.join(paths)})\b")
    arguments = [pattern.sub(lambda found: paths[found[0]], word) for word in words]
    environment, began = os.environ | {"PYTHONPATH": str(root)}, time.perf_counter()
    ran = subprocess.run(
        [sys.executable, "-m", *arguments],
        cwd=root,
        env=environment,
        stdout=subprocess.PIPE,
        encoding="utf-8",
    )
    if ran.returncode:
        raise ValueError(f"its command ended with status {ran.returncode}\n{ran.stdout}")
    printed = ran.stdout
    for placeholder, path in paths.items():
        printed = printed.replace(path, placeholder)
    facts = {"command": f"python -m {command}", "commit": commit, "library": library}
    facts |= {"minutes": f"{(time.perf_counter() - began) / 60:.1f}", **machine()}
    result_files.write(root, name, facts, printed)


def main(argv: list[str]) -> int:
    """Goes on after a figure that fails, and then fails."""
    names, (_, library) = _ONLY.value or list(COMMANDS), result_files.version(ROOT)
    if unknown := set(names) - set(COMMANDS):
        raise app.UsageError(f"unknown figure {unknown.pop()!r}: choose from {list(COMMANDS)}")
    stale = [name for name in names if result_files.library_of(ROOT, name) != library]
    if _LIST.value:
        print(*(f"{'to make' if n in stale else 'current'}: {n}" for n in names), sep="\n")
        return 0
    if len(argv) != 2:
        raise app.UsageError("name the data's folder, and nothing else")
    given = {"DATA": argv[1]} | {name: flag.value for name, flag in _PLACES.items() if flag.value}
    places, failed = {name: str(Path(path).absolute()) for name, path in given.items()}, False
    for name in stale:
        print(f"Making {name}", file=sys.stderr)
        try:
            make(name, COMMANDS[name], places)
        except ValueError as error:
            print(f"{name} was not made: {error}", file=sys.stderr)
            failed = True
    for page in result_files.pages(ROOT):
        if (text := result_files.refreshed(ROOT, page)) != page.read_text("utf-8"):
            page.write_text(text, "utf-8")
            print(f"The tables of {page.name} have changed: check the text around them.")
    return int(failed)


if __name__ == "__main__":
    app.run(main)
