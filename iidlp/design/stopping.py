"""When to stop asking."""

import functools

import jax
import jax.numpy as jnp
from flax import struct

from iidlp.base.types import Array, Design, Key, Rate
from iidlp.design.period import Period
from iidlp.inference.fitting import Feature
from iidlp.information.predictive_gain import own_gain

_DRAWS = 256


class Stopping(struct.PyTreeNode):
    """Stops a study for good when answers are no longer worth asking for, or cannot be afforded.

    Attributes:
        min_gain: Stop when the mean EIG of a proposal's questions, in nats per answer, is below
            this. It needs a method with a posterior.
        budget: The most questions to ask, answered or not. The last cohort may be cut short.
    """

    min_gain: Rate | None = None
    budget: int | Array | None = None

    @property
    def needs(self) -> Feature:
        """A posterior, if the gain is to be measured."""
        return Feature.NONE if self.min_gain is None else Feature.UNCERTAINTY

    def __call__(
        self, key: Key, period: Period, seat: Array, designs: Design, asked: Array
    ) -> tuple[Array, Array | None]:
        """Which rows [R] of a proposal to ask after `asked` questions, and their mean EIG."""
        wanted, gain = jnp.ones(len(seat), bool), None
        if self.budget is not None:
            wanted = asked + jnp.arange(len(seat)) < self.budget
        if self.min_gain is not None:
            draw_key, answer_key = jax.random.split(key)
            draws = jax.tree.map(lambda leaf: leaf.T[seat], period.draw(draw_key, _DRAWS))
            gains = jax.vmap(functools.partial(own_gain, answer_key, period.behaviour))(
                draws, designs
            )
            gain = gains.mean()
            wanted &= ~(gain < self.min_gain)
        return wanted, gain
