"""A live study's fits: the first, from priors or a pilot, and each later one."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import msgspec
import numpy as np
import pandas as pd

from iidlp.base.types import Key
from iidlp.inference.fitting import FitInfo
from iidlp.inference.surfaces import Coordinates, Pilot
from iidlp.study import encoding, fitting, stored
from iidlp.study.answers import Answers
from iidlp.study.columns import Table
from iidlp.study.fitted import FittedModel
from iidlp.study.learning import SAMPLER, fit_answers
from iidlp.study.spec import Spec
from iidlp.study.stored import Candidates


def study_spec(spec: Spec) -> Spec:
    """In a study people answer repeatedly, and the first periods need a prior."""
    inference = "auto" if spec.inference == "maximum_likelihood" else spec.inference
    return msgspec.structs.replace(spec, person=spec.person or "person", inference=inference)


def from_priors(key: Key, spec: Spec, people: Table, candidates: Candidates) -> FittedModel:
    """Draws from the prior, in the units of these people and questions."""
    model, form = fitting.prepare(spec)
    covariates = encoding.learn(people, spec.context, spec.categories)
    contexts, designs = encoding.encode(covariates, people), candidates.designs
    rows = np.arange(max(len(contexts), len(designs)))
    preview = Answers(
        rows, contexts[rows % len(contexts)], designs[rows % len(designs)], rows * np.nan
    )
    return FittedModel(spec, covariates, jax.jit(SAMPLER.init)(key, model, preview.history(form)))


def from_pilot(key: Key, pilot: FittedModel) -> FittedModel:
    """The pilot. If it had no person column, the deviations' sizes start from their prior."""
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
    key: Key, first: FittedModel, is_pilot: bool, roster: Sequence[str], log: Sequence[Any]
) -> tuple[FittedModel, FitInfo]:
    """Fits the answered rows of the log. `roster` is everyone's context."""
    seen = stored.context_table([*roster, *sorted({row["context"] for row in log} - set(roster))])
    covariates, added = encoding.widen(first.encoding, seen)
    if is_pilot:
        pilot = Pilot.of(first.fit).with_features(first.model, added)
    else:
        covariates, pilot = encoding.restandardise(covariates, seen), None
    fit, info = fit_answers(key, first.form, first.model, answers_of(covariates, log), pilot)
    return FittedModel(first.spec, covariates, fit), info


def answers_of(
    covariates: encoding.Encoding, log: Sequence[Any], people: Sequence[str] = ()
) -> Answers:
    """Answered rows of the log, whose people are numbered from those given."""
    numbers, _ = pd.factorize(np.array([*people, *(row["person"] for row in log)], object))
    contexts = stored.encode(covariates, [row["context"] for row in log])
    designs = np.array(stored.loads(row["design"] for row in log))
    return Answers(
        numbers[len(people) :], contexts, designs, np.array([row["answer"] for row in log])
    )
