"""A live study's fits: the first, from priors or a pilot, and each later one."""

import dataclasses
from collections.abc import Mapping, Sequence

import jax
import jax.numpy as jnp
import msgspec
import numpy as np
import pandas as pd

from iidlp.base.types import Key
from iidlp.inference.base import Fit
from iidlp.inference.posteriors import Stored, with_effects
from iidlp.population.base import Population
from iidlp.population.pilot import Pilot, with_features
from iidlp.population.regression.linearised import Linearised
from iidlp.study.data import encoding
from iidlp.study.data.spec import Spec, with_effort
from iidlp.study.estimation.estimator import Estimator
from iidlp.study.estimation.fitted_model import FittedModel
from iidlp.study.live.storage import stored
from iidlp.study.live.storage.ledger import Ask


def study_spec(spec: Spec) -> Spec:
    """In a study people answer repeatedly, and the first periods need a prior."""
    inference = "auto" if spec.inference == "maximum_likelihood" else spec.inference
    return msgspec.structs.replace(spec, person=spec.person or "person", inference=inference)


def from_pilot(key: Key, pilot: FittedModel) -> FittedModel:
    """The pilot. If it had no person column, the random effects' scales start from their prior."""
    start = dataclasses.replace(pilot, spec=study_spec(pilot.spec))
    if start.model == pilot.model:
        return start
    draws = pilot.stored
    population: Population = pilot.prior.scaled(start.model, pilot.population.scaling)
    more = jax.random.normal(key, (draws.count, population.effects.size))
    population = Linearised(population) if "change" in draws.weights else population
    draws = Stored(population, draws.weights, jnp.hstack([draws.latents, more]))
    posterior = with_effects(draws, jax.vmap(population.effects.expand)(more))
    return dataclasses.replace(start, fit=Fit(posterior))


def refit(
    key: Key,
    first: FittedModel,
    is_pilot: bool,
    roster: Mapping[str, str],
    asks: Sequence[Ask],
    effort: int,
) -> FittedModel:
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
    spec, answers = with_effort(first.spec, effort), stored.answers_of(covariates, asks)
    contexts = stored.encode(covariates, list(roster.values()))
    estimator = Estimator(spec, covariates, first.prior, pilot, growing=True)
    return estimator.checked(key, answers, contexts)[0]
