"""What makes the Bayesian learner indifferent to the units of contexts and designs."""

import jax.numpy as jnp
from flax import struct

from iidlp.base import trees
from iidlp.base.types import Array, Hidden
from iidlp.models.behaviour import Behaviour, positive, real
from iidlp.models.history import History

_FARTHEST = 6.0  # standard deviations: an outlier or a typing error counts as no more than this
_UNIT_ROWS = 512


class Scaling(struct.PyTreeNode):
    """Standardises contexts, and turns unit-free outputs into hidden parameters."""

    behaviour: Behaviour
    centre: Array  # [F]
    spread: Array  # [F], zero for a feature that has not varied
    units: Hidden  # [], for the parameters whose behaviour gives one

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
        units = {}
        if behaviour.units is not None:
            given = behaviour.units(trees.take(history.design, history.spread(_UNIT_ROWS)))
            units = {
                n: jnp.where((u > 0) & (u < jnp.inf), trees.as_float(u), 1.0)
                for n, u in given.items()
            }
        return cls(behaviour, centre, spread, units)

    def standardise(self, contexts: Array) -> Array:
        """Contexts [N, F] in standard deviations. A constant feature's new value counts as one."""
        if contexts.shape[1:] != self.centre.shape:
            raise ValueError(
                f"contexts must have shape [people, {len(self.centre)}], not {contexts.shape}"
            )
        offsets, varies = contexts - self.centre, self.spread > 0
        scores = jnp.where(varies, offsets / jnp.where(varies, self.spread, 1), jnp.sign(offsets))
        return jnp.where(jnp.isfinite(contexts), scores.clip(-_FARTHEST, _FARTHEST), jnp.nan)

    def constrain(self, outputs: Hidden) -> Hidden:
        """Hidden parameters. A positive one is an exponential, so that its unit is a mere shift."""
        hidden = self.behaviour.constrain(outputs)
        for name, constraint in self.behaviour.constraints:
            if constraint is positive:
                hidden[name] = self.units.get(name, 1.0) * jnp.exp(jnp.minimum(outputs[name], 30))
            elif constraint is real:
                hidden[name] = self.units.get(name, 1.0) * outputs[name]
        return hidden
