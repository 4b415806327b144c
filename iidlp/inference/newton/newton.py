"""The learner for many answers: the posterior's mode and its curvature, in a few passes."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from iidlp.base import trees
from iidlp.base.trees import static
from iidlp.base.types import Array, Key, Scalar, Tree
from iidlp.inference.base import Fit, FitInfo, Learner
from iidlp.inference.newton.likelihood import Likelihood
from iidlp.inference.newton.marginal import Block, Proposal
from iidlp.inference.posteriors import Stored, with_effects
from iidlp.inference.target import Target
from iidlp.models.history import History
from iidlp.models.panel import Layout, Panel, arrange
from iidlp.population.base import Population
from iidlp.population.model import Model
from iidlp.population.pilot import Pilot
from iidlp.population.regression.linearised import Linearised

_BLOCK_ROWS = 2048
_START_SCALE = 0.3  # The search starts at random, since zero is a saddle point of a network.
_LONGEST_STEP = 1.0  # prior standard deviations, in any one coordinate
_TRIES = 12  # of one step, each with more damping
_FLATTEST = 0.01  # The least precision, against that of a normal with the prior's width.
# A step is negligible if it gains fewer nats than this for each measured direction. With random
# effects, the error of their integration moves the mode that far from step to step.
_NEGLIGIBLE, _NEGLIGIBLE_WITH_EFFECTS = 0.02, 0.15


class NewtonFit(Fit):
    """The state of `Newton`."""

    mode: Array  # [W]
    likelihood: Likelihood | None = None


class _Progress(NamedTuple):
    steps: Array
    calm: Array  # how many steps in a row gained next to nothing
    damping: Array
    position: Array
    proposal: Proposal
    loss: Array
    origin: Array  # where the last step began
    root: Array  # [W, W], of the covariance there


class _Attempt(NamedTuple):
    tries: Array
    gain: Array
    damping: Array
    position: Array
    proposal: Proposal


class Newton(Learner[NewtonFit]):
    """Laplace's method on the model's prior, with random effects integrated out.

    Each damped Newton step (Levenberg, 1944) is two passes over the answers in blocks, so time and
    memory are in proportion to them. The normal posterior is accurate when there are many people
    for each weight; with few, use `Bayes`. It gives stored draws, or an `Individuals`.

    Attributes:
        draws: How many draws to store.
        points: The points per person and random effect at which the effects are integrated.
        max_steps: The most steps. `FitInfo.converged` says whether they sufficed.
        prior_weight: The power of the prior. Near zero, the mode is the maximum-likelihood
            estimate and the intervals are Wald's.
        pilot: An earlier fit to take as the prior, in place of the model's.
        layout: How answers are arranged by person. `iidlp.fit` sets it to suit the history.

    >>> maximum_likelihood = iidlp.Newton(prior_weight=1e-4)
    """

    draws: int = static(1000)
    points: int = static(16)
    max_steps: int = static(100)
    prior_weight: Scalar = 1.0
    pilot: Pilot | None = None
    layout: Layout | None = static(None)

    def __post_init__(self) -> None:
        trees.require_counts(self, "draws", "points", "max_steps")

    def sized_for(self, model: Model, history: History) -> "Newton":
        """The same learner, for this history alone and in blocks that fit the cache."""
        return self.replace(layout=Layout.of(_as_fitted(model, history), _BLOCK_ROWS))

    def init(self, key: Key, target: Target) -> NewtonFit:
        """Draws from a normal like the prior, to first order around a random starting point."""
        population, (start_key, key) = target.under(self.pilot).population, jax.random.split(key)
        start = _START_SCALE * jax.random.normal(start_key, (population.size,))
        return self._draw(key, population, start, start, jnp.eye(population.size))

    def update(self, key: Key, target: Target, fit: NewtonFit) -> tuple[NewtonFit, FitInfo]:
        """Climbs from the last mode to the target's."""
        target, (key, draw_key) = target.under(self.pilot), jax.random.split(key)
        population, history = target.population, target.history
        layout, size = self.layout or Layout.for_any(history), len(population.effects.outputs)
        panel, shape = (
            arrange(_as_fitted(target.model, history), layout),
            (layout.blocks, layout.people),
        )
        done = jax.lax.while_loop(
            lambda now: (now.calm < 2) & (now.steps < self.max_steps) & jnp.isfinite(now.loss),
            lambda now: self._step(jax.random.fold_in(key, now.steps), target, panel, now),
            _Progress(
                steps=jnp.int32(0),
                calm=jnp.int32(0),
                damping=jnp.ones(()),
                position=fit.mode,
                proposal=Proposal(
                    jnp.zeros((*shape, size)), jnp.tile(jnp.eye(size), (*shape, 1, 1))
                ),
                loss=jnp.zeros(()),
                origin=fit.mode,
                root=jnp.eye(population.size),
            ),
        )
        loss = jnp.where(jnp.isfinite(done.root).all(), done.loss, jnp.nan)
        info = FitInfo.of(loss / jnp.maximum(history.mask.sum(), 1), done.steps)
        fit = self._draw(draw_key, population, done.position, done.origin, done.root)
        return fit, info.replace(converged=done.calm >= 2)

    def _step(self, key: Key, target: Target, panel: Panel, now: _Progress) -> _Progress:
        population = target.population
        size, here = len(population.effects.outputs), population.expand(now.position)
        items = trees.numbered_keys(key, len(panel.seat)), panel, now.proposal

        def block(item: tuple[Key, Panel, Proposal]) -> Block:
            count = 4 * -(-self.points * size // 4)  # two halves of antithetic pairs
            return Block.of(item[0], target, item[1], item[2], here, count)

        def add(totals: Tree, item: tuple[Key, Panel, Proposal]) -> tuple[Tree, Array]:
            values, *terms = block(item).derivatives(here.weights)
            return jax.tree.map(jnp.add, totals, terms), values

        chain = jax.jacfwd(lambda z: ravel_pytree(population.expand(z))[0])(now.position)
        zeros = [jnp.zeros(len(chain)), jnp.zeros((len(chain), len(chain)))]
        (gradient, matrix), values = jax.lax.scan(add, zeros, items)
        log_prior, prior_gradient = jax.value_and_grad(population.log_prob)(now.position)
        with jax.default_matmul_precision("highest"):
            gradient = gradient @ chain + self.prior_weight * prior_gradient
            measured, precision, axes = self._curvature(
                population, now.position, chain.T @ matrix @ chain
            )

        def attempt(last: _Attempt) -> _Attempt:
            damping = jnp.where(last.tries > 0, 8 * last.damping + 1, last.damping / 4)
            move = axes @ (gradient @ axes / (precision + damping))
            there = now.position + move / jnp.maximum(abs(move).max() / _LONGEST_STEP, 1)
            expanded = population.expand(there)
            reached, proposal = jax.lax.map(lambda item: block(item).evaluate(expanded), items)
            # Summing differences keeps the precision that a difference of two large sums loses.
            gain = jnp.sum(reached - values)
            gain += self.prior_weight * (population.log_prob(there) - log_prior)
            return _Attempt(last.tries + 1, gain, damping, there, proposal)

        rounding = 1e-6 * (jnp.sqrt(jnp.sum(values**2)) + self.prior_weight * abs(log_prior))
        never = jnp.full((), -jnp.inf, float)
        last = jax.lax.while_loop(
            lambda last: ~(last.gain > -rounding) & (last.tries < _TRIES),
            attempt,
            _Attempt(jnp.int32(0), never, now.damping, now.position, now.proposal),
        )
        position, proposal = trees.select(
            last.gain > -rounding, (last.position, last.proposal), (now.position, now.proposal)
        )
        enough = (_NEGLIGIBLE_WITH_EFFECTS if size else _NEGLIGIBLE) * measured + rounding
        return _Progress(
            steps=now.steps + 1,
            calm=jnp.where(last.gain > enough, 0, now.calm + 1),
            damping=last.damping,
            position=position,
            proposal=proposal,
            loss=-values.sum(),
            origin=now.position,
            root=axes * jax.lax.rsqrt(precision),
        )

    def _curvature(
        self, population: Population, position: Array, information: Array
    ) -> tuple[Array, Array, Array]:
        """How many directions the answers measure, and the precision [W] along its axes [W, W]."""
        values, axes = jnp.linalg.eigh(information)
        # Far from the mode the likelihood can curve upwards, which says as much about the scale.
        precision = abs(values) + self.prior_weight
        measured = jnp.sum(abs(values) / precision)
        if not population.standard_normal:
            prior = -self.prior_weight * jax.hessian(population.log_prob)(position)
            values, axes = jnp.linalg.eigh(information + prior)
            precision = jnp.maximum(abs(values), _FLATTEST * self.prior_weight)
        return measured, precision, axes

    def _draw(
        self, key: Key, population: Population, mode: Array, origin: Array, root: Array
    ) -> NewtonFit:
        """Draws in antithetic pairs, with the exact mean and, given enough, covariance.

        The network is expanded at `origin`, since ridges run another way even a short step on.
        """
        noise = jax.random.normal(key, (-(-self.draws // 2), population.size))
        if len(noise) > population.size:
            noise = jnp.linalg.qr(noise)[0] * len(noise) ** 0.5
        offsets = jnp.matmul(jnp.concatenate([noise, -noise]), root.T, precision="highest")
        here, change = jax.linearize(population.expand, origin)
        changes = jax.vmap(change)(mode - origin + offsets)
        at = jax.tree.map(lambda w, c: jnp.broadcast_to(w, c.shape), here.weights, changes.weights)
        base, latents = population.original(mode + offsets)
        stored = Stored(Linearised(base), {"at": at, "change": changes.weights}, latents)
        return NewtonFit(with_effects(stored, here.covariance + changes.covariance), mode)


def _as_fitted(model: Model, history: History) -> History:
    """Without random effects every row is a person, whose context is their own."""
    return history if model.individual else history.replace(person=jnp.arange(history.capacity))
