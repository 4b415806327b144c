"""What the chains sample: the posterior of the latents, given everyone's random effects.

Those can be held still in two ways. Holding their standard *scores* (non-centred) leaves the
latents free if people answered little. Holding the *outputs* that they give (centred) does so if
people answered much, and then the likelihood often drops out. Taking turns between the two suits
both (Yu and Meng, 2011). With a `Guide`, the first form holds each person's scores under their
own approximate posterior, which leaves the latents almost as free as with no random effects.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import struct

from iidlp.base import rows, trees
from iidlp.base.status import Status, flag
from iidlp.base.streams import Stream
from iidlp.base.types import Array, Scalar, Tree
from iidlp.inference.mcmc.guides import Guide
from iidlp.inference.target import Target
from iidlp.models.behaviour import Behaviour
from iidlp.models.likelihood import block_rows, row_log_probability
from iidlp.models.panel import Layout, Panel, arrange
from iidlp.population.base import Population


class Placement(NamedTuple):
    """What the latents imply for people with E random effects."""

    typical: Array  # [P, chunks], the outputs without random effects
    means: Array  # [E, N], those of the effects' rows at each person's first chunk
    root: Array  # [E, E, 1], of the effects' covariance
    inverse: Array  # [E, E, 1], of the root


class People(NamedTuple):
    """N people's random effects, and what follows from them."""

    scores: Array  # [E, N]
    log_likelihood: Array  # [N]
    at: Placement

    @property
    def effects(self) -> Array:
        """[E, N]."""
        return rows.multiply(self.at.root, self.scores)

    @property
    def outputs(self) -> Array:
        """[E, N], with the random effects."""
        return self.at.means + self.effects


type LogDensity = Callable[[Array], tuple[Array, People]]
"""From the latents [W] to their log-density up to a constant, and the people there."""


class Density(struct.PyTreeNode):
    """A target, arranged so that its gradient is cheap."""

    behaviour: Behaviour
    population: Population

    @property
    def status(self) -> Array:
        """The `Status` of the arrangement."""
        return jnp.int32(0)

    def people(self, latents: Array, scores: Array) -> People:
        """People with these `scores`, whose log-likelihoods are yet to be found."""
        raise NotImplementedError

    def given(
        self, stream: Stream, people: People, centred: Array, power: Scalar, guide: Guide | None
    ) -> LogDensity:
        """The density with the people held still, and the likelihood to a `power`."""
        raise NotImplementedError


