"""Times methods on inputs unlike the paper's, and commands from a cold start.

python -m benchmarks.wide [--cases=NAME,...]
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from absl import app, flags

from benchmarks import report
from benchmarks.measure import measure

_AUTO, _ID_LP = {"methods": "auto"}, {"methods": "ID-LP"}
_CASES = {
    "auto": _AUTO,
    "auto with 8 options": _AUTO | {"world.options": 8},
    "auto with 200 features": _AUTO | {"world.features": 200},
    "auto with 500 candidates": _AUTO | {"world.candidates": 500},
    "auto with 500 people": _AUTO | {"world.people": 500},
    "ID-LP": _ID_LP,
    "ID-LP with 8 options": _ID_LP | {"world.options": 8},
    "ID-LP with width 64": _ID_LP | {"width": 64},
    "ID-LP with 150 periods": _ID_LP | {"periods": 150, "first_scored": 150},
    "ID-LP with the joint EIG": _ID_LP | {"eig.estimator": "shared"},
    "I-ID-LP": {"methods": "I-ID-LP"},
    "LaplaceInfer": {"methods": "LaplaceInfer"},
}
_COMMANDS = [
    "run",
    "fit spec.toml pilot.csv",
    "predict fit/model.npz people.csv --questions=questions.csv",
    "study init study.db --pilot=fit/model.npz --people=people.csv --questions=questions.csv",
    "study propose study.db",
    "study status study.db",
]
_CHOSEN = flags.DEFINE_list("cases", [*_CASES, "commands"], "What to time.")


def commands() -> list[dict[str, object]]:
    """Each command's seconds with an empty cache of compiled programs, and with a full one."""
    rows = {
        command: {"command": " ".join(command.split()[: 1 + ("study" in command)])}
        for command in _COMMANDS
    }
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {"XDG_CACHE_HOME": folder}
        environment.pop("JAX_COMPILATION_CACHE_DIR", None)
        for cache in ("empty", "full"):
            iidlp, here = [sys.executable, "-m", "iidlp"], Path(folder, cache)
            subprocess.run([*iidlp, "example", here], check=True)
            for command, row in rows.items():
                began = time.perf_counter()
                subprocess.run(
                    [*iidlp, *command.split()],
                    cwd=here,
                    env=environment,
                    check=True,
                    capture_output=True,
                )
                row[f"{cache} cache"] = time.perf_counter() - began
    return list(rows.values())


def main(argv: list[str]) -> None:
    """One run of each case on one core, evaluated by `mle` after its last period."""
    rows = []
    for name in (name for name in _CHOSEN.value if name != "commands"):
        fields = {"config": "default", "evaluator": "mle", "first_scored": 15} | _CASES[name]
        found = measure("sweeps.sweep", cores=1, seeds=1, **fields)
        rows.append(
            {
                "case": name,
                "first run": found.compile,
                "steady": found.steady,
                "peak GB": found.peak,
            }
        )
    print(report.markdown(rows), end="\n\n")
    if "commands" in _CHOSEN.value:
        print(report.markdown(commands()))


if __name__ == "__main__":
    app.run(main)
