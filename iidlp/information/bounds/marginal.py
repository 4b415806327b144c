"""The variational marginal bound, which needs no density of the parameters.

q(y) is a product over the answers' V numbers of each one's distribution given those before it. That
is a mixture of the number's atoms and of normals for what a linear regression leaves of its other
values, with weights, means and scales from a small network. The normals are cut off where the
number is censored. A value on a lattice is spread evenly over its cell, which in expectation can
only lower its log-probability (Theis et al., 2016).
"""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from iidlp.base import blocks, compiling, trees
from iidlp.base.streams import Stream
from iidlp.base.types import Answer, Array, Design, Hidden, Key
from iidlp.inference.posteriors import Posterior
from iidlp.inference.predictive import draw_indices
from iidlp.information import estimate
from iidlp.information.bounds import simulation, training
from iidlp.information.bounds.coding import Coding, as_points
from iidlp.information.bounds.simulation import log_normal
from iidlp.information.estimate import Estimate, PerPerson
from iidlp.population.model import Model

_UNITS, _NORMALS = 128, 24  # in all, if that leaves each number a fair share
_START_SPREAD = 0.6  # of the normals' means
_SURPRISE = 1e-4  # the probability that is set aside for outliers
_FARTHEST = 1e6  # standard deviations, whose square is still finite
_ROUNDING = 1e-4  # of shares that sum to one


@trees.converting("contexts", "designs")
def marginal_eig(
    key: Key,
    model: Model,
    posterior: Posterior,
    contexts: ArrayLike | None,
    designs: Design | PerPerson,
    *,
    draws: int | None = None,
) -> Estimate:
    """An upper bound on the cohort's joint expected information gain (EIG), for any posterior.

    This is the variational marginal bound (Foster et al., 2019):

        EIG ≤ E log [ p(y | θ) / q(y) ]

    For each design q is fitted to some simulated answers, and the mean is taken over others. Its
    cost follows the size of the cohort's answer, and hardly that of θ.

    Args:
        key: Seeds the draws, the answers and the fit.
        model: The model. Its answers may be discrete, continuous, censored, shares or a mixture.
        posterior: Any. Stored draws are used again with fresh answers, and the standard error
            leaves out the error of those draws themselves.
        contexts: New respondents [N, F], or None for a model without context.
        designs: [D, ...], or a `PerPerson` of [D, N, ...].
        draws: As for `posterior_eig`.

    Returns:
        An `Estimate` [D], which has no gradient.

    >>> reading = iidlp.behaviour(level=iidlp.real)(lambda d, *, level: distrax.Normal(level, d))
    >>> model = iidlp.Model(reading, prior={"level": distrax.Normal(0.0, 1.0)})
    >>> found = iidlp.marginal_eig(jax.random.key(0), model, iidlp.prior_of(model), None, [1e-4])
    >>> round(float(found.value[0]), 1)  # log 10,000
    9.2
    """
    contexts = simulation.people_of(contexts, designs)
    count = simulation.draw_count(draws, model.behaviour, designs, len(contexts))
    return fit_marginals(key, model, posterior, contexts, designs, count).bound


class _Layers(NamedTuple):
    """Each number's own network, on the features of the numbers before it."""

    hidden: Array  # [V U, 1 + V G]
    output: Array  # [V, P, 1 + U]
    direct: Array  # [V P, 1 + V G] for choices, and empty where there is a regression
    sharpness: Array  # [V, 1], for choices: how the logits grow if earlier ones were right


class Marginal(NamedTuple):
    """One design's q, and its bound."""

    layers: _Layers
    bound: Estimate

    def log_chances(self, answers: Answer) -> Array:
        """For choices [S, N], log q [K, N, S] of each option given the people before."""
        points = as_points(answers)
        features = Coding.of(points, self.layers.output.shape[1]).features(points)
        return jax.nn.log_softmax(_outputs(self.layers, features.reshape(-1, len(answers))), 0)


