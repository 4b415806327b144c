"""What a policy may know of the rest of a study, and of what follows it."""

import jax.numpy as jnp
import numpy as np
from flax import struct

from iidlp.base import trees
from iidlp.base.types import Array
from iidlp.design.problem import DecisionProblem


class Outlook(struct.PyTreeNode):
    """The period, the horizon, who is still to come and what the study is for. All are optional.

    Give one to `propose`, and a policy finds it in `period.outlook`. `run_experiment` gives its
    world's. Its shapes stay the same from one period to the next, so it compiles once.

    Attributes:
        period: This period's number, from 0.
        horizon: T, how many periods the study has. By default those of `arrivals`, or without
            them this one is the last.
        arrivals: Who arrives in every period [T, M, F], of which only later periods are read. They
            may be a sample from a forecast. By default later cohorts are like this one.
        counts: For how many people each of `arrivals` stands [T, M], by default one. Zeros leave
            out rows, where cohorts differ in size.
        served: A sample [M', F] of the people for whom the model will be used. By default they are
            like all of the study's arrivals.
        problem: The decision that will be made for each of them. By default the model will be used
            to predict their answers.

    >>> int(iidlp.Outlook(period=3, arrivals=jnp.zeros((10, 50, 4))).periods_left)
    7
    """

    period: Array | int = 0
    horizon: Array | int | None = None
    arrivals: Array | None = None
    counts: Array | None = None
    served: Array | None = None
    problem: DecisionProblem | None = None

    @property
    def periods_left(self) -> Array:
        """How many periods there are from now on. This one always counts."""
        last = 0 if self.arrivals is None else len(self.arrivals)
        return jnp.maximum((last if self.horizon is None else self.horizon) - self.period, 1)

    @property
    def expected(self) -> Array:
        """`counts` [T, M], with its default."""
        if self.arrivals is None:
            raise ValueError("this outlook has no arrivals")
        return jnp.ones(self.arrivals.shape[:2]) if self.counts is None else self.counts

    @property
    def to_come(self) -> Array:
        """`counts` [T, M] for the periods after this one up to the horizon, and otherwise zero."""
        ahead = jnp.arange(len(self.expected)) - self.period
        return jnp.where(((ahead > 0) & (ahead < self.periods_left))[:, None], self.expected, 0)

    def checked(self, features: int) -> "Outlook":
        """The same with arrays of numbers, if it makes sense for contexts with so many features."""
        if not isinstance(self.problem, DecisionProblem | None):
            raise ValueError(f"problem must be a DecisionProblem, not {self.problem!r}")
        given = self.arrivals, self.counts, self.served
        arrays = np if (known := trees.is_known(self)) else jnp
        arrivals, counts, served = (x if x is None else arrays.asarray(x, float) for x in given)
        for name, contexts, axes in ("arrivals", arrivals, 2), ("served", served, 1):
            if contexts is None:
                continue
            if contexts.shape[axes:] != (features,) or 0 in contexts.shape[:axes]:
                needed = f"[{'periods, ' * (axes - 1)}people, {features}]"
                raise ValueError(f"{name} must have shape {needed}, not {contexts.shape}")
            if known and not np.isfinite(contexts).all():
                raise ValueError(f"{name} must be finite")
        if counts is not None and (arrivals is None or counts.shape != arrivals.shape[:2]):
            raise ValueError("counts must have a number for each of the arrivals [periods, people]")
        if known and counts is not None and not np.all((counts >= 0) & (counts < np.inf)):
            raise ValueError("counts must be finite and at least 0")
        for name, value in ("period", self.period), ("horizon", self.horizon):
            if known and value is not None and (np.ndim(value) or value < 0 or value % 1):
                raise ValueError(f"{name} must be a whole number from 0, not {value}")
        return self.replace(arrivals=arrivals, counts=counts, served=served)
