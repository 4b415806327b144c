"""A live study's fits: the first, from priors or a pilot, and each later one."""

from collections.abc import Mapping, Sequence
from typing import Any, cast

import jax
import jax.numpy as jnp
import msgspec
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from iidlp.base import compiling
from iidlp.base.types import Key
from iidlp.inference.base import Fit, FitInfo
from iidlp.inference.posteriors import Stored, stored_draws, with_effects
from iidlp.population.base import Examples, Population
from iidlp.population.hierarchical import Hierarchical
from iidlp.population.model import Model
from iidlp.population.pilot import Pilot, with_features
from iidlp.population.regression.linearised import Linearised
from iidlp.study.data import encoding
from iidlp.study.data.spec import Spec
from iidlp.study.data.tables.columns import Table
from iidlp.study.estimation import spec_fit
from iidlp.study.estimation.fitted_model import FittedModel
from iidlp.study.estimation.spec_fit import fit_answers
from iidlp.study.live.storage import stored
from iidlp.study.live.storage.ledger import Ask

_PRIOR_DRAWS = 512


def study_spec(spec: Spec) -> Spec:
    """In a study people answer repeatedly, and the first periods need a prior."""
    inference = "auto" if spec.inference == "maximum_likelihood" else spec.inference
    return msgspec.structs.replace(spec, person=spec.person or "person", inference=inference)


def from_priors(key: Key, spec: Spec, people: Table, designs: NDArray[Any]) -> FittedModel:
    """Draws from the prior, in the units of these people and designs [D, V]."""
    model, table_format = spec_fit.prepare(spec)
    person = spec.person if spec.person in people else None
    covariates = encoding.learn(people, spec.context, spec.categories, person)
    examples = Examples.given(encoding.encode(covariates, people), table_format.shape(designs))
    return FittedModel(spec, covariates, _prior_draws(key, model, examples))


@compiling.jit
def _prior_draws(key: Key, model: Model, examples: Examples) -> Fit:
    population = model.prior.population(model, examples)
    return Fit(stored_draws(population, population.sample(key, _PRIOR_DRAWS)))


def from_pilot(key: Key, pilot: FittedModel) -> FittedModel:
    """The pilot. If it had no person column, the random effects' scales start from their prior."""
    start = FittedModel(study_spec(pilot.spec), pilot.encoding, pilot.fit)
    if start.model == pilot.model:
        return start
    draws, prior = pilot.stored, cast(Hierarchical, start.model.prior)
    population: Population = prior.scaled(start.model, pilot.scaling)
    more = jax.random.normal(key, (draws.count, population.effects.size))
    population = Linearised(population) if "change" in draws.weights else population
    draws = Stored(population, draws.weights, jnp.hstack([draws.latents, more]))
    posterior = with_effects(draws, jax.vmap(population.effects.expand)(more))
    return FittedModel(start.spec, start.encoding, Fit(posterior))


def refit(
    key: Key, first: FittedModel, is_pilot: bool, roster: Mapping[str, str], asks: Sequence[Ask]
) -> tuple[FittedModel, FitInfo]:
    """Fits the answered `asks`, with the `first` fit as the prior if it is a pilot's.

    `roster` is everyone's stored context, which the covariates' encoding grows to cover.
    """
    pairs = dict.fromkeys([*roster.items(), *((ask.person, ask.context) for ask in asks)])
    people, _ = pd.factorize(np.array([person for person, _ in pairs], object))
    seen = stored.context_table([context for _, context in pairs])
    covariates, added = encoding.widen(first.encoding, seen, people)
    if is_pilot:
        pilot = with_features(Pilot.of(first.fit), added)
    else:
        covariates, pilot = encoding.restandardise(covariates, seen), None
    answers = stored.answers_of(covariates, asks)
    fit, info = fit_answers(key, first.table_format, first.model, answers, pilot, growing=True)
    return FittedModel(first.spec, covariates, fit), info
