"""What a posterior says of the population: typical values, variation and covariate effects.

The typical person has no random effect, and the mean over people of each parameter's output before
its constraint. For a positive parameter that is a geometric mean.
"""

import dataclasses
import functools
import itertools
import warnings
from collections.abc import Iterator
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from scipy import special

from iidlp.base import blocks, compiling, trees
from iidlp.base.types import Array, Hidden, Tree
from iidlp.inference.diagnostics import convergence
from iidlp.inference.posteriors import Individuals, Stored
from iidlp.inference.predictive import network_bytes
from iidlp.models.parameters import entry_names
from iidlp.population.base import Effects, FunctionAt, Population
from iidlp.population.networks.structure import Structure
from iidlp.study.arrays import Floats
from iidlp.study.data import encoding as encodings
from iidlp.study.data.encoding import Category
from iidlp.study.data.numbers import Number
from iidlp.study.estimation import part_worths
from iidlp.study.estimation.predictions import median_and_interval
from iidlp.study.estimation.spec_fit import SpecFit, quantities

type ByParameter = dict[str, Floats]
"""Draws [S] of one quantity, for each parameter that has it."""

CORRELATION = "correlation with "
"""How the name of a correlation between two random effects begins."""
_PEOPLE = 512
_EFFECT_DRAWS = 4  # per sampled person
_BLOCK = 250  # draws, whose people are held at once
_CURVE = np.linspace(0.02, 0.98, 9)
_LABELS = ["parameter", "quantity"]


@dataclasses.dataclass(frozen=True, eq=False)
class Summary:
    """Draws of all that a report says of the population.

    Attributes:
        draws: A row per draw, with columns (parameter, quantity).
        curves: The same with columns (parameter, covariate, value).
        new_people: The parameters of a new respondent under each draw.
        importances: In a conjoint study, a row per draw and a column per attribute.
        diagnostics: From Markov chains, each quantity's `r_hat`, `bulk_ess` and `tail_ess`, and
            whether it `passed`.
    """

    draws: pd.DataFrame
    curves: pd.DataFrame
    new_people: pd.DataFrame
    importances: pd.DataFrame
    diagnostics: pd.DataFrame | None

    @property
    def unmixed(self) -> pd.DataFrame:
        """The diagnostics of the quantities that failed, the smallest sample first."""
        if self.diagnostics is None:
            return pd.DataFrame()
        failed = self.diagnostics[~self.diagnostics["passed"]]
        return failed.iloc[np.argsort(np.fmin(failed["bulk_ess"], failed["tail_ess"]).to_numpy())]


class _Found(NamedTuple):
    quantities: dict[str, ByParameter]
    curves: dict[tuple[str, str | float], ByParameter]  # by covariate and value
    new_people: ByParameter
    importances: dict[str, Floats]


def summarise(fitted: SpecFit, contexts: Floats) -> Summary:
    """The summary of a population whose people have `contexts` [N, F]."""
    for covariate, place in zip(fitted.encoding, encodings.places(fitted.encoding), strict=True):
        if not np.ptp(contexts[:, place], axis=0).any():
            message = f"{covariate.name!r} is the same for everyone, so it has no effect to report"
            warnings.warn(message, stacklevel=2)
    found, curves, new_people, importances = _evaluate(fitted, contexts)
    columns = {
        (parameter, quantity): values[parameter]
        for parameter, typical in found["typical"].items()
        for quantity, values in found.items()
        if parameter in values and not _is_flat(quantity, values[parameter], typical)
    }
    varying = {parameter for parameter, quantity in columns if ": " in quantity}
    points = {
        (parameter, *point): values[parameter]
        for parameter in found["typical"]
        for point, values in curves.items()
        if parameter in varying
    }
    draws = pd.DataFrame(columns, dtype=float).rename_axis(columns=_LABELS)
    diagnostics = None
    if fitted.verdict and fitted.verdict.chains:
        diagnostics = _diagnostics(draws, fitted.verdict.chains)
    frames = pd.DataFrame(points, dtype=float), pd.DataFrame(new_people), pd.DataFrame(importances)
    return Summary(draws, *frames, diagnostics)


