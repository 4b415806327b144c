"""The method that looks ahead, and its baselines under a budget."""

from iidlp.design.lookahead.even import EvenSpending
from iidlp.design.lookahead.policy import Lookahead
from iidlp.design.method import Method


def lookahead_methods(auto: Method, random: Method) -> dict[str, Method]:
    """The methods by name. `lookahead` has the learner of `auto`."""
    return {
        "lookahead": Method(auto.inference, policy=Lookahead()),
        "auto-even": Method(auto.inference, policy=EvenSpending(auto.chooser)),
        "Random-even": Method(random.inference, policy=EvenSpending(random.chooser)),
    }
