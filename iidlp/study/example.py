"""A small simulated study of patience, so that the tutorial needs no download."""

import zlib
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import special

from iidlp.host import files
from iidlp.study.data.tables import table_files
from iidlp.study.data.tables.table_files import Source

SPEC = """\
behaviour = "hyperbolic_discounting"
person = "person"
question = "question"
answer = "choice"
context = ["age", "income", "job"]
lapse = true

[options]
now = { amount = "amount_now" }
later = { amount = "amount_later", delay = "days" }

[parameters]
sharpness = "shared"
rate = { prior = [0.001, 0.1] }

[derived]
half_life = "1 / rate"
"""
_JOBS = {"employed": 0.0, "student": 0.8, "retired": -0.5}  # effects on the log of the rate


def write_example(folder: str | Path) -> None:
    """Writes a small simulated study of choices between money now and more money later.

    The files are `spec.toml`, 30 `questions.csv`, the answers of 60 respondents in `pilot.csv`, and
    30 more respondents in `people.csv`. They discount hyperbolically.

    Args:
        folder: A new or empty folder.

    Example:
        >>> import os, tempfile
        >>> from iidlp import study
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     study.write_example(folder)
        ...     sorted(os.listdir(folder))
        ['people.csv', 'pilot.csv', 'questions.csv', 'spec.toml']
    """
    folder = Path(folder).expanduser()
    if folder.is_dir() and any(folder.iterdir()):
        raise ValueError(f"{folder} is not empty")
    people, random = _people(), np.random.default_rng(1)
    later, days = random.integers(25, 90, 30), random.choice([7, 14, 30, 60, 120, 180], 30)
    now = (later / (1 + np.geomspace(3e-4, 0.2, 30) * days)).round().clip(1, later - 1).astype(int)
    names = [f"q{number + 1}" for number in range(30)]
    questions = pd.DataFrame(
        {"question": names, "amount_now": now, "amount_later": later, "days": days}
    )
    pilot = (
        people[:60]
        .merge(questions, "cross")
        .groupby("person", sort=False)
        .sample(8, random_state=2)
    )
    written = {"questions": questions, "pilot": respond(pilot), "people": people[60:]}
    for name, frame in written.items():
        table_files.write(frame.drop(columns="rate", errors="ignore"), folder / f"{name}.csv")
    files.write_text(folder / "spec.toml", SPEC)


def respond(asks: Source) -> pd.DataFrame:
    """Answers a proposal of the example study as its simulated respondents would.

    Args:
        asks: A table with `person` (p1 to p90), `question`, `amount_now`, `amount_later` and
            `days`, such as `Study.propose` gives.

    Returns:
        The same table as text, with a `choice` of "now" or "later". A respondent always gives the
        same answer to the same question.

    Example:
        >>> import pandas as pd
        >>> from iidlp import study
        >>> asks = pd.DataFrame({"person": "p1", "question": ["a", "b"], "amount_now": [1, 99]})
        >>> study.respond(asks.assign(amount_later=100, days=[1, 365]))["choice"].tolist()
        ['later', 'now']
    """
    names = ["person", "question", "amount_now", "amount_later", "days"]
    table, people = table_files.read(asks, "the proposal", names), _people().set_index("person")
    person, question = (table[name].identifiers() for name in names[:2])
    table["person"].require(person.isin(people.index), "is not one of the example's people")
    now, later, days = (table[name].numbers() for name in names[2:])
    value = later / (1 + people["rate"][list(person)].to_numpy() * days)
    noise = [zlib.crc32(f"{pair}".encode()) for pair in zip(person, question, strict=True)]
    levels = np.array([np.random.default_rng(seed).random() for seed in noise])
    waits = levels < 0.01 + 0.98 * special.expit(0.4 * (value - now))
    frame = pd.DataFrame({column.header: column.texts() for column in table.columns.values()})
    return frame.astype(str).assign(choice=np.where(waits, "later", "now"))


def _people() -> pd.DataFrame:
    random = np.random.default_rng(0)
    age, income = random.integers(18, 80, 90), random.lognormal(10.8, 0.5, 90).round(-3)
    job = random.choice(list(_JOBS), 90, p=[0.6, 0.2, 0.2])
    level = -4.5 - 0.03 * (age - 50) + np.vectorize(_JOBS.get)(job) + random.normal(size=90)
    income[random.random(90) < 0.1] = np.nan
    people = {"person": [f"p{number + 1}" for number in range(90)], "age": age, "income": income}
    return pd.DataFrame(people | {"job": job, "rate": np.exp(level)})
