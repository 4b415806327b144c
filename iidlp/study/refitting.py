"""A live study's fits: the first, from priors or a pilot, and each later one."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import msgspec
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from iidlp.base.types import Key
from iidlp.inference.fitting import FitInfo
from iidlp.inference.surfaces import Coordinates, Pilot
from iidlp.study import encoding, fitting, stored
from iidlp.study.answers import Answers
from iidlp.study.columns import Table
from iidlp.study.fitted import FittedModel
from iidlp.study.learning import SAMPLER, fit_answers
from iidlp.study.ledger import Ask
from iidlp.study.spec import Spec


def study_spec(spec: Spec) -> Spec:
    """In a study people answer repeatedly, and the first periods need a prior."""
    inference = "auto" if spec.inference == "maximum_likelihood" else spec.inference
    return msgspec.structs.replace(spec, person=spec.person or "person", inference=inference)


def from_priors(key: Key, spec: Spec, people: Table, designs: NDArray[Any]) -> FittedModel:
    """Draws from the prior, in the units of these people and designs [D, V]."""
    model, form = fitting.prepare(spec)
    person = spec.person if spec.person in people else None
    covariates = encoding.learn(people, spec.context, spec.categories, person)
    contexts = encoding.encode(covariates, people)
    rows = np.arange(max(len(contexts), len(designs)))
    preview = Answers(
        rows, contexts[rows % len(contexts)], designs[rows % len(designs)], rows * np.nan
    )
    return FittedModel(spec, covariates, jax.jit(SAMPLER.init)(key, model, preview.history(form)))


def from_pilot(key: Key, pilot: FittedModel) -> FittedModel:
    """The pilot. If it had no person column, the random effects' scales start from their prior."""
    start = FittedModel(study_spec(pilot.spec), pilot.encoding, pilot.fit)
    if start.model == pilot.model or (latents := pilot.fit.latents) is None:
        return start
    coordinates = Coordinates(start.model, pilot.population.scaling)
    more = jax.random.normal(key, (len(latents), coordinates.size - latents.shape[1]))
    latents = jnp.hstack([latents, more])
    _, spreads = jax.vmap(coordinates.expand)(latents)
    return FittedModel(
        start.spec, start.encoding, coordinates.fit_with(pilot.population, spreads, latents)
    )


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
        pilot = Pilot.of(first.fit).with_features(first.model, added)
    else:
        covariates, pilot = encoding.restandardise(covariates, seen), None
    answers = stored.answers_of(covariates, asks)
    fit, info = fit_answers(key, first.form, first.model, answers, pilot, growing=True)
    return FittedModel(first.spec, covariates, fit), info
