"""The rules that choose questions in a study or a replay."""

from iidlp.design import criteria
from iidlp.design.complementary import Complementary
from iidlp.design.method import Method
from iidlp.design.selection import best_per_person
from iidlp.host import plugins
from iidlp.inference.bayes import Bayes
from iidlp.models.model import Model

POPULATION = "population"

_RULES = {
    "adaptive": Method(Bayes(), criteria.own_information, Complementary()),
    POPULATION: Method(Bayes(), criteria.PredictiveGain(), Complementary()),
    "random": Method(None, criteria.random_scores_per_person, best_per_person),
}


def default_rule(model: Model) -> str:
    """With deviations the aim is to know each person, and without them the population."""
    return "adaptive" if model.individual else POPULATION


def is_joint(name: str) -> bool:
    """Whether the rule picks for a whole cohort at once, and not for one person at a time."""
    return name == POPULATION or plugins.is_plugin(name)


def get_rule(name: str) -> Method:
    """A built-in rule, or a `Method` named as `module:name`. Its inference is never run."""
    method = plugins.load(name) if plugins.is_plugin(name) else _RULES.get(name)
    if not isinstance(method, Method) or method.search or method.stopping:
        raise ValueError(
            f"unknown rule {name!r}: choose from {', '.join(_RULES)}, or name as module:name a "
            "Method without a search or a stopping rule"
        )
    return method
