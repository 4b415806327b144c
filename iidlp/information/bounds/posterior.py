"""The variational posterior bound, which needs only a simulator of the answers."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from iidlp.base import compiling, trees
from iidlp.base.streams import Stream
from iidlp.base.types import Answer, Array, Design, Key
from iidlp.inference.posteriors import Posterior
from iidlp.information import estimate
from iidlp.information.bounds import simulation, training
from iidlp.information.bounds.coding import as_points
from iidlp.information.bounds.guide import Guide
from iidlp.information.bounds.simulation import Cohort
from iidlp.information.estimate import Estimate, PerPerson
from iidlp.population.model import Model

DRAWS_PER_KEPT = 32
"""One draw in this many is kept with its answers, for the contrastive bounds."""


@trees.converting("contexts", "designs")
def posterior_eig(
    key: Key,
    model: Model,
    posterior: Posterior,
    contexts: ArrayLike | None,
    designs: Design | PerPerson,
    *,
    draws: int | None = None,
) -> Estimate:
    """A lower bound on the cohort's joint expected information gain (EIG), from a simulator.

    This is the variational posterior bound (Barber and Agakov, 2003; Foster et al., 2019):

        EIG ≥ E log [ q(θ | y) / p(θ) ]

    For each design q is fitted to some simulated answers, and the mean is taken over others. The
    answers' distribution needs `sample` but not `log_prob`. The bound is tight where a mixture of
    a few normals can follow the posterior, and loose for the weights of a network.

    Args:
        key: Seeds the draws, the answers and the fit.
        model: The model.
        posterior: One that has a density: from `prior_of`, or a `MeanField` or a `Gaussian`.
        contexts: New respondents [N, F], or None for a model without context.
        designs: [D, ...], or a `PerPerson` of [D, N, ...].
        draws: How many cohorts to simulate for each design, rounded up to a power of two. By
            default 32,768, and four times that if a cohort's answer is one or two numbers.

    Returns:
        An `Estimate` [D], which has no gradient.

    >>> reading = iidlp.behaviour(level=iidlp.real)(lambda d, *, level: distrax.Normal(level, d))
    >>> model = iidlp.Model(reading, prior={"level": distrax.Normal(0.0, 1.0)})
    >>> found = iidlp.posterior_eig(jax.random.key(0), model, iidlp.prior_of(model), None, [1e-4])
    >>> round(float(found.value[0]), 1)  # log 10,000
    9.2
    """
    cohort = Cohort.of(model, posterior, simulation.people_of(contexts, designs))
    count = simulation.draw_count(draws, model.behaviour, designs, len(cohort.contexts))
    return fit_guides(key, cohort, designs, count)[1].bound


class Fitted(NamedTuple):
    """One design's guide, and what it gives on the draws that it was not fitted to."""

    guide: Guide
    bound: Estimate
    answers: Answer  # [I, N, ...], of the first of those draws
    terms: Array  # [I], of the bound


@functools.partial(compiling.jit, static_argnames="count")
def fit_guides(
    key: Key, cohort: Cohort, designs: Design | PerPerson, count: int
) -> tuple[Array, Fitted]:
    """The latents [W, S] that no guide has seen, and each design's fit [D, ...]."""
    behaviour, people, split = cohort.behaviour, len(cohort.contexts), training.Split.of(count)
    draw_key, fit_key = jax.random.split(key)
    options = simulation.options_of(behaviour, designs, people)

    def one(design: Design | PerPerson) -> Fitted:
        answers = pool.simulate(estimate.for_each_person(design, people))
        points = as_points(answers)
        guide = Guide.fit(Stream.of(fit_key), latents, log_prior, points, options, split)
        terms = training.in_blocks(
            lambda part: guide.log_ratio(guide.given(part[0]), *part[1:]),
            trees.take((points, latents, log_prior), (..., split.test)),
        )
        kept = count // DRAWS_PER_KEPT
        answers = trees.take(answers, slice(split.test.start, split.test.start + kept))
        return Fitted(guide, estimate.average(terms, jnp.array(False)), answers, terms[:kept])

    with jax.default_matmul_precision("highest"):
        latents, pool = cohort.sample(draw_key, count)
        log_prior = cohort.log_prior(latents)
        return latents[:, split.test], jax.lax.map(one, designs)
