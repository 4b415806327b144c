"""Finds the coefficients that a likelihood does not bound, by following its profiles.

Curvature alone cannot tell a wide maximum from separation (Albert and Anderson, 1984). So it only
picks suspects. Each is then moved step by step, while the others climb to their best.
"""

import dataclasses
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from numpy.typing import NDArray

from iidlp.base import compiling
from iidlp.base.types import Array
from iidlp.inference.newton.likelihood import Limit
from iidlp.inference.newton.marginal import entries
from iidlp.inference.newton.objective import Objective
from iidlp.inference.newton.search import Orders, Search, resume
from iidlp.models.parameters import entry_names

Floats = NDArray[np.float64]

# A suspect has such a standard error, in its latent and in someone's outputs, or such a variance
# inflation factor.
_WIDE_LATENT, _WIDE_OUTPUT, _INFLATED = 0.1, 0.4, 1e4
_FLAT = 0.25  # nats: a profile that loses less by the edge is flat
_EDGE, _BEYOND = 4.0, 1.5  # prior standard deviations, from zero and from the estimate
_STRIDE, _FIRST_STRIDE = 0.7, 4.0  # the longest: in any latent, and in standard errors
_CLEAR = 0.3  # the least share of an effect's sd that counts, and its latent's largest error
_MOST_STRIDES = 40
_ROUGH = 3.0  # times the usual errors, which suffices to see that a profile falls
_NEAREST, _FARTHEST, _GAP = 0.6, 3.4, 0.3  # the distances that a limit's profile resolves


class Point(NamedTuple):
    """The likelihood's maximum with one coordinate held."""

    search: Search
    loss: float  # nats below the overall maximum

    @property
    def distance(self) -> float:
        """The root of the likelihood-ratio statistic."""
        return max(2 * self.loss, 0) ** 0.5


class Unbounded(NamedTuple):
    """A coordinate without a finite estimate."""

    latent: int
    limit: Limit  # without its profile
    profile: list[Point]


class _Chart(NamedTuple):
    coefficients: Array  # [C]: the flattened weights, then the entries of L
    jacobian: Array  # [C, W]
    outputs: Array  # [P, 1 + F, W], the Jacobian at features of zero, and at each one's largest
    trends: Array  # [P], whether each output's parameter rises (1) or falls (-1) with it


def maximum(search: Search) -> float:
    """The log-likelihood at the top, one short step beyond a finished search's last pass."""
    value = np.sum(search.best.values, dtype=np.float64)
    return float(value + (float(search.promise) if search.arrived else 0))


def covariance_root(information: Floats, free: NDArray[np.bool_]) -> Floats:
    """A root [W, W] of the inverse of `information`, among the `free` coordinates."""
    scale = np.sqrt(abs(np.diag(information)) + 1e-4)
    scaled = np.where(np.outer(free, free), information / np.outer(scale, scale), np.diag(~free))
    values, axes = np.linalg.eigh(scaled)
    return axes / np.sqrt(np.maximum(abs(values), 1e-7)) * (free / scale)[:, None]


