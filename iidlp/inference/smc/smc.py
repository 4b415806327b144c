"""The learner for a few latents, whose posterior may have several modes or thin ridges."""

from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp

from iidlp.base import trees
from iidlp.base.streams import Stream
from iidlp.base.trees import static
from iidlp.base.types import Array, Key
from iidlp.inference.base import Fit, FitInfo, Learner, fit_once
from iidlp.inference.smc import passes
from iidlp.inference.smc.likelihood import Rows
from iidlp.inference.smc.passes import Cloud
from iidlp.inference.target import Target
from iidlp.models.answers import IMPOSSIBLE
from iidlp.models.history import History
from iidlp.population.model import Model

_LEAST_PARTICLES = 64
_MOST_RESTARTS = 3
_TOLERANCE = 2.0  # nats, by which the evidence of two passes in one posterior may differ
_GROWTH = 4  # of the particles, from one refinement to the next


class ParticleFit(Fit):
    """The state of `SMC`."""

    cloud: Cloud


class _Best(NamedTuple):
    cloud: Cloud
    passes: Array  # [], how many were made
    surprised: Array  # [], whether any was, after which even a sound one may be in a poor mode


class SMC(Learner[ParticleFit]):
    """Follows the posterior with particles, by sequential Monte Carlo (Del Moral et al., 2006).

    New answers are tempered in, in stages that each keep half of the effective sample size. After
    each the particles are resampled, and moved until they forget where they were. The moves come
    from a mixture of normals that is fitted to the particles, and need no gradient and no tuning.
    It suits up to about 20 latents, and `Bayes` suits more.

    `FitInfo.tempering` has the evidence, and says if the particles have lost the posterior. An
    update that loses it starts again from the prior up to three times, with the answers in a random
    order. Called from Python, `fit` and `refit` then go on with 4 and 16 times as many particles.

    Attributes:
        particles: How many. An even number.
        max_moves: The most moves in one stage.
        max_attempts: The most fits, with ever more particles, that `fit` and `refit` make.

    >>> prior = {"valuation": distrax.Uniform(0.0, 40.0)}
    >>> model = iidlp.Model(iidlp.posted_price.fix(sharpness=9.0), prior=prior)
    >>> history = iidlp.make_history(None, designs=[10.0, 30.0], answers=[1, 0])
    >>> fit, info = iidlp.fit(jax.random.key(0), model, iidlp.SMC(), history)
    >>> round(float(jnp.exp(info.tempering.log_evidence)), 1)  # Half of the prior fits.
    0.5
    """

    particles: int = static(1024)
    max_moves: int = static(40)
    max_attempts: int = static(3)

    def __post_init__(self) -> None:
        trees.require_counts(self, "particles", "max_moves", "max_attempts")
        if self.particles % 2 or self.particles < _LEAST_PARTICLES:
            raise ValueError(
                f"SMC.particles must be even and at least {_LEAST_PARTICLES}, not {self.particles}"
            )

    def init(self, key: Key, target: Target) -> ParticleFit:
        """Draws from the prior."""
        latents = target.population.sample(key, self.particles)
        shape = target.history.capacity, len(target.population.effects.outputs), self.particles
        return ParticleFit(target.posterior(latents), Cloud.of_prior(latents.T, jnp.zeros(shape)))

    def update(self, key: Key, target: Target, fit: ParticleFit) -> tuple[ParticleFit, FitInfo]:
        """Tempers in the rows that the particles have not seen."""
        target, rows, stream = jax.lax.stop_gradient(target), Rows.of(target), Stream.of(key)
        history, last = target.history, _resumed(stream.at(0), target, fit.cloud)
        places, count = jnp.arange(history.capacity), last.latents.shape[1]

        def from_prior(number: Array) -> Cloud:
            latents = target.population.sample(jax.random.fold_in(key, number), count)
            return Cloud.of_prior(latents.T, stream.at(1).at(number).normal(*last.scores.shape))

        def attempt(best: _Best) -> _Best:
            own, afresh = stream.at(2).at(best.passes), best.passes > 0
            start = jax.lax.cond(afresh, from_prior, lambda _: last, best.passes)
            # Answers in another order are unlikely to mislead the particles in the same way.
            keys = jnp.where(afresh, own.at(0).uniform(len(places)), rows.order / len(places))
            turns = jnp.argsort(jnp.argsort(keys + (places >= rows.answered)))
            found = passes.through(own.at(1), target, rows, turns, start, self.max_moves)
            lead = found.report.log_evidence - best.cloud.report.log_evidence
            better = ~afresh | ~(lead < jnp.where(found.report.reliable, -_TOLERANCE, _TOLERANCE))
            surprised = best.surprised | passes.is_surprise(found.report.surprise, found)
            return _Best(trees.select(better, found, best.cloud), best.passes + 1, surprised)

        def unfinished(best: _Best) -> Array:
            lost = (best.surprised | ~best.cloud.report.reliable) & (best.passes <= _MOST_RESTARTS)
            return (best.passes == 0) | lost

        first = _Best(last, jnp.int32(0), jnp.array(False))
        cloud = jax.lax.while_loop(unfinished, attempt, first).cloud
        mean = cloud.log_likelihood.mean()
        loss = jnp.where(
            mean > IMPOSSIBLE / 2 / count, -mean / jnp.maximum(rows.answered, 1), jnp.nan
        )
        info = FitInfo.of(loss, cloud.report.moves).replace(tempering=cloud.report)
        return ParticleFit(target.posterior(cloud.latents.T), cloud), info

    def refinements(
        self, key: Key, model: Model, history: History, start: ParticleFit | None = None
    ) -> Iterator[tuple[ParticleFit, FitInfo]]:
        """One update, and then fits from the prior with ever more particles."""
        for number in range(self.max_attempts):
            larger = self.replace(particles=self.particles * _GROWTH**number)
            yield fit_once(key, model, larger, history, None if number else start)


def _resumed(stream: Stream, target: Target, cloud: Cloud) -> Cloud:
    """The last update's particles, with fresh scores for the rows that they have not counted."""
    history, same = target.history, (0, 0, 0)
    scores = jax.lax.pad(
        cloud.scores, 0.0, [(0, history.capacity - len(cloud.scores), 0), same, same]
    )
    counted = history.mask & (jnp.cumsum(history.mask) <= cloud.counted)
    scores = jnp.where(counted[:, None, None], scores, stream.normal(*scores.shape))
    zeros = {"surprise": jnp.zeros(()), "stages": jnp.int32(0), "moves": jnp.int32(0)}
    return cloud._replace(scores=scores, report=cloud.report.replace(**zeros))
