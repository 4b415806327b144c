import concurrent.futures
import multiprocessing
import os
import subprocess
import sys
from pathlib import Path

import pytest

import iidlp
from iidlp.host import plugins

TRAP = "raise SystemExit('a file in the current folder was run')"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The current folder, with an import path and modules that the test cannot leave changed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry])
    yield tmp_path
    for path in tmp_path.glob("own_*"):
        sys.modules.pop(path.stem, None)


@pytest.mark.parametrize("name", ["os:getcwd", "__main__:x", "mine.inner:x", "min:x", ":x"])
def test_only_the_module_that_the_user_names_is_trusted(name):
    for trust in ((), "mine", ["mine", "other"]):
        with pytest.raises(ValueError, match=r"model\.npz uses .* --trust="):
            plugins.require_trusted(name, trust, "model.npz")
    plugins.require_trusted(name, [name.partition(":")[0]], "model.npz")
    plugins.require_trusted("posted_price", (), "model.npz")


def test_a_file_finds_its_siblings_and_shadows_nothing(folder, monkeypatch):
    monkeypatch.delitem(sys.modules, "colorsys", raising=False)
    (folder / "colorsys.py").write_text(TRAP)
    (folder / "own_sibling.py").write_text("VALUE = 3")
    (folder / "own_model.py").write_text(
        "import colorsys\ndef late():\n    import own_sibling\n    return own_sibling.VALUE"
    )
    with pytest.warns(UserWarning, match=r"'colorsys' means another module.*rename it"):
        assert plugins.load("own_model:late")() == 3
    with pytest.raises(ValueError, match=r"'colorsys' means another module.*colorsys\.py"):
        plugins.load("colorsys:model")


def test_an_installed_plugin_leaves_the_folder_off_the_path(folder):
    (folder / "own_optional.py").write_text(TRAP)
    assert plugins.load("os:getcwd") is os.getcwd
    with pytest.raises(ModuleNotFoundError):
        __import__("own_optional")


def test_a_spawned_worker_finds_the_file_and_is_not_shadowed(folder, monkeypatch):
    monkeypatch.setenv("PYTHONSAFEPATH", "")
    monkeypatch.setattr(multiprocessing.process, "ORIGINAL_DIR", str(folder))
    (folder / "pickle.py").write_text(TRAP)
    (folder / "own_sibling.py").write_text("VALUE = 3")
    (folder / "own_model.py").write_text("from own_sibling import VALUE\nget = lambda: VALUE")
    (folder / "own_job.py").write_text("import own_model\ndef job():\n    return own_model.get()")
    plugins.leave_current_folder()
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert pool.submit(plugins.load("own_job:job")).result() == 3


def test_the_command_run_as_a_module_is_not_shadowed(folder):
    for name in ("tabulate", "pandas", "tqdm"):
        (folder / f"{name}.py").write_text(TRAP)
    environment = os.environ | {"PYTHONPATH": str(Path(iidlp.__file__).parents[1])}
    environment.pop("PYTHONSAFEPATH", None)
    command = [sys.executable, "-m", "iidlp", "example", "out"]
    subprocess.run(command, env=environment, check=True)
    assert (folder / "out" / "spec.toml").exists()
