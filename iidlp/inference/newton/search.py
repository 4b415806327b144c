"""Damped Newton steps (Levenberg, 1944), with more points for the integrals as the mode nears.

Each step is one pass over the answers, with fresh points under proposals that the last pass
adapted. So a pass's measured error is not flattered by anything having been fitted to its points.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from iidlp.base import compiling, trees
from iidlp.base.types import Array
from iidlp.inference.base import FitInfo
from iidlp.inference.newton.objective import Objective, Pass

_FLATTEST = 0.01  # The least precision, against that of a normal with the prior's width.
_ROUNDING = 1e-6  # relative, of a sum of log-likelihoods and of a matrix's diagonal
_BARRIER = 0.01  # Maximum likelihood adds this times each log σ, and so stops just short of zero.

# The errors that are allowed: of the log-likelihood of up to `_FEW_PEOPLE`, beyond which it grows
# as their root, and of the estimate in its own standard errors. Each pair is with a prior, and not.
_VALUE_ERROR, _ESTIMATE_ERROR, _FEW_PEOPLE = (0.4, 0.1), (0.07, 0.05), 400
_NEGLIGIBLE = 0.02  # nats for each measured direction: a gain that a posterior's mode can forgo
_EXACT, _NEARLY_EXACT = 1e-4, 5e-3  # nats that a maximum may forgo, without effects and with
_SHORT = 0.003  # prior standard deviations
_MOST_GROWTH = 12.0  # of the points from one pass to the next
_PASSES_AT_MOST_POINTS = 6
_LONG = 50_000  # Below so many answers times effects, compiling takes longer than the search.


class Orders(NamedTuple):
    """What a search may do. None of it is compiled in."""

    steps: int  # the most passes
    fewest: float  # batches in each half of the average person's points
    most: float
    free: Array | np.ndarray  # [W], which coordinates move
    slack: float = 1.0  # multiplies the errors that are allowed


class Search(NamedTuple):
    """A search's state."""

    best: Pass
    trial: Array  # [W], the next position, and at the end the mode
    gradient: Array  # [W], of the log-posterior at `best`
    precision: Array  # [W, W], there
    root: Array  # [W, W], of its inverse
    log_prior: Array
    promise: Array  # the gain in nats that an undamped step would bring
    noise: Array  # the sum of the estimate's squared errors from integration, in standard errors
    measured: Array  # how many directions the answers measure better than the prior
    excess: Array  # the largest ratio of a squared error to what is allowed
    batches: Array
    damping: Array
    reach: Array  # the longest step now, of at most one prior standard deviation in any latent
    steps: Array
    work: Array  # the sum over passes of the batches beyond the fewest
    calm: Array  # how many steps in a row gained next to nothing
    arrived: Array  # whether the mode is reached, within the errors

    @classmethod
    def start(cls, first: Pass) -> "Search":
        """From the position and the proposals of `first`."""
        real, size = first.position.dtype, len(first.position)
        # NumPy's arrays, unlike JAX's, need no program to make them.
        zero, one, endless, zeros, eye = jax.device_put(
            [np.array(x, real) for x in (0, 1, np.inf, np.zeros(size), np.eye(size))]
        )
        count, no = jax.device_put((np.int32(0), np.False_))
        return cls(
            best=first,
            trial=first.position,
            gradient=zeros,
            precision=eye,
            root=eye,
            log_prior=zero,
            promise=zero,
            noise=zero,
            measured=zero,
            excess=endless,
            batches=zero,
            damping=one,
            reach=one,
            steps=count,
            work=zero,
            calm=count,
            arrived=no,
        )

    def restarted(self, position: np.ndarray, batches: float) -> "Search":
        """A new search from `position`, with the proposals of this one."""
        position_, batches_ = jax.device_put(
            [np.asarray(x, self.trial.dtype) for x in (position, batches)]
        )
        return Search.start(self.best._replace(position=position_))._replace(batches=batches_)

    @property
    def converged(self) -> Array:
        """Whether the mode is reached, and the integrals' errors are small."""
        return self.arrived & (self.excess <= 1)


