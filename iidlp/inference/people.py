"""Draws of known people's hidden parameters, given their own answers and a frozen population.

For each population draw the person's deviation is drawn from its conditional posterior: the
likeliest of some prior draws, then moved by differential-evolution Metropolis steps, which take
their scale and direction from the other draws. The population's draws are not reweighted, so
answers that the fit has seen are not counted twice, and all people share each draw's population.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp

from iidlp.base import blocks, trees
from iidlp.base.types import Array, Draws, Hidden, Key, Tree
from iidlp.inference import predictive
from iidlp.inference.posteriors import Individuals, Posterior
from iidlp.models.history import History
from iidlp.models.likelihood import under_each_draw
from iidlp.models.model import Model, deviate

_TRIALS = 12
_MOVES = 8  # per individual parameter, and as many again for each doubling of the answers past two
_BLOCK_ROWS = 4


@trees.converting("contexts", "people")
@functools.partial(jax.jit, static_argnames="count")
def draw_people(
    key: Key,
    model: Model,
    posterior: Posterior,
    contexts: Array,
    people: Array,
    history: History,
    count: int,
) -> Draws:
    """`draw_hidden` for the people with the numbers `people` [N] in `history`.

    Someone with no answers there is a stranger. Rows with the same number share their deviation.
    Without individual deviations people's answers add nothing to the posterior.
    """
    if not isinstance(posterior, Individuals):
        return predictive.draw_hidden(key, model, posterior, contexts, count)
    trees.length((contexts, people), "contexts and people")
    key, people_key = jax.random.split(key)
    indices = predictive.draw_indices(posterior, count)
    draws = jax.vmap(lambda index: posterior.draw(key, index))(indices)
    example, names = posterior.draw(key, indices[0]).weights, sorted(posterior.spread)

    order, total_answered = jnp.lexsort((history.person, ~history.mask)), history.mask.sum()
    owners = jnp.where(history.mask, history.person, jnp.iinfo(jnp.int32).max)[order]

    def outputs_at(context: Array) -> Hidden:  # [S]
        def one(index: Array) -> Hidden:
            return trees.take(model.outputs(posterior.draw(key, index).weights, context[None]), 0)

        return jax.vmap(one)(indices)

    def hidden_of(outputs: Hidden, scores: Array) -> Hidden:
        return model.constrain(example, deviate(outputs, draws.deviation(scores)))

    def one_person(person: tuple[Array, Array]) -> Hidden:
        context, number = person
        start, stop = (jnp.searchsorted(owners, number, side) for side in ("left", "right"))
        outputs, answered = outputs_at(context), jnp.minimum(stop, total_answered) - start

        def block(scores: Array, first: Array, total: Array) -> Array:
            place = first * _BLOCK_ROWS + jnp.arange(_BLOCK_ROWS)
            contexts, designs, answers = history.rows(
                order[start + jnp.minimum(place, answered - 1)]
            )
            moved = jnp.any(contexts != context)

            def under(hidden: Hidden) -> Array:
                values = under_each_draw(model.behaviour, hidden, designs, answers)
                return values.sum(0, where=(place < answered)[:, None])

            return total + jax.lax.cond(
                moved,
                lambda: under(jax.vmap(lambda row: hidden_of(outputs_at(row), scores))(contexts)),
                lambda: under(hidden_of(outputs, scores)),
            )

        def log_likelihood(scores: Array) -> Array:
            add = functools.partial(block, scores)
            return jax.lax.fori_loop(0, -(-answered // _BLOCK_ROWS), add, jnp.zeros(count))

        own_key = jax.random.fold_in(people_key, number)
        return hidden_of(outputs, _sample(own_key, log_likelihood, (len(names), count), answered))

    with jax.default_matmul_precision("highest"):
        hidden = blocks.map_loops(one_person, (trees.as_float(contexts), people))
    return jax.tree.map(jnp.transpose, hidden)


def _sample(
    key: Key, log_likelihood: Callable[[Array], Array], shape: tuple[int, int], answered: Array
) -> Array:
    """Standardised deviations [P, S], each column under its own likelihood."""
    size, count = shape
    start_key, trial_key, move_key = jax.random.split(key, 3)

    def trial(number: Array, carry: Tree) -> Tree:
        scores, value, total = carry
        noise_key, choice_key = jax.random.split(jax.random.fold_in(trial_key, number))
        other = jax.random.normal(noise_key, shape)
        reached = log_likelihood(other)
        total = jnp.logaddexp(total, reached)
        taken = jnp.log(jax.random.uniform(choice_key, (count,))) <= reached - total
        return jnp.where(taken, other, scores), jnp.where(taken, reached, value), total

    def move(number: Array, carry: Tree) -> Tree:
        scores, value = carry
        levels = jax.random.uniform(jax.random.fold_in(move_key, number), (2, count + 1))
        first, second = (1 + levels[:, -1] * (count - 1)).astype(int)
        step = jnp.roll(scores, first, 1) - jnp.roll(scores, second, 1)
        other = scores + step * (0.1 + 2.2 / size**0.5 * levels[0, :-1] ** 2)
        reached = log_likelihood(other)
        gain = reached - value + jnp.sum(scores**2 - other**2, 0) / 2
        taken = jnp.log(levels[1, :-1]) < gain
        return jnp.where(taken, other, scores), jnp.where(taken, reached, value)

    nothing = jnp.full(count, -jnp.inf, float)
    start = jax.random.normal(start_key, shape), nothing, nothing
    scores, value, total = jax.lax.fori_loop(0, _TRIALS * (answered > 0), trial, start)
    scores = jnp.where(jnp.isnan(total), jnp.nan, scores)  # Rejecting every move would hide it.
    moves = _MOVES * size * jnp.log2(jnp.maximum(answered, 2)) * (answered > 0)
    return jax.lax.fori_loop(0, moves.astype(int), move, (scores, value))[0]
