"""Fitting a spec's model to encoded answers."""

import dataclasses
import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from iidlp.base.types import Key
from iidlp.inference import fitting
from iidlp.inference.bayes import SMALL_HISTORY, Bayes
from iidlp.inference.fitting import Fit, FitInfo
from iidlp.inference.newton import Newton
from iidlp.inference.surfaces import Pilot, Surfaces, population_of
from iidlp.models.model import Model
from iidlp.models.panel import growing_capacity
from iidlp.study.answers import Answers
from iidlp.study.designs import Format
from iidlp.study.encoding import Encoding
from iidlp.study.modelling import build_model
from iidlp.study.spec import Spec

MOST_SAMPLED = 30_000
"""With more answers than this, `inference = "auto"` means `Newton`."""
SAMPLER = Bayes(draws=128, leapfrog_steps=12, warmup=20, max_r_hat=1.05)


@dataclasses.dataclass(frozen=True, eq=False)
class Learnt:
    """What a fit leaves: the spec, the encoding of its covariates and the posterior."""

    spec: Spec
    encoding: Encoding
    fit: Fit

    @functools.cached_property
    def model(self) -> Model:
        """The spec's model."""
        return build_model(self.spec)

    @functools.cached_property
    def form(self) -> Format:
        """How the spec's designs and answers are read."""
        return Format.of(self.spec, self.model.behaviour)

    @property
    def population(self) -> Surfaces:
        """The posterior without the random effects."""
        return population_of(self.fit)


def learner_for(
    form: Format, answers: Answers, model: Model, pilot: Pilot | None
) -> Bayes | Newton:
    """The inference that the spec asks for."""
    kind, effort = form.spec.inference, form.spec.effort
    # `Newton` takes each person's curvature at one context.
    varying = kind != "sampling" and bool(model.individual) and answers.contexts_vary()
    if varying and kind == "maximum_likelihood":
        raise ValueError("a person's context varies, which maximum likelihood does not allow")
    if varying or kind == "sampling" or (kind == "auto" and len(answers) <= MOST_SAMPLED):
        # Few answers may all fit without noise. That needs longer trajectories, which are cheap.
        steps = 32 if len(answers) <= SMALL_HISTORY else SAMPLER.leapfrog_steps
        return SAMPLER.replace(pilot=pilot, leapfrog_steps=effort * steps)
    weight = 1e-4 if kind == "maximum_likelihood" else 1.0
    return Newton(
        points=effort * Newton.points,
        max_steps=effort * Newton.max_steps,
        prior_weight=weight,
        pilot=pilot,
    )


def fit_answers(
    key: Key,
    form: Format,
    model: Model,
    answers: Answers,
    pilot: Pilot | None = None,
    *,
    ignored: NDArray[Any] | bool = False,
    growing: bool = False,
) -> tuple[Fit, FitInfo]:
    """Fits from scratch, so that the result depends on the key and the answers alone.

    Rows that are `ignored` [R] stay in the buffer, so that its shape recurs. Answers that are
    `growing` will be fitted again with more, and get room to grow in the same compiled program.
    """
    learner = learner_for(form, answers, model, pilot)
    answers = dataclasses.replace(answers, answers=np.where(ignored, np.nan, answers.answers))
    capacity = growing_capacity(len(answers)) if growing and len(answers) > SMALL_HISTORY else None
    return fitting.fit(key, model, learner, answers.history(form, capacity))
