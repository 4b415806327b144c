"""The ready behaviours by name, as specs and sweeps give them."""

from iidlp.models.behaviour import Behaviour
from iidlp.models.behaviours import choice, discounting, logit, lotteries

READY: dict[str, Behaviour] = {
    "exponential_discounting": discounting.exponential_discounting,
    "hyperbolic_discounting": discounting.hyperbolic_discounting,
    "mean_variance": choice.mean_variance,
    "posted_price": logit.posted_price,
    "power_utility": lotteries.power_utility,
    "prospect_theory": lotteries.prospect_theory,
}
