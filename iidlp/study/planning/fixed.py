"""A fixed efficient design for a conjoint study."""

import jax
import numpy as np
import pandas as pd

from iidlp.base.hardware import preferring_cpu
from iidlp.base.types import Key
from iidlp.design import conjoint
from iidlp.study.data import keys
from iidlp.study.data.tables.table_files import Source
from iidlp.study.live import showing, unlisted
from iidlp.study.live.storage import stored
from iidlp.study.live.storage.cells import loads
from iidlp.study.live.storage.ledger import Question
from iidlp.study.planning.outset import Outset, Start

MOST_COUNT, MOST_VERSIONS = 100, 1000
_DRAWS = 64  # of a person's part-worths, over which a version's efficiency is averaged


@preferring_cpu()
def efficient_design(
    start: Start,
    *,
    count: int = 12,
    versions: int = 10,
    criterion: str = "D",
    people: Source | None = None,
    seed: int = 0,
) -> pd.DataFrame:
    """A Bayesian efficient design from the levels of a spec's attributes.

    Each version is the best that a search finds for learning the part-worths of one respondent,
    whose prior is the population. No option is forbidden, repeated or dominated in its question.

    Args:
        start: A spec, whose priors are used, or a pilot's fitted model or its `.npz` file.
        count: Questions in each version.
        versions: How many. Give each respondent one at random.
        criterion: `D` for the determinant of the information, or `A` for the part-worths' variance.
        people: People like those to come, if the model has covariates and its survey no values.
        seed: Seeds the search.

    Returns:
        A table of questions in the spec's own columns, which `fit` reads. Its `version` and `task`
        are the last two columns of the question's key, if that has several.

    Example:
        >>> from iidlp import study
        >>> spec = {"behaviour": "multinomial_logit", "options": 2}
        >>> spec["attributes"] = {"brand": ["Acme", "Bolt"], "price": [10, 20, 30]}
        >>> list(study.efficient_design(spec, count=3, versions=1))
        ['version', 'task', 'question', 'brand_1', 'price_1', 'brand_2', 'price_2']
    """
    if not (0 < count <= MOST_COUNT and 0 < versions <= MOST_VERSIONS):
        raise ValueError(
            f"a design has 1 to {MOST_COUNT} questions and 1 to {MOST_VERSIONS} versions"
        )
    if criterion not in ("A", "D"):
        raise ValueError(f"the criterion is A or D, not {criterion!r}")
    outset = Outset.of(key := jax.random.key(seed), start, people, None, ())
    layout = outset.interviewer.fitted.table_format.keyed()
    parts = layout.spec.parts(question := str(layout.spec.question))
    rows: list[dict[str, object]] = []
    for version in range(1, versions + 1):
        made = version_of(jax.random.fold_in(key, version), outset, count, criterion)
        for task, cells in enumerate(loads(one.cells for one in made), 1):
            own: dict[str, object] = {"version": version, "task": task, question: len(rows) + 1}
            if len(parts) > 1:
                own = {question: keys.join(["1"] * (len(parts) - 2) + [str(version), str(task)])}
            rows.append(own | cells)
    return showing.laid_out(layout, pd.DataFrame(rows))


def version_of(key: Key, outset: Outset, count: int, criterion: str = "D") -> list[Question]:
    """The questions of one version, for someone with the mean context."""
    interviewer, fitted = outset.interviewer, outset.interviewer.fitted
    prior = interviewer.prior(stored.encode(fitted.encoding, outset.contexts).mean(0))
    draws, space = interviewer.utilities(key, prior, _DRAWS), interviewer.space
    found = conjoint.efficient_questions(key, space.profiles, draws, count, criterion)
    if not np.all(found.allowed):
        raise ValueError(f"the levels do not make {count} different questions: ask fewer")
    return unlisted.of_rows(fitted.table_format.keyed(), space.rows(np.asarray(found.levels)))
