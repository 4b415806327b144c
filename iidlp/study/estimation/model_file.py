"""A fitted model as named arrays, and the upgrade from format 1. docs/formats.md lists them."""

import io
from typing import cast

import jax
import msgspec
import numpy as np
from flax import traverse_util
from numpy.typing import NDArray

from iidlp.base.types import Tree
from iidlp.base.version import VERSION
from iidlp.host import plugins
from iidlp.inference.base import Fit
from iidlp.inference.posteriors import Individuals, Posterior, Stored
from iidlp.population.base import Population
from iidlp.population.effects.covariance import RandomEffects
from iidlp.population.hierarchical import Hierarchical
from iidlp.population.model import Model
from iidlp.population.regression.base import Levels
from iidlp.population.regression.index_network import IndexNetwork
from iidlp.population.regression.linearised import Linearised
from iidlp.population.regression.rescaled import Tensors
from iidlp.population.regression.structured import Slopes
from iidlp.population.scaling import Scaling
from iidlp.study.data.encoding import Encoding
from iidlp.study.data.spec_model import build_model
from iidlp.study.estimation.model_header import FORMAT, Header, decode, unreadable
from iidlp.study.estimation.spec_fit import SpecFit
from iidlp.study.estimation.verdict import Verdict

type Arrays = dict[str, NDArray[np.generic]]

_SEPARATOR = "::"
_FORMAT_1_PRIOR = Hierarchical(
    levels=Levels(
        real_scale=(1.0, 2.0),
        scale=(1.5, 3.0),
        real_amplitude=0.5,
        real_amplitude_scale=(0.8, 1.8),
        amplitude=(0.28, 0.5),
    ),
    slopes=Slopes(scale=0.25, tail=1.5),
    network=IndexNetwork(
        width=16,
        inequality=0.25,
        inequality_scale=0.7,
        own_direction=0.7,
        offset_scale=1.2,
        bend_scale=0.6,
        steepness=0.5,
        steepness_scale=0.7,
        centre_scale=0.7,
        sparsity=0.0,
        unit_sparsity=0.0,
        bend=1.0,
    ),
    tensors=Tensors(log_sd_scale=0.7, constant_sd=0.3),
    effects=RandomEffects(
        log_sd=-0.5, log_sd_scale=1.0, unitless_log_sd_scale=1.8, correlation_scale=1.0
    ),
)
"""Format 1 stores no settings. Its latents are those of these, whatever the defaults."""


class _Record(Header):
    encoding: Encoding
    parameters: tuple[str, ...]
    prior: Hierarchical = _FORMAT_1_PRIOR
    verdict: Verdict | None = None


def to_bytes(fitted: SpecFit) -> bytes:
    """The content of the `.npz` file."""
    stored, scaling, declared = (
        fitted.stored,
        fitted.population.scaling,
        fitted.model.behaviour.declared,
    )
    units, intervals = declared.unstack(scaling.units), declared.unstack(scaling.intervals.T)
    parts = {
        "weights": stored.weights,
        "latents": stored.latents,
        "scaling": {
            "centre": scaling.centre,
            "scale": scaling.scale,
            "farthest": scaling.farthest,
            "units": {name: units[name] for name in scaling.with_unit},
            "intervals": {name: intervals[name] for name in scaling.with_interval},
        },
    }
    if scaling.bands is not None:
        parts["scaling"]["bands"] = scaling.bands
    if isinstance(posterior := fitted.fit.posterior, Individuals):
        parts |= {"spread": posterior.spread, "mixing": posterior.mixing}
    record = _Record(
        FORMAT, VERSION, fitted.spec, fitted.encoding, declared.names, fitted.prior, fitted.verdict
    )
    arrays, content = traverse_util.flatten_dict(parts, sep=_SEPARATOR), io.BytesIO()
    np.savez_compressed(content, record=msgspec.json.encode(record).decode(), **arrays)
    return content.getvalue()


def from_arrays(arrays: Arrays, name: str, trust: plugins.Trust) -> SpecFit:
    """The fit in the arrays of a file, which is called `name` in errors."""
    record = decode(arrays.pop("record", ""), _Record, name)
    version = record.model_format
    plugins.require_trusted(record.spec.behaviour, trust, name)
    model = build_model(record.spec, record.prior)
    if model.behaviour.parameters != record.parameters:
        raise ValueError(
            f"{name} has the parameters {record.parameters}, but {record.spec.behaviour} now has "
            f"{model.behaviour.parameters}"
        )
    try:
        parts = traverse_util.unflatten_dict(arrays, sep=_SEPARATOR)
        parts = _upgraded(parts, model) if version == 1 else parts
        posterior = _posterior(jax.device_put(parts), model)
        posterior = _with_new_latents(posterior) if version == 1 else posterior
    except (KeyError, TypeError) as error:
        raise unreadable(name) from error
    return SpecFit(record.spec, record.encoding, record.prior, Fit(posterior), record.verdict)


def _posterior(parts: Tree, model: Model) -> Posterior:
    saved = {"units": {}, "intervals": {}} | parts["scaling"]
    scaling = Scaling.by_name(
        model.behaviour.declared,
        centre=saved["centre"],
        scale=saved["scale"],
        farthest=saved["farthest"],
        units=saved["units"],
        intervals=saved["intervals"],
    ).replace(bands=saved.get("bands"))
    population: Population = cast(Hierarchical, model.prior).scaled(model, scaling)
    population = Linearised(population) if "change" in parts["weights"] else population
    stored = Stored(population, parts["weights"], parts["latents"])
    return Individuals(stored, parts["spread"], parts["mixing"]) if model.individual else stored


def _upgraded(parts: Tree, model: Model) -> Tree:
    """Format 1 has each parameter's level and slopes apart, and units that were never applied."""

    def stacked(weights: Tree) -> Tree:
        if "change" in weights:
            return {part: stacked(own) for part, own in weights.items()}
        return weights | {
            part: np.stack([weights[part][name] for name in sorted(weights[part])], 1)
            for part in weights.keys() & {"levels", "slopes"}
        }

    old, declared = parts["scaling"], model.behaviour.declared
    units = {
        n: unit for n, unit in old.get("units", {}).items() if declared[n].constraint.scale_free
    }
    scaling = old | {"scale": old["spread"], "units": units, "intervals": old.get("priors", {})}
    return parts | {"weights": stacked(parts["weights"]), "scaling": scaling}


def _with_new_latents(posterior: Posterior) -> Posterior:
    """Format 1's latents of the covariance stand for its Cholesky factor, so they are made anew."""
    if not isinstance(posterior, Individuals):
        return posterior
    stored = cast(Stored, posterior.population)
    effects, own = stored.population.effects, stored.latents[:, : stored.population.weight_count]
    sd = np.stack([posterior.spread[name] for name in effects.parameters.names], 1)
    latents = np.hstack([own, effects.latents_of(sd[..., None] * np.asarray(posterior.mixing))])
    return posterior.replace(population=stored.replace(latents=jax.device_put(latents)))
