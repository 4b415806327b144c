"""The criteria of the paper's baselines."""

from collections.abc import Callable

import distrax
import jax
import jax.numpy as jnp

from iidlp.base import blocks, trees
from iidlp.base.types import Array, Design, Hidden, Key
from iidlp.design.base import Criterion
from iidlp.design.period import Period
from iidlp.inference.base import Feature
from iidlp.information import estimate
from iidlp.information.estimate import PerPerson
from iidlp.models import answers
from iidlp.models.behaviours import choice


class PredictiveEntropy(Criterion):
    """PreEntropy: the entropy of each person's answer under one set of weights."""

    needs = Feature.ESTIMATE
    handles_padding = True

    def __call__(self, key: Key, period: Period) -> Array:
        """Scores [D, N]."""

        def entropy(answer: distrax.Distribution) -> Array:
            if answers.count_answers(answer) is None:
                return answer.entropy()
            return answers.probabilities_and_entropy(answer)[1]

        return _under_one_draw(entropy, key, period)


class LeastConfidence(Criterion):
    """MinMaxPro: minus the log-probability of each person's likeliest answer."""

    needs = Feature.ESTIMATE
    handles_padding = True
    enumerates = True

    def __call__(self, key: Key, period: Period) -> Array:
        """Scores [D, N]."""
        return _under_one_draw(lambda answer: -answers.log_probabilities(answer).max(), key, period)


class AttributeSum(Criterion):
    """Σₖ weights · attributes of option k: MaxMean has weights (1, 0) and MaxVar (0, 1)."""

    weights: tuple[float, ...]

    handles_padding = True

    def __call__(self, key: Key, period: Period) -> Array:
        """Scores [D], or [D, N] if candidates differ by person."""
        candidates, axes = period.candidates, 3
        if isinstance(candidates, PerPerson):
            candidates, axes = candidates.designs, 4
        options = jnp.zeros(())
        if isinstance(candidates, choice.Menu | jax.Array):
            options = choice.offered(candidates)
        if options.ndim != axes or options.shape[-1] != len(self.weights):
            raise ValueError(
                f"this rule needs designs of shape [options, {len(self.weights)}], but the "
                f"candidates have shape {jax.tree.map(jnp.shape, candidates)}"
            )
        return jnp.sum(options * jnp.array(self.weights), (-2, -1))


def _under_one_draw(
    statistic: Callable[[distrax.Distribution], Array], key: Key, period: Period
) -> Array:
    hidden, people = trees.take(period.draw(key, 1), 0), len(period.contexts)

    def person(hidden: Hidden, design: Design) -> Array:
        return statistic(period.behaviour(hidden, design))

    def score(design: Design) -> Array:
        return jax.vmap(person)(hidden, estimate.for_each_person(design, people))

    return blocks.map_blocks(score, period.candidates, 64 * people, None)
