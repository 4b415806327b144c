"""The files of a work folder, and its `config.json`."""

import json
from pathlib import Path

from iidlp.host import files
from iidlp.sweep.config import Axes, Fields

CONFIG = "config.json"
RESULTS = "results.csv"
RUNS = "histories"
MARKDOWN_TABLE = "table.md"
LATEX_TABLE = "table.tex"
METRIC_TABLE = "table_{column}.tex"
CURVES = "curves_{setting}"
FINAL_ERRORS = "mse"
FIGURE_TYPES = ("png", "pdf")
ERRORS = "errors{host}.log"

_REPLACED = (
    *(CONFIG, RESULTS, MARKDOWN_TABLE, LATEX_TABLE, ERRORS.format(host="")),
    METRIC_TABLE.format(column="*"),
    *(
        f"{stem}.{end}"
        for stem in (CURVES.format(setting="*"), FINAL_ERRORS)
        for end in FIGURE_TYPES
    ),
)


def write_config(workdir: Path, fields: Fields, axes: Axes) -> None:
    """Saves a command's configuration, in the form that `--config` reads."""
    files.write_text(workdir / CONFIG, json.dumps({**fields, "sweep": axes}, indent=2) + "\n")


def read_config(workdir: Path) -> dict[str, object]:
    """The saved configuration, or nothing if the folder has none that a sweep wrote."""
    try:
        saved = dict(json.loads((workdir / CONFIG).read_bytes()))
    except OSError, TypeError, ValueError:
        return {}
    return saved if saved.keys() >= {"methods", "settings", "seeds", "first_seed", "sweep"} else {}


def refuse_foreign(workdir: Path) -> None:
    """Raises if the folder is not a sweep's, and has a file that a sweep would replace."""
    taken = [path for pattern in _REPLACED for path in workdir.glob(pattern)]
    if taken and not read_config(workdir):
        raise ValueError(
            f"{taken[0]} is not a sweep's, and would be replaced: choose another --workdir"
        )
