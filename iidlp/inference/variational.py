"""Mean-field variational inference: Eq. (6), and Eq. (11) when a term is added to it."""

from collections.abc import Callable
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree

from iidlp.base import blocks, trees
from iidlp.base.trees import static
from iidlp.base.types import Array, Draws, Key, Rate, Weights
from iidlp.inference import noise, predictive
from iidlp.inference.fitting import Feature, Fit, FitInfo
from iidlp.inference.posteriors import Density, MeanField
from iidlp.inference.priors import Prior, RandomPrior
from iidlp.inference.training import Batch, Task, Trainer, Training
from iidlp.models.history import History
from iidlp.models.likelihood import log_likelihood
from iidlp.models.model import Model


class Tilt(NamedTuple):
    """A term to maximise along with the evidence bound, estimated from its own draws."""

    reward: Callable[[Key, Draws], Array]  # in nats, of hidden parameters [draws, N]
    contexts: Array  # [N, F]
    draws: int


class Variational(Training):
    """Eq. (6): min over φ of KL[q || p(θ)] - E_q log p(H | θ). It gives a `MeanField`.

    It has the fields of `Training` too, and stops on the epoch's training loss.

    Attributes:
        prior: `RandomPrior` for ID, `LearntPrior` for ID-LP, or a `FixedPrior`.
        draws: Weight draws per step.
        start_scale, start_ratio: q starts at the prior's mean θ, with standard deviations
            `start_scale + start_ratio * abs(θ)`.
        kl_weight: The weight of the KL term. Eq. (6) has 1.
        average_kl: Whether the KL is averaged within each weight tensor, as in the authors' code.
            Eq. (6) sums it.
        warm_start: Whether q starts from the last fit instead.
    """

    learning_rate: Rate = 0.02
    max_epochs: int = static(200)
    prior: Prior = RandomPrior()
    draws: int = static(16)
    start_scale: Rate = 0.05
    start_ratio: Rate = 0.0
    kl_weight: Rate = 1.0
    average_kl: bool = static(False)
    warm_start: bool = static(False)

    provides: ClassVar[Feature] = ~Feature.NONE

    def __post_init__(self) -> None:
        super().__post_init__()
        trees.require_counts(self, "draws")

    def init(self, key: Key, model: Model, history: History) -> Fit:
        """Q equal to the prior, which is the optimum while there are no answers."""
        model.require_no_deviations(self)
        prior = self.prior.init(key, model, history)
        return Fit(prior, prior)

    def update(self, key: Key, model: Model, fit: Fit, history: History) -> tuple[Fit, FitInfo]:
        """Sets the prior, then fits q."""
        prior_key, key = jax.random.split(key)
        prior, status = self.prior.update(prior_key, model, fit.prior, history)
        scale = jax.tree.map(lambda w: self.start_scale + self.start_ratio * abs(w), prior.mean)
        start = fit.posterior if self.warm_start else MeanField(prior.mean, scale)
        start = trees.select(history.mask.any(), start, prior)
        fit, info = self.train(key, model, Fit(start, prior), history)
        return fit, info.replace(status=info.status | status)

    def train(
        self, key: Key, model: Model, fit: Fit, history: History, tilt: Tilt | None = None
    ) -> tuple[Fit, FitInfo]:
        """Trains q further under the same prior. With no answers, q stays as it is."""
        order, count = history.answered()
        table_key, key = jax.random.split(key)
        like, tilt_draws = fit.posterior.mean, tilt.draws if tilt else 0
        table = noise.noise_table(table_key, like, self.draws + tilt_draws)
        mean, unravel = ravel_pytree(like)
        scale = jnp.maximum(ravel_pytree(fit.posterior.scale)[0], 1e-20)
        prior, emphasis = fit.prior.flat(), self.kl_emphasis(like)

        def loss(free: Array, batch: Batch, key: Key) -> Array:
            flat = MeanField(free[0], jax.nn.softplus(free[1]))
            q = MeanField(unravel(flat.mean), unravel(flat.scale))
            for_answers, for_tilt = noise.read_noise(key, table, like, self.draws, tilt_draws)
            rows = history.rows(batch.rows)
            values = jax.vmap(lambda w: model.log_probability(w, *rows))(q.shift(for_answers))
            penalty = jnp.sum(emphasis * flat.flat().kl_divergence(prior))
            if tilt:
                hidden = blocks.map_blocks(
                    lambda noise: model.hidden(q.shift(noise), tilt.contexts),
                    for_tilt,
                    predictive.network_bytes(like, len(tilt.contexts)),
                    None,
                )
                penalty -= tilt.reward(jax.random.fold_in(key, 1), hidden)
            return penalty / count - jnp.mean(values.mean(0), where=batch.live)

        start = jnp.stack([mean, scale + jnp.log(-jnp.expm1(-scale))])  # softplus inverted
        free, score, epochs = Trainer(self, loss, count).train(Task(key, start, order))
        q = MeanField(unravel(free[0]), unravel(jax.nn.softplus(free[1])))
        return Fit(q, fit.prior), FitInfo.of(score, epochs)

    def kl_emphasis(self, like: Weights) -> Array:
        """The factor on each weight's KL term [W]."""

        def share(leaf: Array) -> Array:
            return jnp.full_like(leaf, 1 / leaf.size if self.average_kl else 1)

        return self.kl_weight * ravel_pytree(jax.tree.map(share, like))[0]


def evidence_bound(
    key: Key,
    model: Model,
    q: Density,
    prior: Density,
    history: History,
    *,
    draws: int = 100,
    kl_emphasis: Rate = 1.0,
    memory: int | None = None,
) -> Array:
    """The ELBO, E_q log p(H | θ) - KL[q || p(θ)]: minus the objective of Eq. (6).

    The KL is exact between two `MeanField`s, where `kl_emphasis` may differ by weight, and is
    estimated from the draws otherwise.
    """
    for one in (q, prior):
        if not hasattr(one, "log_prob"):
            raise ValueError(f"the bound needs a density, and {type(one).__name__} has none")
    exact = isinstance(q, MeanField) and isinstance(prior, MeanField)

    def term(weights: Weights) -> Array:
        kl = 0.0 if exact else kl_emphasis * (q.log_prob(weights) - prior.log_prob(weights))
        return log_likelihood(model, weights, history) - kl

    rows = min(history.capacity, 256)
    bound = predictive.over_draws(blocks.map_blocks, term, key, q, draws, rows, memory).mean()
    if isinstance(q, MeanField) and isinstance(prior, MeanField):
        bound -= jnp.sum(kl_emphasis * q.flat().kl_divergence(prior.flat()))
    return bound
