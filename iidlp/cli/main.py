"""Sequential Bayesian experimental design for contextual choice models.

usage: iidlp run [--workdir=DIR] [--config=NAME_OR_FILE] [--config.FIELD=VALUE ...]
                 [--sweep=FIELD=a,b ...] [--jobs=N]
       iidlp report DIR [--baseline=METHOD]

`iidlp COMMAND --help` describes a command.
"""

import hashlib
import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from absl import flags

from iidlp.base.version import VERSION
from iidlp.cli import configuration, runtime
from iidlp.sweep import results, workflow
from iidlp.sweep.fields import GRID


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command and returns its exit status. A fault is one line on standard error."""
    command, *arguments = (sys.argv[1:] if argv is None else argv) or ["--help"]
    try:
        if command in ("--help", "-h", "--version"):
            print(VERSION if command == "--version" else __doc__)
            return 0
        if command not in _COMMANDS:
            raise ValueError(f"unknown command {command!r}: choose from {', '.join(_COMMANDS)}")
        return _COMMANDS[command](arguments)
    except (ValueError, OSError, flags.Error) as error:
        _complain(str(error))
        return 1
    except KeyboardInterrupt:
        _complain("interrupted: the same command resumes")
        return 130


def run(arguments: Sequence[str]) -> int:
    """Compares design methods, and leaves results, a table and figures in a work folder."""
    options = flags.FlagValues()
    shared: dict[str, Any] = {"flag_values": options, "module_name": __name__}
    flags.DEFINE_string("workdir", None, "The work folder. By default one under runs/.", **shared)
    flags.DEFINE_string(
        "config", "default", "default, published, or a .py or .json file.", **shared
    )
    flags.DEFINE_multi_string("sweep", [], "FIELD=a,b adds an axis to the grid.", **shared)
    flags.DEFINE_integer("jobs", 0, "Runs to make at once. 0 is one per core.", **shared)
    defaults, _ = configuration.resolve("default", {}, [])
    for field, value in defaults.items():
        flags.DEFINE_string(f"config.{field}", None, f"By default {value!r}.", **shared)
    if _parse(options, arguments, run.__doc__, positional=0) is None:
        return 0

    given = {field: options[f"config.{field}"] for field in defaults}
    overrides = {field: str(flag.value) for field, flag in given.items() if flag.present}
    fields, sweeps = configuration.resolve(options.config, overrides, options.sweep)
    identity = json.dumps([list(sweeps), {k: v for k, v in fields.items() if k not in GRID}])
    name = f"{Path(options.config).stem}-{hashlib.sha256(identity.encode()).hexdigest()[:8]}"
    workdir = Path(options.workdir or Path("runs", name)).expanduser()

    sys.path.insert(0, "")  # so that module:name finds a file in the current folder
    failures = workflow.run_sweep(fields, sweeps, workdir, jobs=runtime.configure(options.jobs))
    if (workdir / results.FILE).exists():
        print(workflow.report(workdir))
        print(f"Results and figures are in {workdir}")
    for failure in failures:
        _complain(failure)
    return int(bool(failures))


def report(arguments: Sequence[str]) -> int:
    """Redraws the table and the figures of the work folder DIR from its results.csv."""
    options = flags.FlagValues()
    flags.DEFINE_string("baseline", "", "The method to take differences from.", options)
    if folders := _parse(options, arguments, report.__doc__, positional=1):
        print(workflow.report(Path(folders[0]), options.baseline))
    return 0


_COMMANDS = {"run": run, "report": report}


def _parse(
    options: flags.FlagValues, arguments: Sequence[str], purpose: str | None, *, positional: int
) -> list[str] | None:
    """The positional arguments, or None after printing the help."""
    if {"--help", "-h"} & set(arguments):
        print(purpose, options.module_help(__name__).partition(":")[2], sep="\n")
        return None
    _, *rest = options(["iidlp", *arguments])
    if len(rest) > positional:
        raise ValueError(f"unexpected argument {rest[positional]!r}")
    if len(rest) < positional:
        raise ValueError("name the work folder")
    return rest


def _complain(message: str) -> None:
    print("iidlp:", " ".join(message.split()), file=sys.stderr)
