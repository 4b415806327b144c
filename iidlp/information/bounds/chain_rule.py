"""A lower bound on the EIG of a cohort's choices, for latents that no guide can follow.

The marginal bound exceeds the EIG by exactly

    Σₙ E KL[ p(yₙ | y₁, ..., yₙ₋₁) || q(yₙ | y₁, ..., yₙ₋₁) ]

The latents that gave the answers are an exact draw of the posterior given the first n - 1 of them,
so a Markov chain from there needs no warm-up, and its mean of p(yₙ | θ) is unbiased. KL is convex,
so putting that mean in the sum can only overstate the excess, however badly the chain mixes. Each
chain serves one n.

The chain is the discrete bouncy particle sampler (Sherlock and Thiery, 2022), with steps that turn
about a standard normal. It reflects off the likelihood, so near-certain answers, whose likelihood
is a wall, do not shorten its steps.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from iidlp.base import blocks, compiling, trees
from iidlp.base.streams import Stream
from iidlp.base.types import Answer, Array, Design, Key, Scalar, Tree
from iidlp.information import estimate
from iidlp.information.bounds import gap
from iidlp.information.bounds.marginal import Marginal
from iidlp.information.bounds.simulation import Cohort, log_normal
from iidlp.information.estimate import Bounds
from iidlp.models import answers as answer_kinds
from iidlp.models.likelihood import row_log_probability

_FIRST_STEPS = 64  # of each chain, and of those that tune the step size
_FIRST_SIZE, _LONGEST_SIZE = 1.0, 16.0  # over the root of the number of answers
_LONGEST_TURN = 1.2  # radians
_ACCEPTANCE = 0.62  # of a step that does not bounce
_FRICTION = 4.0  # per radian; with much less, particles stay in corners between walls
_TUNING_RATE = 0.5
_SETTLED = 0.15  # of the allowed gap: chains stop when doubling their length gains less


class _Particle(NamedTuple):
    position: Array  # [W]
    velocity: Array  # [W], standard normal
    height: Array  # [], the log-density of the target over a standard normal
    chances: Array  # [K], of the next person's answer


class _Group(NamedTuple):
    """C chains, each with its own answers."""

    answers: Answer  # [C, N, ...]
    seats: Array  # [C], n - 1
    expected: Array  # [C, K], log q of the next person's answer
    positions: Array  # [C, W]
    mean: Array  # [C, K], of that answer's chances so far
    excess: Array  # [C], the divergence of the mean from q

    def divergence(self, chances: Array) -> Array:
        """Of `chances` [C, K] from q."""
        return jnp.sum(jax.scipy.special.xlogy(chances, chances) - chances * self.expected, 1)


class _Progress(NamedTuple):
    """Group 0 tunes the step size. Each of the others says when the other has run long enough."""

    groups: _Group  # [3, ...]
    turn: Array  # [], 0 for group 0, and then 1 and 2 alternate
    size: Array  # [], of a step
    steps: Array  # [3], so far
    settled: Array  # [3], after how many steps the group settled, or the most allowed
    terms: Array  # [3, C], at the length that the other group chose


@functools.partial(compiling.jit, static_argnames="chains")
def bounds(
    key: Key,
    cohort: Cohort,
    designs: Design,
    marginals: Marginal,
    tolerance: Scalar,
    max_steps: int,
    chains: int,
) -> Bounds:
    """Bounds [D] up to `marginals`, from two groups of `chains` and one for tuning."""
    people, count = len(cohort.contexts), 3 * chains
    draw_key, move_key = jax.random.split(key)
    stream = Stream.of(move_key)
    seats = (jnp.arange(chains) + stream.at(0).uniform(3, chains)) * people / chains
    seats = jnp.minimum(seats.astype(int), people - 1).ravel()

    def one(design: Design, marginal: Marginal) -> Bounds:
        each, upper = estimate.for_each_person(design, people), marginal.bound
        answers = pool.simulate(each)
        expected = marginal.log_chances(answers)[:, seats, jnp.arange(count)].T
        flat = _Group(answers, seats, expected, latents.T, 0 * expected, jnp.full(count, jnp.inf))
        groups = jax.tree.map(lambda leaf: leaf.reshape(3, chains, *leaf.shape[1:]), flat)
        allowed = gap.allowed(upper.value, tolerance) / people
        excess = people * _excess(stream.at(1), cohort, each, groups, allowed, max_steps)
        error = jnp.hypot(upper.standard_error, excess.std() / excess.size**0.5)
        values = upper.value - jnp.array([excess.mean(), 0])
        return gap.flagged(values, jnp.array([error, upper.standard_error]), tolerance)

    with jax.default_matmul_precision("highest"):
        latents, pool = cohort.sample(draw_key, count)
        return jax.lax.map(lambda item: one(*item), (designs, marginals))


def _excess(
    stream: Stream, cohort: Cohort, designs: Design, groups: _Group, allowed: Array, max_steps: int
) -> Array:
    """The terms [2, C]. A group that chose its own length would stop when it was lucky."""

    def double(now: _Progress) -> _Progress:
        place = jnp.where(now.turn > 0, 2 - now.turn % 2, 0)
        group, before = trees.take((now.groups, now.steps), place)
        total = jnp.clip(2 * before, _FIRST_STEPS, max_steps)
        positions, recent, size = _run(
            stream.at(now.turn), cohort, designs, group, now.size, total - before, now.turn == 0
        )
        mean = group.mean + (recent - group.mean) * (1 - before / total)
        excess = group.divergence(mean)
        gain = (group.excess + group.divergence(recent)).mean() / 2 - excess.mean()
        enough = (excess.mean() < gap.AIM * allowed) | (gain < _SETTLED * allowed)
        settled = now.settled.at[place].min(jnp.where(enough, total, max_steps))
        wanted = total <= now.settled[(3 - place) % 3]
        group = group._replace(positions=positions, mean=mean, excess=excess)
        return _Progress(
            jax.tree.map(lambda every, own: every.at[place].set(own), now.groups, group),
            now.turn + 1,
            size,
            now.steps.at[place].set(total),
            settled,
            now.terms.at[place].set(jnp.where(wanted, excess, now.terms[place])),
        )

    def unfinished(now: _Progress) -> Array:
        return now.steps[1:].min() < now.settled[1:].max()

    zeros, size = jnp.zeros(3, int), jnp.array(_FIRST_SIZE, groups.mean.dtype)
    start = _Progress(groups, zeros[0], size, zeros, zeros + max_steps, groups.excess)
    return jax.lax.while_loop(unfinished, double, start).terms[1:]


def _run(
    stream: Stream,
    cohort: Cohort,
    designs: Design,
    group: _Group,
    size: Array,
    steps: Array,
    tuning: Array,
) -> tuple[Array, Array, Array]:
    """Where the chains end, the mean of their chances, and the step size."""

    def height(answers: Answer, seat: Array, position: Array) -> tuple[Array, Array]:
        hidden = cohort.hidden(position)
        logs = row_log_probability(cohort.behaviour, hidden, designs, answers)
        value = blocks.sum_axis(jnp.where(jnp.arange(len(logs)) < seat, logs, 0), 0)
        if not cohort.population.standard_normal:
            value += (cohort.log_prior(position[:, None]) - log_normal(position[:, None]))[0]
        following = cohort.behaviour(*trees.take((hidden, designs), seat))
        return value, answer_kinds.probabilities(following)

    def bounce(answers: Answer, seat: Array, *given: Tree) -> tuple[_Particle, Array]:
        return _bounce(functools.partial(height, answers, seat), *given)

    def step(number: Array, carry: tuple[_Particle, Array, Array]) -> tuple[Tree, ...]:
        (now, total, size), own = carry, stream.at(number)
        levels, moving = own.at(0).uniform(2, len(group.seats)), number > 0
        turn = jnp.minimum(size / jnp.sqrt(group.seats + 3), _LONGEST_TURN) * (0.5 + levels[0])
        kept = jnp.exp(-_FRICTION * turn)[:, None] * moving
        velocity = kept * now.velocity + jnp.sqrt(1 - kept**2) * own.at(1).normal(
            *now.velocity.shape
        )
        # Step zero stays where it is, so that the density is compiled once less.
        now, straight = jax.vmap(bounce)(
            *group[:2], now._replace(velocity=velocity), turn * moving, jnp.log(levels[1])
        )
        size *= jnp.exp(tuning * _TUNING_RATE * (straight.mean() - _ACCEPTANCE))
        return now, total + moving * now.chances, jnp.minimum(size, _LONGEST_SIZE)

    start = _Particle(group.positions, group.positions, -jnp.inf * (1 + group.seats), group.mean)
    end, total, size = jax.lax.fori_loop(0, steps + 1, step, (start, 0 * group.mean, size))
    return end.position, total / steps, size


def _bounce(
    height: Callable[[Array], tuple[Array, Array]], now: _Particle, turn: Array, depth: Array
) -> tuple[_Particle, Array]:
    """One step that stays within `depth` of the present height, and whether it went straight."""

    def turned(position: Array, velocity: Array) -> tuple[Array, Array]:
        cosine, sine = jnp.cos(turn), jnp.sin(turn)
        return cosine * position + sine * velocity, cosine * velocity - sine * position

    position, velocity = turned(now.position, now.velocity)
    reached, slope = jax.value_and_grad(height, has_aux=True)(position)
    ahead = _Particle(position, velocity, *reached)
    slope /= jnp.maximum(-reached[0], 1)  # Beyond a wall its square could overflow.
    beyond = turned(position, velocity - 2 * (velocity @ slope) / (slope @ slope) * slope)
    bounced = _Particle(*beyond, *height(beyond[0]))
    straight, floor = ahead.height > now.height + depth, now.height + depth
    other = trees.select(bounced.height > floor, bounced, now._replace(velocity=-now.velocity))
    return trees.select(straight, ahead, other), straight