class RowDensity(Density):
    """For a model without random effects. A gradient costs what the answered rows cost."""

    blocks: Tree  # the features, designs, answers and mask of blocks of answered rows
    count: Array  # [], the blocks that hold any

    @classmethod
    def of(cls, target: Target) -> "RowDensity":
        """Arranges the history."""
        history, population = target.history, target.population
        (order, count), size = history.answered(), block_rows(history)
        places = jnp.arange(-(-history.capacity // size) * size).reshape(-1, size)
        contexts, designs, answers = history.rows(order.at[places].get(mode="clip"))
        blocks = jax.vmap(population.features)(contexts), designs, answers, places < count
        return cls(target.model.behaviour, population, blocks, (count + size - 1) // size)

    def people(self, latents: Array, scores: Array) -> People:
        """One person, who gave all the answers and has no random effects."""
        return People(scores, jnp.zeros(1), Placement(*[scores] * 4))

    def given(
        self, stream: Stream, people: People, centred: Array, power: Scalar, guide: Guide | None
    ) -> LogDensity:
        """The posterior itself."""

        def log_density(latents: Array) -> tuple[Array, People]:
            total, _ = _with_gradient(self._total, self.population.expand(latents).weights)
            value = self.population.log_prob(latents) + power * total
            return value, people._replace(log_likelihood=total[None])

        return log_density

    def _total(self, weights: Tree) -> tuple[tuple[Array, None], Tree]:
        def block(weights: Tree, number: Array | int) -> Array:
            features, designs, answers, live = trees.take(self.blocks, number)
            hidden = self.population.constrain(self.population.outputs(weights, features))
            return row_log_probability(self.behaviour, hidden, designs, answers).sum(where=live)

        def add(number: Array | int, total: Tree) -> Tree:
            return jax.tree.map(jnp.add, total, jax.value_and_grad(block)(weights, number))

        zeros = jnp.zeros(()), jax.tree.map(jnp.zeros_like, weights)
        if trees.length(self.blocks, "blocks") == 1:  # A loop would make an accelerator wait.
            value, slopes = trees.select(self.count > 0, add(0, zeros), zeros)
        else:
            value, slopes = jax.lax.fori_loop(0, self.count, add, zeros)
        return (value, None), slopes


class PanelDensity(Density):
    """For a model with random effects."""

    panel: Panel
    features: Array  # [F, chunks]
    firsts: Array | None  # [N], each person's first chunk; None if everyone has just their own
    answered: Array  # [N], false for padding
    steady: Array  # [], whether everyone has one context
    whole: Array  # [], whether the layout held every answer

    @classmethod
    def of(cls, target: Target, layout: Layout) -> "PanelDensity":
        """Arranges the history."""
        panel, population = trees.take(arrange(target.history, layout), 0), target.population
        live, chunks = panel.live[0], jnp.arange(layout.chunks)
        firsts = jnp.full(layout.people, layout.chunks)
        firsts = firsts.at[panel.seat].min(jnp.where(live, chunks, layout.chunks))
        answered, firsts = firsts < layout.chunks, firsts % layout.chunks
        steady = jnp.all(panel.context == panel.context[firsts[panel.seat]], where=live[:, None])
        parts = panel, population.features(panel.context), None if layout.one_each else firsts
        return cls(
            target.model.behaviour,
            population,
            *parts,
            answered,
            steady,
            panel.holds(target.history, layout),
        )

    def people(self, latents: Array, scores: Array) -> People:
        """People with these `scores`."""
        return People(scores, jnp.zeros(scores.shape[1]), self.placement(latents)[0])

    @property
    def status(self) -> Array:
        """A fault, if the layout was sized for another history."""
        return flag(~self.whole, Status.MISFIT_LAYOUT)

    def log_likelihood(self, typical: Array, effects: Array) -> Array:
        """Of each person's answers [N], from outputs [P, chunks] and random effects [E, N]."""
        if self.firsts is not None:
            effects = rows.map_rows(self.panel.on_chunks, effects)
        outputs = rows.add(typical, self.population.effects.outputs, effects)
        each = self.panel.log_likelihood(self.behaviour, self.population.constrain(outputs))
        return each if self.firsts is None else self.panel.by_person(each, len(self.firsts))

    def given(
        self, stream: Stream, people: People, centred: Array, power: Scalar, guide: Guide | None
    ) -> LogDensity:
        """The density with people's outputs held still if `centred`, and otherwise their scores."""
        whitened, outputs = people.scores, people.outputs
        if guide is not None:
            given = people.at.inverse, outputs, people.scores
            whitened = jax.lax.cond(centred, lambda: outputs, lambda: guide.whitened(*given)[0])

        def log_prior(scores: Array, volume: Array) -> Array:
            return volume - scores.ravel() @ scores.ravel() / 2

        def pinned(at: Placement, volume: Array) -> tuple[Array, Array]:
            scores = rows.multiply(at.inverse, outputs - at.means)
            return jnp.where(self.answered, scores, people.scores), -volume * self.answered.sum()

        def free(at: Placement, volume: Array) -> tuple[Array, Array]:
            if guide is None:
                return whitened, jnp.zeros(())
            effects, own_volumes = guide.effects(at.means, at.inverse, whitened)
            return rows.multiply(at.inverse, effects), jnp.sum(own_volumes - volume)

        def without_answers(placed: tuple[Placement, Array]) -> Tree:
            scores, volume = pinned(*placed)
            return log_prior(scores, volume), (scores, people.log_likelihood)

        def with_answers(placed: tuple[Placement, Array]) -> Tree:
            (scores, volume), at = trees.select(centred, pinned(*placed), free(*placed)), placed[0]
            each = self.log_likelihood(at.typical, rows.multiply(at.root, scores))
            return log_prior(scores, volume) + power * each.sum(), (scores, each)

        evaluate = jax.value_and_grad(with_answers, has_aux=True)
        if len(outputs) == self.behaviour.declared.size:
            cheaply = jax.value_and_grad(without_answers, has_aux=True)
            evaluate = functools.partial(jax.lax.cond, centred & self.steady, cheaply, evaluate)

        def log_density(latents: Array) -> tuple[Array, People]:
            placed = self.placement(latents)
            value, (scores, each) = _with_gradient(evaluate, placed)
            return self.population.log_prob(latents) + value, People(scores, each, placed[0])

        return log_density

    def slopes(self, latents: Array, outputs: Array) -> Array:
        """The gradient of each person's log-likelihood in their `outputs` [E, N]."""
        at, _ = self.placement(latents)
        return jax.grad(lambda own: self.log_likelihood(at.typical, own - at.means).sum())(outputs)

    def placement(self, latents: Array) -> tuple[Placement, Array]:
        """What the latents imply, and the log-determinant of the effects' root."""
        (weights, covariance), prior = self.population.expand(latents), self.population.effects
        typical = self.population.outputs(weights, self.features)
        means = rows.take(typical, prior.outputs)
        if (firsts := self.firsts) is not None:
            means = rows.map_rows(lambda row: trees.gather(row, firsts), means)
        roots = prior.root(covariance)[..., None], prior.inverse_root(covariance)[..., None]
        return Placement(typical, means, *roots), prior.unpack(covariance)[0].sum()


def _with_gradient(evaluate: Callable[[Tree], Tree], point: Tree) -> tuple[Array, Tree]:
    """The value and the extras of a function that returns its own gradient, for JAX to use.

    JAX cannot reverse a loop whose length is known only at run time, and is slow through a branch.
    """
    function = jax.custom_vjp(lambda point: evaluate(point)[0])
    function.defvjp(
        evaluate, lambda slopes, weights: (jax.tree.map(lambda x: weights[0] * x, slopes),)
    )
    return function(point)
