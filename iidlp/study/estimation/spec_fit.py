"""Fitting a spec's model to encoded answers."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, cast

import numpy as np
from jax.typing import ArrayLike
from numpy.typing import NDArray

from iidlp.base.types import Key
from iidlp.inference import fitting
from iidlp.inference.base import Fit, FitInfo
from iidlp.inference.mcmc.bayes import SMALL_HISTORY, Bayes
from iidlp.inference.newton.newton import Newton
from iidlp.inference.posteriors import Individuals, Stored
from iidlp.models.behaviour import Behaviour, Value
from iidlp.models.panel import growing_capacity
from iidlp.models.parameters import entry_names
from iidlp.population.hierarchical import HierarchicalPopulation
from iidlp.population.model import Model
from iidlp.population.pilot import Pilot
from iidlp.population.scaling import Scaling
from iidlp.study.data import expressions
from iidlp.study.data.answers import Answers
from iidlp.study.data.designs import TableFormat
from iidlp.study.data.encoding import Encoding
from iidlp.study.data.spec import Spec
from iidlp.study.data.spec_model import build_model
from iidlp.study.data.tables.columns import header_of

MOST_SAMPLED = 30_000
"""With more answers than this, `inference = "auto"` means `Newton`."""
SAMPLER = Bayes(draws=128, leapfrog_steps=12, warmup=20, max_r_hat=1.05)


@dataclasses.dataclass(frozen=True, eq=False)
class SpecFit:
    """What a fit leaves: the spec, the encoding of its covariates and the posterior."""

    spec: Spec
    encoding: Encoding
    fit: Fit

    @functools.cached_property
    def model(self) -> Model:
        """The spec's model."""
        return build_model(self.spec)

    @functools.cached_property
    def table_format(self) -> TableFormat:
        """How the spec's designs and answers are read."""
        return TableFormat.of(self.spec, self.model.behaviour)

    @property
    def stored(self) -> Stored:
        """The posterior without the random effects."""
        posterior = self.fit.posterior
        return cast(
            Stored, posterior.population if isinstance(posterior, Individuals) else posterior
        )

    @property
    def scaling(self) -> Scaling:
        """The units of its prior."""
        population, _ = self.stored.population.original(self.stored.latents)
        return cast(HierarchicalPopulation, population).scaling


def quantities(
    spec: Spec, behaviour: Behaviour, hidden: Mapping[str, ArrayLike]
) -> dict[str, NDArray[np.float64]]:
    """Each number of the parameters [..., *shape], and the spec's functions of them, as [...]."""

    def entries(
        name: str, values: ArrayLike | Value, shape: tuple[int, ...]
    ) -> dict[str, NDArray[np.float64]]:
        array = np.asarray(values, float)
        flat = array.reshape(*array.shape[: array.ndim - len(shape)], -1)
        return dict(zip(entry_names(name, shape), np.moveaxis(flat, -1, 0), strict=True))

    values, fixed = dict[str, NDArray[np.float64]](), dict[str, NDArray[np.float64]]()
    for name, one in behaviour.declared:
        values |= entries(name, hidden[name], one.shape)
    for name, value in behaviour.fixed:
        fixed |= entries(name, value, np.shape(value))
    for name, expression in spec.derived.items():
        values[name] = expressions.evaluate(expression, values | fixed)
    return values


def learner_for(
    table_format: TableFormat, answers: Answers, model: Model, pilot: Pilot | None
) -> Bayes | Newton:
    """The inference that the spec asks for."""
    kind, effort = table_format.spec.inference, table_format.spec.effort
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
    table_format: TableFormat,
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
    learner = learner_for(table_format, answers, model, pilot)
    answers = dataclasses.replace(answers, answers=np.where(ignored, np.nan, answers.answers))
    capacity = growing_capacity(len(answers)) if growing and len(answers) > SMALL_HISTORY else None
    return fitting.fit(key, model, learner, answers.history(table_format, capacity))


def prepare(spec: Spec) -> tuple[Model, TableFormat]:
    """The spec's model and format, after every check that needs no table."""
    keys = {header_of(key) for key in (spec.person, spec.people_key) if key}
    if personal := [name for name in spec.context if header_of(name) in keys]:
        raise ValueError(
            f"{personal[0]!r} identifies people, so it cannot be in context: random effects "
            "already let each person differ"
        )
    model = build_model(spec)
    behaviour = model.behaviour
    if taken := [n for n in spec.derived if n in (*behaviour.parameters, *dict(behaviour.fixed))]:
        raise ValueError(f"the derived quantity {taken[0]!r} has the name of a parameter")
    quantities(spec, behaviour, {name: np.ones(one.shape) for name, one in behaviour.declared})
    return model, TableFormat.of(spec, model.behaviour)


def diagnostics(info: FitInfo) -> dict[str, Any]:
    """How the fit was made, and whether it can be trusted."""
    if info.sampling is None:
        return {"inference": "newton", "reliable": bool(info.converged)}
    r_hat = round(float(info.sampling.r_hat), 3)
    return {"inference": "sampling", "reliable": bool(info.sampling.reliable), "r_hat": r_hat}
