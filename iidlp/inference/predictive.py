"""From a posterior to draws of hidden parameters, predictions and credible intervals."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from iidlp.base import blocks, compiling, trees
from iidlp.base.types import Array, Design, Draws, Hidden, Key, Tree
from iidlp.inference.posteriors import Posterior
from iidlp.models import answers
from iidlp.models.history import as_contexts
from iidlp.population.model import Model


def draw_indices(posterior: Posterior, count: int) -> Array:
    """`posterior.indices(count)`, or an error that says what was given in its place."""
    if not isinstance(posterior, Posterior):
        raise ValueError(f"{type(posterior).__name__} is not a posterior, such as fit.posterior")
    return posterior.indices(count)


def network_bytes(weights: Tree, people: int) -> int:
    """Roughly the memory of one pass: a network with W weights has about 2√W units."""
    size = trees.nbytes(weights)
    return size + 4 * people * int(size**0.5)


def _over_draws(
    reduce: Callable[..., Tree],
    function: Callable[[Hidden], Tree],
    key: Key,
    model: Model,
    posterior: Posterior,
    contexts: Array,
    count: int,
    memory: int | None,
) -> Tree:
    """Applies `map_blocks` or `sum_blocks` to a function of new respondents' parameters."""
    indices, effects_key = draw_indices(posterior, count), jax.random.split(key)[1]
    draw = functools.partial(posterior.population_draw, model, key)
    item_bytes = network_bytes(jax.eval_shape(draw, indices[0]), len(contexts))

    def one(item: tuple[Array, Array]) -> Tree:
        return function(
            draw(item[0]).new_people(jax.random.fold_in(effects_key, item[1]), contexts)
        )

    # Resampled draws repeat, and must not repeat their people.
    numbers = indices if posterior.probabilities is None else jnp.arange(len(indices))
    # The default on a GPU is TF32, whose rounding can reorder designs that are nearly tied.
    with jax.default_matmul_precision("highest"):
        return reduce(one, (indices, numbers), item_bytes, memory)


@trees.converting("contexts")
@functools.partial(compiling.jit, static_argnames=("count", "memory"))
def draw_hidden(
    key: Key,
    model: Model,
    posterior: Posterior,
    contexts: ArrayLike | None = None,
    count: int = 1000,
    *,
    memory: int | None = None,
) -> Draws:
    """Draws the hidden parameters of new respondents, with random effects from the population.

    The network runs once per draw, whatever designs are then scored.

    Args:
        key: Seeds the draws.
        model: The model.
        posterior: Such as `fit.posterior`, or from `prior_of`.
        contexts: [N, F], or None for one person without context.
        count: S. A posterior of stored draws without random effects gives at most those.
        memory: Bytes per block, which do not affect the draws. The default follows the device.

    Returns:
        Each parameter's draws [S, N, *shape].

    >>> model, contexts = iidlp.Model(), jnp.zeros((3, 2))
    >>> q = iidlp.MeanField.around(model.init(jax.random.key(0), contexts), 0.1)
    >>> iidlp.draw_hidden(jax.random.key(1), model, q, contexts, 10)["rationality"].shape
    (10, 3)
    """
    cohort = key, model, posterior, as_contexts(contexts)
    return _over_draws(blocks.map_blocks, lambda hidden: hidden, *cohort, count, memory)


@trees.converting("contexts", "designs")
@functools.partial(compiling.jit, static_argnames=("draws", "memory"))
def predict(
    key: Key,
    model: Model,
    posterior: Posterior,
    contexts: ArrayLike | None,
    designs: Design,
    *,
    draws: int = 1000,
    memory: int | None = None,
) -> Array:
    """The posterior predictive probabilities of new respondents' answers.

    Args:
        key: Seeds the draws.
        model: One whose answers are Bernoulli or categorical.
        posterior: Such as `fit.posterior`.
        contexts: [R, F], or None for a model without context.
        designs: Each row's design [R, ...].
        draws: The most posterior draws to average over.
        memory: Bytes per block. The default follows the device.

    Returns:
        The probability of each answer [R, K].

    >>> draws = {"valuation": jnp.array([1.0, 9.0]), "sharpness": jnp.array([50.0, 50.0])}
    >>> model, posterior = iidlp.Model(iidlp.posted_price), iidlp.ParameterDraws(draws)
    >>> iidlp.predict(jax.random.key(0), model, posterior, None, jnp.array([5.0])).tolist()
    [[0.5, 0.5]]
    """
    contexts = as_contexts(contexts, designs)
    trees.length((contexts, designs), "contexts and designs")

    def row(hidden: Hidden, design: Design) -> Array:
        return answers.probabilities(model.behaviour(hidden, design))

    def probabilities(hidden: Hidden) -> Array:
        return jax.vmap(row)(hidden, designs)

    cohort = key, model, posterior, contexts
    total = _over_draws(blocks.sum_blocks, probabilities, *cohort, draws, memory)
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
@functools.partial(compiling.jit, static_argnames=("level", "draws"))
def credible_intervals(
    key: Key,
    model: Model,
    posterior: Posterior,
    contexts: ArrayLike | None = None,
    *,
    level: float = 0.9,
    draws: int = 1000,
) -> dict[str, Interval]:
    """The posterior median and central credible interval of new respondents' parameters.

    Args:
        key: Seeds the draws.
        model: The model.
        posterior: Such as `fit.posterior`.
        contexts: [N, F], or None for one person without context.
        level: The probability that an interval holds the parameter, such as 0.9.
        draws: The most posterior draws to use.

    Returns:
        For each parameter, its `median`, `lower` and `upper`, each [N, *shape].

    >>> draws = {"valuation": jnp.arange(1.0, 100.0), "sharpness": jnp.ones(99)}
    >>> model, posterior = iidlp.Model(iidlp.posted_price), iidlp.ParameterDraws(draws)
    >>> interval = iidlp.credible_intervals(jax.random.key(0), model, posterior)["valuation"]
    >>> [round(float(end[0])) for end in interval]
    [50, 5, 95]
    """
    hidden = draw_hidden(key, model, posterior, contexts, draws)
    if posterior.count == 1:
        raise ValueError("a point estimate has no credible intervals: fit with Bayes")
    require_level(level, trees.length(hidden, "draws"))
    return {name: summarise(values, level) for name, values in hidden.items()}
