"""The A/B and preference tests of Foster et al. (2019), with their true EIGs."""

import numpy as np
from scipy import special, stats

GROUP_SDS = 10.0, 1 / 0.55
PEOPLE = 10
IN_GROUP_A = (np.arange(PEOPLE) < np.arange(PEOPLE + 1)[:, None]).astype(np.float32)  # [11, 10]

MEAN, SD = -20.0, 20.0
OFFERS = np.linspace(-80, 80, 20, dtype=np.float32)
LIMIT = 16.6355


def noise(offer: np.ndarray) -> np.ndarray:
    """The standard deviation of the answer to an offer."""
    return 0.25 * (1 + abs(offer)) ** 0.5


def ab_test() -> np.ndarray:
    """In closed form."""
    sizes = IN_GROUP_A.sum(1, dtype=float)
    return np.log((1 + GROUP_SDS[0] ** 2 * sizes) * (1 + GROUP_SDS[1] ** 2 * (PEOPLE - sizes))) / 2


def preference() -> np.ndarray:
    """By quadrature of the answer's entropy, less its entropy given θ."""

    def entropy(mean: np.ndarray, sd: float) -> np.ndarray:
        low, high = (-LIMIT - mean) / sd, (LIMIT - mean) / sd
        below, above = stats.norm.cdf(low), stats.norm.sf(high)
        inside = (1 - below - above) * np.log(2 * np.pi * np.e * sd**2) / 2
        inside += (low * stats.norm.pdf(low) - high * stats.norm.pdf(high)) / 2
        return inside + special.entr(below) + special.entr(above)

    scores = np.linspace(-8, 8, 20_001)
    masses = special.softmax(-(scores**2) / 2)
    return np.array(
        [
            entropy(offer - MEAN, np.hypot(SD, noise(offer)))
            - masses @ entropy(offer - MEAN - SD * scores, noise(offer))
            for offer in OFFERS.astype(float)
        ]
    )
