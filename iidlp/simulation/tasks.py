"""Tasks in which one participant answers throughout, and the field's three standard ones.

Those are defined as in Foster et al. (2021) and Blau et al. (2022).
"""

import functools
from collections.abc import Callable

import distrax
import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from iidlp.base.trees import static
from iidlp.base.types import Array, Key
from iidlp.design.search.space import Space
from iidlp.models.behaviour import behaviour
from iidlp.models.constraints import positive, real, simplex, unit_interval
from iidlp.models.parameters import Parameter
from iidlp.population.model import Model
from iidlp.simulation import truths
from iidlp.simulation.world import World


class Task(struct.PyTreeNode):
    """An experiment on one participant, whose parameters are drawn from the model's prior.

    Attributes:
        model: A model without contexts.
        space: The designs that may be shown.
        periods: T, how many are.

    >>> prior = {"valuation": distrax.Uniform(5.0, 35.0)}
    >>> model = iidlp.Model(iidlp.posted_price.fix(sharpness=1.0), prior=prior)
    >>> task = iidlp.Task(model, iidlp.Space(0.0, 40.0), periods=6)
    >>> task.world(jax.random.key(0)).periods
    6
    """

    model: Model
    space: Space
    periods: int = static()

    def world(self, key: Key, periods: int | None = None) -> World:
        """One participant, for `run_experiment`. More periods change nothing in earlier ones."""
        unpeopled = truths.one_participant(self.model, periods or self.periods, None, self.space)
        return truths.peopled(key, truths.with_prior(unpeopled, self.model))


@behaviour(sources=Parameter(real, (2, 2)))
def _signal(place: Array, *, sources: Array) -> distrax.Distribution:
    intensities = 1 / (1e-4 + jnp.sum((place - sources) ** 2, 1))
    return distrax.Normal(jnp.log(0.1 + intensities.sum()), 0.5)


def _location() -> Task:
    model = Model(_signal, prior={"sources": distrax.Normal(0.0, 1.0)})
    plane = np.full(2, np.inf)
    return Task(model, Space(-plane, plane, random=_anywhere), 30)


def _anywhere(key: Key) -> Array:
    return jax.random.normal(key, (2,))


@behaviour(rho=unit_interval, alpha=Parameter(simplex, 3), u=positive)
def _rating(baskets: Array, *, rho: Array, alpha: Array, u: Array) -> distrax.Distribution:
    # This is (Σ α x^ρ)^(1/ρ), in a form that keeps its precision where ρ is small.
    first, second = jnp.exp(jnp.log1p(jnp.sum(alpha * jnp.expm1(rho * jnp.log(baskets)), 1)) / rho)
    noise = 0.005 * u * (1 + jnp.linalg.norm(baskets[0] - baskets[1]))
    return distrax.ClippedNormal(u * (first - second), noise, -15.2492, 15.2492)


def _ces() -> Task:
    prior = {
        "rho": distrax.Uniform(0.01, 1.0),
        "alpha": distrax.Dirichlet(jnp.ones(3)),
        "u": _lognormal(1.0, 3.0),
    }
    space = Space(np.full((2, 3), 0.01), np.full((2, 3), 100.0), separation=0.0)
    return Task(Model(_rating, prior=prior), space, 10)


@behaviour(k=positive, alpha=positive)
def _impatience(offer: Array, *, k: Array, alpha: Array) -> distrax.Distribution:
    amount, delay = offer
    lead = amount - 100 / (1 + k * delay)
    return distrax.Bernoulli(probs=0.5 + 0.49 * jax.lax.erf(lead / alpha / 2**0.5))


def _discounting() -> Task:
    from numpyro import distributions  # It takes a second to import, and most programs do without.

    alpha = distributions.TransformedDistribution(
        distributions.HalfNormal(2.0),
        distributions.transforms.AffineTransform(0.001, 1.0, distributions.constraints.positive),
    )
    model = Model(_impatience, prior={"k": _lognormal(-4.25, 1.5), "alpha": alpha})
    return Task(model, Space([0.001, 0.0], [99.999, np.inf], random=_any_offer), 20)


def _any_offer(key: Key) -> Array:
    amount, delay = jax.random.normal(key, (2,))
    return jnp.stack([100 * jax.nn.sigmoid(amount), jnp.exp(delay + 3.125)])


def _lognormal(mean: float, sd: float) -> distrax.Distribution:
    return distrax.Transformed(distrax.Normal(mean, sd), distrax.Lambda(jnp.exp))


STANDARD: dict[str, Callable[[], Task]] = {
    "location": _location,
    "ces": _ces,
    "discounting": _discounting,
}


@functools.cache
def standard_task(name: str) -> Task:
    """One of the field's standard tasks, which docs/tasks.md defines.

    Args:
        name: `location` (finding two sources), `ces` (constant elasticity of substitution) or
            `discounting`.

    Returns:
        The task.

    >>> iidlp.standard_task("location").periods
    30
    """
    if name not in STANDARD:
        raise ValueError(f"unknown task {name!r}: choose from {', '.join(STANDARD)}")
    with jax.ensure_compile_time_eval():
        return STANDARD[name]()
