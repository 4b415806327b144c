"""What a posterior says of the population: typical values, variation and covariate effects.

The typical person has no random effect, and the mean over people of each parameter's output before
its constraint. For a positive parameter that is a geometric mean.
"""

import itertools
import warnings
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import special

from iidlp.base import blocks, compiling, trees
from iidlp.base.types import Array, Hidden
from iidlp.inference.posteriors import Individuals, Posterior, Stored
from iidlp.inference.predictive import network_bytes
from iidlp.models.parameters import entry_names
from iidlp.population.model import Model
from iidlp.study.data import encoding as encodings
from iidlp.study.estimation.predictions import median_and_interval
from iidlp.study.estimation.spec_fit import SpecFit, quantities

_PEOPLE = 512
_EFFECT_DRAWS = 4  # per sampled person
_CURVE = np.linspace(0.02, 0.98, 9)
_LABELS = ["parameter", "quantity"]


def population_draws(fitted: SpecFit, contexts: NDArray[Any]) -> tuple[pd.DataFrame, pd.DataFrame]:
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
        return _named(fitted, _constrained(fitted.stored, _mean_outputs(fitted.stored, changed)))

    found = {"typical": typical(), **_variation(fitted, sample)}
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
                found[f"{name}: {level} - {levels[0]}"] = _change(values[0], value, 1)
            continue
        score = slice(place.start, place.start + 1)
        low, high = (typical(score, sample[:, score] + step) for step in (-0.5, 0.5))
        found[f"{name}: per unit"] = _change(low, high, covariate.scale)
        if covariate.gaps:
            known, gap = (typical(place, [0, flag]) for flag in (0, 1))
            found[f"{name}: missing - mean"] = _change(known, gap, 1)
        for point in np.unique(np.quantile(contexts[:, place.start], _CURVE, method="nearest")):
            curves[name, covariate.mean + covariate.scale * float(point)] = typical(score, point)
    draws = {
        (parameter, quantity): values[parameter]
        for parameter in found["typical"]
        for quantity, values in found.items()
        if parameter in values
        and (
            quantity == "typical"
            or not _is_flat(quantity, values[parameter], found["typical"][parameter])
        )
    }
    varying = {parameter for parameter, quantity in draws if ": " in quantity}
    points = {
        (parameter, *point): values[parameter]
        for parameter in found["typical"]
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


def _variation(fitted: SpecFit, sample: NDArray[Any]) -> dict[str, dict[str, NDArray[Any]]]:
    """The percentiles of people's parameters, and the random effects' sizes and correlations."""
    from scipy.stats import qmc  # It takes half a second to import.

    effects, contexts = fitted.stored.population.effects, sample.repeat(_EFFECT_DRAWS, 0)
    levels = qmc.Sobol(len(effects.outputs) + 1, seed=0).random(len(contexts))
    hidden = _people(fitted.model, fitted.fit.posterior, contexts, special.ndtri(levels).T[1:])
    ends = {n: np.quantile(v, [0.1, 0.9], axis=1) for n, v in _named(fitted, hidden).items()}
    found = {
        "10th percentile": {name: pair[0] for name, pair in ends.items()},
        "90th percentile": {name: pair[1] for name, pair in ends.items()},
    }
    if not isinstance(posterior := fitted.fit.posterior, Individuals):
        return found
    outputs = _mean_outputs(fitted.stored, sample)
    shifts = np.zeros(outputs.shape, np.float32)
    shifts[list(effects.outputs)] = effects.parameters.stack(posterior.spread, outputs.shape[1:])
    below, above = (
        _named(fitted, _constrained(fitted.stored, outputs + s * shifts)) for s in (-1, 1)
    )
    places: dict[str, int] = {}
    for name, one in effects.parameters:
        # A share depends on several outputs, so only its percentiles are reported.
        entries = entry_names(name, one.shape) if one.constraint.elementwise else []
        places |= dict(zip(entries, effects.parameters.rows([name]), strict=False))
        for entry in entries:
            low, high = below[entry], above[entry]
            if one.constraint.support[0] < 0 < one.constraint.support[1]:
                found.setdefault("deviation sd", {})[entry] = abs(high - low) / 2
            else:
                found.setdefault("deviation sd of log", {})[entry] = abs(np.log(high / low)) / 2
    mixing, rising = np.asarray(posterior.mixing), {n: np.sign(above[n] - below[n]) for n in places}
    for (first, j), (second, k) in itertools.combinations(places.items(), 2):
        correlation = np.sum(mixing[:, j] * mixing[:, k], 1) * rising[first] * rising[second]
        found.setdefault(f"correlation with {first}", {})[second] = correlation
    return found


def _named(fitted: SpecFit, hidden: Hidden) -> dict[str, NDArray[np.float64]]:
    return quantities(fitted.spec, fitted.model.behaviour, hidden)


@compiling.jit
def _constrained(stored: Stored, outputs: Array) -> Hidden:
    return stored.population.constrain(outputs)


@compiling.jit
def _mean_outputs(stored: Stored, contexts: NDArray[Any]) -> Array:
    """[P, S]."""
    population = stored.population
    features, weights = population.features(jnp.asarray(contexts)), stored.weights
    item_bytes = network_bytes(trees.take(weights, 0), len(contexts))
    with jax.default_matmul_precision("highest"):
        return blocks.map_blocks(
            lambda one: population.outputs(one, features).mean(1), weights, item_bytes, None
        ).T


@compiling.jit
def _people(model: Model, posterior: Posterior, contexts: NDArray[Any], scores: Array) -> Hidden:
    """Under each stored draw, the parameters [S, N, ...] of people with these `scores` [E, N]."""
    key, (_, latents) = jax.random.key(0), posterior.latent_draws()  # Stored draws ignore the key.

    def one(index: Array) -> Hidden:
        return posterior.population_draw(model, key, index)(jnp.asarray(contexts), scores)

    with jax.default_matmul_precision("highest"):
        item_bytes = network_bytes(latents[0], len(contexts))
        return blocks.map_blocks(one, jnp.arange(len(latents)), item_bytes, None)
