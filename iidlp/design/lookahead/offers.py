"""Ready decision problems, in which an action is an offer that earns a margin if it is taken."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from iidlp.base import trees
from iidlp.base.types import Array, Design, Hidden, Scalar
from iidlp.design.problem import DecisionProblem
from iidlp.models import answers
from iidlp.models.behaviour import Behaviour
from iidlp.models.behaviours.choice import mean_variance, with_outside_option
from iidlp.models.behaviours.prices import posted_price


def price_posting(
    prices: ArrayLike,
    unit_cost: Scalar = 0.0,
    *,
    behaviour: Behaviour = posted_price,
    offers: Design | None = None,
    sale: int = 1,
) -> DecisionProblem:
    """Which price to post to each customer, for the most profit: the margin times p(buy).

    Args:
        prices: Those that may be posted [A].
        unit_cost: What a sale costs the seller.
        behaviour: How customers answer an offer. Its answers must be enumerable.
        offers: The design that shows each price [A, ...], if a design is more than a price.
        sale: The answer that means buying.

    Returns:
        A problem whose actions are pairs of an offer and its margin, in the order of `prices`.

    >>> problem = iidlp.price_posting([8.0, 10.0], unit_cost=4.0)
    >>> customer = {"valuation": jnp.array([10.0]), "sharpness": jnp.array([20.0])}
    >>> problem.utilities(customer).round().tolist()
    [[4.0], [3.0]]
    """
    if (prices := trees.as_float(prices)).ndim != 1:
        raise ValueError(f"prices must have shape [actions], not {prices.shape}")
    return _offering(behaviour, prices if offers is None else offers, prices - unit_cost, sale)


def portfolio_offer(
    portfolios: ArrayLike, fees: ArrayLike, *, behaviour: Behaviour = mean_variance
) -> DecisionProblem:
    """Which portfolio to offer each investor, for the platform's profit: its fee times p(invest).

    Args:
        portfolios: Their attributes [A, attributes], by default a mean and a variance. Each is
            offered against the outside option of not investing.
        fees: What the platform earns from an investor in each [A].
        behaviour: How investors choose from options [2, attributes].

    Returns:
        A problem whose actions are pairs of an offer and its fee, in the order of `portfolios`.

    >>> problem = iidlp.portfolio_offer([[2.0, 1.0], [6.0, 9.0]], fees=[1.0, 3.0])
    >>> draws = {"rationality": jnp.ones((1, 2)), "risk_aversion": jnp.array([[0.2, 1.2]])}
    >>> problem.best(draws).tolist()
    [1, 0]
    """
    if (portfolios := trees.as_float(portfolios)).ndim != 2:
        raise ValueError(f"portfolios must be [actions, attributes], not {portfolios.shape}")
    if (fees := trees.as_float(fees)).shape != portfolios.shape[:1]:
        raise ValueError(f"fees must have shape [{len(portfolios)}], not {fees.shape}")
    return _offering(behaviour, with_outside_option(portfolios[:, None]), fees, 0)


def _offering(behaviour: Behaviour, offers: Design, margins: Array, taken: int) -> DecisionProblem:
    actions = trees.as_arrays(offers), margins
    trees.length(actions, "offers and their margins")
    count = answers.count_for(behaviour, trees.take(actions[0], 0))
    if taken not in range(count or 0):
        raise ValueError(f"an offer is taken by answer {taken}, which the behaviour does not list")
    return DecisionProblem(actions, jax.tree_util.Partial(_profit, behaviour, taken))


def _profit(
    behaviour: Behaviour, taken: int, action: tuple[Design, Array], hidden: Hidden
) -> Array:
    offer, margin = action
    return margin * jnp.exp(answers.log_likelihood(behaviour, hidden, offer, jnp.asarray(taken)))