def sample_of(contexts: Floats) -> Floats:
    """A fixed number of the `contexts` [N, F]. With their mean it is exact for linear forms."""
    sample = contexts[np.linspace(0, len(contexts) - 1, _PEOPLE).round().astype(int)]
    return sample + (contexts.mean(0, float) - sample.mean(0, float)).astype(sample.dtype)


def simulated_people(
    fitted: SpecFit, sample: Floats, most: int | None = None
) -> Iterator[ByParameter]:
    """Blocks [B, N] of the parameters of people with these contexts, under each draw in turn.

    With `most`, they are under so many draws, evenly spaced. The last block is padded.
    """
    from scipy.stats import qmc  # It takes half a second to import.

    stored, size = fitted.stored, len(fitted.stored.population.effects.outputs)
    contexts = sample.repeat(_EFFECT_DRAWS, 0) if size else sample
    scores = special.ndtri(qmc.Sobol(size + 1, seed=0).random(len(contexts))).T[1:]
    draws, count = jax.device_get((stored.weights, _roots(fitted))), most or stored.count
    for start in range(0, count, _BLOCK):
        index = (start + np.arange(_BLOCK)) % count * stored.count // count
        weights, roots = trees.take(draws, index)
        yield _named(fitted, _people(stored.population, weights, roots, contexts, scores))


def same_quantities(fitted: SpecFit, contexts: Floats, like: Summary) -> pd.DataFrame:
    """Draws of another summary's quantities. Those that this fit lacks are NaN."""
    with np.errstate(all="ignore"):  # A prior's draws may be vast.
        found = _evaluate(fitted, contexts).quantities
    columns = {(p, q): found[q][p] for p, q in like.draws if p in found.get(q, {})}
    return pd.DataFrame(columns, dtype=float).reindex(columns=like.draws.columns)


def kinds(rows: pd.Index) -> pd.Index:
    """The kind of each (parameter, quantity): `main`, `effect`, `percentile` or `correlation`."""

    def kind(quantity: str) -> str:
        if ": " in quantity:
            return "effect"
        if quantity.startswith(CORRELATION):
            return "correlation"
        return "percentile" if quantity.endswith("percentile") else "main"

    return rows.get_level_values("quantity").map(kind)


def intervals(draws: pd.DataFrame, level: float) -> pd.DataFrame:
    """The median and the central interval of each column, as a row."""
    with np.errstate(invalid="ignore"):
        ends = median_and_interval(draws.to_numpy(), level)
    return pd.DataFrame(ends.T, draws.columns, ["estimate", "lower", "upper"])


def _diagnostics(draws: pd.DataFrame, chains: int) -> pd.DataFrame:
    """A derived quantity that is undefined for some draws has no estimate, and none of these."""
    values = np.where(draws.isna().any(), 0, draws.to_numpy())
    with np.errstate(invalid="ignore"):
        found = convergence(values.reshape(chains, -1, values.shape[1]))
    columns = {"r_hat": found.r_hat, "bulk_ess": found.bulk, "tail_ess": found.tail}
    return pd.DataFrame(columns | {"passed": found.passed}, draws.columns)


def _is_flat(quantity: str, values: Floats, typical: Floats) -> bool:
    """Whether the quantity says nothing, because the parameter is the same for everyone."""
    if quantity.endswith("percentile"):
        return np.allclose(values, typical, rtol=1e-4, atol=0)
    return quantity != "typical" and not values.any()


