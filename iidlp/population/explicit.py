"""Priors that are stated as distributions: over the parameters, or over a network's weights."""

import dataclasses
from collections.abc import Mapping
from typing import TYPE_CHECKING, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from iidlp.base import trees
from iidlp.base.trees import static
from iidlp.base.types import Array, Hidden, Key, Weights
from iidlp.models.behaviour import Behaviour
from iidlp.models.constraints import Constraint, Standardised
from iidlp.models.distributions import as_distrax
from iidlp.models.parameters import Parameter, Parameters
from iidlp.population.base import Density, Examples, Population, Prior
from iidlp.population.effects.covariance import CovariancePrior, RandomEffects
from iidlp.population.networks.base import Network, outputs_by_name
from iidlp.population.networks.structure import Structure
from iidlp.population.supports import support_of

if TYPE_CHECKING:
    from iidlp.population.model import Model

_MEASURED_DRAWS = 512  # from which a prior's centre and width are estimated
_ONE_SD = 0.1587, 0.5, 0.8413  # the quantiles of a normal at its mean and one sd either side
_FARTHEST_RAW = 80.0  # A draw that has rounded to the end of its support is put this far out.


@jax.tree_util.register_static
class Explicit(Prior):
    """Independent priors on the parameters, which do not depend on context.

    `Model(behaviour, prior={...})` is short for this. Every learner uses the prior as it is stated.
    The model's outputs are the parameters mapped from the prior's support to the real line, then
    centred and scaled by the prior. Random effects are added there, so they keep to the support.

    Args:
        distributions: A distrax or NumPyro distribution for each hidden parameter, in its shape.
            One with fewer leading axes is repeated independently along the others.
        effects: The prior of the covariance of the model's random effects.

    >>> prior = {"valuation": distrax.Uniform(5.0, 60.0), "sharpness": distrax.Gamma(2.0, 2.0)}
    >>> iidlp.Model(iidlp.posted_price, prior=prior).behaviour.range_of("valuation")
    (5.0, 60.0)
    """

    def __init__(
        self,
        distributions: Mapping[str, object],
        effects: RandomEffects = RandomEffects(),  # noqa: B008
    ) -> None:
        self.distributions = {name: as_distrax(one) for name, one in distributions.items()}
        self.effects = effects

    def fitted_to(self, behaviour: Behaviour, network: Network | None) -> tuple[Behaviour, Network]:
        """The behaviour with the priors' supports as its constraints, and shared parameters."""
        behaviour.require_parameters(self.distributions)
        shared = Structure(**dict.fromkeys(behaviour.parameters, "shared"))
        shared = shared.shaped(behaviour.declared)
        if missing := [name for name in behaviour.parameters if name not in self.distributions]:
            raise ValueError(f"the prior has no distribution for {missing[0]}: give one, or fix it")
        if behaviour.priors or network not in (None, shared):
            raise ValueError("a prior of distributions leaves no room for a network or with_priors")
        with jax.ensure_compile_time_eval():
            constraints = {name: self._constraint(name, one) for name, one in behaviour.declared}
        declared = behaviour.declared.with_constraints(constraints)
        shared = shared.shaped(declared)
        return dataclasses.replace(behaviour, declared=declared, units=None), shared

    def population(self, model: "Model", examples: Examples) -> Population:
        """The same for any examples."""
        declared, density = model.behaviour.declared, self.weight_density(model)
        effects = self.effects.on(declared, model.individual, lambda _: True)
        return _ExplicitPopulation(density, model.network, declared, effects)

    def weight_density(self, model: "Model") -> "_Joint":
        """The density of the model's outputs, which are its weights."""
        return _Joint(self, model.behaviour.declared)

    def sample(self, key: Key, name: str, parameter: Parameter, count: int) -> Array:
        """Values [count, *shape] of one parameter."""
        distribution = self.distributions[name]
        own = tuple(distribution.batch_shape) + tuple(distribution.event_shape)
        repeats = parameter.shape[: len(parameter.shape) - len(own)]
        if repeats + own != parameter.shape:
            raise ValueError(f"{name} has shape {parameter.shape}, but its prior has shape {own}")
        return distribution.sample(seed=key, sample_shape=(count, *repeats))

    def _constraint(self, name: str, parameter: Parameter) -> Constraint:
        own = parameter.constraint
        own = own.base if isinstance(own, Standardised) else own
        support = support_of(self.distributions[name]) or own
        values = self.sample(jax.random.key(0), name, parameter, _MEASURED_DRAWS)
        if not jnp.issubdtype(values.dtype, jnp.floating):
            raise ValueError(f"the prior of {name} must be continuous")
        (low, high), (least, most) = own.support, support.support
        least, most = min(least, float(values.min())), max(most, float(values.max()))
        if not (low <= least and most <= high) or (support.elementwise and not own.elementwise):
            raise ValueError(
                f"the prior of {name} reaches from {least:g} to {most:g}, outside what its "
                f"constraint allows: {low:g} to {high:g}{'' if own.elementwise else ', as shares'}"
            )
        below, centre, above = np.quantile(_raw(support, values), _ONE_SD, axis=0)
        if not np.all(below < above):
            raise ValueError(f"the prior of {name} has no width: fix the parameter instead")
        return Standardised.of(support, centre, (above - below) / 2)


