"""What a table's reader must know of the ready behaviours, without loading them and JAX."""

LOGIT, WTP_LOGIT, PRICE, BIDS = "multinomial_logit", "wtp_logit", "posted_price", "follow_up_bids"
LOTTERY = ("outcomes", "probabilities")

ATTRIBUTES: dict[str, tuple[str, ...]] = {
    "exponential_discounting": ("amount", "delay"),
    "hyperbolic_discounting": ("amount", "delay"),
    "mean_variance": ("mean", "variance"),
    "power_utility": LOTTERY,
    "prospect_theory": LOTTERY,
    BIDS: (),
    PRICE: (),
}
"""The attributes of each ready behaviour's options, in its order. A logit's are the user's."""

PROBABILITY_TOLERANCE = 0.011
"""A lottery's probabilities may miss a sum of one by this much, as three times 0.33 does."""