@dataclasses.dataclass(frozen=True)
class _Typical:
    """The typical parameters of a sample of people, whose covariates can be changed."""

    fitted: SpecFit
    sample: Floats  # [N, F]

    def outputs(self, place: slice = slice(0), features: Floats | float = 0.0) -> Floats:
        """[P, S], if everyone had these `features` at `place`."""
        changed = self.sample.copy()
        changed[:, place] = features
        linear = not cast(Structure, self.fitted.model.network).having("network")
        return np.asarray(_mean_outputs(self.fitted.stored, changed, linear))

    def __call__(self, place: slice = slice(0), features: Floats | float = 0.0) -> ByParameter:
        """The parameters that those outputs stand for."""
        return self.constrained(self.outputs(place, features))

    def constrained(self, outputs: Floats) -> ByParameter:
        """The parameters that `outputs` [P, S] stand for."""
        hidden = _constrained(self.fitted.population, outputs)
        return _named(self.fitted, jax.tree.map(lambda leaf: np.asarray(leaf, float), hidden))


def _evaluate(fitted: SpecFit, contexts: Floats) -> _Found:
    typical = _Typical(fitted, sample := sample_of(contexts))
    low, high, new_people, importances = _over_people(fitted, sample)
    found = {"typical": typical(), "10th percentile": low, "90th percentile": high}
    found |= _random_effects(typical)
    curves: dict[tuple[str, str | float], ByParameter] = {}
    for covariate, place in zip(fitted.encoding, encodings.places(fitted.encoding), strict=True):
        if not np.ptp(contexts[:, place], axis=0).any():
            continue
        if isinstance(covariate, Category):
            levels = [level or "missing" for level in covariate.levels]
            values = [typical(place, row) for row in covariate.encode(covariate.levels)]
            points: dict[str | float, ByParameter] = dict(zip(levels, values, strict=True))
            effects = {
                f"{level} - {levels[0]}": _change(values[0], value)
                for level, value in zip(levels[1:], values[1:], strict=True)
            }
        else:
            known = covariate.decode(contexts[:, place])
            known = known[~np.isnan(known)]
            along = np.unique(np.quantile(known, _CURVE, method="nearest")).tolist()
            points = {value: _at(typical, covariate, place, value) for value in along}
            effects = dict(_effects_of_number(typical, covariate, place, known))
        found |= {f"{covariate.name}: {name}": change for name, change in effects.items()}
        curves |= {(covariate.name, point): values for point, values in points.items()}
    return _Found(found, curves, new_people, importances)


def _at(typical: _Typical, number: Number, place: slice, value: float) -> ByParameter:
    """The typical parameters if everyone had this value. Whether it was missing stays as it is."""
    own = slice(place.start, place.stop - number.gaps)
    return typical(own, number.encode(np.array([value]))[0, : own.stop - own.start])


def _effects_of_number(
    typical: _Typical, number: Number, place: slice, known: Floats
) -> Iterator[tuple[str, ByParameter]]:
    at = functools.partial(_at, typical, number, place)
    if not number.transformed:
        own = slice(place.start, place.start + 1)
        low, high = (typical(own, typical.sample[:, own] + step) for step in (-0.5, 0.5))
        yield "per unit", _change(low, high, number.scale)
    elif len(distinct := np.unique(known)) > 1:
        first, third = np.quantile(known, [0.25, 0.75])
        first, third = (first, third) if first < third else np.quantile(distinct, [0.25, 0.75])
        yield "per unit", _change(at(first), at(third), third - first)
        if middle := float(np.median(known[known != 0])):
            yield "per doubling", _change(at(middle / 2**0.5), at(middle * 2**0.5))
    if number.gaps:
        mean, gap = np.zeros(number.width), np.eye(number.width)[-1]
        yield "missing - mean", _change(typical(place, mean), typical(place, gap))


def _change(before: ByParameter, after: ByParameter, step: float = 1.0) -> ByParameter:
    return {name: (after[name] - before[name]) / step for name in before}


