"""One person's expected information gain (EIG) from one design, for any kind of answer.

Answers that can be listed are summed over. Others are simulated, and each is credited with the
divergence of the posterior that it leads to from the prior:

    KL[p(θ | y) || p(θ)] = E[log p(y | θ) | y] - log p(y)

Reweighting the S draws gives that accurately while several draws explain the answer, but cannot
show more than log S. So for an answer that only a few draws explain, log p(y) is taken instead from
the density of simulated answers around it, which has no such ceiling.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from iidlp.base import blocks, trees
from iidlp.base.types import Answer, Array, Design, Draws, Hidden, Key
from iidlp.base.unrolling import unrolled
from iidlp.information import cohort, density, enumerated, estimate
from iidlp.information.estimate import Estimate
from iidlp.models import answers as answer_kinds
from iidlp.models.behaviour import Behaviour

_ANSWERS = 128
_LARGEST_LOG_ODDS = 30.0
_CROWDED, _ALONE = 0.08, 0.25
"""Between these values of 1 / (effective number of draws), the density takes over from them."""
_CEILING = 0.5
"""The mean of the same, above which the reweighted draws are near their ceiling."""


def own_eig(
    key: Key, behaviour: Behaviour, draws: Hidden, design: Design, *, answers: int = _ANSWERS
) -> Estimate:
    """The EIG of one person with `draws` [S, ...], from at most `answers` simulated answers.

    It is differentiable in the design. `saturated` says that the value may be far too low.
    """
    keys = trees.numbered_keys(key, trees.length(draws, "draws"))
    return keyed_eig(keys, behaviour, draws, design, answers)


def keyed_eig(
    keys: Key, behaviour: Behaviour, draws: Hidden, design: Design, answers: int
) -> Estimate:
    """`own_eig`, with the key [S] of each draw's answer."""
    count = len(keys)
    if answer_kinds.count_answers(example := answer_kinds.probe(behaviour, design)):
        gain = enumerated.person_eig(behaviour, draws, design)
        return gain._replace(saturated=gain.saturated & (gain.value > jnp.log(count) / 2))

    sample = unrolled(lambda key, one: behaviour(one, design).sample(seed=key))
    simulated = jax.vmap(sample)(keys, draws)
    used = min(answers, count)
    sources = np.arange(used) * count // used if count % used else slice(0, None, count // used)
    has_paths = answer_kinds.has_paths(example)
    simulated = simulated if has_paths else jax.lax.stop_gradient(simulated)
    points = flatten(simulated)
    repeated = density.atoms(points, sources)
    # A censored answer jumps between an atom and a density, which no path's gradient can show.
    by_paths = has_paths & ~repeated.any()
    chosen = trees.take(simulated, sources)
    chosen = trees.select(by_paths, chosen, jax.lax.stop_gradient(chosen))
    logs = jax.vmap(lambda answer: log_likelihoods(behaviour, draws, design, answer))(chosen)
    one = unrolled(lambda one, answer: answer_kinds.log_likelihood(behaviour, one, design, answer))
    moving = jax.vmap(one)(*trees.take((draws, simulated), sources))
    update = _reweight(logs, moving)

    share = jax.lax.stop_gradient(update.concentration) - 1 / count
    weight = jnp.clip((share - _CROWDED) / (_ALONE - _CROWDED), 0, 1)
    log_density, found = density.log_density(points, sources, repeated, weight)
    weight *= found
    # The first-order bias of a divergence from finitely many draws (Miller, 1955).
    near = update.divergence + share / 2
    far = update.expected_log - log_density
    if has_paths:  # Where the draws are sparse a score's noise would swamp the gradient.
        steady = jax.lax.stop_gradient(update.expected_log - moving) + moving - log_density
        far = jnp.where(by_paths, far, steady)
    terms = near + weight * (far - near)
    score = jnp.where(by_paths, 0, update.score * (1 - weight * has_paths))
    terms = cohort.with_score(terms, score)

    least = cohort.with_score(near, jnp.where(by_paths, 0, update.score)).mean()
    value = jnp.clip(terms.mean(), least, jnp.maximum(update.nested.mean(), least))
    saturated = (share.mean() > _CEILING * (1 - 1 / count)) & (value <= least)
    return estimate.average(terms, saturated)._replace(value=value)


def own_bytes(behaviour: Behaviour, draws: Draws, designs: Design, answers: int = _ANSWERS) -> int:
    """Roughly the working memory of `own_eig` for one of `draws` [N, S, ...] and `designs`."""
    listed = answer_kinds.count_for(behaviour, trees.take(designs, 0))
    return 16 * trees.length(draws, "draws", axis=1) * (listed or answers)


def log_likelihoods(behaviour: Behaviour, draws: Hidden, design: Design, answer: Answer) -> Array:
    """Log p(answer) under each draw [S], with `IMPOSSIBLE` for log 0."""
    one = unrolled(lambda one: answer_kinds.log_likelihood(behaviour, one, design, answer))
    logs = jax.vmap(one)(draws)
    return jnp.maximum(logs, answer_kinds.IMPOSSIBLE)


def flatten(answers: Answer) -> Array:
    """Answers [S, ...] as points [S, V]."""
    return jnp.hstack([trees.as_float(x).reshape(len(x), -1) for x in jax.tree.leaves(answers)])


class _Update(NamedTuple):
    """What each of I answers does to the draws' weights. Every field is [I]."""

    divergence: Array  # of the new weights from equal ones
    concentration: Array  # the sum of their squares
    expected_log: Array  # the log-likelihood, averaged with them
    nested: Array  # the term of Eq. (5), whose mean is an upper bound
    score: Array  # zero, with the gradient of log p(y)


def _reweight(logs: Array, own: Array) -> _Update:
    """From the log-likelihoods [I, S] of answers, and those [I] under the draws that gave them."""
    count = logs.shape[1]
    # No other draw makes an answer far likelier than its source does, so that stands for the most.
    top = jax.lax.stop_gradient(own)

    def against_source() -> tuple[Array, Array]:
        relative = jnp.clip(logs - top[:, None], -_LARGEST_LOG_ODDS, _LARGEST_LOG_ODDS)
        return relative, jnp.exp(relative)

    relative, odds = blocks.computed_once(against_source)
    total = blocks.sum_axis(odds, 1)
    mean_relative = blocks.sum_axis(odds * relative, 1) / total
    log_marginal = jnp.log(total / count)
    nested = -jnp.log(jnp.maximum(total - 1, 0) / max(count - 1, 1))
    return _Update(
        divergence=mean_relative - log_marginal,
        concentration=blocks.sum_axis(odds**2, 1) / total**2,
        expected_log=top + mean_relative,
        nested=jax.lax.stop_gradient(nested),
        score=log_marginal - jax.lax.stop_gradient(log_marginal),
    )
