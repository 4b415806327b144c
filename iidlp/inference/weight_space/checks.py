"""What the learners that train weights refuse."""

import jax.numpy as jnp

from iidlp.base import trees
from iidlp.base.status import Status, flag
from iidlp.base.types import Array, Weights
from iidlp.inference.base import Learner
from iidlp.models.answers import count_answers, probe
from iidlp.models.history import History
from iidlp.population.model import Model
from iidlp.population.networks.mlp import MLP
from iidlp.population.networks.structure import Structure

_PROBES = 64  # rows
_LARGE = 100  # for a feature, and for the negative log-likelihood per answer


def require_no_random_effects(learner: Learner, model: Model) -> None:
    """Raises if the model has random effects, which `learner` would ignore."""
    if model.individual:
        raise ValueError(f"{type(learner).__name__} cannot fit random effects: use Bayes or Newton")


def check_scale(model: Model, start: Weights, history: History) -> Array:
    """Flags inputs so large that small steps from the weights `start` would learn nothing."""
    contexts, designs, answers = history.rows(history.evenly_spaced(_PROBES))
    large = isinstance(model.network, MLP | Structure) & jnp.any(abs(contexts).mean(0) > _LARGE)
    if count_answers(probe(model.behaviour, trees.take(designs, 0))):
        large |= model.log_probability(start, contexts, designs, answers).mean() < -_LARGE
    return flag(large & history.mask.any(), Status.UNSCALED)
