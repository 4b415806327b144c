"""What the library needs from the distribution of one answer.

A yes-or-no answer is handled through its log-odds, so that one `exp` gives its probability and its
entropy. A few options are kept as separate scalars, because under `vmap` a short last axis defeats
a CPU's vector units.
"""

import functools

import distrax
import jax
import jax.numpy as jnp
import numpy as np

from iidlp.base.types import Answer, Array, Design, Hidden
from iidlp.models import censoring
from iidlp.models.behaviour import Behaviour
from iidlp.models.distributions import FromNumPyro

IMPOSSIBLE = -1e30
"""Stands in for log 0 inside products, where -∞ times zero would be NaN."""

_SERIES = (
    np.polynomial.Chebyshev.interpolate(lambda x: np.log1p(-x) / x, 7, (0, 0.5))
    .convert(kind=np.polynomial.Polynomial)
    .coef[::-1]
    .tolist()
)

CENSORED = distrax.ClippedNormal, distrax.ClippedLogistic
_WITHOUT_PATHS = (
    distrax.Bernoulli,
    distrax.Categorical,
    distrax.Multinomial,
    distrax.Quantized,
    distrax.MixtureOfTwo,
    distrax.MixtureSameFamily,
)


class FewOptions(distrax.Categorical):
    """A categorical distribution from one scalar logit per option, which it keeps apart."""

    def __init__(self, logits: list[Array]) -> None:
        super().__init__(logits=jnp.stack(logits))
        top = jax.lax.stop_gradient(functools.reduce(jnp.maximum, logits))
        weights = [jnp.exp(logit - top) for logit in logits]
        total = sum(weights[1:], weights[0])
        self.chances = [weight * (1 / total) for weight in weights]
        self._parts = logits, top, jnp.log(total)
        self.logs = [logit - top - self._parts[2] for logit in logits]

    def log_of(self, answer: Answer) -> Array:
        """Log p(answer). Picking the logit first lets XLA compute each of them only once."""
        logits, top, log_total = self._parts
        picked = jnp.full_like(top, -jnp.inf)
        for option, logit in enumerate(logits):
            picked = jnp.where(answer == option, logit, picked)
        return picked - top - log_total


def count_answers(distribution: distrax.Distribution) -> int | None:
    """K if the answer is one of 0 to K - 1, and None if answers cannot be enumerated."""
    if isinstance(distribution, distrax.Bernoulli):
        return 2
    if isinstance(distribution, distrax.Categorical) and distribution.event_shape == ():
        return int(distribution.num_categories)
    return None


def probe(behaviour: Behaviour, design: Design) -> distrax.Distribution:
    """The behaviour's answer to `design` at some valid parameters, to read its kind and shape."""
    return behaviour(behaviour.constrain(behaviour.generic_outputs()), design)


def count_for(behaviour: Behaviour, design: Design) -> int | None:
    """`count_answers` of the behaviour's answer to one design. It computes nothing."""
    counts = []
    jax.eval_shape(lambda one: counts.append(count_answers(probe(behaviour, one))), design)
    return counts[0]


def require_enumerable(distribution: distrax.Distribution) -> int:
    """K, or an error that says why the answers cannot be listed."""
    if (count := count_answers(distribution)) is None:
        raise ValueError(
            f"answers from {distribution.name} cannot be enumerated, as those from Bernoulli or "
            "Categorical can: score designs with a nested estimator"
        )
    return count


def has_paths(distribution: distrax.Distribution) -> bool:
    """Whether a sampled answer is a continuous function of the distribution's parameters."""

    def continuous(part: distrax.Distribution) -> bool:
        if isinstance(part, FromNumPyro):
            return part.given.has_rsample
        return not isinstance(part, _WITHOUT_PATHS) and jnp.issubdtype(part.dtype, jnp.floating)

    return all(map(continuous, _parts(distribution)))


def is_smooth(distribution: distrax.Distribution) -> bool:
    """Whether a gradient through the answer is the whole gradient of what the answer tells.

    That of a censored answer is not, since what it tells jumps as it reaches an end.
    """
    censored = any(isinstance(part, CENSORED) for part in _parts(distribution))
    return has_paths(distribution) and not censored


def _parts(distribution: distrax.Distribution) -> list[distrax.Distribution]:
    if isinstance(distribution, distrax.Independent | distrax.Transformed):
        return _parts(distribution.distribution)
    if not isinstance(distribution, distrax.Joint):
        return [distribution]
    joined = jax.tree.leaves(
        distribution.distributions, is_leaf=lambda part: isinstance(part, distrax.Distribution)
    )
    return [part for one in joined for part in _parts(one)]


