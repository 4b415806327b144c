"""What makes the default prior indifferent to the units of contexts and designs."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from flax import struct

from iidlp.base import trees
from iidlp.base.trees import static
from iidlp.base.types import Array, Hidden, Scalar
from iidlp.models.behaviour import Band, Behaviour
from iidlp.models.constraints import Constraint
from iidlp.models.parameters import Parameters
from iidlp.population import pooled
from iidlp.population.base import Examples

FARTHEST = 6.0
"""An outlying feature counts as no more than so many standard deviations from its mean."""


class Scaling(struct.PyTreeNode):
    """Standardises contexts, and turns outputs that are free of units into hidden parameters."""

    centre: Array  # [F]
    scale: Array  # [F], zero for a feature that has not varied
    farthest: Scalar  # standard deviations
    units: Array  # [P], 1 for a parameter that has none
    intervals: Array  # [2, P], the outputs at the ends of the behaviour's prior intervals
    declared: Parameters = static()
    with_unit: tuple[str, ...] = static()
    with_interval: tuple[str, ...] = static()
    bands: Array | None = None  # [2, P], a shift and a stretch of each output, before its unit

    @classmethod
    def of(cls, behaviour: Behaviour, examples: Examples) -> "Scaling":
        """Measures the examples."""
        contexts, declared = examples.contexts, behaviour.declared
        live = (jnp.arange(len(contexts)) < examples.size)[:, None]
        # Offsets from one row are exactly zero for a constant feature, and small for a distant one.
        offsets = contexts - contexts[0]
        reach = jnp.maximum(abs(offsets).max(0), jnp.finfo(offsets.dtype).tiny)
        centre = contexts[0] + offsets.mean(0, where=live)
        scale = reach * (offsets / reach).std(0, where=live)
        units = {} if examples.designs is None else behaviour.units_of(examples.designs)
        intervals = {}
        for name, (low, high) in behaviour.priors:
            constraint, shape = declared[name].constraint, declared[name].shape
            if constraint.scale_free:
                units.setdefault(name, trees.as_float((high - low) / 2))
            ends = jnp.stack([jnp.full(shape, low), jnp.full(shape, high)])
            intervals[name] = (
                constraint.inverse_in_units(ends, units[name])
                if name in units
                else constraint.inverse(ends)
            )
        scaling = cls.by_name(declared, centre, scale, trees.as_float(FARTHEST), units, intervals)
        stated = {} if examples.designs is None else behaviour.bands_of(examples.designs)
        bands = {
            name: _in_outputs(band, declared[name].constraint, units[name])
            for name, band in stated.items()
            if name not in intervals
        }
        free = tuple(filter(scaling.unitless, declared.names))
        if free and examples.answers is not None:
            bands |= pooled.bands(behaviour, scaling.constrain, free, examples)
        if not bands:
            return scaling
        plain = {
            name: jnp.stack([jnp.zeros(one.raw_shape), jnp.ones(one.raw_shape)])
            for name, one in declared
        }
        return scaling.replace(bands=declared.stack(plain | bands, (2,)).T)

    @classmethod
    def by_name(
        cls,
        declared: Parameters,
        centre: Array,
        scale: Array,
        farthest: Scalar,
        units: Hidden,
        intervals: Hidden,
    ) -> "Scaling":
        """From the units [*shape] and the intervals [2, *shape] of parameters that have them."""
        ones = dict.fromkeys(declared.names, jnp.ones(()))
        stacked = declared.stack(ones | units), declared.stack(ones | intervals, (2,)).T
        names = tuple(sorted(units)), tuple(sorted(intervals))
        return cls(centre, scale, farthest, *stacked, declared, *names)

    def covering(self, later: "Scaling") -> "Scaling":
        """The same units, reaching as far as a `later` sample does."""
        scale = jnp.where(self.scale > 0, self.scale, later.scale)
        reach = abs(later.centre - self.centre) + later.farthest * later.scale
        farthest = jnp.max(reach / scale, where=scale > 0, initial=0.0)
        return self.replace(scale=scale, farthest=jnp.maximum(self.farthest, farthest))

    def with_features(self, places: Sequence[int]) -> "Scaling":
        """The scaling with features inserted that have always been zero.

        Priors give each of more features a smaller weight, so the old ones are made larger.
        """
        growth, at = (1 + len(places) / max(len(self.centre), 1)) ** 0.5, jnp.array(places)
        centre, scale = jnp.insert(self.centre, at, 0), jnp.insert(self.scale / growth, at, 0)
        return self.replace(centre=centre, scale=scale, farthest=self.farthest * growth)

    def standardise(self, contexts: Array) -> Array:
        """Contexts [N, F] in standard deviations. A constant feature's new value counts as one."""
        if contexts.shape[1:] != self.centre.shape:
            raise ValueError(
                f"contexts must have shape [people, {len(self.centre)}], not {contexts.shape}"
            )
        offsets, varies = contexts - self.centre, self.scale > 0
        scores = jnp.where(varies, offsets / jnp.where(varies, self.scale, 1), jnp.sign(offsets))
        return jnp.where(
            jnp.isfinite(contexts), scores.clip(-self.farthest, self.farthest), jnp.nan
        )

    def constrain(self, outputs: Array) -> Hidden:
        """The hidden parameters that `outputs` [P, ...] stand for."""
        if self.bands is not None:
            shift, stretch = self.bands.reshape(2, -1, *[1] * (outputs.ndim - 1))
            outputs = shift + stretch * outputs
        return self.declared.constrain(outputs, self.units, self.with_unit)

    def unitless(self, name: str) -> bool:
        """Whether the behaviour says nothing of a parameter's magnitude."""
        return self.declared[name].constraint.scale_free and name not in self.with_unit


def _in_outputs(band: Band, constraint: Constraint, unit: Array) -> Array:
    """The shift and the stretch [2, *shape] that put a parameter's outputs in the band."""
    shift = constraint.inverse_in_units(band.typical, unit)
    _, slope = jax.jvp(
        lambda raw: constraint.in_units(raw, unit), (shift,), (jnp.ones_like(shift),)
    )
    stretch = jnp.minimum(band.width / abs(slope), 1)
    usable = jnp.isfinite(shift) & (stretch > 0)
    return jnp.stack([jnp.where(usable, shift, 0), jnp.where(usable, stretch, 1)])
