"""The adaptive contrastive lower bound and its upper twin, annealed until they meet."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from iidlp.base import blocks, compiling, trees
from iidlp.base.streams import Stream
from iidlp.base.types import Array, Design, Key, Scalar, Tree
from iidlp.information import estimate
from iidlp.information.bounds import gap
from iidlp.information.bounds.annealing import Path, annealed_weights, bend_of
from iidlp.information.bounds.coding import as_points
from iidlp.information.bounds.posterior import Fitted, fit_guides
from iidlp.information.bounds.simulation import Cohort
from iidlp.information.estimate import Bounds
from iidlp.models.answers import IMPOSSIBLE

MANY_LATENTS = 32
"""Above this many, a chain is costly and a guide may not follow the posterior."""
_CONTRASTS = 32  # for each answer, the truth included
_CHAINS, _FEW_CHAINS = 16, 4  # Many chains find many modes, and few are cheap.
_PART = 4  # A quarter of the answers decide on the effort, and a quarter are annealed.
_FIRST_STAGES, _GROWTH = (
    32,
    6,
)  # A trial's gap is trusted to predict for this many times the stages.
_PROPOSAL_SHARE = 0.05  # the least for the prior, which bounds the weights


def bounds(
    key: Key, cohort: Cohort, designs: Design, count: int, tolerance: Scalar, max_stages: int
) -> Bounds:
    """From `count` simulated cohorts for each design."""
    latents, fitted = fit_guides(key, cohort, designs, count)
    given = key, cohort, designs, latents, fitted, tolerance
    first = _contrast(*given)
    if not max_stages or (trees.is_known(first.wide) and not any(first.wide.tolist())):
        return first.bounds  # This spares the compilation of the annealing.
    return _anneal(*given, first, max_stages)


class _Answers(NamedTuple):
    """One design's I answers."""

    cohort: Cohort
    designs: Design  # [N, ...]
    latents: Array  # [W, S]; the first I gave the answers, and the others are independent of them
    fitted: Fitted

    def block(self, chains: int, most: int) -> int:
        """How many answers, up to `most`, to work on at once."""
        numbers = self.cohort.size + as_points(self.fitted.answers).shape[0]
        return blocks.block_size(most, 32 * chains * numbers, None)

    def path(self, rows: Array) -> Path:
        """For B of the answers."""
        guide, answers = self.fitted.guide, trees.take(self.fitted.answers, rows)
        guide = guide._replace(share=jnp.maximum(guide.share, _PROPOSAL_SHARE))
        return Path(self.cohort, guide, self.designs, answers, guide.given(as_points(answers)))

    def start(self, stream: Stream, path: Path, rows: Array, chain: Array) -> Array:
        """Latents [W, B]: the truth for chain 0, and draws of the guide for any other."""
        answered, count = len(self.fitted.terms), len(rows)
        # Each chain of an answer has another draw of the prior.
        spare = self.latents.shape[1] - answered - count - 2 * _CONTRASTS
        first = answered + (stream.at(0).uniform() * spare).astype(int) + chain
        truth, from_prior = (
            jax.lax.dynamic_slice_in_dim(self.latents, place, count, 1)
            for place in (rows[0], first)
        )
        return jnp.where(
            chain == 0, truth, path.guide.sample(stream.at(chain), path.given, from_prior)
        )


class _Contrasted(NamedTuple):
    """One design's result without annealing."""

    bounds: Bounds
    wide: Array  # [], whether the trial's gap was over the tolerance
    own: Array  # [I], each answer's log-likelihood under its truth
    bend: Array  # [I], of its path


