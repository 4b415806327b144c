"""Every code block of the README and the manual runs, each page in order in an empty folder.

A block after "Save this as `NAME`:" is saved. TOML is checked as a spec. A command that installs is
run by CI itself, and one that takes minutes has its flags checked.
"""

import contextlib
import inspect
import os
import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import docstring_parser
import pytest

import iidlp
from iidlp import study
from iidlp.cli import main
from iidlp.study import example
from iidlp.study.data.spec import load_spec
from iidlp.study.estimation.spec_fit import prepare
from iidlp.sweep.run import sweep

ROOT = Path(__file__).parent.parent
BLOCK = re.compile(r"(?:Save this as `(\S+)`:\n\n)?```(python|sh|toml|bash)\n(.*?)```", re.DOTALL)
TEXTS = {
    page.name: page.read_text("utf-8")
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
}
PAGES = {name: BLOCK.findall(text) for name, text in TEXTS.items()}
SLOW_PAGES = ("reproduction.md", "performance.md", "real-data.md")
ABBREVIATIONS = {
    "EIG": "expected information gain",
    "EPIG": "expected predictive information gain",
    "ELBO": "evidence lower bound",
    "NLL": "negative log-likelihood",
}


def shell(line, page, monkeypatch):
    words = shlex.split(line.removeprefix("taskset -c 0"), comments=True)
    if not words or "pip install" in line or words[0] == "git":
        return
    if words[0] == "cd":
        os.chdir(words[1])
    elif words[0] == "head":
        subprocess.run(line, shell=True, check=True)
    elif words[:2] == ["python", "-m"]:
        check = [sys.executable, *words[1:], "--only_check_args"]
        subprocess.run(check, cwd=ROOT, check=True)
    elif page in SLOW_PAGES:
        monkeypatch.setattr(sweep, "run_sweep", lambda *_: [])
        assert main.main(words[1:]) == 0, line
    else:
        assert words[0] == "iidlp", line
        words, out = (words[:-2], words[-1]) if ">" in words else (words, os.devnull)
        with Path(out).open("w", encoding="utf-8") as file, contextlib.redirect_stdout(file):
            assert main.main(words[1:]) == 0, line


@pytest.mark.filterwarnings("error::iidlp.SamplingWarning")
@pytest.mark.parametrize("page", [name for name, blocks in PAGES.items() if blocks])
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    names = {"__name__": "example"}
    for saved, language, code in PAGES[page]:
        if saved:
            Path(saved).write_text(code, encoding="utf-8")
        elif language == "python":
            exec(code, names)
        elif language == "toml":
            prepare(load_spec(tomllib.loads(code)))
        elif language == "bash":
            subprocess.run(["bash", "-n"], input=code, text=True, check=True)
        else:
            for line in code.replace("\\\n", "").splitlines():
                shell(line, page, monkeypatch)
    if page == "study.md":
        assert example.SPEC in (code for _, _, code in PAGES[page])
        answered = names["live"].export().dropna(subset="choice")
        assert answered["period"].value_counts().to_dict() == {1: 60, 2: 30, 3: 60, 4: 1}


def test_the_reference_lists_every_public_name():
    listed = re.findall(r":: iidlp\.(?:[\w.]+\.)?(\w+)", (ROOT / "docs/api.md").read_text("utf-8"))
    assert set(listed) >= {*iidlp.__all__, "study"}


EXPORTS = [getattr(module, name) for module in (iidlp, study) for name in module.__all__]


@pytest.mark.parametrize(
    "export",
    [one for one in EXPORTS if inspect.isfunction(one) or inspect.isclass(one)],
    ids=lambda export: export.__name__,
)
def test_a_docstring_has_an_example_the_arguments_and_the_result(export):
    assert ">>>" in export.__doc__
    if inspect.isfunction(export):
        parsed, signature = docstring_parser.google.parse(export.__doc__), inspect.signature(export)
        described = re.findall(r"\w+", " ".join(one.arg_name for one in parsed.params))
        assert set(signature.parameters) <= set(described)
        assert parsed.returns or signature.return_annotation is None


@pytest.mark.parametrize("page", TEXTS)
def test_a_page_spells_out_its_abbreviations(page):
    text = " ".join(TEXTS[page].split())
    for short, long in ABBREVIATIONS.items():
        assert not re.search(rf"\b{short}\b", text) or long in text.lower(), short


def test_ci_runs_the_readme_s_test_command():
    command = (ROOT / ".ci/run").read_text("utf-8").splitlines()[-1]
    assert command in (ROOT / "README.md").read_text("utf-8")
