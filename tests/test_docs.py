"""The Python in the README and the docs runs, each page as one script."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = {
    page.name: "\n".join(re.findall(r"```python\n(.*?)```", page.read_text("utf-8"), re.DOTALL))
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
}


@pytest.mark.filterwarnings("error::iidlp.SamplingWarning")
@pytest.mark.parametrize("page", [name for name, code in PAGES.items() if code])
def test_the_examples_run(page):
    names = {"__name__": "example"}
    exec(PAGES[page], names)
    assert names["state"].history.mask.any()


def test_ci_runs_the_readme_s_test_command():
    command = (ROOT / ".ci/run").read_text("utf-8").splitlines()[-1]
    assert command in (ROOT / "README.md").read_text("utf-8")
