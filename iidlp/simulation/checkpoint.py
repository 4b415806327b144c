"""Metrics of the user's own: what they may look at, and the numbers that they give."""

import collections
from collections.abc import Callable, Mapping

import jax.numpy as jnp
from flax import struct
from jax.typing import ArrayLike

from iidlp.base import trees
from iidlp.base.types import Array, Hidden, Key
from iidlp.design.loop import State
from iidlp.design.period import Belief
from iidlp.design.proposal import Diagnostics
from iidlp.inference.base import Fit
from iidlp.models.history import History
from iidlp.simulation.world import Simulated, World


class UndefinedError(ValueError):
    """A metric asked for something that this run lacks, and so has no value in it."""


class Checkpoint(struct.PyTreeNode):
    """A run after one of its periods, as a metric `(key, checkpoint)` of a sweep sees it.

    A metric runs in compiled code. It returns one number, or a dictionary of them by name. If it
    asks for `fit`, `draw` or `truth` in a run that has none, its cells stay empty for that run.

    Attributes:
        period: How many periods have been answered, from 1 to T.
        state: The study, with the model and the policy's own state.
        world: The whole world, with any test set.
        diagnostics: Those of this period's proposal, and under `fit` those of `fit`.

    >>> def revenue(key, checkpoint: iidlp.Checkpoint):
    ...     history = checkpoint.history
    ...     return jnp.sum(history.design * history.answer, where=history.mask)
    """

    period: Array
    state: State
    world: World
    diagnostics: Diagnostics

    @property
    def history(self) -> History:
        """Room for every row of the run, of which `mask` marks those answered so far."""
        return self.state.history

    @property
    def latest(self) -> Array:
        """[C], true for the rows of the history that were answered in this period."""
        each = self.history.capacity // self.world.periods
        return self.history.mask & (jnp.arange(self.history.capacity) >= (self.period - 1) * each)

    @property
    def truth(self) -> Hidden:
        """The true parameters [N, ...] of this period's respondents."""
        if not isinstance(respondents := self.world.respondents, Simulated):
            raise UndefinedError("the truth of recorded respondents is unknown")
        return trees.take(respondents.hidden, self.period - 1)

    @property
    def fit(self) -> Fit:
        """The method's own fit to all the answers so far, those of this period included."""
        if self.state.method.inference is None:
            raise UndefinedError("a method without a learner has no fit")
        return self.state.fit

    @property
    def draw(self) -> Belief:
        """`draw(key, count)` gives draws [count, N, ...] of `truth` under `fit`."""
        contexts, people = trees.take((self.world.contexts, self.world.people), self.period - 1)
        if people is None:
            people = self.state.next_person - len(contexts) + jnp.arange(len(contexts))
        return Belief(self.state.model, self.fit.posterior, contexts, people, self.history)


type Metric = Callable[[Key, Checkpoint], ArrayLike | Mapping[str, ArrayLike]]


def measure(key: Key, name: str, metric: Metric, checkpoint: Checkpoint) -> dict[str, Array]:
    """A metric's numbers by column. A lone number's column is `name`."""
    value = metric(key, checkpoint)
    columns: dict[str, Array] = collections.OrderedDict()  # JAX would sort a plain dictionary.
    for column, number in (value if isinstance(value, Mapping) else {name: value}).items():
        if number is None or jnp.shape(number):
            given = "None" if number is None else f"of shape {jnp.shape(number)}"
            raise ValueError(f"{column} must be one number, but is {given}")
        columns[column] = trees.as_float(number)
    return columns
