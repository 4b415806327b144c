"""Tuning a long run from the draws of its warm-up. It runs on the host, between stretches."""

import jax
import numpy as np
from numpy.typing import NDArray

from iidlp.inference.mcmc.guides import Guide

Floats = NDArray[np.floating]

_CAUTION = 0.9  # The power of a guide: a proposal is safer too wide than too narrow.
_LEAST_CURVATURE = 0.3  # against the prior's, which is about one
_LENGTHS = 2.2, 6.0
_SHARES = np.array([1 / 48, 1 / 16, 1 / 8, 1 / 4, 1 / 2, 3 / 4, 7 / 8])


def curvature(gradients: Floats) -> Floats:
    """The mean curvature [..., W, W] of a log-density, from its gradients [..., S, W] at draws."""
    count, size = gradients.shape[-2:]
    gradients = np.nan_to_num(gradients).astype(float)
    products, doubt = gradients.mT @ gradients / count, size / (size + 4 * count)
    return products * (1 - doubt + doubt * np.eye(size)) + _LEAST_CURVATURE * np.eye(size)


def inverse_root(precision: Floats) -> Floats:
    """R [..., W, W], such that R Rᵀ is the inverse of `precision`."""
    return np.linalg.inv(np.linalg.cholesky(precision)).mT


def guide(outputs: Floats, slopes: Floats) -> Guide:
    """Regresses the `slopes` of each person's log-likelihood on draws of their `outputs`.

    Both are [S, E, N]. By Stein's lemma that matches the moments of the person's posterior.
    """
    draws, slopes = outputs.T.astype(float), np.nan_to_num(slopes).T.astype(float)
    mean = draws.mean(2, keepdims=True)
    covariance = (draws - mean) @ (draws - mean).mT / len(outputs)
    floor = (1e-6 * covariance + 1e-12) * np.eye(len(outputs[0]))
    root = np.linalg.cholesky(covariance + floor)
    inverse = np.linalg.inv(root)
    # In units of the draws, the curvature is the share of the precision that the answers give.
    shares = -root.mT @ slopes @ (inverse @ (draws - mean)).mT / len(outputs)
    values, axes = np.linalg.eigh((shares + shares.mT) / 2)
    curvature = inverse.mT @ (axes * values.clip(0, 1)[:, None]) @ axes.mT @ inverse
    parts = (slopes.mean(2, keepdims=True) + curvature @ mean)[..., 0], curvature
    return Guide(*(jax.device_put((_CAUTION * part).T.astype(outputs.dtype)) for part in parts))


def length(variance: Floats, inverse_mass: Floats) -> float:
    """A trajectory's length, from the latents' `variance` [W] and the inverse mass's diagonal.

    The mass follows the mean curvature, so a latent on a curved ridge varies by more than it says.
    """
    return float(np.clip(np.sqrt(np.max(variance / inverse_mass)), *_LENGTHS))


def non_centred_share(jumps: Floats, variance: Floats, costs: Floats) -> float:
    """The share of sweeps that best serves the slowest latent.

    `jumps` [2, W] are the mean squared moves of a non-centred and of a centred sweep, `costs` [2]
    are the times that those take, and `variance` [W] is the posterior's.
    """
    shares = np.c_[_SHARES, 1 - _SHARES]
    return float(_SHARES[np.argmax((shares @ jumps / variance).min(1) / (shares @ costs))])
