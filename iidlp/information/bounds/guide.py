"""q(latents | answers): an approximate posterior for every answer that one design can get.

A linear regression of the latents on the answers, which is exact for a linear normal model, leaves
whitened residuals. A network (Bishop, 1994) gives those a mixture of normals that depends on the
answers. Among many latents both are kept to the directions that the answers tell most about. The
prior is one more component, so that q is never much worse than it.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from iidlp.base import blocks, trees
from iidlp.base.streams import Stream
from iidlp.base.types import Array
from iidlp.information.bounds import training
from iidlp.information.bounds.coding import Coding
from iidlp.information.bounds.simulation import log_normal
from iidlp.information.bounds.training import Split

_COMPONENTS = 6
_MIXED = 16  # the most directions that the mixture covers
_REGRESSED = 128  # Up to this many latents, the regression covers all directions.
_FARTHEST = 8.0  # of a latent in the regression, since a prior may have no variance
_CHANCE = 1.3  # A direction counts if its signal is this many times the largest of pure noise.
_START_SPREAD = 0.5  # of the components' means
_SHARES = np.array([1e-4, 1e-3, 0.01, 0.03, 0.1, 0.3, 0.6, 0.9, 1.0])  # for the prior
_TRAINING_SHARE = 0.01


class Given(NamedTuple):
    """What the answers of S draws say about their latents."""

    mean: Array  # [R, S], of the regression
    log_weights: Array  # [M, S], of the mixture
    centres: Array  # [M, H, S]
    log_scales: Array  # [M, H, S]

    def log_mixture(self, residuals: Array) -> Array:
        """The log-density [S] of whitened residuals [R, S]. Those past H are standard normal."""
        mixed, others = jnp.split(residuals, [self.centres.shape[1]])
        logs = log_normal((mixed - self.centres) * jnp.exp(-self.log_scales))
        logs += self.log_weights - blocks.sum_axis(self.log_scales, 1)
        return training.log_sum(logs) + log_normal(others)


class Frame(NamedTuple):
    """Coordinates for latents [W, S], in which R directions are whitened residuals."""

    centre: Array  # [W, 1]
    scale: Array  # [W, 1]
    basis: Array | None  # [W, R] with orthonormal columns, or None for the latents' own axes
    root: Array  # [R, R], of the residuals' covariance
    whitener: Array  # its inverse

    def project(self, vectors: Array) -> Array:
        """The parts [R, S] of `vectors` [W, S] along the basis."""
        return vectors if self.basis is None else self.basis.T @ vectors

    def replaced(self, vectors: Array, old: Array, new: Array) -> Array:
        """`vectors` with their parts along the basis changed from `old` to `new`."""
        return new if self.basis is None else vectors + self.basis @ (new - old)

    def stretch(self, vectors: Array) -> Array:
        """A root of the covariance that the regression leaves, times `vectors`."""
        along = self.project(vectors)
        return self.scale * self.replaced(vectors, along, self.root @ along)

    def residuals(self, latents: Array, mean: Array) -> tuple[Array, Array]:
        """Whitened residuals [R, S], and what to add to their log-density for the latents'."""
        scores = (latents - self.centre) / self.scale
        along = self.project(scores)
        rest = 0 if len(along) == len(scores) else log_normal(scores) - log_normal(along)
        volume = jnp.log(self.scale).sum() + jnp.log(self.root.diagonal()).sum()
        return self.whitener @ (along - mean), jnp.broadcast_to(rest - volume, scores.shape[1:])