def log_probability(distribution: distrax.Distribution, answer: Answer) -> Array:
    """Log p(answer), which is -∞ for an answer that is not on offer."""
    if isinstance(distribution, distrax.Bernoulli):
        odds = logits(distribution)
        value = log_sigmoid(jnp.where(answer == 1, odds, -odds))
        return jnp.where((answer == 0) | (answer == 1), value, -jnp.inf)
    if isinstance(distribution, FewOptions):
        return distribution.log_of(answer)
    if isinstance(distribution, distrax.ClippedNormal):
        return censoring.log_probability(distribution, answer)
    if _from_probabilities(distribution):
        distribution = distrax.Categorical(logits=logits(distribution))
    return distribution.log_prob(answer)


def log_likelihood(behaviour: Behaviour, hidden: Hidden, design: Design, answer: Answer) -> Array:
    """Log p of one person's answer to one design."""
    value = log_probability(behaviour(hidden, design), answer)
    if value.ndim:
        shapes = jax.tree.map(jnp.shape, answer)
        raise ValueError(f"each row must hold one of the behaviour's answers, not shape {shapes}")
    return value


def log_probabilities(distribution: distrax.Distribution) -> Array:
    """Log p of every answer [K], with `IMPOSSIBLE` for log 0."""
    require_enumerable(distribution)
    values = logits(distribution)
    if isinstance(distribution, distrax.Bernoulli):
        values = log_sigmoid(values * jnp.array([-1, 1], values.dtype))
    return jnp.maximum(values, IMPOSSIBLE)


def probabilities(distribution: distrax.Distribution) -> Array:
    """The probability of every answer [K]."""
    return jnp.hstack(probabilities_and_entropy(distribution)[0])


def probabilities_and_entropy(distribution: distrax.Distribution) -> tuple[list[Array], Array]:
    """The K probabilities, in one or more vectors, and their entropy."""
    if isinstance(distribution, FewOptions):
        pairs = zip(distribution.chances, distribution.logs, strict=True)
        entropy = -sum((p * jnp.maximum(log, IMPOSSIBLE) for p, log in pairs), jnp.zeros(()))
        return [chance[None] for chance in distribution.chances], entropy
    if isinstance(distribution, distrax.Bernoulli):
        odds = finite_odds(distribution)
        (no, if_likely), (yes, if_unlikely) = binary(-odds), binary(odds)
        return [no[None], yes[None]], jnp.where(odds > 0, if_likely, if_unlikely)
    logs = log_probabilities(distribution)
    return [jnp.exp(logs)], -jnp.sum(jnp.exp(logs) * logs)


def _from_probabilities(distribution: distrax.Distribution) -> bool:
    # distrax has no public way to tell which argument it was given.
    return bool(count_answers(distribution)) and distribution._logits is None


def logits(distribution: distrax.Distribution) -> Array:
    """Logits, with finite gradients even if a given probability has rounded to 0 or 1."""
    if not _from_probabilities(distribution):
        return distribution.logits
    chances = jnp.maximum(distribution.probs, 1e-18)
    if isinstance(distribution, distrax.Bernoulli):
        return jnp.log(chances) - jnp.log(jnp.maximum(1 - chances, jnp.finfo(chances.dtype).epsneg))
    return jnp.log(chances)


def finite_odds(distribution: distrax.Bernoulli) -> Array:
    """Log-odds, with `IMPOSSIBLE` for -∞."""
    return jnp.clip(logits(distribution), IMPOSSIBLE, -IMPOSSIBLE)


def _log_complement(chance: Array) -> Array:
    """Log(1 - chance) up to a chance of one half, where a short series is thrice as fast."""
    if chance.dtype != jnp.float32:
        return jnp.log1p(-chance)
    return chance * functools.reduce(lambda total, term: total * chance + term, _SERIES)


@jax.custom_jvp
def binary(odds: Array) -> tuple[Array, Array]:
    """p(1) and the entropy. Where p(1) rounds to one, the entropy rounds to zero."""
    yes = 1 / (1 + jnp.exp(-odds))
    unlikely = jnp.minimum(yes, 1 - yes)
    return yes, jnp.abs(odds) * unlikely - _log_complement(unlikely)


@binary.defjvp
def _binary_jvp(
    primals: tuple[Array], tangents: tuple[Array]
) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
    (odds,), (change,) = primals, tangents
    yes, entropy = binary(odds)
    rise = yes * binary(-odds)[0] * change  # This rule spares the derivative the kink of `abs`.
    return (yes, entropy), (rise, -odds * rise)


@jax.custom_jvp
def log_sigmoid(odds: Array) -> Array:
    """Log p(1), to full relative precision in both tails."""
    return jnp.minimum(odds, 0) + _log_complement(1 / (1 + jnp.exp(jnp.abs(odds))))


log_sigmoid.defjvps(lambda change, _, odds: change * binary(-odds)[0])
