"""A spec's model, its fit, and the named quantities of its parameters."""

import dataclasses
import functools
import warnings
from collections.abc import Mapping
from typing import cast

import numpy as np
from jax.typing import ArrayLike

from iidlp.base import compiling
from iidlp.base.types import Key
from iidlp.inference.base import Fit
from iidlp.inference.fitting import SamplingWarning
from iidlp.inference.posteriors import Individuals, Posterior, Stored, stored_draws
from iidlp.models.behaviour import Behaviour, Value
from iidlp.models.parameters import entry_names
from iidlp.population.base import Population
from iidlp.population.hierarchical import Hierarchical, HierarchicalPopulation
from iidlp.population.model import Model
from iidlp.study.arrays import Floats
from iidlp.study.data import expressions
from iidlp.study.data.encoding import Encoding
from iidlp.study.data.model_format import ModelFormat
from iidlp.study.data.spec import Spec
from iidlp.study.data.spec_model import build_model
from iidlp.study.data.tables.columns import header_of
from iidlp.study.estimation.verdict import Verdict


@dataclasses.dataclass(frozen=True, eq=False)
class SpecModel:
    """What there is to fit: a spec, the encoding of its covariates and the prior's settings."""

    spec: Spec
    encoding: Encoding
    prior: Hierarchical

    @functools.cached_property
    def model(self) -> Model:
        """The spec's model."""
        return build_model(self.spec, self.prior)

    @functools.cached_property
    def table_format(self) -> ModelFormat:
        """How the spec's designs and answers are read."""
        return ModelFormat.checked(self.spec, self.model.behaviour)


@dataclasses.dataclass(frozen=True, eq=False)
class SpecFit(SpecModel):
    """The same with its posterior. Draws from a prior, and models of format 1, have no verdict."""

    fit: Fit
    verdict: Verdict | None = None

    @property
    def reliable(self) -> bool:
        """Whether the fit is not known to have failed its checks."""
        return self.verdict is None or self.verdict.reliable

    @property
    def stored(self) -> Stored:
        """The posterior without the random effects."""
        posterior = self.fit.posterior
        return cast(
            Stored, posterior.population if isinstance(posterior, Individuals) else posterior
        )

    @property
    def population(self) -> HierarchicalPopulation:
        """Its prior, in the units of its data."""
        return cast(HierarchicalPopulation, self.stored.population.original(self.stored.latents)[0])

    def warn_if_unreliable(self) -> None:
        """Says what failed, and what to do."""
        if self.verdict and not self.verdict.reliable:
            warnings.warn(self.verdict.problem, SamplingWarning, stacklevel=4)

    def with_posterior(self, posterior: Posterior) -> "SpecFit":
        """The same model with other draws."""
        return SpecFit(self.spec, self.encoding, self.prior, Fit(posterior))


@functools.partial(compiling.jit, static_argnames="count")
def prior_draws(key: Key, population: Population, count: int) -> Posterior:
    """Independent draws from a prior, stored as a fit's are."""
    return stored_draws(population, population.sample(key, count))


def quantities(
    spec: Spec, behaviour: Behaviour, hidden: Mapping[str, ArrayLike]
) -> dict[str, Floats]:
    """Each number of the parameters [..., *shape], and the spec's functions of them, as [...]."""

    def entries(name: str, values: ArrayLike | Value, shape: tuple[int, ...]) -> dict[str, Floats]:
        array = np.asarray(values)
        flat = array.reshape(*array.shape[: array.ndim - len(shape)], -1)
        return dict(zip(entry_names(name, shape), np.moveaxis(flat, -1, 0), strict=True))

    values, fixed = dict[str, Floats](), dict[str, Floats]()
    for name, one in behaviour.declared:
        values |= entries(name, hidden[name], one.shape)
    for name, value in behaviour.fixed:
        fixed |= entries(name, value, np.shape(value))
    for name, expression in spec.derived.items():
        values[name] = expressions.evaluate(expression, values | fixed)
    return values


def prepare(spec: Spec) -> tuple[Model, ModelFormat]:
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
    return model, ModelFormat.checked(spec, model.behaviour)
