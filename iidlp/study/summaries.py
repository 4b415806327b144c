"""What a posterior says of the population: typical values, spreads and covariate effects.

The typical person has no deviation, and the mean over people of each parameter's output before its
constraint. For a positive parameter that is a geometric mean.
"""

import itertools
import warnings
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import special

from iidlp.base import blocks
from iidlp.base.types import Array, Hidden
from iidlp.inference.posteriors import Posterior
from iidlp.inference.predictive import network_bytes
from iidlp.inference.surfaces import Surface, Surfaces
from iidlp.models.model import Model, deviate
from iidlp.study import encoding as encodings
from iidlp.study.learning import Learnt
from iidlp.study.predictions import median_and_interval, with_derived

_PEOPLE = 512
_DEVIATIONS = 4  # per sampled person
_CURVE = np.linspace(0.02, 0.98, 9)
_LABELS = ["parameter", "quantity"]


def population_draws(fitted: Learnt, contexts: NDArray[Any]) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Draws [S] of every reported quantity, and of the points of each parameter's curves.

    The first has columns (parameter, quantity), and the second (parameter, covariate, value).
    `contexts` has a row per person.
    """
    sample = contexts[np.linspace(0, len(contexts) - 1, _PEOPLE).round().astype(int)]
    # With everyone's mean, the sample is exact for the linear parameters.
    sample = sample + (contexts.mean(0, float) - sample.mean(0, float)).astype(sample.dtype)

    def typical(place: slice | None = None, features: Any = 0) -> dict[str, NDArray[Any]]:
        changed = sample.copy()
        changed[:, place or slice(0)] = features
        return with_derived(fitted, _typical(fitted.population, changed, {}, 0))

    quantities = {"typical": typical(), **_spreads(fitted, sample)}
    curves: dict[tuple[str, Any], Any] = {}
    for covariate, place in zip(fitted.encoding, encodings.places(fitted.encoding), strict=True):
        name = covariate.name
        if not np.ptp(contexts[:, place], axis=0).any():
            warnings.warn(
                f"{name!r} is the same for everyone, so it has no effect to report", stacklevel=2
            )
            continue
        if isinstance(covariate, encodings.Category):
            levels = [level or "missing" for level in covariate.levels]
            values = [typical(place, row) for row in covariate.encode(covariate.levels)]
            curves |= {(name, level): value for level, value in zip(levels, values, strict=True)}
            for level, value in zip(levels[1:], values[1:], strict=True):
                quantities[f"{name}: {level} - {levels[0]}"] = _change(values[0], value, 1)
            continue
        score = slice(place.start, place.start + 1)
        low, high = (typical(score, sample[:, score] + step) for step in (-0.5, 0.5))
        quantities[f"{name}: per unit"] = _change(low, high, covariate.scale)
        if covariate.gaps:
            known, gap = (typical(place, [0, flag]) for flag in (0, 1))
            quantities[f"{name}: missing - mean"] = _change(known, gap, 1)
        for point in np.unique(np.quantile(contexts[:, place.start], _CURVE, method="nearest")):
            curves[name, covariate.mean + covariate.scale * float(point)] = typical(score, point)
    draws = {
        (parameter, quantity): values[parameter]
        for parameter in quantities["typical"]
        for quantity, values in quantities.items()
        if parameter in values
        and (
            quantity == "typical"
            or not _is_flat(quantity, values[parameter], quantities["typical"][parameter])
        )
    }
    varying = {parameter for parameter, quantity in draws if ": " in quantity}
    points = {
        (parameter, *point): values[parameter]
        for parameter in quantities["typical"]
        for point, values in curves.items()
        if parameter in varying
    }
    return pd.DataFrame(draws).rename_axis(columns=_LABELS), pd.DataFrame(points)


def intervals(draws: pd.DataFrame, level: float) -> pd.DataFrame:
    """The median and the central interval of each column, as a row."""
    ends = median_and_interval(draws.to_numpy(), level)
    return pd.DataFrame(ends.T, draws.columns, ["estimate", "lower", "upper"])


def _change(before: dict[str, Any], after: dict[str, Any], step: float) -> dict[str, Any]:
    return {name: (after[name] - before[name]) / step for name in before}


def _is_flat(quantity: str, values: NDArray[Any], typical: NDArray[Any]) -> bool:
    """Whether the quantity says nothing, because the parameter is the same for everyone."""
    if quantity.endswith("percentile"):
        return np.allclose(values, typical, rtol=1e-4, atol=0)
    return not values.any()


def _spreads(fitted: Learnt, sample: NDArray[Any]) -> dict[str, dict[str, NDArray[Any]]]:
    """The deviations' size, and the percentiles of people's parameters with them."""
    from scipy.stats import qmc  # It takes half a second to import.

    posterior, contexts = fitted.fit.posterior, sample.repeat(_DEVIATIONS, 0)
    spread, mixing = getattr(posterior, "spread", {}), np.asarray(getattr(posterior, "mixing", 0))
    scores = special.ndtri(qmc.Sobol(len(spread) + 1, seed=0).random(len(contexts))).T[1:]
    hidden = _people(fitted.model, posterior, fitted.population, contexts, scores)
    ends = {n: np.quantile(v, [0.1, 0.9], axis=1) for n, v in with_derived(fitted, hidden).items()}
    quantities = {
        "10th percentile": {name: pair[0] for name, pair in ends.items()},
        "90th percentile": {name: pair[1] for name, pair in ends.items()},
    }
    behaviour = fitted.model.behaviour
    below, above = (_typical(fitted.population, sample, spread, sign) for sign in (-1, 1))
    for name in spread:
        low, high = np.asarray(below[name], float), np.asarray(above[name], float)
        if min(behaviour.range_of(name)) < 0 < max(behaviour.range_of(name)):
            quantities.setdefault("deviation sd", {})[name] = abs(high - low) / 2
        else:
            quantities.setdefault("deviation sd of log", {})[name] = abs(np.log(high / low)) / 2
    rising = {name: np.sign(above[name] - below[name]) for name in spread}
    for (j, first), (k, second) in itertools.combinations(enumerate(sorted(spread)), 2):
        correlation = np.sum(mixing[:, j] * mixing[:, k], 1) * rising[first] * rising[second]
        quantities.setdefault(f"correlation with {first}", {})[second] = correlation
    return quantities


def _typical(population: Surfaces, contexts: Any, spread: Hidden, score: float) -> Hidden:
    """The typical person's parameters [S], with a deviation of `score` times each `spread`."""
    shifts = {name: score * size for name, size in spread.items()}
    return _constrained(population, _mean_outputs(population, contexts), shifts)


@jax.jit
def _constrained(population: Surfaces, outputs: Hidden, shifts: Hidden) -> Hidden:
    return population.scaling.constrain(deviate(outputs, shifts))


@jax.jit
def _mean_outputs(population: Surfaces, contexts: Array) -> Hidden:
    return _over_draws(
        lambda surface, _: jax.tree.map(jnp.mean, surface.outputs(contexts)), population, contexts
    )


@jax.jit
def _people(
    model: Model, posterior: Posterior, population: Surfaces, contexts: Array, scores: Array
) -> Hidden:
    def one(surface: Surface, index: Array) -> Hidden:
        draw = posterior.draw(jax.random.key(0), index)
        return surface(contexts, draw.deviation(scores) if model.individual else None)

    return _over_draws(one, population, contexts)


def _over_draws(
    function: Callable[[Surface, Array], Hidden], population: Surfaces, contexts: Array
) -> Hidden:
    key, indices = jax.random.key(0), jnp.arange(population.count)  # Stored draws ignore the key.
    item_bytes = network_bytes(population.draw(key, indices[0]).weights, len(contexts))
    with jax.default_matmul_precision("highest"):
        return blocks.map_blocks(
            lambda i: function(population.draw(key, i), i), indices, item_bytes, None
        )
