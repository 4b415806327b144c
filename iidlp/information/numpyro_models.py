"""Information gain under a user's own NumPyro model and its posterior samples."""

import functools
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

import distrax
import jax
import jax.numpy as jnp

from iidlp.base import blocks, compiling, trees
from iidlp.base.types import Array, Design, Key
from iidlp.information import cohort, enumerated, estimate, nested
from iidlp.information.estimate import Estimate, PerPerson
from iidlp.models import answers
from iidlp.models.behaviour import behaviour
from iidlp.models.constraints import real
from iidlp.models.distributions import as_distrax

if TYPE_CHECKING:
    import numpyro.distributions


@trees.converting("contexts", "designs")
@functools.partial(compiling.jit, static_argnames=("model", "site", "memory"))
def numpyro_eig(
    key: Key,
    model: Callable[[Array, Design], object],
    samples: Mapping[str, Array],
    contexts: Array,
    designs: Design | PerPerson,
    *,
    site: str = "answer",
    memory: int | None = None,
) -> Estimate:
    """Each person's own expected information gain about the latents of a NumPyro model.

    Bernoulli and categorical answers are enumerated. Any others get the lower bound of
    `shared_nested_eig`, with half of the samples as outer draws and half as inner ones.

    Args:
        key: Seeds simulated answers, and the latents that `samples` lacks.
        model: `model(contexts, designs)` of rows [R, ...], which samples an answer for each row at
            `site`. It is called with one row.
        samples: Posterior draws by site [S, ...], as from `MCMC.get_samples`. A latent that is
            left out, such as a new person's own effect, is drawn from its prior.
        contexts: The cohort [N, F].
        designs: [D, ...], or a `PerPerson` of [D, N, ...].
        site: The name of the answer's site.
        memory: Bytes per block. The default follows the device.

    Returns:
        An `Estimate` [D, N].

    >>> import numpyro
    >>> def demand(contexts, prices):
    ...     valuation = numpyro.sample("valuation", numpyro.distributions.Normal(5.0, 4.0))
    ...     numpyro.sample("answer", numpyro.distributions.Bernoulli(logits=valuation - prices))
    >>> samples, prices = {"valuation": jnp.array([1.0, 9.0])}, jnp.array([0.0, 5.0])
    >>> gains = iidlp.numpyro_eig(jax.random.key(0), demand, samples, jnp.zeros((1, 0)), prices)
    >>> int(gains.value[:, 0].argmax())
    1
    """
    from numpyro import handlers  # It takes a second to import, and most programs do without.

    count, people = trees.length(samples, "samples"), trees.length(contexts, "contexts")
    latent_key, answer_key = jax.random.split(key)

    @behaviour(index=real)
    def sampled(row: tuple[Array, Design], *, index: Array) -> distrax.Distribution:
        index = index.astype(int)
        values = trees.take(dict(samples), index)
        # A deterministic site in `samples` holds the values of the rows that were fitted.
        known = handlers.substitute(
            model, substitute_fn=lambda s: values.get(s["name"]) if s["type"] == "sample" else None
        )
        seeded = handlers.seed(known, jax.random.fold_in(latent_key, index))
        sites = handlers.trace(seeded).get_trace(*trees.take(row, None))
        if sites.get(site, {}).get("type") != "sample":
            raise ValueError(f"the model samples no site {site!r}: it has {', '.join(sites)}")
        return _one_answer(sites[site]["fn"])

    def gain(row: tuple[Array, Design]) -> Estimate:
        draws = {"index": jnp.arange(count, dtype=float)}
        if answers.count_for(sampled, row):
            return enumerated.person_eig(sampled, draws, row)
        outer, inner = (trees.take(draws, (slice(first, None, 2), None)) for first in (0, 1))
        rows = trees.take(row, None)
        noise = cohort.answer_noises(answer_key, trees.length(outer, "samples"), sampled, rows)
        terms = cohort.simulate_against(noise, sampled, outer, inner, rows, memory)
        return nested.contrastive_bounds(terms[0], terms[1], count // 2, terms[2]).lower

    def each(design: Design) -> Estimate:
        rows = contexts, estimate.for_each_person(design, people)
        return blocks.map_blocks(gain, rows, item_bytes, memory)

    item_bytes = trees.nbytes(samples) + count * count
    return blocks.map_blocks(each, designs, people * item_bytes, memory)


def _one_answer(given: "numpyro.distributions.Distribution") -> distrax.Distribution:
    """The NumPyro distribution of one row's answer, as the estimators take it."""
    if any(size != 1 for size in given.batch_shape):
        raise ValueError(
            f"for one row the answers have batch shape {given.batch_shape}: size the model's "
            "plates by its arguments, and leave out samples that belong to the fitted people"
        )
    return as_distrax(given)
