"""Bounds from both sides, by the method that suits the model."""

import jax
from jax.typing import ArrayLike

from iidlp.base import blocks, trees
from iidlp.base.types import Design, Key, Scalar
from iidlp.inference.posteriors import Posterior
from iidlp.information.bounds import chain_rule, contrastive, simulation
from iidlp.information.bounds.marginal import fit_marginals
from iidlp.information.bounds.simulation import Cohort
from iidlp.information.estimate import Bounds, PerPerson
from iidlp.population.model import Model

_CHOICES = 2**23  # to simulate for the marginal bound, in from 2¹⁵ to 2¹⁷ cohorts
_DRAWS_PER_CHAIN, _LEAST_CHAINS = 2048, 32


@trees.converting("contexts", "designs")
def eig_bounds(
    key: Key,
    model: Model,
    posterior: Posterior,
    contexts: ArrayLike | None,
    designs: Design | PerPerson,
    *,
    draws: int | None = None,
    tolerance: Scalar = 0.05,
    max_steps: int = 4096,
) -> Bounds:
    """Bounds on the cohort's joint expected information gain (EIG) that do not saturate.

    They are adaptive contrastive estimation (ACE; Foster et al., 2020) and variational nested Monte
    Carlo (VNMC; Foster et al., 2019). With θ₀ the truth, θ₁ to θ_K drawn from the q that
    `posterior_eig` fits, and weights w = p(θ) p(y | θ) / q(θ | y):

        E log [ p(y | θ₀) / mean(w₀, ..., w_K) ] ≤ EIG ≤ E log [ p(y | θ₀) / mean(w₁, ..., w_K) ]

    Where those are too far apart the weights come from annealed importance sampling (Brekelmans et
    al., 2022). For choices under over 32 latents, and no fewer latents than people, the upper bound
    is `marginal_eig` instead, and the lower one subtracts its excess as Markov chains measure it.
    Every bound holds in expectation, however poor the fit or the mixing.

    Args:
        key: Seeds the draws, the answers, the fit and the chains.
        model: The model.
        posterior: One that has a density: from `prior_of`, or a `MeanField` or a `Gaussian`.
        contexts: New respondents [N, F], or None for a model without context.
        designs: [D, ...], or a `PerPerson` of [D, N, ...].
        draws: As for `posterior_eig`. Four times as many halve the standard errors.
        tolerance: The gap to aim for, as a share of the EIG, or in nats if that is below one.
        max_steps: The most steps of a chain, each of which takes a gradient in the latents. With 0
            there are no chains, and the bounds are plain ACE and VNMC.

    Returns:
        `lower` and `upper`, each an `Estimate` [D] with no gradient. They are `saturated` where the
        gap is still over twice the tolerance.

    >>> reading = iidlp.behaviour(level=iidlp.real)(lambda d, *, level: distrax.Normal(level, d))
    >>> model = iidlp.Model(reading, prior={"level": distrax.Normal(0.0, 1.0)})
    >>> bounds = iidlp.eig_bounds(jax.random.key(0), model, iidlp.prior_of(model), None, [1e-4])
    >>> [round(float(bound.value[0]), 1) for bound in bounds]  # log 10,000
    [9.2, 9.2]
    """
    if max_steps < 0:
        raise ValueError(f"max_steps cannot be negative, but is {max_steps}")
    if trees.is_known(tolerance) and not tolerance > 0:
        raise ValueError(f"the tolerance must be positive, not {tolerance}")
    contexts = simulation.people_of(contexts, designs)
    cohort, people = Cohort.of(model, posterior, contexts), len(contexts)
    count = simulation.draw_count(draws, model.behaviour, designs, people)
    many = cohort.size > contrastive.MANY_LATENTS and cohort.size >= people
    if not (max_steps and many and simulation.options_of(model.behaviour, designs, people)):
        return contrastive.bounds(key, cohort, designs, count, tolerance, max_steps)

    if draws is None:
        count *= min(max(_CHOICES // (count * blocks.doubled(people, 1)), 1), 4)
    fit_key, chain_key = jax.random.split(key)
    marginals = fit_marginals(fit_key, model, posterior, contexts, designs, count)
    chains = max(count // _DRAWS_PER_CHAIN, _LEAST_CHAINS)
    return chain_rule.bounds(chain_key, cohort, designs, marginals, tolerance, max_steps, chains)
