"""From a posterior over weights to draws of hidden parameters, and to predictions."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from iidlp.base import blocks, trees
from iidlp.base.types import Array, Design, Draws, Hidden, Key, Tree, Weights
from iidlp.inference.posteriors import Individuals, Point, Posterior, Samples
from iidlp.models import answers
from iidlp.models.model import Model


def draw_indices(posterior: Posterior, count: int) -> Array:
    """Which draws stand for `posterior`: `count` of them, or all that it has if that is fewer."""
    if not hasattr(posterior, "draw"):
        raise ValueError(f"{type(posterior).__name__} is not a posterior, such as fit.posterior")
    if count < 1:
        raise ValueError(f"the number of draws must be positive, not {count}")
    if isinstance(posterior, Point):
        return jnp.arange(1)
    if isinstance(posterior, Samples):
        return jnp.linspace(0, posterior.count - 1, min(count, posterior.count)).round().astype(int)
    if isinstance(posterior, Individuals) and isinstance(posterior.population, Samples):
        return jnp.arange(count) * max(posterior.population.count // count, 1)
    return jnp.arange(count)


def network_bytes(weights: Weights, people: int) -> int:
    """Roughly the memory of one pass: a network with W weights has about 2√W units."""
    size = trees.nbytes(weights)
    return size + 4 * people * int(size**0.5)


def over_draws(
    reduce: Callable[..., Tree],
    function: Callable[[Weights], Tree],
    key: Key,
    posterior: Posterior,
    count: int,
    people: int,
    memory: int | None,
) -> Tree:
    """Applies `map_blocks` or `sum_blocks` to a function of weights that visits `people` rows."""
    indices = draw_indices(posterior, count)
    item_bytes = network_bytes(jax.eval_shape(posterior.draw, key, indices[0]), people)
    # The default on a GPU is TF32, whose rounding can reorder designs that are nearly tied.
    with jax.default_matmul_precision("highest"):
        return reduce(lambda i: function(posterior.draw(key, i)), indices, item_bytes, memory)


@trees.converting("contexts")
@functools.partial(jax.jit, static_argnames=("count", "memory"))
def draw_hidden(
    key: Key,
    model: Model,
    posterior: Posterior,
    contexts: Array,
    count: int,
    *,
    memory: int | None = None,
) -> Draws:
    """Draws the hidden parameters [S, N] of the people with `contexts` [N, F].

    The network runs once per draw, whatever designs are then scored. A `Point` gives one draw and
    `Samples` at most as many as it stores. `memory`, the bytes per block, does not affect them.
    """
    hidden = functools.partial(model.hidden, contexts=contexts)
    return over_draws(blocks.map_blocks, hidden, key, posterior, count, len(contexts), memory)


@trees.converting("contexts", "designs")
@functools.partial(jax.jit, static_argnames=("draws", "memory"))
def predict(
    key: Key,
    model: Model,
    posterior: Posterior,
    contexts: Array,
    designs: Design,
    *,
    draws: int = 1000,
    memory: int | None = None,
) -> Array:
    """The probability of each answer [R, K] to each row's design, averaged over the posterior."""
    rows = trees.length((contexts, designs), "contexts and designs")

    def row(hidden: Hidden, design: Design) -> Array:
        return answers.probabilities(model.behaviour(hidden, design))

    def probabilities(weights: Weights) -> Array:
        return jax.vmap(row)(model.hidden(weights, contexts), designs)

    total = over_draws(blocks.sum_blocks, probabilities, key, posterior, draws, rows, memory)
    return total / len(draw_indices(posterior, draws))


class Interval(NamedTuple):
    """A posterior median inside a central credible interval. A long tail can swamp a mean."""

    median: Array
    lower: Array
    upper: Array


def require_level(level: float, draws: float = math.inf) -> None:
    """Raises unless `level` can be that of an interval from so many `draws`."""
    if not 0 < level < 1:
        raise ValueError(f"the level of an interval must be between 0 and 1, not {level}")
    if draws < (needed := round(2 / (1 - level)) - 1):
        raise ValueError(f"a level of {level} needs {needed} posterior draws, but has {draws}")


def quantiles(level: float, count: int) -> tuple[float, float, float]:
    """Which sample quantiles of `count` draws make an `Interval`.

    The k-th of S sorted draws has on average k / (S + 1) of the posterior below it. The usual
    sample quantile ignores that, and would give intervals that are too narrow.
    """
    require_level(level)
    tail = max((1 - level) / 2 * (count + 1) - 1, 0) / max(count - 1, 1)
    return 0.5, tail, 1 - tail


def summarise(draws: Array, level: float) -> Interval:
    """The median and the central interval of `draws` [S, ...]."""
    return Interval(*jnp.quantile(draws, jnp.array(quantiles(level, len(draws))), axis=0))


@trees.converting("contexts")
@functools.partial(jax.jit, static_argnames=("level", "draws"))
def credible_intervals(
    key: Key,
    model: Model,
    posterior: Posterior,
    contexts: Array,
    *,
    level: float = 0.9,
    draws: int = 1000,
) -> dict[str, Interval]:
    """For each hidden parameter, its median and credible interval [N] at each of `contexts`."""
    if isinstance(posterior, Point):
        raise ValueError("a point estimate has no credible intervals: fit with Bayes")
    hidden = draw_hidden(key, model, posterior, contexts, draws)
    require_level(level, trees.length(hidden, "draws"))
    return {name: summarise(values, level) for name, values in hidden.items()}
