"""Sequential Bayesian experimental design for contextual choice models.

usage: iidlp run [--workdir=DIR] [--config=NAME_OR_FILE] [--config.FIELD=VALUE ...]
       iidlp report FOLDER

       iidlp fit SPEC ANSWERS
       iidlp predict MODEL PEOPLE
       iidlp shares MODEL PRODUCTS
       iidlp replay SPEC ANSWERS
       iidlp design SPEC_OR_MODEL
       iidlp precision SPEC_OR_MODEL
       iidlp study init | propose | record | refit | status | export STUDY
       iidlp study serve | respondents | exclude STUDY
       iidlp example FOLDER
       iidlp respond ASKS

`iidlp COMMAND --help` describes a command and its flags.
"""

import importlib
import io
import sys
import warnings
from collections.abc import Sequence

from absl import flags

from iidlp.base.version import VERSION
from iidlp.cli import commands, runtime
from iidlp.host import plugins

_COMMANDS = {
    "sweeps": ["run", "report"],
    "fits": ["fit", "predict", "shares", "replay", "example", "respond"],
    "plans": ["design", "precision"],
    "serving": [f"study {n}" for n in ("serve", "respondents", "exclude")],
    "studies": [f"study {n}" for n in ("init", "propose", "record", "refit", "status", "export")],
}
_MODULES = {name: module for module, names in _COMMANDS.items() for name in names}


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command and returns its exit status. A fault is one line on standard error."""
    if argv is None:  # The process is this command's own.
        plugins.leave_current_folder()
        if isinstance(sys.stdout, io.TextIOWrapper):  # A redirected table must read back.
            sys.stdout.reconfigure(encoding="utf-8")
    name, *arguments = (sys.argv[1:] if argv is None else argv) or ["--help"]
    if name == "study":
        name, arguments = " ".join([name, *arguments[:1]]), arguments[1:]
    if name.removeprefix("study ") in ("--help", "-h", "--version"):
        print(VERSION if name == "--version" else __doc__)
        return 0
    try:
        if name not in _MODULES:
            raise ValueError(f"unknown command {name!r}: choose from {', '.join(_MODULES)}")
        if argv is None and name != "run":
            runtime.prefer_cpu()
        module = importlib.import_module(f"iidlp.cli.{_MODULES[name]}")
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: runtime.complain(f"warning: {message}")
            more = module.field_flags(arguments) if name == "run" else {}
            return commands.call(name, getattr(module, name.replace(" ", "_")), arguments, more)
    except (ValueError, OSError, flags.Error) as error:
        runtime.complain(str(error))
        return 1
    except KeyboardInterrupt:
        runtime.complain("interrupted" + ": the same command resumes" * (name == "run"))
        return 130
