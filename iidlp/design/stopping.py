"""When to stop asking."""

import jax
import jax.numpy as jnp

from iidlp.base import blocks, trees
from iidlp.base.types import Array, Design, Key, Scalar, Tree
from iidlp.design.base import Part
from iidlp.design.period import Period
from iidlp.inference.base import Feature
from iidlp.information import estimate
from iidlp.information.own import own_bytes, own_eig

_DRAWS = 256


class Stopping(Part):
    """Stops a study for good when answers are no longer worth asking for, or cannot be afforded.

    Attributes:
        min_gain: Stop when the mean expected information gain of a proposal's questions, in nats
            per answer, is below this. It needs a posterior. The study goes on if the posterior has
            too few draws to tell how large one of the gains is.
        budget: The most questions to ask, answered or not. The last cohort may be cut short.

    >>> method = iidlp.get_method("auto").replace(stopping=iidlp.Stopping(0.01, budget=500))
    """

    min_gain: Scalar | None = None
    budget: int | Array | None = None

    handles_padding = True

    @property
    def needs(self) -> Feature:
        """A posterior, if the gain is to be measured."""
        return Feature.NONE if self.min_gain is None else Feature.UNCERTAINTY

    def __call__(
        self, key: Key, period: Period, designs: Design, wanted: Array
    ) -> tuple[Array, Array | None]:
        """Which of the `wanted` rows [R] with `designs` [R, ...] to ask, and their mean gain."""
        kept, gain = wanted, None
        if self.budget is not None:
            kept &= period.asked + jnp.cumsum(wanted) <= self.budget
        if self.min_gain is not None:
            draw_key, answer_key = jax.random.split(key)
            draws = estimate.by_person(period.draw(draw_key, _DRAWS))

            def of_row(row: Tree) -> estimate.Estimate:
                number, design = row
                own, key = (
                    trees.take(draws, number // period.questions),
                    jax.random.fold_in(answer_key, number),
                )
                return own_eig(key, period.behaviour, own, design, answers=_DRAWS)

            row_bytes = own_bytes(period.behaviour, draws, designs, _DRAWS)
            gains = blocks.map_blocks(of_row, (jnp.arange(len(wanted)), designs), row_bytes, None)
            gain = jnp.sum(gains.value, where=wanted) / jnp.maximum(wanted.sum(), 1)
            kept &= ~(gain < self.min_gain) | jnp.any(gains.saturated & wanted)
        return kept, gain
