"""Telling a covariate from a column that identifies people.

A saved model lists each category's levels and each number's range, and is made to be shared.
"""

import re

import numpy as np
import pandas as pd

from iidlp.study.arrays import Integers
from iidlp.study.data.tables.columns import Column, Table, header_of

FEWEST_SHARING = 3
"""A live study learns a new level of a category once this many people have it."""
_FEW = 5  # So few people can all differ in an honest category, such as a region.
_NAMESAKES = 4  # More people than this to a name, on average, make it the name of a group.
_PERSON = "person|people|respondent|participant|subject|user|customer|worker|student|patient|member"
_PERSONAL_HEADER = re.compile(
    rf"(?:(?:first|last|full|given|family|sur|fore|nick|your|{_PERSON})_?)?name"
    rf"|(?:(?:{_PERSON}|prolific|mturk|response)_?)?(?:p?id|uu?id)"
    r"|(?:(?:e[-_]?mail|ip|home|street|postal)_?)?address|e[-_]?mail|ssn|iban"
    r"|(?:(?:tele)?phone|mobile|passport|account|social_security)_?(?:number|no|nr)"
)
_PHONE_HEADER = re.compile("(?:tele)?phone|mobile|tel")  # which as text may be a make of phone
_PERSONAL_VALUE = re.compile(
    r"[\w.+-]@[\w-]+\.[a-z]"  # an e-mail address
    r"|^\d{1,3}(?:\.\d{1,3}){3}$"  # an IP address
    r"|^(?=.*[a-f])(?=.*\d)[\da-f-]{20,}$"  # a UUID or a hash
    r"|^(?:\+\d(?:[ ()./-]*\d){8,}|\(?\d{3}\)?[ .-]\d{2,3}[ .-]\d{4})$"  # a phone or like number
)


def require_anonymous(table: Table, name: str, person: str | None, *, numeric: bool) -> None:
    """Raises if the covariate `name` identifies people.

    Args:
        table: Rows of people, or of their answers.
        name: The covariate's column.
        person: The column of people's keys. Without it every row is another person.
        numeric: Whether the covariate is to be a number, and not a category.
    """
    column, header = table[name], header_of(name)
    named = bool(
        _PERSONAL_HEADER.fullmatch(header) or (numeric and _PHONE_HEADER.fullmatch(header))
    )
    if numeric and not named:
        return
    people = table.groups([person]) if person else np.arange(len(table))
    pairs = _levels_by_person(column, people)
    sharing, count = pairs["level"].value_counts(), pairs["person"].nunique()
    alone = pairs["person"][pairs["level"].isin(sharing.index[sharing == 1])].nunique()
    varied = len(sharing) > (max(_FEW, count / _NAMESAKES) if person else _FEW)
    if personal := [level for level in sharing.index if _PERSONAL_VALUE.search(level)]:
        row = column.rows[np.argmax(column.labels() == personal[0])]
        reason = f"row {row} holds an address, a phone number or an account's id"
    elif named and (varied or alone == count > 0):
        reason = "it holds names, addresses or ids, to judge by its header"
    elif alone > max(_FEW, count / 2):
        reason = f"{alone:,} of {count:,} people have a value that nobody else has"
    elif person and alone >= FEWEST_SHARING and _same_labels(column, table[person]):
        reason = f"it is a copy of {person!r}"
    else:
        return
    raise ValueError(
        f"{column.source}, column {column.header!r} identifies people: {reason}. A saved model "
        "would reveal them, so leave it out of context, or merge its values into broad groups"
    )


def shared_levels(column: Column, people: Integers) -> set[str]:
    """The levels that identify nobody, in a column whose rows belong to `people` [R]."""
    sharing = _levels_by_person(column, people)["level"].value_counts()
    if _PERSONAL_HEADER.fullmatch(header_of(column.header)) and len(sharing) > _FEW:
        return set()
    shared = sharing.index[sharing >= FEWEST_SHARING]
    return {level for level in shared if not _PERSONAL_VALUE.search(level)}


def _levels_by_person(column: Column, people: Integers) -> pd.DataFrame:
    """Each pair of a `person` and a `level` that they have, once. A gap is no level."""
    pairs = pd.DataFrame({"person": people, "level": column.labels()}).drop_duplicates()
    return pairs[pairs["level"] != ""].astype({"level": object})


def _same_labels(first: Column, second: Column) -> bool:
    return np.array_equal(np.asarray(first.labels()), np.asarray(second.labels()))
