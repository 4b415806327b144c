"""Answers given without looking at the question."""

import dataclasses

import distrax
import jax
import jax.numpy as jnp

from iidlp.base.types import Array, Design
from iidlp.models import answers
from iidlp.models.behaviour import Behaviour, Likelihood
from iidlp.models.distributions import as_distrax
from iidlp.models.parameters import Parameters


def with_lapse(behaviour: Behaviour) -> Behaviour:
    """Adds the hidden parameter `lapse`: the chance of picking uniformly among what is on offer.

    A lapse rate keeps one careless answer from overturning what the others say. Its default
    prior is centred on 3%.

    Args:
        behaviour: One whose answers are Bernoulli or categorical.

    Returns:
        The behaviour with one more parameter.

    >>> careless = iidlp.with_lapse(iidlp.posted_price).fix(lapse=0.2)
    >>> round(float(careless({"valuation": 1.0, "sharpness": 9.0}, 50.0).probs), 4)
    0.1
    """
    if "lapse" in (*behaviour.parameters, *dict(behaviour.fixed)):
        raise ValueError("the behaviour has a parameter named lapse already")
    declared = Parameters.of(dict(behaviour.declared) | {"lapse": _small_chance})
    return dataclasses.replace(behaviour, function=_Lapsing(behaviour.function), declared=declared)


def attentive(behaviour: Behaviour) -> Likelihood:
    """The behaviour's function without any lapses."""
    function = behaviour.function
    return function.attentive if isinstance(function, _Lapsing) else function


def _small_chance(raw: Array) -> Array:
    return jax.nn.sigmoid(raw - 3.5)


@dataclasses.dataclass(frozen=True)
class _Lapsing:
    attentive: Likelihood

    def __call__(self, design: Design, /, *, lapse: Array, **hidden: Array) -> distrax.Distribution:
        answer = as_distrax(self.attentive(design, **hidden))
        answers.require_enumerable(answer)
        chances, _ = answers.probabilities_and_entropy(answer)
        logits = answers.logits(answer)
        if isinstance(answer, distrax.Bernoulli):
            no, yes = ((1 - lapse) * chance[0] + lapse / 2 + 1e-18 for chance in chances)
            return distrax.Bernoulli(logits=jnp.where(jnp.isinf(logits), logits, jnp.log(yes / no)))
        few = isinstance(answer, answers.FewOptions)
        on_offer = [~jnp.isneginf(logs) for logs in (answer.logs if few else [logits])]
        guess = lapse / sum(part.sum() for part in on_offer) + 1e-18
        mixed = [
            jnp.where(offered, jnp.log((1 - lapse) * chance + guess), -jnp.inf)
            for offered, chance in zip(on_offer, chances, strict=True)
        ]
        return answers.FewOptions([m[0] for m in mixed]) if few else distrax.Categorical(mixed[0])
