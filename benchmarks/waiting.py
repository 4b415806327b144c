"""How long a user waits for a first result, with nothing cached, here and at an earlier commit.

python -m benchmarks.waiting [--against=cfcdf2c] [--works=example,run,commands] [--workdir=DIR]

The earlier commit's own dependencies must be installed too: for cfcdf2c, duckdb.
"""

import contextlib
import io
import re
import statistics
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from absl import app, flags

from benchmarks import parts, report
from benchmarks.measure import ROOT, whole_process

_AGAINST = flags.DEFINE_string("against", "cfcdf2c", "The earlier commit.")
_WORKS = flags.DEFINE_list("works", "example,run,commands", "What to time.")
_WORKDIR = flags.DEFINE_string("workdir", "runs/waiting", "Where to write the table.")

_IIDLP = "-m", "iidlp"
_STUDY = (
    "example .",
    "study init study.db --spec=spec.toml --people=people.csv --questions=questions.csv",
    "study propose study.db --count=2 --rule=random --out=asks.csv",
)
_COMMANDS = (
    "--help",
    "run --help",
    "study status study.db",
    "study record study.db answers.csv",
    "study export study.db",
)
_REPEATS = 5  # of a command, whose median is taken


def waits(source: Path, folder: Path, example: str) -> dict[str, float]:
    """The seconds that each work takes."""
    subprocess.run([sys.executable, "-m", "compileall", "-q", source / "iidlp"], check=True)
    found = {}
    if "commands" in _WORKS.value:
        for line in _STUDY:
            whole_process(source, folder, [*_IIDLP, *line.split()])
        _, answers = whole_process(source, folder, [*_IIDLP, "respond", "asks.csv"])
        (folder / "answers.csv").write_text(answers, "utf-8")
        for line in _COMMANDS:
            times = [
                whole_process(source, folder, [*_IIDLP, *line.split()])[0] for _ in range(_REPEATS)
            ]
            found[f"iidlp {line}"] = statistics.median(times)
    if "example" in _WORKS.value:
        found["The README's example"] = whole_process(source, folder, ["-c", example])[0]
        short = re.sub(r"iidlp\.refit\(.*, state\)", "state", example)
        found["The same without `refit`"] = whole_process(source, folder, ["-c", short])[0]
    if "run" in _WORKS.value:
        found["iidlp run"] = whole_process(source, folder, [*_IIDLP, "run"])[0]
    return found


def compared(earlier: Path) -> parts.Rows:
    """Both sides run the example in the earlier README."""
    (example, *_) = re.findall(
        r"```python\n(.*?)```", (earlier / "README.md").read_text("utf-8"), re.S
    )
    sides = []
    for source in (ROOT, earlier):
        with tempfile.TemporaryDirectory() as folder:
            sides.append(waits(source, Path(folder), example))
    for (work, now), then in zip(sides[0].items(), sides[1].values(), strict=True):
        yield {"work": work, "now": now, _AGAINST.value: then, "ratio": then / now}


def main(argv: list[str]) -> None:
    """Unpacks the earlier commit from this checkout's history."""
    archive = subprocess.check_output(["git", "archive", _AGAINST.value], cwd=ROOT)
    with contextlib.ExitStack() as stack:
        earlier = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        stack.enter_context(tarfile.open(fileobj=io.BytesIO(archive))).extractall(
            earlier, filter="data"
        )
        print(report.write({"waiting": list(compared(earlier))}, Path(_WORKDIR.value)))


if __name__ == "__main__":
    app.run(main)
