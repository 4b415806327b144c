"""Willingness to pay, from a posted price or from a bid with follow-ups."""

import distrax
import jax.numpy as jnp

from iidlp.base.types import Array
from iidlp.models.answers import FewOptions, log_sigmoid
from iidlp.models.behaviour import Band, behaviour
from iidlp.models.constraints import positive, real

_REACH = 3.0  # Valuations lie within about so many standard deviations of the prices.


def _band(prices: Array) -> Band:
    """Around the prices, and as wide as they are large unless they crowd together."""
    size, reach = jnp.abs(prices).mean(), _REACH * prices.std()
    return Band(size, jnp.where(jnp.ptp(prices) > 0, jnp.minimum(size, reach), size))


def _purchase(price: Array, *, valuation: Array, sharpness: Array) -> distrax.Distribution:
    return distrax.Bernoulli(logits=sharpness * (valuation - price))


def _price_units(prices: Array) -> dict[str, Array | Band]:
    return {"valuation": _band(prices), "sharpness": 5 / _band(prices).width}


posted_price = behaviour(valuation=positive, sharpness=positive)(_purchase).with_units(_price_units)
"""p(buy) = σ(`sharpness` (`valuation` - price)). A design is a price, and answer 1 is to buy."""


def _interval(bids: Array, *, location: Array, scale: Array) -> distrax.Distribution:
    if jnp.ndim(bids) != 1 or len(bids) < 2:
        raise ValueError(f"a design is two or more bids in rising order, not shape {bids.shape}")
    scores, gaps = jnp.unstack((bids - location) / scale), jnp.unstack(jnp.diff(bids))
    # σ(b) - σ(a) = σ(b) σ(-a) (1 - exp(a - b)), which loses nothing in either tail.
    between = [
        log_sigmoid(b) + log_sigmoid(-a) + jnp.log(-jnp.expm1(-gap / scale))
        for a, b, gap in zip(scores, scores[1:], gaps, strict=False)
    ]
    return FewOptions([log_sigmoid(scores[0]), *between, log_sigmoid(-scores[-1])])


def _bid_units(bids: Array) -> dict[str, Array | Band]:
    return {"location": _band(bids), "scale": _band(bids).width / 2}


follow_up_bids = behaviour(location=real, scale=positive)(_interval).with_units(_bid_units)
"""Double-bounded contingent valuation (Hanemann, Loomis and Kanninen, 1991).

A design is bids in strictly rising order, such as the follow-up after a no, the first bid and the
follow-up after a yes. The answer is how many of them a logistic valuation with a `location` and a
`scale` exceeds: 0 for no-no, 1 for no-yes, 2 for yes-no and 3 for yes-yes.
"""