@functools.partial(compiling.jit, static_argnames="count")
def fit_marginals(
    key: Key, model: Model, posterior: Posterior, contexts: Array, designs: Design, count: int
) -> Marginal:
    """Each design's fit [D, ...]."""
    behaviour, people, split = model.behaviour, len(contexts), training.Split.of(count)
    draw_key, effects_key, answer_key, fit_key = jax.random.split(key, 4)
    stream, options = Stream.of(fit_key), simulation.options_of(behaviour, designs, people)
    indices = draw_indices(posterior, count)
    if posterior.count is not None:
        indices = indices[(stream.at(0).uniform(count) * len(indices)).astype(int)]

    def hidden(source: tuple[Array, Array]) -> Hidden:
        function = posterior.population_draw(model, draw_key, source[0])
        return function.new_people(jax.random.fold_in(effects_key, source[1]), contexts)

    def one(design: Design | PerPerson) -> Marginal:
        each = estimate.for_each_person(design, people)
        answers = pool.simulate(each)
        layers, marginal = _log_marginal(stream.at(1), answers, options, split)
        terms = pool.log_likelihoods(each, answers, split.test) - marginal
        return Marginal(layers, estimate.average(terms, jnp.array(False)))

    with jax.default_matmul_precision("highest"):
        pool = simulation.Pool.of(answer_key, behaviour, (indices, jnp.arange(count)), hidden)
        return jax.lax.map(one, designs)


class _Residuals(NamedTuple):
    """What a regression on the earlier numbers leaves of each [V, S], and the limits of that."""

    value: Array
    low: Array
    high: Array


class _Coded(NamedTuple):
    features: Array  # [V G, S]
    hits: Array  # [A, V, S], whether the number is each of its atoms
    residuals: _Residuals | None


def _log_marginal(
    stream: Stream, answers: Answer, options: int | None, split: training.Split
) -> tuple[_Layers, Array]:
    """The network of q, and log q(y) of the answers [S, N, ...] that are left after fitting it."""
    points = as_points(answers)
    size, count = points.shape
    coding, free = Coding.of(points[:, split.train], options), _free(answers)[:, None]
    residuals, log_slope = None, jnp.zeros(count)
    if (rest := coding.rest) is not None:
        scores, logs = rest.scores(points + rest.cell * (stream.at(0).uniform(size, count) - 0.5))
        whitener = training.moment_root(scores[:, split.train])[1]
        counted = free & jnp.all(points[:, None] != coding.atoms, 1)
        value, scale = _standardise(whitener @ scores, counted[:, split.train])
        slope = whitener.diagonal()[:, None] / scale
        residuals = _Residuals(
            value, *(value + slope * (end - scores) for end in (rest.low, rest.high))
        )
        logs += jnp.log(slope * jnp.where(rest.cell, rest.cell, 1))
        log_slope = blocks.sum_axis(jnp.where(counted, logs, 0), 0)

    def coded(points: Array, residuals: _Residuals | None) -> _Coded:
        features = coding.features(points).reshape(-1, points.shape[1])
        return _Coded(features, points == coding.atoms.swapaxes(0, 1), residuals)

    def log_density(layers: _Layers, part: _Coded) -> Array:
        return blocks.sum_axis(jnp.where(free, _conditionals(layers, part), 0), 0)

    data = coded(*trees.take((points, residuals), (..., slice(split.validate.stop))))
    layers = training.train(log_density, _start(stream.at(1), data), data, split)
    left = trees.take((points, residuals), (..., split.test))
    logs = training.in_blocks(lambda part: log_density(layers, coded(*part)), left)
    return layers, logs + log_slope[split.test]


def _standardise(values: Array, counted: Array) -> tuple[Array, Array]:
    """`values` [V, S] in the units of those among the first that are `counted`, and the scales."""
    first, count = values[:, : counted.shape[1]], counted.sum(1, keepdims=True) + 1
    centre = blocks.sum_axis(counted * first, 1)[:, None] / count
    scale = jnp.sqrt((blocks.sum_axis(counted * (first - centre) ** 2, 1)[:, None] + 1) / count)
    return (values - centre) / scale, scale