class Guide(NamedTuple):
    """The fitted q."""

    coding: Coding
    frame: Frame
    slopes: Array  # [R, F], on the features
    layers: list[Array]
    share: Array  # [], the prior's weight

    @classmethod
    def fit(
        cls,
        stream: Stream,
        latents: Array,
        log_prior: Array,
        points: Array,
        options: int | None,
        split: Split,
    ) -> "Guide":
        """To simulated latents [W, S], with their `log_prior` [S] and their answers [V, S]."""
        latents, log_prior, points = trees.take(
            (latents, log_prior, points), (..., slice(split.validate.stop))
        )
        coding = Coding.of(points[:, split.train], options)
        features = _features(coding, points)
        frame, slopes = _regression(latents[:, split.train], features[:, split.train])
        mean = slopes @ features
        residuals, offset = frame.residuals(latents, mean)
        data = features, mean, residuals, offset - log_prior

        def log_ratio(layers: list[Array], part: tuple[Array, ...]) -> Array:
            return _given(layers, *part[:2]).log_mixture(part[2]) + part[3]

        layers = training.train(
            lambda layers, part: _with_prior(log_ratio(layers, part), _TRAINING_SHARE),
            _start(stream, len(features) + len(mean), min(len(mean), _MIXED)),
            data,
            split,
        )
        ratios = log_ratio(layers, trees.take(data, (..., split.validate)))
        shares = jnp.asarray(_SHARES, ratios.dtype)
        best = _with_prior(ratios, shares[:, None]).mean(1).argmax()
        return cls(coding, frame, slopes, layers, shares[best])

    def given(self, points: Array) -> Given:
        """For answers [V, S]."""
        features = _features(self.coding, points)
        return _given(self.layers, features, self.slopes @ features)

    def log_ratio(self, given: Given, latents: Array, log_prior: Array) -> Array:
        """The logarithm of q over the prior [S], at latents [W, S]."""
        residuals, offset = self.frame.residuals(latents, given.mean)
        return _with_prior(given.log_mixture(residuals) + offset - log_prior, self.share)

    def sample(self, stream: Stream, given: Given, from_prior: Array) -> Array:
        """A draw [W, S] for each answer. The prior's share is taken from fresh draws of it."""
        noise = stream.at(0).normal(*from_prior.shape)
        levels = stream.at(1).uniform(2, noise.shape[1])
        along, size = self.frame.project(noise), given.centres.shape[1]
        below = jnp.tri(_COMPONENTS, k=-1) @ jnp.exp(given.log_weights)
        mixed = along[:size]
        for component, level in enumerate(below):
            own = given.centres[component] + jnp.exp(given.log_scales[component]) * along[:size]
            mixed = jnp.where(levels[0] >= level, own, mixed)
        moved = given.mean + self.frame.root @ jnp.vstack([mixed, along[size:]])
        drawn = self.frame.centre + self.frame.scale * self.frame.replaced(noise, along, moved)
        return jnp.where(levels[1] < self.share, from_prior, drawn)


def _with_prior(log_ratio: Array, share: Array | float) -> Array:
    return jnp.logaddexp(jnp.log1p(-share) + log_ratio, jnp.log(share))


def _features(coding: Coding, points: Array) -> Array:
    """[F, S], of which the first is constant."""
    count = points.shape[1]
    return jnp.vstack([jnp.ones((1, count)), coding.features(points).reshape(-1, count)])


def _regression(latents: Array, features: Array) -> tuple[Frame, Array]:
    latents = jnp.clip(latents, -_FARTHEST, _FARTHEST)
    centre, scale = latents.mean(1, keepdims=True), latents.std(1, keepdims=True)
    along, basis, kept = (latents - centre) / scale, None, jnp.ones(1)
    if len(latents) > _MIXED:
        basis, kept = _directions(along, features[1:] - features[1:].mean(1, keepdims=True))
        along = basis.T @ along
    slopes = kept[:, None] * training.regress(along, features)
    return Frame(centre, scale, basis, *training.moment_root(along - slopes @ features)), slopes


def _directions(scores: Array, features: Array) -> tuple[Array, Array]:
    """Directions [W, R], by how much the features move with them, and which [R] exceed chance.

    This regresses the features on the latents (Li, 1991), which stays accurate for sharp answers.
    """
    (size, count), slopes = scores.shape, training.regress(features, scores)
    signal = training.moment_root(features - slopes @ scores)[1] @ slopes
    if size <= _REGRESSED:
        signal = jnp.vstack([signal, jnp.zeros((size, size))])
    basis, strengths, _ = jnp.linalg.svd(signal.T, full_matrices=False)
    varying = jnp.sum(features.var(1) > 0)
    return basis, strengths > _CHANCE * (size**0.5 + varying**0.5) / count**0.5


def _start(stream: Stream, inputs: int, mixed: int) -> list[Array]:
    """A network whose mixture is close to a standard normal for every answer."""
    width = int(np.clip(16 * mixed, 32, 64))
    centres = np.random.default_rng(0).normal(size=(_COMPONENTS // 2, mixed))
    centres = np.vstack([centres, -centres]) * _START_SPREAD / mixed**0.5 / abs(centres).max(0)
    log_scales = np.tile(np.log1p(-centres.var(0)) / 2, _COMPONENTS)
    last = np.zeros((_COMPONENTS * (1 + 2 * mixed), 1 + width))
    last[_COMPONENTS:, 0] = np.append(centres, log_scales)
    first, second = jnp.split(stream.normal(width, inputs + width + 2), [inputs + 1], 1)
    return [first, second, jnp.asarray(last, first.dtype)]


def _given(layers: list[Array], features: Array, mean: Array) -> Given:
    units = jnp.vstack([features, mean])
    for kernel in layers[:-1]:
        units = jax.nn.relu(training.affine(kernel, units))
    logits, others = jnp.split(training.affine(layers[-1], units), [_COMPONENTS])
    centres, log_scales = others.reshape(2, _COMPONENTS, -1, mean.shape[1])
    return Given(mean, logits - training.log_sum(logits), centres, jnp.clip(log_scales, -12, 12))
