"""A covariate that identifies people never reaches a model."""

import numpy as np
import pandas as pd
import pytest

from iidlp import study
from iidlp.study.data import encoding
from iidlp.study.data.tables import table_files

NAMES = ["Ann Lee", "Bo Diaz", "Cy Okoro", "Di Rossi", "Ed Novak", "Flo Berg", "Gil Haas"]
SPEC = {
    "behaviour": "posted_price",
    "person": "key",
    "design": "price",
    "options": ["buy", "decline"],
}


def answers(header, values):
    """Four answers by each person."""
    people = pd.DataFrame({"key": np.arange(len(values)) + 100, header: values})
    return people.merge(pd.DataFrame({"price": [1, 2, 3, 4], "answer": "buy"}), "cross")


@pytest.mark.parametrize(
    ("header", "values", "spec"),
    [
        ("contact", ["ann@example.org"], {}),
        ("contact", ["ann@example.org", "bo@example.org"], {"person": None}),
        ("job", ["cook"] * 30 + ["ask ann@example.org"], {}),
        ("contact", ["+41 79 555 01 23", "none", "none", "no", "no"], {"categories": ["contact"]}),
        ("origin", ["192.0.2.1", "192.0.2.1"], {"categories": ["origin"]}),
        ("token", ["5f3c9a7be1d24c0012ab34cd"] * 2, {}),
        ("who", NAMES, {}),
        ("who", [*NAMES, NAMES[0], *[None] * 50], {}),
        ("Full Name", NAMES[:2], {}),
        ("surname", NAMES * 3, {}),
        ("name", NAMES, {"person": None}),
        ("badge", range(9), {"categories": ["badge"]}),
        ("badge", [100, 101, 102], {"categories": ["badge"]}),
        ("Respondent ID", [7, 8, 9], {}),
        ("phone", [5550101, 5550102], {}),
        ("x", [1, 1], {"context": ["KEY"]}),
    ],
)
def test_identifiers_are_refused(header, values, spec):
    with pytest.raises(ValueError, match="identifies people"):
        study.fit(SPEC | {"context": [header]} | spec, answers(header, values))


@pytest.mark.parametrize(
    ("header", "values"),
    [
        ("sex", ["f"]),
        ("region", ["north", "south", "east", "west", "centre"]),
        ("region_id", ["r1", "r2", "r3"]),
        ("country", ["us"] * 40 + [f"c{n}" for n in range(15)]),
        ("canton", [f"c{n // 2}" for n in range(52)]),
        ("email", ["yes", "no"] * 4),
        ("name", [f"shop {n % 8}" for n in range(80)]),
        ("student", ["yes", "no"]),
        ("member", [0, 1]),
        ("phone", ["android", "ios"]),
        ("income", ["10000-20000 a year", "1.000.000 or more"]),
        ("income", np.arange(50) * 1017),
    ],
)
def test_honest_covariates_are_kept(header, values):
    table = table_files.read(answers(header, values), "answers", [])
    assert len(encoding.learn(table, [header], [], "key")) == 1


def test_a_later_fit_learns_only_levels_that_several_people_share():
    def table(jobs):
        return table_files.read(pd.DataFrame({"job": jobs, "age": 1}), "people", [])

    first = encoding.learn(table(["cook", "cook", "vet"]), ["job"], [])
    later = table([*NAMES, *["nurse"] * 3, *["ann@example.org"] * 3, *["Hal Moss"] * 3, None])
    people = np.r_[np.arange(13), 13, 13, 13, 14]  # The last named has three contexts.
    (wider,), added = encoding.widen(first, later, people)
    assert (wider.levels, added) == (["cook", "vet", "nurse", ""], [1, 1])
