"""How precise a study's estimates will be, by simulating it and fitting the answers."""

import itertools
from collections.abc import Iterator, Sequence

import jax
import msgspec
import numpy as np
import pandas as pd
from tqdm import tqdm

from iidlp.base import compiling
from iidlp.base.hardware import preferring_cpu
from iidlp.base.types import Array, Hidden, Key
from iidlp.host import plugins
from iidlp.inference.posteriors import Posterior, stored_draws
from iidlp.inference.predictive import require_level
from iidlp.population.base import Population
from iidlp.population.model import Model
from iidlp.study.arrays import Floats
from iidlp.study.data.answers import Answers
from iidlp.study.data.tables.table_files import Source
from iidlp.study.estimation import predictions, summaries
from iidlp.study.estimation.estimator import Estimator
from iidlp.study.estimation.spec_fit import SpecFit, quantities
from iidlp.study.live.storage import stored
from iidlp.study.planning.outset import Outset, Start
from iidlp.study.planning.rehearsal import rehearse

MOST_ANSWERS = 1_000_000
"""In one simulated study."""
EACH_PERSON = "each person"
_TESTED, _DRAWS = 128, 256  # people whose own parameters are estimated, and draws of each
_INDEX = ["respondents", "count", "parameter", "quantity"]


@preferring_cpu()
def precision(
    start: Start,
    *,
    respondents: int | Sequence[int] = 200,
    count: int | Sequence[int] = 12,
    rule: str = "adaptive",
    people: Source | None = None,
    questions: Source | None = None,
    repeats: int = 3,
    level: float = 0.9,
    seed: int = 0,
    trust: plugins.Trust = (),
) -> pd.DataFrame:
    """Simulates a study, and says how precise its estimates are at each size.

    Each repeat draws a population from the pilot's posterior or the middle of the spec's priors,
    asks its people, and fits their answers alone: by `Newton`, unless the spec says "sampling".

    Args:
        start: A spec, or a pilot's fitted model or its `.npz` file.
        respondents: How many people answer: one number or several.
        count: How many questions each of them gets: one number or several.
        rule: `adaptive`, `random`, or `fixed` for an efficient design or the one in `questions`.
        people: People like those to come, if the model has covariates and its survey no values.
        questions: The candidates, unless the attributes' levels make them.
        repeats: How many studies of each size.
        level: The probability that a credible interval holds.
        seed: Seeds everything.
        trust: The module of the behaviour in a pilot's file, if that is your own.

    Returns:
        By (respondents, count, parameter, quantity), medians over the repeats of the true `size`,
        of the `margin`, which is half of the interval's width, and of the `error`. For the quantity
        "each person" each of those is a root mean square over respondents. `failed` counts the
        repeats that are left out, because their fit did not converge.

    Example:
        >>> import pandas as pd
        >>> from iidlp import study
        >>> spec = {"behaviour": "posted_price", "design": "price", "options": ["buy", "decline"]}
        >>> prices = pd.DataFrame({"price": range(5, 50)})
        >>> found = study.precision(spec, respondents=50, count=4, questions=prices, repeats=1)
        >>> list(found)
        ['size', 'margin', 'error', 'failed']
    """
    require_level(level)
    sizes = list(itertools.product(*(np.unique(one).tolist() for one in (respondents, count))))
    if repeats < 1 or not sizes or not all(n > 1 and 0 < n * q <= MOST_ANSWERS for n, q in sizes):
        raise ValueError(
            f"simulate at least one study, of 2 or more people and at most {MOST_ANSWERS:,} answers"
        )
    outset = Outset.of(key := jax.random.key(seed), start, people, questions, trust)
    runs, tables, failed = (
        list(itertools.product(sizes, range(repeats))),
        [],
        dict.fromkeys(sizes, 0),
    )
    for size, repeat in tqdm(runs, "Simulating", leave=False, disable=None):
        if (
            table := _study(jax.random.fold_in(key, repeat), outset, size[0], size[1], rule, level)
        ) is None:
            failed[size] += 1
        else:
            tables.append(pd.concat({size: table}, names=_INDEX))
    if lost := [size for size in sizes if failed[size] == repeats]:
        raise ValueError(
            "no fit to {} people with {} answers each converged: ask more, or give the parameters "
            "priors".format(*lost[0])
        )
    found = pd.concat(tables).groupby(level=_INDEX, sort=False).median()
    return found.assign(failed=[failed[row[:2]] for row in found.index])


def _study(
    key: Key, outset: Outset, people: int, count: int, rule: str, level: float
) -> pd.DataFrame | None:
    """One study's table. With the same key the population is the same at every size."""
    start: SpecFit = outset.interviewer.fitted
    if not outset.is_pilot:
        start = start.with_posterior(_moderate(*start.fit.posterior.latent_draws()))
    truth_key, ask_key, fit_key = jax.random.split(key, 3)
    random = np.random.default_rng(np.asarray(jax.random.key_data(key)))
    draw = int(random.integers(start.stored.count))
    contexts = [outset.contexts[n] for n in random.integers(len(outset.contexts), size=people)]
    features = stored.encode(start.encoding, contexts)
    truth = _people(truth_key, start.model, start.fit.posterior, draw, features)
    asks = rehearse(ask_key, outset, contexts, truth, rule, count)
    if len(asks) < people * count:
        raise ValueError(f"there are not {count} different questions for each person: ask fewer")
    answers = stored.answers_of(start.encoding, asks, list(map(str, range(people))))
    inference = "sampling" if start.spec.inference == "sampling" else "newton"
    spec = msgspec.structs.replace(start.spec, inference=inference)
    estimator = Estimator(spec, start.encoding, start.prior)
    fitted = estimator.rough(fit_key, answers, np.zeros(len(answers), bool))
    if not fitted.reliable:
        return None
    summary = summaries.summarise(fitted, features)
    found = summaries.intervals(summary.draws, level)
    found["truth"] = summaries.same_quantities(start, features, summary).iloc[draw]
    table = _compared(found[summaries.kinds(found.index).isin(["main", "effect"])])
    own = dict(_each_person(fit_key, fitted, features, answers, truth, level))
    return pd.concat([table, pd.DataFrame(own).T]) if own else table


def _each_person(
    key: Key, fitted: SpecFit, features: Floats, answers: Answers, truth: Hidden, level: float
) -> Iterator[tuple[tuple[str, str], pd.Series]]:
    if not fitted.model.individual:
        return
    found = predictions.estimate(key, fitted, features[:_TESTED], answers, level, _DRAWS)
    for name, values in quantities(fitted.spec, fitted.model.behaviour, truth).items():
        if np.ptp(values):
            own = found[[name, f"{name}_lower", f"{name}_upper"]]
            own = own.set_axis(["estimate", "lower", "upper"], axis=1).assign(
                truth=values[:_TESTED]
            )
            yield (name, EACH_PERSON), (_compared(own) ** 2).mean() ** 0.5


def _compared(found: pd.DataFrame) -> pd.DataFrame:
    margin, error = (found["upper"] - found["lower"]) / 2, found["estimate"] - found["truth"]
    return pd.DataFrame({"size": found["truth"].abs(), "margin": margin, "error": error.abs()})


@compiling.jit
def _people(key: Key, model: Model, posterior: Posterior, draw: int, features: Floats) -> Hidden:
    return posterior.population_draw(model, key, draw).new_people(key, features)  # type: ignore[arg-type]


@compiling.jit
def _moderate(population: Population, latents: Array) -> Posterior:
    """A prior's draws, halfway to its centre. Its tails hold populations that no study meets."""
    return stored_draws(population, latents / 2)
