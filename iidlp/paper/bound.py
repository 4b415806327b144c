"""The lower bound of Eq. (10), which I-ID-LP maximises over q and the design."""

import functools
from collections.abc import Callable

import jax

from iidlp.base import compiling, trees
from iidlp.base.types import Array, Design, Draws, Key, Scalar
from iidlp.inference.predictive import draw_hidden
from iidlp.inference.weight_space.distributions import OverWeights
from iidlp.inference.weight_space.variational import evidence_bound
from iidlp.information.estimate import PerPerson
from iidlp.information.gain import mean_log_gain
from iidlp.models.history import History
from iidlp.population.base import Density
from iidlp.population.model import Model


@trees.converting("contexts", "design", "reference")
@functools.partial(compiling.jit, static_argnames=("draws", "joint", "memory"))
def lower_bound(
    key: Key,
    model: Model,
    q: OverWeights,
    prior: Density,
    history: History,
    contexts: Array,
    design: Design | PerPerson,
    *,
    draws: int = 1000,
    joint: bool = False,
    reference: Draws | None = None,
    memory: int | None = None,
) -> Array:
    """Eq. (10) plus the constant log p(H): the ELBO plus E_q log g.

        log EIG(d) + log p(H)  ≥  E_q [ log p(H | θ) + log p(θ) - log q(θ) + log g(θ, d) ]

    Values are comparable within one period, and differentiable in `q` and `design`. The
    inequality holds, and is tight at q ∝ p(θ | H) g, when `reference` is drawn from the true
    posterior. With q's own predictive in g the value is a surrogate for the bound.

    Args:
        key: Seeds the draws.
        model: The model.
        q: A distribution over weights that has a density.
        prior: p(θ).
        history: H.
        contexts: The cohort [N, F].
        design: One design for all, or a `PerPerson`.
        draws: How many weights to draw from q.
        joint: Whether g is that of the joint answer. Otherwise g, and so the EIG that is
            bounded, is summed over people.
        reference: Draws of the cohort's hidden parameters that define p(y | d) in g. By default
            q's own draws do.
        memory: Bytes per block. The default follows the device.

    Returns:
        The bound [], in nats.

    >>> model, history = iidlp.Model(iidlp.posted_price), iidlp.make_history([[0.0]], [1.0], [1])
    >>> key, contexts = jax.random.key(0), history.context
    >>> q = iidlp.MeanField.around(model.init(key, contexts), 0.1)
    >>> near, far = (iidlp.lower_bound(key, model, q, q, history, contexts, d) for d in (1.0, 50.0))
    >>> bool(near > far)  # Everyone refuses the high price, so it teaches nothing.
    True
    """

    def draw(key: Key) -> Draws:
        return draw_hidden(key, model, q, contexts, draws, memory=memory)

    evidence, log_gain = bound_terms(
        key,
        model,
        q,
        prior,
        history,
        draw,
        draws=draws,
        joint=joint,
        reference=reference,
        memory=memory,
    )
    return evidence + log_gain(design)


def bound_terms(
    key: Key,
    model: Model,
    q: OverWeights,
    prior: Density,
    history: History,
    draw: Callable[[Key], Draws],
    *,
    draws: int,
    joint: bool,
    reference: Draws | None = None,
    kl_emphasis: Scalar = 1.0,
    memory: int | None = None,
) -> tuple[Array, Callable[[Design | PerPerson], Array]]:
    """The two terms of Eq. (10): the ELBO from `draws` weights, and E_q log g of any design.

    `draw(key)` draws the cohort's hidden parameters from q, once for all designs.
    """
    draw_key, answer_key = jax.random.split(key)
    evidence = evidence_bound(
        draw_key, model, q, prior, history, draws=draws, kl_emphasis=kl_emphasis, memory=memory
    )
    return evidence, functools.partial(
        mean_log_gain,
        answer_key,
        model.behaviour,
        draw(draw_key),
        joint=joint,
        reference=reference,
        memory=memory,
    )