@compiling.jit
def _contrast(
    key: Key, cohort: Cohort, designs: Design, latents: Array, fitted: Fitted, tolerance: Scalar
) -> _Contrasted:
    stream = Stream.of(key).at(0)

    def one(answers: _Answers) -> _Contrasted:
        def weigh(rows: Array) -> tuple[Array, Array]:
            path, own = answers.path(rows), stream.at(rows[0])
            starts = jax.lax.map(
                functools.partial(answers.start, own, path, rows), jnp.arange(_CONTRASTS)
            )
            likelihoods, logs = jax.lax.map(path.log_weights, starts)
            return likelihoods[0], logs

        count = len(answers.fitted.terms)
        own, logs = jax.lax.map(weigh, jnp.arange(count).reshape(-1, answers.block(4, count)))
        own, logs = own.ravel(), logs.swapaxes(0, 1).reshape(_CONTRASTS, count)
        terms, bend = _terms(own, logs), bend_of(logs[1:])
        trial, rest = slice(count // _PART), slice(count // _PART, None)
        bounds = _bounds(terms[rest], answers.fitted, rest, tolerance)
        return _Contrasted(bounds, _excess(terms[trial].mean(0), tolerance) > 1, own, bend)

    return _each_design(one, cohort, designs, latents, fitted)


class _Effort(NamedTuple):
    stages: Array  # [], for the next run
    runs_left: Array  # [], 2 during the trials, 1 before the final run and 0 after it
    terms: Array  # [I, 2], of the last run


@compiling.jit
def _anneal(
    key: Key,
    cohort: Cohort,
    designs: Design,
    latents: Array,
    fitted: Fitted,
    tolerance: Scalar,
    first: _Contrasted,
    max_stages: int,
) -> Bounds:
    stream, chains = Stream.of(key).at(1), _FEW_CHAINS if cohort.size > MANY_LATENTS else _CHAINS
    count = fitted.terms.shape[1] // _PART  # The final run's answers follow as many for trials.
    tried = count // _PART

    def one(answers: _Answers, first: _Contrasted) -> Bounds:
        size = answers.block(chains, tried)

        def run(now: _Effort) -> _Effort:
            trial = now.runs_left > 1

            def weigh(number: Array, terms: Array) -> Array:
                rows = number * size + jnp.arange(size) + count * ~trial
                path, own = answers.path(rows), stream.at(now.stages).at(rows[0])
                start = functools.partial(answers.start, own.at(0), path, rows)
                starts = jax.lax.map(start, jnp.arange(2 * chains))
                starts = starts.reshape(2, chains, *starts.shape[1:])[::-1]
                logs = annealed_weights(own.at(1), path, starts, first.bend[rows], now.stages)
                found = _terms(first.own[rows], logs)
                return jax.lax.dynamic_update_slice_in_dim(terms, found, number * size, 0)

            terms = jax.lax.fori_loop(0, jnp.where(trial, tried, count) // size, weigh, now.terms)
            # Once the gap is small it falls as one over the number of stages.
            growth = jnp.fmin(_excess(terms[:tried].mean(0), tolerance) / gap.AIM, _GROWTH)
            stages = jnp.minimum((now.stages * jnp.maximum(growth, 1)).astype(int), max_stages)
            again = trial & (growth == _GROWTH) & (stages < max_stages)
            return _Effort(stages, now.runs_left - 1 + again, terms)

        start = _Effort(
            jnp.minimum(_FIRST_STAGES, max_stages), 2 * first.wide, jnp.zeros((count, 2))
        )
        done = jax.lax.while_loop(lambda now: now.runs_left > 0, run, start)
        bounds = _bounds(done.terms, answers.fitted, slice(count, 2 * count), tolerance)
        return trees.select(first.wide, bounds, first.bounds)

    return _each_design(one, cohort, designs, latents, fitted, first)


def _each_design(
    function: Callable[..., Tree],
    cohort: Cohort,
    designs: Design,
    latents: Array,
    fitted: Fitted,
    *others: Tree,
) -> Tree:
    def one(item: tuple[Tree, ...]) -> Tree:
        each = estimate.for_each_person(item[0], len(cohort.contexts))
        return function(_Answers(cohort, each, latents, item[1]), *item[2:])

    with jax.default_matmul_precision("highest"):
        return jax.lax.map(one, (designs, fitted, *others))


def _terms(own: Array, logs: Array) -> Array:
    """Both bounds' terms [B, 2], from log-weights [K + 1, B] with the truth's first."""
    others = jax.nn.logsumexp(logs[1:], 0)
    others = jnp.where(others < IMPOSSIBLE * 1e-15, -jnp.inf, others)
    evidence = jnp.logaddexp(logs[0], others) - jnp.log(len(logs)), others - jnp.log(len(logs) - 1)
    return own[:, None] - jnp.stack(evidence, 1)


def _excess(values: Array, tolerance: Scalar) -> Array:
    """The gap between a lower and an upper value [2], over what is tolerated."""
    return (values[1] - values[0]) / gap.allowed(values[0], tolerance)


def _bounds(terms: Array, fitted: Fitted, rows: slice, tolerance: Scalar) -> Bounds:
    """The means of `terms` [I, 2], with the posterior bound's terms as a control variate.

    That bound's mean is known from many more draws. Each half of the terms takes its coefficient
    from the other half, so that there is no bias.
    """
    control = (fitted.terms[rows] - fitted.bound.value).reshape(2, -1)
    centred = control - control.mean(1, keepdims=True)
    slopes = jnp.mean(centred * terms[:, 0].reshape(2, -1), 1) / jnp.mean(centred**2, 1)
    slopes = jnp.clip(jnp.nan_to_num(slopes), 0, 1)
    terms -= (slopes[::-1, None] * control).reshape(-1, 1)
    values = terms.mean(0)
    errors = jnp.sqrt(
        terms.var(0) / len(terms) + (slopes.mean() * fitted.bound.standard_error) ** 2
    )
    return gap.flagged(values, errors, tolerance)
