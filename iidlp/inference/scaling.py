"""What makes the Bayesian learner indifferent to the units of contexts and designs."""

import dataclasses
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from flax import struct

from iidlp.base import trees
from iidlp.base.types import Array, Hidden, Rate
from iidlp.models.behaviour import Behaviour, negative, positive, real
from iidlp.models.history import History

_UNIT_ROWS = 512


class Scaling(struct.PyTreeNode):
    """Standardises contexts, and turns unit-free outputs into hidden parameters."""

    behaviour: Behaviour
    centre: Array  # [F]
    spread: Array  # [F], zero for a feature that has not varied
    units: Hidden  # [], for the parameters whose behaviour gives one
    priors: Hidden  # [2], the outputs at the ends of the behaviour's prior intervals
    farthest: Rate = 6.0  # standard deviations: an outlier counts as no more than this

    @classmethod
    def of(cls, behaviour: Behaviour, history: History) -> "Scaling":
        """Measures the answered rows or, while there are none, whatever the buffer holds."""
        order, count = history.answered()
        order = jnp.where(count > 0, order, jnp.arange(history.capacity))
        count = jnp.where(count > 0, count, history.capacity)
        contexts, live = history.context[order], (jnp.arange(len(order)) < count)[:, None]
        # Offsets from one row are exactly zero for a constant feature, and small for a distant one.
        offsets = contexts - contexts[0]
        reach = jnp.maximum(abs(offsets).max(0), jnp.finfo(offsets.dtype).tiny)
        centre = contexts[0] + offsets.mean(0, where=live)
        spread = reach * (offsets / reach).std(0, where=live)
        units = behaviour.units_of(trees.take(history.design, history.spread(_UNIT_ROWS)))
        for name, (low, high) in behaviour.priors:
            units.setdefault(name, trees.as_float((high - low) / 2))
        scaling = cls(behaviour, centre, spread, units, {}, trees.as_float(cls.farthest))
        priors = {name: scaling.outputs_for(name, ends) for name, ends in behaviour.priors}
        return scaling.replace(priors=priors)

    def covering(self, later: "Scaling") -> "Scaling":
        """The same units, reaching as far as a `later` sample does."""
        spread = jnp.where(self.spread > 0, self.spread, later.spread)
        reach = abs(later.centre - self.centre) + later.farthest * later.spread
        farthest = jnp.max(reach / spread, where=spread > 0, initial=0.0)
        return self.replace(spread=spread, farthest=jnp.maximum(self.farthest, farthest))

    def with_features(self, places: Sequence[int]) -> "Scaling":
        """The scaling with features inserted that have always been zero.

        Priors give each of more features a smaller weight, so the old ones are made larger.
        """
        growth, at = (1 + len(places) / len(self.centre)) ** 0.5, jnp.array(places)
        centre, spread = jnp.insert(self.centre, at, 0), jnp.insert(self.spread / growth, at, 0)
        return self.replace(centre=centre, spread=spread, farthest=self.farthest * growth)

    def standardise(self, contexts: Array) -> Array:
        """Contexts [N, F] in standard deviations. A constant feature's new value counts as one."""
        if contexts.shape[1:] != self.centre.shape:
            raise ValueError(
                f"contexts must have shape [people, {len(self.centre)}], not {contexts.shape}"
            )
        offsets, varies = contexts - self.centre, self.spread > 0
        scores = jnp.where(varies, offsets / jnp.where(varies, self.spread, 1), jnp.sign(offsets))
        return jnp.where(
            jnp.isfinite(contexts), scores.clip(-self.farthest, self.farthest), jnp.nan
        )

    def constrain(self, outputs: Hidden) -> Hidden:
        """Hidden parameters. A positive one is an exponential, so that its unit is a mere shift."""
        hidden = self.behaviour.constrain(outputs)
        for name, constraint in self.behaviour.constraints:
            unit = self.units.get(name, 1.0)
            if constraint in (positive, negative):
                size = unit * jnp.exp(jnp.minimum(outputs[name], 30))
                hidden[name] = size if constraint is positive else -size
            elif constraint is real:
                hidden[name] = unit * outputs[name]
        return hidden

    def outputs_for(self, name: str, values: tuple[float, ...]) -> Array:
        """The outputs at which a parameter takes `values`, by bisection of its constraint."""

        def parameter(angle: Array) -> Array:
            return self.constrain(dict.fromkeys(self.behaviour.parameters, jnp.sinh(angle)))[name]

        def halve(number: Array, angle: Array) -> Array:
            rising = parameter(jnp.ones(())) > parameter(-jnp.ones(()))
            short = (parameter(angle) < jnp.array(values)) == rising
            return angle + jnp.where(short, 8.0, -8.0) * 0.5**number

        return jnp.sinh(jax.lax.fori_loop(0, 40, halve, jnp.zeros(len(values))))

    def lacks_unit(self, name: str) -> bool:
        """Whether nothing is known of a parameter's magnitude."""
        unbounded = dict(self.behaviour.constraints)[name] in (real, positive, negative)
        return unbounded and name not in self.units

    def restricted(self, names: tuple[str, ...]) -> "Scaling":
        """The scaling of some of the parameters."""
        constraints = tuple((name, dict(self.behaviour.constraints)[name]) for name in names)
        return self.replace(behaviour=dataclasses.replace(self.behaviour, constraints=constraints))
