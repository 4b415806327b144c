"""Draws of known people's hidden parameters, given their own answers and a frozen population.

For each population draw the person's random effects are drawn from their conditional posterior: one
of some prior draws, picked by its likelihood, is moved by differential-evolution Metropolis steps
(ter Braak, 2006), which take their scale and direction from the other draws. The population's draws
are not reweighted, so answers that the fit has seen are not counted twice, and all people share
each draw's population.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from iidlp.base import blocks, compiling, trees
from iidlp.base.types import Array, Draws, Hidden, Key
from iidlp.inference import predictive
from iidlp.inference.posteriors import Posterior
from iidlp.models.history import History, as_contexts
from iidlp.models.likelihood import under_each_draw
from iidlp.population.base import Effects
from iidlp.population.model import Model

_TRIALS = 12  # prior draws
_MOVES = 8  # per random effect, and as many again for each doubling of the answers past two
_BLOCK_ROWS = 4


class _Chains(NamedTuple):
    scores: Array  # [E, S]
    log_likelihood: Array  # [S]
    total: Array  # [S], the logarithm of the summed likelihood of the trials so far


@trees.converting("contexts", "people")
@functools.partial(compiling.jit, static_argnames="count")
def draw_people(
    key: Key,
    model: Model,
    posterior: Posterior,
    contexts: ArrayLike | None,
    people: ArrayLike,
    history: History,
    count: int,
) -> Draws:
    """Draws the hidden parameters of known respondents, given their own answers.

    Without random effects those add nothing to the posterior, and this is `draw_hidden`.

    Args:
        key: Seeds the draws.
        model: The model.
        posterior: Such as `fit.posterior`.
        contexts: [N, F], or None for a model without context.
        people: Their numbers in `history` [N]. Someone with no answers there is a new respondent,
            and rows with the same number share their random effects.
        history: The answers.
        count: S.

    Returns:
        Each parameter's draws [S, N, *shape].

    >>> key, shared = jax.random.key(0), iidlp.Structure(valuation="shared")
    >>> model = iidlp.Model(iidlp.posted_price.fix(sharpness=9.0), shared)
    >>> posterior = iidlp.Individuals(iidlp.Point(model.init(key)), {"valuation": 1.0})
    >>> history = iidlp.make_history(None, designs=[2.0, 2.0], answers=[1, 0], people=[7, 8])
    >>> draws = iidlp.draw_people(key, model, posterior, None, [7, 8], history, 200)["valuation"]
    >>> (jnp.median(draws, 0) > 2).tolist()
    [True, False]
    """
    contexts, indices = as_contexts(contexts, people), predictive.draw_indices(posterior, count)
    if (example := posterior.population_draw(model, key, indices[0])).effects is None:
        return predictive.draw_hidden(key, model, posterior, contexts, count)
    trees.length((contexts, people), "contexts and people")
    key, people_key = jax.random.split(key)
    draw, count = functools.partial(posterior.population_draw, model, key), len(indices)
    effects = jax.vmap(lambda index: cast(Effects, draw(index).effects), out_axes=2)(indices)

    (order, owners), total_answered = history.by_person(), history.mask.sum()

    def outputs_at(context: Array) -> Array:  # [P, S]
        return jax.vmap(lambda index: draw(index).outputs(context[None])[:, 0], out_axes=1)(indices)

    def hidden_of(outputs: Array, scores: Array) -> Hidden:
        return example.constrain(effects.added_to(outputs, scores))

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
        shape = len(effects.outputs), count
        return hidden_of(outputs, _sample(own_key, log_likelihood, shape, answered))

    # In a batch both sides of the branch above run, so each row of a block passes the network.
    row_bytes = predictive.network_bytes(example, 1) + 4 * trees.nbytes(history.rows(order[0]))
    hidden = blocks.map_loops(one_person, (contexts, people), count * _BLOCK_ROWS * row_bytes)
    return jax.tree.map(lambda leaf: leaf.swapaxes(0, 1), hidden)


def _sample(
    key: Key, log_likelihood: Callable[[Array], Array], shape: tuple[int, int], answered: Array
) -> Array:
    """Standardised random effects [E, S], each column under its own likelihood."""
    size, count = shape
    start_key, trial_key, move_key = jax.random.split(key, 3)

    def moved_where(taken: Array, now: _Chains, scores: Array, reached: Array) -> _Chains:
        scores, value = trees.select(taken, (scores, reached), (now.scores, now.log_likelihood))
        return now._replace(scores=scores, log_likelihood=value)

    def trial(number: Array, now: _Chains) -> _Chains:
        noise_key, choice_key = jax.random.split(jax.random.fold_in(trial_key, number))
        other = jax.random.normal(noise_key, shape)
        reached = log_likelihood(other)
        total = jnp.logaddexp(now.total, reached)
        taken = jnp.log(jax.random.uniform(choice_key, (count,))) <= reached - total
        return moved_where(taken, now._replace(total=total), other, reached)

    def move(number: Array, now: _Chains) -> _Chains:
        levels = jax.random.uniform(jax.random.fold_in(move_key, number), (2, count + 1))
        first, second = (1 + levels[:, -1] * (count - 1)).astype(int)
        step = jnp.roll(now.scores, first, 1) - jnp.roll(now.scores, second, 1)
        # The lengths run from a tenth of the difference to about the optimal 2.4 / √E times it.
        other = now.scores + step * (0.1 + 2.2 / size**0.5 * levels[0, :-1] ** 2)
        reached = log_likelihood(other)
        gain = reached - now.log_likelihood + jnp.sum(now.scores**2 - other**2, 0) / 2
        return moved_where(jnp.log(levels[1, :-1]) < gain, now, other, reached)

    nothing = jnp.full(count, -jnp.inf, float)
    start = _Chains(jax.random.normal(start_key, shape), nothing, nothing)
    start = jax.lax.fori_loop(0, _TRIALS * (answered > 0), trial, start)
    # Rejecting every move would hide a likelihood that is NaN.
    start = start._replace(scores=jnp.where(jnp.isnan(start.total), jnp.nan, start.scores))
    moves = _MOVES * size * jnp.log2(jnp.maximum(answered, 2)) * (answered > 0)
    return jax.lax.fori_loop(0, moves.astype(int), move, start).scores
