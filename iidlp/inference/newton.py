"""The learner for many answers: the posterior's mode and its curvature, in a few passes."""

from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from flax import struct
from jax.flatten_util import ravel_pytree

from iidlp.base import trees
from iidlp.base.trees import static
from iidlp.base.types import Array, Key, Rate, Tree
from iidlp.inference.fitting import Feature, Fit, FitInfo
from iidlp.inference.forms import Linearised, hierarchy_of
from iidlp.inference.marginal import Block, Proposal
from iidlp.inference.surfaces import Coordinates, Pilot, Surfaces
from iidlp.models.history import History
from iidlp.models.model import Model
from iidlp.models.panel import Layout, Panel, deal

_BLOCK_ROWS = 2048
_LONGEST_STEP = 1.0  # prior standard deviations, in any one coordinate
_TRIES = 12


class _Progress(NamedTuple):
    steps: Array
    calm: Array  # how many steps in a row gained next to nothing
    damping: Array
    position: Array
    proposal: Proposal
    loss: Array
    origin: Array  # where the last step began
    root: Array  # [W, W], of the covariance there


class Newton(struct.PyTreeNode):
    """Laplace's method on the model and prior of `Bayes`, with deviations integrated out.

    Each damped Newton step is two passes over the answers in blocks, so time and memory are in
    proportion to them. The normal posterior is accurate when there are many people for each
    weight; with few, use `Bayes`. It gives stored draws, or an `Individuals`.

    Attributes:
        draws: How many draws to store.
        points: The points per person and individual parameter at which deviations are integrated.
        max_steps: The most steps. `FitInfo.converged` says whether they sufficed.
        prior_weight: The power of the prior. Near zero, the mode is the maximum-likelihood
            estimate and the intervals are Wald's.
        pilot: An earlier fit to take as the prior.
        layout: How answers are arranged by person. `iidlp.fit` sets it to suit the history.
    """

    draws: int = static(1000)
    points: int = static(16)
    max_steps: int = static(100)
    prior_weight: Rate = 1.0
    pilot: Pilot | None = None
    layout: Layout | None = static(None)

    provides: ClassVar[Feature] = Feature.ESTIMATE | Feature.UNCERTAINTY

    def __post_init__(self) -> None:
        trees.require_counts(self, "draws", "points", "max_steps")

    def sized_for(self, model: Model, history: History) -> "Newton":
        """The same learner, for this history alone and in blocks that fit the cache."""
        return self.replace(layout=Layout.of(_as_fitted(model, history), _BLOCK_ROWS))

    def init(self, key: Key, model: Model, history: History) -> Fit:
        """Draws from the prior, to first order around a random starting point."""
        coordinates = Coordinates.of(model, history, self.pilot)
        start_key, key = jax.random.split(key)
        start = 0.3 * jax.random.normal(start_key, (coordinates.size,))
        return self._draw(key, coordinates, start, start, jnp.eye(coordinates.size))

    def update(self, key: Key, model: Model, fit: Fit, history: History) -> tuple[Fit, FitInfo]:
        """Climbs from the last mode to that of `history`."""
        coordinates = Coordinates.of(model, history, self.pilot)
        layout, size = self.layout or Layout.for_any(history), len(model.individual)
        panel, (key, draw_key) = deal(_as_fitted(model, history), layout), jax.random.split(key)
        shape = layout.blocks, layout.people, size
        prior = Proposal(jnp.zeros(shape), jnp.broadcast_to(jnp.eye(size), (*shape, size)))
        none, root = jnp.int32(0), jnp.eye(coordinates.size)
        done = jax.lax.while_loop(
            lambda now: (now.calm < 2) & (now.steps < self.max_steps) & jnp.isfinite(now.loss),
            lambda now: self._step(jax.random.fold_in(key, now.steps), coordinates, panel, now),
            _Progress(
                none, none, jnp.ones(()), fit.sampler, prior, jnp.zeros(()), fit.sampler, root
            ),
        )
        loss = jnp.where(jnp.isfinite(done.root).all(), done.loss, jnp.nan)
        info = FitInfo.of(loss / jnp.maximum(history.mask.sum(), 1), done.steps)
        fit = self._draw(draw_key, coordinates, done.position, done.origin, done.root)
        return fit, info.replace(converged=done.calm >= 2)

    def _step(self, key: Key, coordinates: Coordinates, panel: Panel, now: _Progress) -> _Progress:
        size, here = len(coordinates.model.individual), coordinates.expand(now.position)
        items = trees.numbered_keys(key, len(panel.seat)), panel, now.proposal

        def block(item: Tree) -> Block:
            count = 4 * -(-self.points * size // 4)  # two halves of antithetic pairs
            return Block.of(item[0], coordinates, item[1], item[2], here, count)

        def add(totals: Tree, item: Tree) -> tuple[Tree, Array]:
            values, *terms = block(item).derivatives(here[0])
            return jax.tree.map(jnp.add, totals, terms), values

        chain = jax.jacfwd(lambda z: ravel_pytree(coordinates.expand(z))[0])(now.position)
        zeros = [jnp.zeros(len(chain)), jnp.zeros((len(chain), len(chain)))]
        (gradient, matrix), values = jax.lax.scan(add, zeros, items)
        with jax.default_matmul_precision("highest"):
            gradient = gradient @ chain - self.prior_weight * now.position
            information, axes = jnp.linalg.eigh(chain.T @ matrix @ chain)
        # Far from the mode the likelihood can curve upwards, which says as much about the scale.
        precision = abs(information) + self.prior_weight

        def attempt(last: Tree) -> Tree:
            tries, _, damping, *_ = last
            damping = jnp.where(tries > 0, 8 * damping + 1, damping / 4)
            move = axes @ (gradient @ axes / (precision + damping))
            there = now.position + move / jnp.maximum(abs(move).max() / _LONGEST_STEP, 1)
            expanded = coordinates.expand(there)
            reached, proposal = jax.lax.map(lambda item: block(item).evaluate(*expanded), items)
            # Summing differences keeps the precision that a difference of two large sums loses.
            penalty = self.prior_weight * jnp.sum(there**2 - now.position**2) / 2
            return tries + 1, jnp.sum(reached - values) - penalty, damping, there, proposal

        rounding = 1e-6 * jnp.sqrt(jnp.sum(values**2))
        _, gain, damping, there, proposal = jax.lax.while_loop(
            lambda last: ~(last[1] > -rounding) & (last[0] < _TRIES),
            attempt,
            (0, jnp.full((), -jnp.inf, float), now.damping, now.position, now.proposal),
        )
        there, proposal = trees.select(
            gain > -rounding, (there, proposal), (now.position, now.proposal)
        )
        # Each measured direction may stay a fraction of a standard deviation from the mode: more
        # with deviations, whose integration error moves the mode that far from step to step.
        enough = (0.15 if size else 0.02) * jnp.sum(abs(information) / precision) + rounding
        calm = jnp.where(gain > enough, 0, now.calm + 1)
        root = axes * jax.lax.rsqrt(precision)
        return _Progress(
            now.steps + 1, calm, damping, there, proposal, -values.sum(), now.position, root
        )

    def _draw(
        self, key: Key, coordinates: Coordinates, mode: Array, origin: Array, root: Array
    ) -> Fit:
        """Draws in antithetic pairs, with the exact mean and, given enough, covariance.

        The network is expanded at `origin`, since ridges run another way even a short step on.
        """
        noise = jax.random.normal(key, (-(-self.draws // 2), coordinates.size))
        if len(noise) > coordinates.size:
            noise = jnp.linalg.qr(noise)[0] * len(noise) ** 0.5
        offsets = jnp.matmul(jnp.concatenate([noise, -noise]), root.T, precision="highest")
        (weights, spreads), change = jax.linearize(coordinates.expand, origin)
        changes, spread_changes = jax.vmap(change)(mode - origin + offsets)
        at = jax.tree.map(lambda w, c: jnp.broadcast_to(w, c.shape), weights, changes)
        hierarchy = Linearised(hierarchy_of(coordinates.model))
        population = Surfaces({"at": at, "change": changes}, coordinates.scaling, hierarchy)
        fit = coordinates.fit_with(population, spreads + spread_changes, mode + offsets)
        return fit.replace(sampler=mode)


def _as_fitted(model: Model, history: History) -> History:
    """Without deviations every row is a person, whose context is their own."""
    return history if model.individual else history.replace(person=jnp.arange(history.capacity))