def _raw(constraint: Constraint, values: Array) -> Array:
    if not constraint.elementwise:
        values = jnp.maximum(values, jnp.finfo(values.dtype).tiny)
    return jnp.nan_to_num(constraint.inverse(values), posinf=_FARTHEST_RAW, neginf=-_FARTHEST_RAW)


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class _Joint:
    """An `Explicit` prior as a density over the levels of a `Structure`."""

    prior: Explicit
    declared: Parameters

    @property
    def mean(self) -> Weights:
        levels = {name: jnp.zeros(one.raw_shape) for name, one in self.declared}
        return {"levels": levels, "slopes": {}}

    @property
    def scale(self) -> Weights:
        return jax.tree.map(jnp.ones_like, self.mean)

    def log_prob(self, weights: Weights) -> Array:
        total = jnp.zeros(())
        for name, one in self.declared:
            raw, distribution = weights["levels"][name], self.prior.distributions[name]
            value = _inside(one.constraint(raw), one.constraint)
            total += distribution.log_prob(value).sum() + one.constraint.log_jacobian(raw)
        return total

    def sample(self, key: Key, count: int) -> Weights:
        keys = trees.numbered_keys(key, len(self.declared.names))
        levels = {
            name: _raw(one.constraint, self.prior.sample(own_key, name, one, count))
            for own_key, (name, one) in zip(keys, self.declared, strict=True)
        }
        return {"levels": levels, "slopes": {}}


def _inside(values: Array, constraint: Constraint) -> Array:
    """Values that have rounded to an end of the support, moved just inside it."""
    tiny, (low, high) = jnp.finfo(values.dtype).tiny, np.array(constraint.support, values.dtype)
    return jnp.clip(values, np.nextafter(low, high) + tiny, np.nextafter(high, low) - tiny)


class WeightPopulation(Population):
    """A network whose weights are `density.mean + density.scale * latents`, and normal."""

    density: Density
    network: Network = static()
    declared: Parameters = static()
    covariance: CovariancePrior = static()

    @property
    def weight_count(self) -> int:
        """How many weights the network has."""
        return sum(np.size(leaf) for leaf in jax.tree.leaves(self.density.mean))

    @property
    def effects(self) -> CovariancePrior:
        """The prior of the random effects' covariance."""
        return self.covariance

    def weights(self, latents: Array) -> Weights:
        """The network's weights."""
        mean, unravel = ravel_pytree(self.density.mean)
        return unravel(mean + ravel_pytree(self.density.scale)[0] * latents)

    def outputs(self, weights: Weights, features: Array) -> Array:
        """The network's outputs [P, N]."""
        named = outputs_by_name(self.network, self.declared, weights, features.T)
        return self.declared.stack(named, features.shape[1:])

    def constrain(self, outputs: Array) -> Hidden:
        """By the behaviour's constraints."""
        return self.declared.constrain(outputs)


class _ExplicitPopulation(WeightPopulation):
    density: _Joint

    standard_normal: ClassVar[bool] = False

    def sample(self, key: Key, count: int) -> Array:
        own_key, effects_key = jax.random.split(key)
        own = jax.vmap(lambda one: ravel_pytree(one)[0])(self.density.sample(own_key, count))
        return jnp.hstack([own, jax.random.normal(effects_key, (count, self.effects.size))])

    def log_prob(self, latents: Array) -> Array:
        own, of_effects = jnp.split(latents, [self.weight_count])
        return self.density.log_prob(self.weights(own)) + super().log_prob(of_effects)