def _free(answers: Answer) -> Array:
    """[V], false for the last of some shares: it follows from the others, and has no density."""

    def of(leaf: Array) -> Array:
        free = jnp.ones(leaf.shape[1:], bool)
        if leaf.ndim < 3:
            return free
        return free.at[..., -1].set(jnp.any(abs(leaf.sum(-1) - 1) > _ROUNDING, 0))

    return jnp.hstack([of(leaf).ravel() for leaf in jax.tree.leaves(answers)])


def _start(stream: Stream, data: _Coded) -> _Layers:
    """Atoms at their frequencies, and normals that add up to nearly a standard one."""
    atoms, size, count = data.hits.shape
    units = int(np.clip(_UNITS // size, 8, 32)) if size > 1 else 1
    normals = 0 if data.residuals is None else max(_NORMALS // (size + 3), 3)
    seen = data.hits.sum(2).T
    biases = jnp.log((seen + 0.1) / count)
    if normals:
        means = np.linspace(-_START_SPREAD, _START_SPREAD, normals)
        shapes = np.append(means, np.full(normals, np.log1p(-means.var()) / 2))
        others = jnp.log((count + 1 - seen.sum(1, keepdims=True)) / count / normals)
        biases = jnp.hstack([biases, jnp.tile(others, normals), jnp.tile(shapes, (size, 1))])
    output = jnp.pad(biases[..., None], ((0, 0), (0, 0), (0, units)))
    inputs = 1 + len(data.features)
    direct = jnp.zeros((size * (atoms if not normals else 0), inputs))
    return _Layers(stream.normal(size * units, inputs), output, direct, jnp.zeros((size, 1)))


def _outputs(layers: _Layers, features: Array) -> Array:
    """[P, V, S]: the logits of the atoms, then the normals' logits, means and log-scales."""
    size, count = len(layers.output), features.shape[1]

    def from_earlier(kernel: Array) -> Array:
        owners = np.arange(size).repeat(len(kernel) // size)
        sources = np.append(-1, np.arange(size).repeat(len(features) // size))
        masked = kernel * (sources < owners[:, None])
        return training.affine(masked, features).reshape(size, -1, count)

    outputs = training.affine(layers.output, jax.nn.relu(from_earlier(layers.hidden)))
    if layers.direct.size:
        outputs += from_earlier(layers.direct)
        # People whose choices have been predictable are likely to be followed by more such.
        odds, signs = outputs[:, 1:] - outputs[:, :1], features.reshape(size, -1, count)
        right = blocks.sum_axis(jnp.tanh(odds / 2) * (signs - jnp.tanh(odds / 2)), 1)
        record = np.tri(size, k=-1, dtype=np.float32) @ right / size**0.5
        outputs *= jnp.exp(layers.sharpness * record)[:, None]
    return outputs.swapaxes(0, 1)


def _conditionals(layers: _Layers, part: _Coded) -> Array:
    """Log q of each number [V, S] given those before it, in the units of its residual."""
    outputs, atoms = _outputs(layers, part.features), len(part.hits)
    normals = (len(outputs) - atoms) // 3
    logits, means, log_scales = jnp.split(outputs, [atoms + normals, atoms + 2 * normals])
    of_atom, total = blocks.sum_axis(part.hits * logits[:atoms], 0), training.log_sum(logits)
    if part.residuals is None:
        return of_atom - total

    log_scales = jnp.clip(log_scales, -12, 12)
    scores, below, above = ((value - means) * jnp.exp(-log_scales) for value in part.residuals)
    inside = (jax.lax.erf(above / 2**0.5) - jax.lax.erf(below / 2**0.5)) / 2 + _SURPRISE
    logs = log_normal(jnp.clip(scores, -_FARTHEST, _FARTHEST)[..., None, :]) - log_scales
    of_other = training.log_sum(logits[atoms:] + logs - jnp.log(inside)) - total
    value, low, high = part.residuals
    of_other = jnp.where((low <= value) & (value <= high), of_other, -_FARTHEST)
    # This density's tails are so long that a value unlike any that was seen costs little.
    distance = jnp.log1p(abs(value))
    anywhere = math.log(_SURPRISE / 2) - distance - 2 * jnp.log1p(distance)
    logs = jnp.where(part.hits.any(0), of_atom - total, jnp.logaddexp(of_other, anywhere))
    return logs - math.log1p(_SURPRISE)