@dataclasses.dataclass(frozen=True)
class Profiles:
    """The profiles of a likelihood around the `top` that a search under `orders` has reached."""

    objective: Objective
    top: Search
    orders: Orders

    def unbounded(self) -> list[Unbounded]:
        """The coordinates along which the likelihood is flat, or has no finite maximum."""
        found = []
        for index in self._suspects():
            limit, sign = self._describe(index)
            is_sd = limit.other == limit.parameter
            if limit.other and not is_sd and not self._can_correlate(index):
                continue
            if not (rises := self._is_flat(index, 1)) and limit.other:  # A variance may be zero.
                continue
            if (falls := self._is_flat(index, -1)) and rises:
                found.append(Unbounded(index, limit, []))
                if limit.kind == "weight":  # A network has hundreds more.
                    break
            elif (rises or falls) and (is_sd or not limit.other):  # A correlation may be ±1.
                limit = limit.replace(side="above" if rises == (sign > 0) else "below")
                found.append(Unbounded(index, limit, self._profile(index, -1 if rises else 1)))
        return found

    def estimated(self) -> NDArray[np.bool_]:
        """Which latents [W] move a coefficient. Those whose prior has a scale of zero do not."""
        curved = np.diag(self._information) != 0
        return curved if curved.all() else np.any(np.asarray(self._chart.jacobian) != 0, 0)

    def root(self, unbounded: list[Unbounded]) -> Floats:
        """A root of the estimates' covariance, with one coordinate held for each flat direction."""
        free = self.estimated()
        root = covariance_root(self._information, free)
        before = np.linalg.norm(root, axis=1)
        for index in sorted((one.latent for one in unbounded), key=lambda index: -before[index]):
            error = np.linalg.norm(root[index])
            if error > 0.7 * before[index] or error * self._leverage[index] > 5 * _WIDE_OUTPUT:
                free[index] = False
                root = covariance_root(self._information, free)
        return root

    @functools.cached_property
    def _information(self) -> Floats:
        return np.asarray(self.top.best.derivatives.information, np.float64)

    @functools.cached_property
    def _chart(self) -> _Chart:
        return jax.device_get(_chart(self.objective, self.top.best.position))

    @functools.cached_property
    def _leverage(self) -> Floats:
        """How far each latent [W] moves an output or an entry of L."""
        chart, size = self._chart, self.objective.population.effects.size
        moves = np.r_[np.concatenate(chart.outputs), chart.jacobian[len(chart.jacobian) - size :]]
        return abs(moves).max(0)

    @functools.cached_property
    def _errors(self) -> Floats:
        return np.linalg.norm(covariance_root(self._information, self.estimated()), axis=1)

    def _suspects(self) -> list[int]:
        errors = self._errors
        suspect = errors**2 * abs(np.diag(self._information)) > _INFLATED
        if (wide := errors > _WIDE_LATENT).any():
            suspect |= wide & ((errors * self._leverage > _WIDE_OUTPUT) | (errors > _EDGE))
        return sorted(np.flatnonzero(suspect).tolist(), key=lambda index: -errors[index])

    def _can_correlate(self, index: int) -> bool:
        """Whether both effects of a partial correlation clearly vary, beyond the earlier ones."""
        population = self.objective.population
        (rows, columns), start = entries(population.effects), population.weight_count
        pair, column = [rows[index - start], columns[index - start]], columns[index - start]
        root = np.zeros((len(population.effects.outputs),) * 2)
        root[rows, columns] = self._chart.coefficients[-len(rows) :]
        left, whole = (np.linalg.norm(root[pair, first:], axis=1) for first in (column, 0))
        return bool(np.all((left > _CLEAR * whole) & (self._errors[start:][pair] < _CLEAR)))

    def _describe(self, index: int) -> tuple[Limit, float]:
        """What a latent is, and the sign of its effect in its parameter's units."""
        population, declared = self.objective.population, self.objective.behaviour.declared
        names = [entry for name, one in declared for entry in entry_names(name, one.raw_shape)]
        if index >= population.weight_count:
            pair = (each[index - population.weight_count] for each in entries(population.effects))
            first, second = (names[population.effects.outputs[k]] for k in pair)
            return Limit(first, "covariance", other=second), 1
        moves = np.asarray(self._chart.outputs[..., index])
        output = int(abs(moves).max(1).argmax())
        own, features = moves[output], np.flatnonzero(moves[output, 1:])
        sign = own[abs(own).argmax()] * float(self._chart.trends[output])
        if np.count_nonzero(moves.any(1)) == 1 and len(self._chart.jacobian) == population.size:
            if np.allclose(own, own[0]):
                return Limit(names[output], "level"), sign
            if own[0] == 0 and len(features) == 1:
                return Limit(names[output], "slope", feature=int(features[0])), sign
        return Limit(names[output], "weight"), sign

    def _is_flat(self, index: int, sign: int) -> bool:
        edge = max(_EDGE, sign * float(self.top.best.position[index]) + _BEYOND)
        point = Point(self.top, 0)
        for _ in range(_MOST_STRIDES):
            point = self._stride(point, index, sign, _ROUGH)
            position = np.asarray(point.search.best.position)
            if at_edge := sign * position[index] >= edge:
                point = self._held(point.search, position, index, 1)
            error = float(point.search.best.variance + self.top.best.variance) ** 0.5
            if point.loss > _FLAT + 3 * error:
                return False
            if at_edge:
                break
        return True

    def _profile(self, index: int, sign: int) -> list[Point]:
        """Points from the top, in the direction in which the likelihood falls."""
        points = [Point(self.top, 0)]
        while points[-1].distance < _FARTHEST and len(points) < _MOST_STRIDES:
            points.append(self._stride(points[-1], index, sign, 1))
        for _ in range(_MOST_STRIDES):
            ends = np.clip([point.distance for point in points], _NEAREST, _FARTHEST)
            widest = int(np.diff(ends).argmax())
            if ends[widest + 1] - ends[widest] < _GAP:
                break
            near, far = (point.search for point in points[widest : widest + 2])
            middle = (np.asarray(near.best.position) + np.asarray(far.best.position)) / 2
            points.insert(widest + 1, self._held(near, middle, index, 1))
        rising = np.maximum.accumulate([point.distance for point in points])
        kept = np.r_[True, rising[1:] > rising[:-1]] & np.isfinite(rising)
        return [point for point, keep in zip(points, kept, strict=True) if keep]

    def _stride(self, point: Point, index: int, sign: int, slack: float) -> Point:
        """One step along the ridge, which is straight in the coefficients and not the latents."""
        position = np.asarray(point.search.best.position)
        information = np.asarray(point.search.best.derivatives.information, np.float64)
        root = covariance_root(information, self.estimated())
        move = sign * _FIRST_STRIDE * root @ root[index] / np.linalg.norm(root[index])
        move /= max(abs(move).max() / _STRIDE, 1)
        here = jax.device_get(_chart(self.objective, position))
        wanted, there = here.coefficients + here.jacobian @ move, position
        for _ in range(8):
            change = np.linalg.lstsq(here.jacobian, wanted - here.coefficients, rcond=1e-9)[0]
            there = (there + change.clip(-1, 1)).astype(position.dtype)
            here = jax.device_get(_chart(self.objective, there))
        return self._held(point.search, there, index, slack)

    def _held(self, near: Search, position: np.ndarray, index: int, slack: float) -> Point:
        start = near.restarted(position, float(self.top.batches) / slack**2)
        orders = self.orders._replace(free=np.arange(len(position)) != index, slack=float(slack))
        search, _ = resume(self.objective, start, orders)
        return Point(search, np.nan_to_num(maximum(self.top) - maximum(search), nan=np.inf))


@compiling.jit
def _chart(objective: Objective, position: Array | np.ndarray) -> _Chart:
    population = objective.population
    features = population.features(objective.people.panel.context)
    largest = jnp.diag(jnp.maximum(abs(features).max(1), 1))
    probes = jnp.pad(largest, [(0, 0), (1, 0)])

    def both(position: Array) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
        weights, root = objective.coefficients(position)
        flat = jnp.concatenate([ravel_pytree(weights)[0], root[entries(population.effects)]])
        return ((flat, population.outputs(weights, probes)),) * 2

    (jacobian, slopes), (coefficients, outputs) = jax.jacfwd(both, has_aux=True)(position)
    ends = population.constrain(jnp.zeros((len(outputs), 1)) + jnp.arange(2))
    trends = [
        jnp.sign(ends[name][1] - ends[name][0]).ravel()
        if one.constraint.elementwise
        else jnp.ones(one.size)
        for name, one in objective.behaviour.declared
    ]
    return _Chart(coefficients, jacobian, slopes, jnp.concatenate(trends))
