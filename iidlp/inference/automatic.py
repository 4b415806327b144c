"""The learner of `auto`, which picks particles or chains to suit the model."""

from collections.abc import Iterator
from typing import Any

import jax

from iidlp.base.types import Key
from iidlp.inference.base import Fit, FitInfo, Learner
from iidlp.inference.mcmc.bayes import Bayes
from iidlp.inference.smc.smc import SMC
from iidlp.inference.target import Target
from iidlp.models.history import History
from iidlp.population.model import Model

_MOST_LATENTS = 24


class Automatic(Learner[Fit]):
    """`SMC` where a few parameters hold for everyone, and otherwise `Bayes`.

    Particles win where answers come a few at a time and the posterior may have any shape. So they
    are used for a model without contexts or random effects that has up to 24 latents.

    Attributes:
        chains: The learner for other models.
        particles: The learner for those.

    >>> method = iidlp.get_method("auto").replace(inference=iidlp.Automatic(iidlp.Bayes(chains=8)))
    """

    chains: Bayes = Bayes()
    particles: SMC = SMC()

    def init(self, key: Key, target: Target) -> Fit:
        """That of the learner that suits."""
        return self._for(target.model, target.history).init(key, target)

    def update(self, key: Key, target: Target, fit: Fit) -> tuple[Fit, FitInfo]:
        """That of the learner that suits."""
        return self._for(target.model, target.history).update(key, target, fit)

    def refinements(
        self, key: Key, model: Model, history: History, start: Fit | None = None
    ) -> Iterator[tuple[Fit, FitInfo]]:
        """Those of the learner that suits."""
        return self._for(model, history).refinements(key, model, history, start)

    def sized_for(self, model: Model, history: History) -> Learner[Fit]:
        """The learner that suits."""
        return self._for(model, history).sized_for(model, history)

    def _for(self, model: Model, history: History) -> Learner[Any]:
        return (
            self.particles
            if self.chains.pilot is None and suits_particles(model, history)
            else self.chains
        )


def suits_particles(model: Model, history: History) -> bool:
    """Whether a few latents give the same parameters to everyone."""
    if model.individual or history.context.shape[1]:
        return False
    return jax.eval_shape(Target.of, model, history).population.size <= _MOST_LATENTS
