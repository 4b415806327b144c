"""The ready behaviours by name, as specs and sweeps give them."""

from iidlp.models.behaviour import Behaviour
from iidlp.models.behaviours import choice, discounting, lotteries, prices

READY: dict[str, Behaviour] = {
    "exponential_discounting": discounting.exponential_discounting,
    "follow_up_bids": prices.follow_up_bids,
    "hyperbolic_discounting": discounting.hyperbolic_discounting,
    "mean_variance": choice.mean_variance,
    "posted_price": prices.posted_price,
    "power_utility": lotteries.power_utility,
    "prospect_theory": lotteries.prospect_theory,
}
