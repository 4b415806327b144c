"""B experiments of a policy side by side, in a form that gradients pass through quickly."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from iidlp.base.types import Answer, Array, Design, Hidden, Key, Scalar
from iidlp.design.trained.policy import TrainedPolicy
from iidlp.models import answers
from iidlp.models.behaviour import Behaviour
from iidlp.simulation.training import gradients
from iidlp.simulation.world import World


class Rows(NamedTuple):
    """The R = T N Q rows of each experiment, in the order of its history."""

    design: Design  # [R, ..., B]
    answer: Answer  # [R, ..., B]
    own: Array  # [R, B], the answer's log-likelihood under the truth
    score: Array  # [R, B], as `gradients.sample` gives it


def roll_out(
    key: Key,
    policy: TrainedPolicy,
    behaviour: Behaviour,
    world: World,
    truth: Hidden,
    clipping: Scalar,
) -> Rows:
    """Runs the policy against each truth.

    Args:
        key: Seeds the answers.
        policy: Chooses the designs.
        behaviour: How people answer.
        world: Who arrives. Its `people`, if it has any, are numbered from 0 to below T N.
        truth: The respondents' parameters [T N, ..., B], or [1, ..., B] if all have the same.
        clipping: How long one experiment's gradient in a period's designs may be, as a multiple of
            their mean length. With infinity gradients are exact.
    """
    sizes, like = policy.sizes, world.example_design
    periods, cohort, each = sizes.periods, sizes.cohort, sizes.questions
    rollouts = jax.tree.leaves(truth)[0].shape[-1]

    def ask(key: Key, hidden: Hidden, design: Design) -> Rows:
        distribution = behaviour(hidden, design)
        answer, score = gradients.sample(key, distribution)
        return Rows(design, answer, answers.log_probability(distribution, answer), score)

    ask_all = jax.vmap(jax.vmap(jax.vmap(ask, -1, -1), (0, None, 0)))

    def step(totals: list[Array], now: tuple[Array, Key]) -> tuple[list[Array], Rows]:
        period, keys = now
        contexts, seats = world.contexts[period], jnp.arange(cohort)
        known = totals
        if sizes.personal and world.people is not None:
            theirs = jax.nn.one_hot(world.people[period], totals[1].shape[1])
            known = [totals[0], jnp.einsum("np,spb->snb", theirs, totals[1], precision="highest")]
        coordinates = policy.emit(jnp.full(cohort, period), seats, known, contexts)
        hidden = jax.tree.map(lambda leaf: leaf[(period * cohort + seats) % len(leaf)], truth)
        rows = ask_all(keys, hidden, policy.designs(_clipped(coordinates, clipping), like))
        if not sizes.width:
            return totals, rows

        def columns(leaf: Array) -> Array:
            return jax.lax.collapse(jnp.moveaxis(leaf, (0, 1), (-3, -2)), leaf.ndim - 3)

        answered = jax.tree.map(columns, (rows.design, rows.answer))
        codes = policy.encode(contexts.T.repeat(each * rollouts, 1), *answered)
        codes = codes.reshape(-1, cohort, each, rollouts).sum(2)
        totals = [totals[0] + codes.sum(1, keepdims=True), *totals[1:]]
        if sizes.personal:
            totals[1] += jnp.einsum("np,snb->spb", theirs, codes, precision="highest")
        return totals, rows

    groups = [1, periods * cohort] if sizes.personal else [1]
    start = [jnp.zeros((sizes.totals, count, rollouts)) for count in groups]
    keys = jax.random.split(key, (periods, cohort, each, rollouts))
    rows = jax.lax.scan(step, start, (jnp.arange(periods), keys))[1]
    return jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 3), rows)


@jax.custom_vjp
def _clipped(coordinates: Array, clipping: Scalar) -> Array:
    """The identity, but for its gradient.

    Each design feeds the later ones, so a few experiments have gradients that swamp the rest.
    """
    return coordinates


def _clip(clipping: Scalar, slopes: Array) -> tuple[Array, None]:
    lengths = jnp.sqrt(jnp.square(slopes).sum((0, 1, 2)))
    longest = clipping * lengths.mean()
    return slopes * jnp.where(lengths > longest, longest / lengths, 1), None


_clipped.defvjp(lambda coordinates, clipping: (coordinates, clipping), _clip)