def resume(objective: Objective, search: Search, orders: Orders) -> tuple[Search, FitInfo]:
    """`climb`, compiled. Its results are NumPy's arrays, for the host to work on."""
    work = objective.people.panel.live.size * len(objective.population.effects.outputs)
    return jax.device_get((_climb_soon if work < _LONG else _climb_fast)(objective, search, orders))


def climb(objective: Objective, search: Search, orders: Orders) -> tuple[Search, FitInfo]:
    """Goes on until the search has converged, or its orders allow no more."""

    def unfinished(now: Search) -> Array:
        passes = jnp.where(now.arrived & (now.batches >= orders.most), 1, _PASSES_AT_MOST_POINTS)
        spent = now.work > passes * orders.most
        sound = jnp.isfinite(now.trial.sum() + now.best.values.sum())
        return ~now.converged & ~spent & sound & (now.steps < orders.steps)

    with jax.default_matmul_precision("highest"):
        done = jax.lax.while_loop(unfinished, lambda now: _step(objective, now, orders), search)
    loss = -done.best.values.sum() / jnp.maximum(objective.people.panel.live.sum(), 1)
    info = FitInfo.of(jnp.where(jnp.isfinite(done.trial).all(), loss, jnp.nan), done.steps)
    return done, info.replace(converged=done.converged)


_climb_soon, _climb_fast = compiling.jit(climb), compiling.jit(climb, effort=compiling.Effort.MOST)


def _step(objective: Objective, last: Search, orders: Orders) -> Search:
    integrated, has_prior = bool(objective.population.effects.outputs), objective.prior_weight > 0
    batches = jnp.clip(last.batches, orders.fewest, orders.most)
    found = objective.evaluate(last.steps, last.trial, last.best, batches)
    new = _assess(objective, last, found, orders)

    move, old = last.trial - last.best.position, last.best
    # Summing differences keeps the precision that a difference of two large sums loses.
    gain = jnp.sum(new.best.values - old.values) + new.log_prior - last.log_prior
    rounding = _ROUNDING * (jnp.sqrt(old.values @ old.values) + abs(last.log_prior))
    # The gradients give a short step's gain far more precisely than the values do.
    smooth = (last.gradient + new.gradient) @ move / 2
    gain = jnp.where(abs(gain - smooth) < 4 * jnp.sqrt(2 * old.variance) + rounding, smooth, gain)
    doubt, first = 2 * last.noise + rounding, last.steps == 0
    finite = jnp.isfinite(new.promise + found.values.sum())
    # A loss on so short a step shows that the last pass was wrong.
    accepted = first | (finite & ((gain > -doubt) | (integrated & (abs(move).max() < _SHORT))))
    expected = move @ last.gradient - move @ last.precision @ move / 2
    good = first | (accepted & (gain > expected / 4 - doubt))

    now = trees.select(accepted, new, last)
    root, proposal = trees.select(finite, (found.root, found.proposal), (old.root, old.proposal))
    damping = jnp.where(
        good, last.damping / 4, jnp.where(accepted, 2, 8) * last.damping + ~accepted
    )
    reach = jnp.where(good, 2 * last.reach, abs(move).max() * jnp.where(accepted, 0.7, 0.4))
    reach = jnp.clip(reach, _ROUNDING, 1)
    damping, move = _damped(now, damping, reach)

    exact = orders.slack**2 * (_NEARLY_EXACT if integrated else _EXACT)
    enough = jnp.where(has_prior, _NEGLIGIBLE * now.measured + rounding, exact) + 2 * now.noise
    calm = jnp.where(accepted, jnp.where((gain > enough) | first, 0, last.calm + 1), last.calm)
    # On a network's curved ridges the promise of a straight step is never kept.
    stalled = has_prior & (calm >= 2) & (now.promise < now.measured / 2 + enough)
    near = (now.promise < 8 * now.noise + 2 * enough) | stalled
    growth = jnp.clip(1.3 * now.excess**0.9, 1.5, _MOST_GROWTH)
    return now._replace(
        best=now.best._replace(root=root, proposal=proposal),
        trial=now.best.position + move,
        batches=batches * jnp.where(accepted & near & (now.excess > 1), growth, 1),
        damping=damping,
        reach=reach,
        steps=last.steps + 1,
        work=last.work + batches - orders.fewest,
        calm=calm,
        arrived=(now.promise <= enough) | stalled,
    )


