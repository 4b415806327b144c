"""The inputs that every side gets, as NumPy arrays: the paper's network, cohort and designs."""

from collections.abc import Callable

import numpy as np

type Call = Callable[[int], object]

PEOPLE, FEATURES, WIDTH, DRAWS = 50, 16, 16, 1500
SHAPES = {
    "hidden1_bias": (WIDTH,),
    "hidden1_kernel": (FEATURES, WIDTH),
    "hidden2_bias": (WIDTH,),
    "hidden2_kernel": (WIDTH, WIDTH),
    "head_bias": (2,),
    "head_kernel": (WIDTH, 2),
}
WEIGHTS = sum(int(np.prod(shape)) for shape in SHAPES.values())

# A variational fit: its answers, batches, draws per step and epochs.
ANSWERS, BATCH, PARTICLES, EPOCHS = 400, 50, 50, 25
STEPS = EPOCHS * ANSWERS // BATCH
LEARNING_RATE, PRIOR_SCALE, START_SCALE = 0.01, 0.3, 0.05


def mean() -> dict[str, np.ndarray]:
    """The posterior's mean, with kernels [inputs, outputs]. Its scale is half of each magnitude."""
    random = np.random.default_rng(0)
    return {name: random.uniform(-0.3, 0.3, shape).astype("f") for name, shape in SHAPES.items()}


def flat_mean() -> np.ndarray:
    """The same as one vector."""
    return np.concatenate([weights.ravel() for weights in mean().values()])


def unflatten[T](flat: T) -> dict[str, T]:
    """Named weights from vectors [..., W] of NumPy, JAX or PyTorch."""
    weights, start = {}, 0
    for name, shape in SHAPES.items():
        size = int(np.prod(shape))
        weights[name] = flat[..., start : start + size].reshape(*flat.shape[:-1], *shape)
        start += size
    return weights


def contexts(count: int = PEOPLE) -> np.ndarray:
    """[count, F]."""
    return np.random.default_rng(1).uniform(-1, 1, (count, FEATURES)).astype("f")


def portfolios(count: int) -> np.ndarray:
    """[count, 2] of mean and variance. Each is offered beside not investing."""
    return np.random.default_rng(2).uniform((1, 2), 10, (count, 2)).astype("f")


def history() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Contexts, portfolios and whether each person invested."""
    people, offers = contexts(ANSWERS), portfolios(ANSWERS)
    odds = 0.7 * (offers[:, 0] - (0.8 + people[:, 0]) * offers[:, 1])
    return people, offers, odds > np.random.default_rng(3).logistic(size=ANSWERS)
