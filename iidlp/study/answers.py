"""Encoded answers on the host, and fitting a spec's model to them."""

import dataclasses
import functools
from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from iidlp.base.types import Key
from iidlp.inference import fitting
from iidlp.inference.bayes import SMALL_HISTORY, Bayes
from iidlp.inference.fitting import Fit, FitInfo
from iidlp.inference.newton import Newton
from iidlp.inference.surfaces import Pilot, Surfaces
from iidlp.models.history import History
from iidlp.models.model import Model
from iidlp.models.panel import recurring
from iidlp.study import encoding as encodings
from iidlp.study.choices import Rows
from iidlp.study.designs import Format
from iidlp.study.encoding import Encoding
from iidlp.study.modelling import build_model
from iidlp.study.spec import Spec

MOST_SAMPLED = 30_000
"""With more answers than this, `inference = "auto"` means `Newton`."""
SAMPLER = Bayes(draws=128, leapfrog_steps=12, warmup=20, max_r_hat=1.05)


@dataclasses.dataclass(frozen=True)
class Answers:
    """R rows, as NumPy arrays."""

    people: NDArray[Any]  # [R], numbers from 0
    contexts: NDArray[Any]  # [R, F]
    designs: NDArray[Any]  # [R, V]
    answers: NDArray[Any]  # [R], NaN where there is none

    @classmethod
    def of(cls, form: Format, encoding: Encoding, rows: Rows) -> "Answers":
        """Without a person column every row is a person."""
        person = form.spec.person
        people = rows.table.groups([person]) if person else np.arange(len(rows))
        answers = np.full(len(rows), np.nan) if rows.answers is None else rows.answers
        return cls(people, encodings.encode(encoding, rows.table), rows.designs, answers)

    def __len__(self) -> int:
        return len(self.people)

    def take(self, index: Any) -> "Answers":
        """Some of the rows."""
        return Answers(*(values[index] for values in vars(self).values()))

    def firsts(self) -> NDArray[Any]:
        """The place of each person's first row, in the order of their numbers."""
        return np.unique(self.people, return_index=True)[1]

    def contexts_vary(self) -> bool:
        """Whether anyone has two contexts."""
        _, firsts, own = np.unique(self.people, return_index=True, return_inverse=True)
        return bool((self.contexts != self.contexts[firsts[own]]).any())

    def history(self, form: Format, capacity: int | None = None) -> History:
        """A history of a capacity that recurs. It is padded with these rows again, unanswered."""
        capacity = capacity or max(SMALL_HISTORY, recurring(len(self)))
        rows = self.take(np.arange(capacity) % len(self))
        mask = (np.arange(capacity) < len(self)) & ~np.isnan(rows.answers)
        answers = np.nan_to_num(rows.answers).astype(np.int32 if form.options else float)
        columns = rows.people.astype(np.int32), rows.contexts, form.shape(rows.designs), answers
        return History(*jax.device_put((*columns, mask, np.int32(len(self)))))


@dataclasses.dataclass(frozen=True, eq=False)
class Learnt:
    """What a fit leaves."""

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
        """The posterior without individual deviations."""
        return getattr(self.fit.posterior, "population", self.fit.posterior)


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
) -> tuple[Fit, FitInfo]:
    """Fits from scratch, so that the result depends on the key and the answers alone.

    Rows that are `ignored` [R] stay in the buffer, so that its shape recurs.
    """
    learner = learner_for(form, answers, model, pilot)
    answers = dataclasses.replace(answers, answers=np.where(ignored, np.nan, answers.answers))
    return fitting.fit(key, model, learner, answers.history(form))
