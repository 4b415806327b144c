"""The manual's tables are those of the result files, and those say what made them."""

import subprocess

import pytest

from experiments import figures, result_files
from experiments.figures import ROOT

SCRIPT = """import sys
print("Of", *sys.argv[1:], "\\n\\n| a |\\n|---|\\n| 1 |\\n\\n| b |\\n|---|\\n| 2 |")
sys.exit("fail" in sys.argv)
"""


@pytest.mark.parametrize("page", result_files.pages(ROOT), ids=lambda page: page.name)
def test_a_page_shows_the_tables_of_the_result_files(page):
    assert page.read_text("utf-8") == result_files.refreshed(ROOT, page)


def test_each_result_is_that_of_its_command():
    for path in (ROOT / "results").glob("*.md"):
        assert f"- command: `python -m {figures.COMMANDS[path.stem]}`" in path.read_text("utf-8")


@pytest.fixture
def checkout(tmp_path):
    (tmp_path / "iidlp").mkdir()
    (tmp_path / "iidlp" / "code.py").write_text("")
    (tmp_path / "script.py").write_text(SCRIPT)
    author = "-c user.name=test -c user.email=test@example.org -c commit.gpgsign=false"
    for line in ("init -q", "add .", f"{author} commit -qm first"):
        subprocess.run(["git", *line.split()], cwd=tmp_path, check=True)
    return tmp_path


def test_a_result_names_its_code_hides_paths_and_corrects_a_page(checkout):
    assert result_files.library_of(checkout, "small") is None
    figures.make("small", "script DATA/x", {"DATA": "/my data"}, checkout)
    tree = subprocess.check_output(["git", "ls-tree", "HEAD", "iidlp"], cwd=checkout, text=True)
    assert result_files.library_of(checkout, "small") == tree.split()[2][:12]
    assert "Of DATA/x --workdir=RUNS/small" in (checkout / "results/small.md").read_text()
    mark, page = "<!-- results/small.md, table 2 -->\n\n", checkout / "page.md"
    page.write_text(f"| mine |\n\n{mark}| b |\n|---|\n| 3 |\n\nAfter.\n")
    expected = f"| mine |\n\n{mark}| b |\n|---|\n| 2 |\n\nAfter.\n"
    assert result_files.refreshed(checkout, page) == expected
    page.write_text(f"| mine |\n\n{mark}After.\n")
    assert result_files.refreshed(checkout, page) == expected


def test_a_failure_a_missing_path_or_uncommitted_code_leaves_no_result(checkout):
    with pytest.raises(ValueError, match="status 1"):
        figures.make("small", "script fail", {}, checkout)
    with pytest.raises(ValueError, match="needs --yardstick"):
        figures.make("small", "script YARDSTICK", {}, checkout)
    (checkout / "iidlp" / "code.py").write_text("changed = True")
    with pytest.raises(ValueError, match="commit the changes"):
        figures.make("small", "script", {}, checkout)
    assert not (checkout / "results").exists()
