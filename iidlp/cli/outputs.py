"""Where a command's tables go. Imports wait until they are needed, so that --help is quick."""

import contextlib
import os
import sys
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd


def claim(outputs: Sequence[str | Path | None], overwrite: bool, *inputs: str | None) -> None:
    """Refuses, before any work is done, to write where that would lose something or must fail."""
    from iidlp.study.data.tables import table_files, workbooks

    taken = {workbooks.split_sheet(name)[0].resolve() for name in inputs if name}
    for name in filter(None, outputs):
        table_files.require_writable_kind(Path(name))
        path = Path(name).expanduser().resolve()
        if path in taken:
            raise ValueError(f"{name} is another of this command's files: choose another name")
        if path.exists() and not overwrite:
            raise ValueError(f"{name} exists: choose another name, or pass --overwrite")
        folder = next(folder for folder in path.parents if folder.exists())
        if path.is_dir() or not folder.is_dir() or not os.access(folder, os.W_OK):
            raise ValueError(
                f"cannot write {name}: it is not a file in a folder that can be written"
            )
        taken.add(path)


@contextlib.contextmanager
def verdict_as_error(allow_unreliable: bool = False) -> Iterator[None]:
    """Silences the warning of a failed fit, for a command that will end with the same words."""
    from iidlp.inference.fitting import SamplingWarning

    with warnings.catch_warnings():
        if not allow_unreliable:
            warnings.simplefilter("ignore", SamplingWarning)
        yield


def emit(frame: "pd.DataFrame", out: str | None) -> None:
    """Writes a table to the file `out`, or else to standard output."""
    from iidlp.study.data.tables import table_files

    if out:
        table_files.write(frame, out)
    else:
        sys.stdout.write(table_files.as_csv(frame))
