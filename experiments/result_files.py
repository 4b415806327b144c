"""The files in `results/`, and the manual's copies of their tables.

A result file lists facts about a command, and then holds what it printed. A page shows its second
table under the line `<!-- results/NAME.md, table 2 -->`.
"""

import re
import subprocess
from collections.abc import Mapping
from pathlib import Path

from iidlp.host import files

_TABLE = r"(?:^\|.*\n)+"
_COPY = re.compile(rf"(^<!-- results/(\w+)\.md, table (\d+) -->\n)(?:\n?{_TABLE})?", re.MULTILINE)


def version(root: Path) -> tuple[str, str]:
    """The checkout's commit, and Git's hash of the library in it, which other changes leave alone.

    Raises:
        ValueError: If the library has changes that are not committed.
    """

    def git(*arguments: str) -> str:
        return subprocess.check_output(["git", *arguments], cwd=root, text=True).strip()

    if git("status", "--porcelain", "iidlp"):
        raise ValueError("commit the changes to iidlp/ first, so that a result can name its code")
    return git("rev-parse", "--short", "HEAD"), git("rev-parse", "HEAD:iidlp")[:12]


def write(root: Path, name: str, facts: Mapping[str, object], printed: str) -> None:
    """Replaces a result file."""
    listed = "".join(f"- {fact}: `{value}`\n" for fact, value in facts.items())
    files.write_text(_path(root, name), f"{listed}\n{printed.strip()}\n")


def library_of(root: Path, name: str) -> str | None:
    """The hash of the library that made a result, or None if there is no such result."""
    text = path.read_text("utf-8") if (path := _path(root, name)).exists() else ""
    found = re.search(r"^- library: `(\w+)`$", text, re.MULTILINE)
    return found[1] if found else None


def pages(root: Path) -> list[Path]:
    """Those of the manual."""
    return sorted((root / "docs").glob("*.md"))


def refreshed(root: Path, page: Path) -> str:
    """The page's text, with each table that names its source as the result file has it."""

    def copy(found: re.Match[str]) -> str:
        mark, name, number = found.groups()
        tables = re.findall(_TABLE, _path(root, name).read_text("utf-8"), re.MULTILINE)
        if not 1 <= int(number) <= len(tables):
            raise ValueError(f"{page.name} shows table {number} of {name}, which has {len(tables)}")
        return f"{mark}\n{tables[int(number) - 1]}"

    return _COPY.sub(copy, page.read_text("utf-8"))


def _path(root: Path, name: str) -> Path:
    return root / "results" / f"{name}.md"
