"""Mean-field variational inference: Eq. (6), and Eq. (11) when a term is added to it."""

from collections.abc import Callable
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree

from iidlp.base import blocks, trees
from iidlp.base.trees import static
from iidlp.base.types import Array, Draws, Key, Scalar, Weights
from iidlp.inference import predictive
from iidlp.inference.base import Feature, FitInfo
from iidlp.inference.target import Target
from iidlp.inference.weight_space import noise
from iidlp.inference.weight_space.checks import require_no_random_effects
from iidlp.inference.weight_space.distributions import MeanField, OverWeights
from iidlp.inference.weight_space.priors import RandomPrior, WeightFit, WeightPrior
from iidlp.inference.weight_space.training import Batch, Task, Trainer, Training
from iidlp.models.history import History
from iidlp.models.likelihood import block_rows
from iidlp.population.base import Density
from iidlp.population.model import Model, log_likelihood


class VariationalFit(WeightFit):
    """The state of `Variational`."""

    posterior: MeanField


class Tilt(NamedTuple):
    """A term to maximise along with the evidence bound, estimated from its own draws."""

    reward: Callable[[Key, Draws], Array]  # in nats, of hidden parameters [draws, N]
    contexts: Array  # [N, F]
    draws: int


class Variational(Training[VariationalFit]):
    """Mean-field variational inference, the paper's Eq. (6). It gives a `MeanField`.

    It minimises KL[q || p(θ)] - E_q log p(H | θ) by reparameterised gradients (Blundell et al.,
    2015). It has the fields of `Training` too, and stops on the epoch's training loss.

    Attributes:
        prior: For a model that states no prior: `RandomPrior` for ID, `LearntPrior` for ID-LP, or
            a `FixedPrior`.
        draws: Weight draws per step.
        start_scale, start_ratio: q starts at the prior's mean θ, with standard deviations
            `start_scale + start_ratio * abs(θ)`.
        kl_weight: The weight of the KL term. Eq. (6) has 1.
        average_kl: Whether the KL is averaged within each weight tensor, as in the authors' code.
            Eq. (6) sums it.
        warm_start: Whether q starts from the last fit instead.

    >>> method = iidlp.Method(iidlp.Variational(draws=32, warm_start=True), iidlp.InformationGain())
    """

    learning_rate: Scalar | optax.Schedule = 0.02
    max_epochs: int = static(200)
    prior: WeightPrior = RandomPrior()
    draws: int = static(16)
    start_scale: Scalar = 0.05
    start_ratio: Scalar = 0.0
    kl_weight: Scalar = 1.0
    average_kl: bool = static(False)
    warm_start: bool = static(False)

    provides: ClassVar[Feature] = ~Feature.NONE

    def __post_init__(self) -> None:
        super().__post_init__()
        trees.require_counts(self, "draws")

    def init(self, key: Key, target: Target) -> VariationalFit:
        """Q equal to the prior, or for one that is not normal to its centre and width."""
        require_no_random_effects(self, target.model)
        prior = self.prior.unless_stated(target).init(key, target)
        return VariationalFit(MeanField(prior.mean, prior.scale), prior)

    def update(
        self, key: Key, target: Target, fit: VariationalFit
    ) -> tuple[VariationalFit, FitInfo]:
        """Sets the prior, then fits q."""
        prior_key, key = jax.random.split(key)
        prior, status = self.prior.unless_stated(target).update(prior_key, target, fit.prior)
        scale = jax.tree.map(lambda w: self.start_scale + self.start_ratio * abs(w), prior.mean)
        start = fit.posterior if self.warm_start else MeanField(prior.mean, scale)
        start = trees.select(target.history.mask.any(), start, MeanField(prior.mean, prior.scale))
        fit, info = self.train(key, target.model, VariationalFit(start, prior), target.history)
        return fit, info.replace(status=info.status | status)

    def train(
        self,
        key: Key,
        model: Model,
        fit: VariationalFit,
        history: History,
        tilt: Tilt | None = None,
    ) -> tuple[VariationalFit, FitInfo]:
        """Trains q further under the same prior. With no answers, q stays as it is."""
        order, count = history.answered()
        table_key, key = jax.random.split(key)
        like, tilt_draws = fit.posterior.mean, tilt.draws if tilt else 0
        table = noise.noise_table(table_key, like, self.draws + tilt_draws)
        mean, unravel = ravel_pytree(like)
        scale = jnp.maximum(ravel_pytree(fit.posterior.scale)[0], 1e-20)
        normal, emphasis = MeanField(fit.prior.mean, fit.prior.scale), self.kl_emphasis(like)
        reference = normal.flat()

        def loss(free: Array, batch: Batch, key: Key) -> Array:
            flat = MeanField(free[0], jax.nn.softplus(free[1]))
            q = MeanField(unravel(flat.mean), unravel(flat.scale))
            for_answers, for_tilt = noise.read_noise(key, table, like, self.draws, tilt_draws)
            rows = history.rows(batch.rows)
            drawn = q.shift(for_answers)
            values = jax.vmap(lambda w: model.log_probability(w, *rows))(drawn)
            penalty = jnp.sum(emphasis * flat.flat().kl_divergence(reference))
            if not isinstance(fit.prior, MeanField):  # The rest of the KL is estimated from draws.
                excess = jax.vmap(lambda w: normal.log_prob(w) - fit.prior.log_prob(w))(drawn)
                penalty += self.kl_weight * excess.mean()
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
        trainer = Trainer(self, loss, count, unravel=lambda free: tuple(map(unravel, free)))
        free, score, epochs = trainer.train(Task(key, start, order))
        q = MeanField(unravel(free[0]), unravel(jax.nn.softplus(free[1])))
        return VariationalFit(q, fit.prior), FitInfo.of(score, epochs)

    def kl_emphasis(self, like: Weights) -> Array:
        """The factor on each weight's KL term [W]."""

        def share(leaf: Array) -> Array:
            return jnp.full_like(leaf, 1 / leaf.size if self.average_kl else 1)

        return self.kl_weight * ravel_pytree(jax.tree.map(share, like))[0]


