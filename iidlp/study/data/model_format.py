"""A table's format together with its behaviour, which gives rows of numbers their shape."""

import dataclasses

import jax
import numpy as np

from iidlp.base import compiling, trees
from iidlp.base.blocks import doubled
from iidlp.base.types import Array, Design
from iidlp.models import answers
from iidlp.models.behaviour import Behaviour
from iidlp.models.behaviours import logit
from iidlp.models.behaviours.choice import Menu
from iidlp.models.behaviours.lapse import attentive
from iidlp.models.behaviours.ready import READY
from iidlp.study.arrays import Flags, Floats
from iidlp.study.data.designs import TableFormat
from iidlp.study.data.spec import Spec


@dataclasses.dataclass(frozen=True)
class ModelFormat(TableFormat):
    """How one spec's designs and answers become the arrays that its behaviour takes."""

    behaviour: Behaviour

    @classmethod
    def checked(cls, spec: Spec, behaviour: Behaviour) -> "ModelFormat":
        """Checks that the spec gives the behaviour what it takes."""
        function = attentive(behaviour)
        ready = next((name for name, one in READY.items() if one.function == function), None)
        taken = function.coefficients.names if isinstance(function, logit.Linear) else None
        result = cls(**vars(TableFormat.of(spec, ready, taken)), behaviour=behaviour)
        count = answers.count_for(behaviour, trees.take(result.shape(result.blank(1)), 0))
        if (count or 0) != len(result.options):
            raise ValueError(
                f"the behaviour gives {count or 'numbers as'} answers, but the spec has "
                f"{len(result.options)} options"
            )
        return result

    def shape(self, rows: Floats) -> Design:
        """The designs [R, ...] that rows [R, V] stand for."""
        design = self.spec.design
        if isinstance(design, dict):
            return dict(zip(design, rows.T, strict=True))
        if design:
            return rows[:, 0] if isinstance(design, str) and not self.spec.follow_up.bid else rows
        options = self.by_option(rows)
        limited = self.spec.option or any(option.available for option in self.options)
        return Menu._make([options, self.offered(rows)]) if limited else options

    def _possible(self, numbers: Floats, rows: Floats) -> Flags:
        padded = np.arange(doubled(len(rows), 32)) % len(rows)
        logs = _log_likelihoods(self.behaviour, self.shape(rows[padded]), numbers[padded])
        return ~np.isnan(np.asarray(logs))[: len(rows)]


@compiling.jit
def _log_likelihoods(behaviour: Behaviour, designs: Design, given: Floats) -> Array:
    return jax.vmap(lambda design, y: answers.probe(behaviour, design).log_prob(y))(designs, given)
