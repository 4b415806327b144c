"""Builds the manual: `sphinx-build docs build/docs`."""

import re
import sys
from pathlib import Path

from sphinx.application import Sphinx

sys.path.insert(0, str(Path(__file__).parent.parent))

project = "iidlp"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
html_show_copyright = False
default_role = "code"
myst_heading_anchors = 3
autodoc_default_options = {"members": True, "exclude-members": "replace"}
autodoc_typehints = "none"
autodoc_preserve_defaults = True
autodoc_inherit_docstrings = False
napoleon_use_ivar = True


def _escape_shapes(
    app: Sphinx, kind: str, name: str, value: object, options: object, lines: list[str]
) -> None:
    """The star in a shape such as [S, *shape] starts no emphasis."""
    lines[:] = [re.sub(r"(?<=[ \[])\*(?=\w+\])", r"\\*", line) for line in lines]


def setup(app: Sphinx) -> None:
    """Sphinx calls this."""
    app.connect("autodoc-process-docstring", _escape_shapes)