def evidence_bound(
    key: Key,
    model: Model,
    q: OverWeights,
    prior: Density,
    history: History,
    *,
    draws: int = 100,
    kl_emphasis: Scalar = 1.0,
    memory: int | None = None,
) -> Array:
    """The evidence lower bound (ELBO), E_q log p(H | θ) - KL[q || p(θ)]: minus Eq. (6)'s objective.

    Args:
        key: Seeds the draws.
        model: The model.
        q: A `MeanField` or a `Gaussian` over its network's weights.
        prior: p(θ), such as `fit.prior`.
        history: H.
        draws: How many weights to draw from q.
        kl_emphasis: The factor on the KL. That is exact if both are a `MeanField`, where the factor
            may differ by weight, and is estimated from the draws otherwise.
        memory: Bytes per block. The default follows the device.

    Returns:
        The bound [], which is differentiable in `q`.

    >>> model, history = iidlp.Model(iidlp.posted_price), iidlp.make_history([[0.0]], [1.0], [1])
    >>> q = iidlp.MeanField.around(model.init(jax.random.key(0), history.context), 0.1)
    >>> bool(iidlp.evidence_bound(jax.random.key(1), model, q, q, history) < 0)
    True
    """
    if not isinstance(q, OverWeights):
        raise ValueError(f"the bound needs a density, and {type(q).__name__} has none")
    closed_form = None
    if isinstance(q, MeanField) and isinstance(prior, MeanField):
        closed_form = jnp.sum(kl_emphasis * q.flat().kl_divergence(prior.flat()))

    def term(index: Array) -> Array:
        weights = q.draw(key, index)
        if closed_form is not None:
            return log_likelihood(model, weights, history) - closed_form
        kl = q.log_prob(weights) - prior.log_prob(weights)
        return log_likelihood(model, weights, history) - jnp.mean(kl_emphasis) * kl

    indices = q.indices(draws)
    example = jax.eval_shape(q.draw, key, indices[0])
    item_bytes = predictive.network_bytes(example, block_rows(history))
    with jax.default_matmul_precision("highest"):
        return blocks.map_blocks(term, indices, item_bytes, memory).mean()
