"""The constraint that maps onto a distribution's support."""

import functools
import math

import distrax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from iidlp.models.constraints import Between, Constraint, HalfLine, real, simplex
from iidlp.models.distributions import FromNumPyro

_UNBOUNDED = (
    distrax.Normal,
    distrax.Laplace,
    distrax.Logistic,
    distrax.Gumbel,
    distrax.MultivariateNormalFromBijector,
)


@functools.singledispatch
def support_of(distribution: distrax.Distribution) -> Constraint | None:
    """The constraint, or None if the support is unknown. distrax does not record supports."""
    return None


for _kind in _UNBOUNDED:
    support_of.register(_kind, lambda _: real)
support_of.register(distrax.Gamma, lambda _: HalfLine())
support_of.register(distrax.Beta, lambda _: Between(0.0, 1.0))
support_of.register(distrax.Dirichlet, lambda _: simplex)
support_of.register(distrax.Uniform, lambda uniform: _interval(uniform.low, uniform.high))
support_of.register(distrax.Independent, lambda wrapper: support_of(wrapper.distribution))
support_of.register(
    distrax.MixtureSameFamily, lambda mixed: support_of(mixed.components_distribution)
)


@support_of.register
def _(transformed: distrax.Transformed) -> Constraint | None:
    base = support_of(transformed.distribution)
    if base is None or not base.elementwise or transformed.bijector.event_ndims_in:
        return None
    ends = np.array([transformed.bijector.forward(jnp.asarray(end)) for end in base.support])
    return _interval(ends.min(0), ends.max(0))


@support_of.register
def _(wrapped: FromNumPyro) -> Constraint | None:
    from numpyro.distributions import constraints

    support = wrapped.given.support
    while isinstance(support, constraints.independent):
        support = support.base_constraint
    match support:
        case _ if support is constraints.real:
            return real
        case _ if support is constraints.simplex:
            return simplex
        case constraints.interval():
            return _interval(support.lower_bound, support.upper_bound)
        case constraints.greater_than():
            return _interval(support.lower_bound, math.inf)
        case constraints.less_than():
            return _interval(-math.inf, support.upper_bound)
    if support.is_discrete:
        raise ValueError(f"a prior must be continuous, unlike {wrapped.name}")
    return None


def _interval(lows: ArrayLike, highs: ArrayLike) -> Constraint:
    if len(np.unique(lows)) + len(np.unique(highs)) > 2:
        raise ValueError("a parameter's numbers must share their bounds: declare them apart")
    low, high = float(np.min(lows)), float(np.max(highs))
    if math.isinf(low):
        return real if math.isinf(high) else HalfLine(-1.0, high)
    return HalfLine(1.0, low) if math.isinf(high) else Between(low, high)
