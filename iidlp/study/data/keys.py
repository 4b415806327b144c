"""Keys of several columns. Each becomes one column, as `version+task` with values such as `3+1`."""

import dataclasses
import re
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pandas as pd

from iidlp.study.data.tables.columns import Column, Table, header_of

_PART = re.compile(r"(?:[^+\\]|\\.)+")


def join(parts: Iterable[str]) -> str:
    """One name or value for several. Different parts never give the same."""
    return "+".join(re.sub(r"[+\\]", r"\\\g<0>", part) for part in parts)


def joined_column(name: str, parts: Sequence[Column]) -> Column:
    """The keys that these columns make together."""
    codes, distinct = pd.MultiIndex.from_arrays([one.identifiers() for one in parts]).factorize()
    values = pd.Index([join(row) for row in distinct], dtype="str")
    return dataclasses.replace(parts[-1], header=name, distinct=values, codes=codes)


def with_joined(keys: Mapping[str, Sequence[str]], table: Table) -> Table:
    """The table, with a column for each of the `keys` whose parts it has."""
    for name, parts in keys.items():
        if all(part in table for part in parts):
            table = table.with_column(name, joined_column(name, [table[part] for part in parts]))
    return table


def separated(keys: Mapping[str, Sequence[str]], frame: pd.DataFrame) -> pd.DataFrame:
    """The frame with each key's own columns in its place, unless some value was given whole."""
    for name, parts in keys.items():
        if name not in frame:
            continue
        codes, distinct = pd.factorize(frame[name])
        rows = [[re.sub(r"\\(.)", r"\1", part) for part in _PART.findall(one)] for one in distinct]
        if all(len(row) == len(parts) for row in rows):
            values = np.array(rows, object).reshape(-1, len(parts))[codes]
            own, headers = pd.DataFrame(values, frame.index, parts), set(map(header_of, parts))
            frame = frame[[column for column in frame if header_of(column) not in headers]]
            place = frame.columns.get_loc(name)
            frame = pd.concat([frame.iloc[:, :place], own, frame.iloc[:, place + 1 :]], axis=1)
    return frame
