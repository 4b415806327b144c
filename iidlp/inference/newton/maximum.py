"""Standard errors, limits and measures of fit, at the maximum of a likelihood."""

import jax
import jax.numpy as jnp
import numpy as np

from iidlp.base import compiling
from iidlp.base.types import Array, Design, Key
from iidlp.inference.newton import corrections, normal
from iidlp.inference.newton.likelihood import Likelihood, Limit
from iidlp.inference.newton.objective import Objective
from iidlp.inference.newton.profiles import Floats, Profiles, Unbounded, maximum
from iidlp.inference.newton.search import Orders, Search
from iidlp.inference.posteriors import Posterior
from iidlp.models import answers
from iidlp.models.behaviour import Behaviour
from iidlp.models.behaviours.choice import Menu
from iidlp.models.history import History


def summarise(
    key: Key, objective: Objective, top: Search, orders: Orders, history: History, count: int
) -> tuple[Posterior, Likelihood]:
    """`count` draws with the classical covariance, and the rest of what a search has found."""
    top = corrections.remeasured(objective, top, orders) if top.arrived else top
    profiles = Profiles(objective, top, orders)
    unbounded = profiles.unbounded() if top.arrived else []

    def draws(search: Search, root: Floats) -> normal.Draws:
        origin = search.best.position
        given = jax.device_put(root.astype(origin.dtype))
        return normal.draw(key, objective, origin, search.trial, given, count)

    def limit(found: Unbounded) -> Limit:
        if not found.profile:
            return found.limit
        points = [draws(point.search, 0 * root) for point in found.profile]
        weights, latents, covariances = jax.tree.map(
            lambda *rows: jax.device_put(np.concatenate(rows)),
            *((one.centre.weights, one.centre.latents, one.covariance) for one in points),
        )
        return found.limit.replace(
            profile=points[0].centre.replace(weights=weights, latents=latents),
            covariances=covariances,
            distances=np.array([point.distance for point in found.profile]),
        )

    root = profiles.root(unbounded)
    values, axes = np.linalg.eigh(root.T @ top.best.derivatives.scatter @ root)
    classical = draws(top, root)
    person, mask = np.asarray(history.person), np.asarray(history.mask)
    offered = _offered(objective.behaviour, history.design)
    return classical.posterior, Likelihood(
        log_likelihood=maximum(top),
        error=float(top.best.variance) ** 0.5,
        null_log_likelihood=None
        if offered is None
        else -float(np.log(np.asarray(offered)[mask]).sum()),
        parameters=int(profiles.estimated().sum()),
        answers=int(mask.sum()),
        people=len(np.unique(person[mask])),
        estimate=classical.estimate,
        clustered=draws(top, root @ (axes * np.sqrt(values.clip(0)) @ axes.T)).posterior,
        limits=tuple(map(limit, sorted(unbounded, key=lambda found: found.latent))),
    )


@compiling.jit
def _offered(behaviour: Behaviour, designs: Design) -> Array | None:
    """How many answers each design allows, or None if they cannot be enumerated."""

    def count(design: Design) -> Array | None:
        distribution = answers.probe(behaviour, design)
        if (options := answers.count_answers(distribution)) is None:
            return None
        possible = answers.log_probabilities(distribution) > answers.IMPOSSIBLE / 2
        if isinstance(design, Menu) and design.available.shape == (options,):
            possible &= design.available.astype(bool)
        return jnp.sum(possible)

    return jax.vmap(count)(designs)
