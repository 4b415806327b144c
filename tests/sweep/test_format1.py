"""A work folder that version 0.1.0 wrote still opens. Never regenerate it."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

from iidlp.cli.main import main
from iidlp.sweep import plan

STORED = Path(__file__).parent / "format1" / "default-e3fa35f5"
FIELDS = "methods=MaxVar,Random seeds=2 periods=3 world.people=8 world.test_size=50 evaluator=mle"
COMMAND = ["run", *(f"--config.{one}" for one in FIELDS.split()), "--sweep=world.arrival_drift=0.5"]


@pytest.fixture
def folder(tmp_path, monkeypatch, drawn):
    monkeypatch.chdir(tmp_path)
    return shutil.copytree(STORED, tmp_path / "runs" / STORED.name)


def test_its_report_has_the_same_tables(folder):
    def rows(path):
        return [line for line in path.read_text("utf-8").splitlines() if line.startswith("|")]

    (folder / "table.md").unlink()
    assert main(["report", str(folder)]) == 0
    assert rows(folder / "table.md") == rows(STORED / "table.md")


def test_the_command_that_made_it_finds_it_and_goes_on(folder, monkeypatch):
    monkeypatch.setattr(plan, "VERSION", "0.1.0")
    (folder / "results.csv").unlink()
    (folder / "histories/world.arrival_drift=0.5/A.Random.1.npz").unlink()
    assert main(COMMAND) == 0
    new, old = (pd.read_csv(one / "results.csv") for one in (folder, STORED))
    pd.testing.assert_frame_equal(new[:9], old[:9], check_exact=True)
    remade = ["setting", "method", "seed", "period", "answers"]
    pd.testing.assert_frame_equal(new[remade], old[remade])
    now, then = (json.loads((one / "config.json").read_bytes()) for one in (folder, STORED))
    assert now.items() >= then.items()


def test_a_field_that_it_lacks_counts_as_its_default(folder, monkeypatch, capsys):
    monkeypatch.setattr(plan, "VERSION", "0.1.0")
    assert main([*COMMAND, f"--workdir={folder}", "--config.world.stay=2"]) == 1
    assert "world.stay was 1 and is now 2" in capsys.readouterr().err


def test_another_version_leaves_it_as_it_is(folder, monkeypatch, capsys):
    monkeypatch.setattr(plan, "VERSION", "99")
    assert main([*COMMAND, "--config.seeds=3"]) == 1
    assert "the library has changed" in capsys.readouterr().err
    for name in ("results.csv", "config.json"):
        assert (folder / name).read_bytes() == (STORED / name).read_bytes()