def _over_people(fitted: SpecFit, sample: Floats) -> list[dict[str, Floats]]:
    """Under each draw: people's 10th and 90th percentiles, one person, and the mean importances."""
    random, count, parts = np.random.default_rng(0), fitted.stored.count, []
    for people in simulated_people(fitted, sample):
        size = next(iter(people.values())).shape[1]
        ranks, picks = (
            np.round(np.array([0.1, 0.9]) * (size - 1)),
            random.integers(size, size=_BLOCK),
        )
        ends = {name: np.sort(values)[:, ranks.astype(int)] for name, values in people.items()}
        low, high = ({name: both[:, k] for name, both in ends.items()} for k in range(2))
        one = {name: values[np.arange(_BLOCK), picks] for name, values in people.items()}
        shares = part_worths.importances(fitted, people) if fitted.table_format.levelled else {}
        parts.append([low, high, one, {name: share.mean(1) for name, share in shares.items()}])
    return [
        {name: np.concatenate([block[name] for block in kind])[:count] for name in kind[0]}
        for kind in zip(*parts, strict=True)
    ]


def _roots(fitted: SpecFit) -> Floats:
    """A root [S, E, E] of the random effects' covariance."""
    if not isinstance(posterior := fitted.fit.posterior, Individuals):
        return np.zeros((fitted.stored.count, 0, 0), np.float32)
    sds = [
        np.reshape(sd, (len(sd), -1)) for _, sd in sorted(jax.device_get(posterior.spread).items())
    ]
    return np.hstack(sds)[..., None] * np.asarray(posterior.mixing)


def _random_effects(typical: _Typical) -> dict[str, ByParameter]:
    """Their standard deviations and their correlations."""
    effects, roots = typical.fitted.stored.population.effects, _roots(typical.fitted)
    outputs, sds = typical.outputs(), np.linalg.norm(roots, axis=2)
    shifts = np.zeros_like(outputs)
    shifts[list(effects.outputs)] = sds.T
    below, above = (typical.constrained(outputs + sign * shifts) for sign in (-1, 1))
    found: dict[str, ByParameter] = {}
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
    mixing, rising = roots / sds[..., None], {n: np.sign(above[n] - below[n]) for n in places}
    for (first, j), (second, k) in itertools.combinations(places.items(), 2):
        correlation = np.sum(mixing[:, j] * mixing[:, k], 1) * rising[first] * rising[second]
        found.setdefault(CORRELATION + first, {})[second] = correlation
    return found


def _named(fitted: SpecFit, hidden: Hidden) -> ByParameter:
    return quantities(fitted.spec, fitted.model.behaviour, hidden)


@compiling.jit
def _constrained(population: Population, outputs: Floats) -> Hidden:
    return population.constrain(jnp.asarray(outputs))


@functools.partial(compiling.jit, static_argnames="linear")
def _mean_outputs(stored: Stored, contexts: Floats, linear: bool) -> Array:
    """[P, S]. If they are `linear` in the features, those are averaged first."""
    population, weights = stored.population, stored.weights
    features = population.features(jnp.asarray(contexts))
    features = features.mean(1, keepdims=True) if linear else features
    item_bytes = network_bytes(trees.take(weights, 0), features.shape[1])
    with jax.default_matmul_precision("highest"):
        return blocks.map_blocks(
            lambda one: population.outputs(one, features).mean(1), weights, item_bytes, None
        ).T


@compiling.jit
def _people(
    population: Population, weights: Tree, roots: Floats, contexts: Floats, scores: Floats
) -> Hidden:
    """Under each of S draws, the parameters [S, N, ...] of people with these `scores` [E, N]."""
    places = population.effects.outputs

    def one(draw: tuple[Tree, Array]) -> Hidden:
        function = FunctionAt(
            population, draw[0], effects=Effects(draw[1], places) if places else None
        )
        return function(jnp.asarray(contexts), jnp.asarray(scores))

    with jax.default_matmul_precision("highest"):
        item_bytes = network_bytes(trees.take(weights, 0), len(contexts))
        return blocks.map_blocks(one, (weights, roots), item_bytes, None)
