"""Commands that compute nothing do not wait for JAX to load, and none but `run` takes a GPU."""

import os
import subprocess
import sys

import pandas as pd
import pytest

from iidlp.study import Study

COMMAND = """
import os, sys
from iidlp.cli.main import main
status = main()
print(os.environ.get("JAX_PLATFORMS"), *{"jax", "pandas"} & set(sys.modules), file=sys.stderr)
sys.exit(status)
"""


def command(line, folder):
    """What it printed, and then the platform that it chose and the heavy modules it loaded."""
    environment = {name: value for name, value in os.environ.items() if name != "JAX_PLATFORMS"}
    words = [sys.executable, "-c", COMMAND, *line.split()]
    done = subprocess.run(words, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout, done.stderr.split()


@pytest.mark.parametrize(
    ("name", "platform"), [("", "None"), ("run", "None"), ("fit", "cpu"), ("study propose", "cpu")]
)
def test_help(name, platform, tmp_path):
    printed, loaded = command(f"{name} --help", tmp_path)
    assert f"usage: iidlp {name}" in printed
    assert loaded == [platform]


def test_a_study_s_bookkeeping(tmp_path):
    options = {"bus": {"cost": "fare", "time": 20}, "walk": {"time": "minutes", "cost": 0}}
    live = Study.create(
        tmp_path / "study.db",
        spec={"behaviour": "multinomial_logit", "options": options},
        people=pd.DataFrame({"person": ["ann", "bo"]}),
        questions=pd.DataFrame({"fare": [1, 2], "minutes": [30, 45]}),
        rule="random",
    )
    live.propose().assign(answer=["walk", "bus"]).to_csv(tmp_path / "answers.csv", index=False)
    printed, loaded = command("study record study.db answers.csv", tmp_path)
    assert (printed.split(",")[0], loaded) == ("new: 2", ["cpu", "pandas"])
    printed, loaded = command("study status study.db", tmp_path)
    assert ("answered: 2" in printed, loaded) == (True, ["cpu"])
    assert command("study export study.db --out=log.csv", tmp_path)[1] == ["cpu", "pandas"]
    assert pd.read_csv(tmp_path / "log.csv")["answer"].tolist() == ["walk", "bus"]