def _damped(search: Search, damping: Array, reach: Array) -> tuple[Array, Array]:
    """A step within `reach`, and its damping.

    More damping shortens it only along the flat directions, which would otherwise stall the rest.
    """

    def harder(last: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        root = _inverse_root(search.precision + last[0] * jnp.eye(len(search.trial)))
        return 4 * last[0] + _FLATTEST, last[0], root @ (search.gradient @ root)

    start = damping, damping, jnp.full_like(search.trial, jnp.finfo(search.trial.dtype).max)
    _, damping, move = jax.lax.while_loop(lambda now: abs(now[2]).max() > 2 * reach, harder, start)
    return damping, move / jnp.maximum(abs(move).max() / reach, 1)


def _assess(objective: Objective, search: Search, found: Pass, orders: Orders) -> Search:
    """The search at a new pass, with the prior added, and what its errors amount to."""
    population, weight, position = objective.population, objective.prior_weight, found.position
    has_prior, eye = weight > 0, jnp.eye(len(position))
    gradient, information, _, noise = found.derivatives

    def log_prior(position: Array) -> Array:
        log_sd = population.expand(position).covariance[: len(population.effects.outputs)]
        # A prior may be infinite where the likelihood is not, so it is not evaluated there.
        stated = weight * population.log_prob(jnp.where(has_prior, position, 0))
        return jnp.where(has_prior, stated, _BARRIER * log_sd.sum())

    value, slopes = jax.value_and_grad(log_prior)(position)
    pair = orders.free[:, None] & orders.free
    floor = jnp.where(has_prior, weight, _FLATTEST)
    if not population.standard_normal:
        information -= jax.hessian(log_prior)(position)
        floor = _FLATTEST * jnp.where(has_prior, weight, 1)
    information = jnp.where(pair, information, 0)
    # Far from the mode the likelihood can curve upwards, which says as much about the scale.
    scale = jnp.sqrt(abs(jnp.diagonal(information)) + floor)
    values, axes = jnp.linalg.eigh(information / jnp.outer(scale, scale))
    axes *= scale[:, None]
    precision = axes * (abs(values) + _ROUNDING) @ axes.T + floor * eye

    gradient = jnp.where(orders.free, gradient + slopes, 0)
    root = _inverse_root(precision)
    noise = jnp.sum(root * (jnp.where(pair, noise, 0) @ root))
    measured = jnp.maximum(len(eye) - weight * jnp.sum(root**2), 0)
    people = jnp.maximum(jnp.sum(objective.people.chunks > 0) / _FEW_PEOPLE, 1)
    excess = jnp.maximum(
        found.variance / people / jnp.where(has_prior, *_VALUE_ERROR) ** 2,
        noise / jnp.maximum(measured, 1) / jnp.where(has_prior, *_ESTIMATE_ERROR) ** 2,
    )
    return search._replace(
        best=found,
        gradient=gradient,
        precision=precision,
        log_prior=value,
        root=root,
        promise=jnp.sum((gradient @ root) ** 2) / 2,
        noise=noise,
        measured=measured,
        excess=excess / orders.slack**2,
    )


def _inverse_root(matrix: Array) -> Array:
    root = jax.lax.linalg.cholesky(matrix, symmetrize_input=False)
    return jax.lax.linalg.triangular_solve(root, jnp.eye(len(root)), lower=True).T
