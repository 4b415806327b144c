"""The rules that choose questions in a study or a replay. They use the fit that they are given."""

from iidlp.design.base import Policy
from iidlp.design.greedy import ScoreAndSelect
from iidlp.design.method import Method
from iidlp.design.recommended import study_rules
from iidlp.host import plugins
from iidlp.population.model import Model

ADAPTIVE, POPULATION, RANDOM = "adaptive", "population", "random"

_RULES = study_rules()


def default_rule(model: Model) -> str:
    """With random effects the aim is to know each respondent, and without them the population."""
    return ADAPTIVE if model.individual else POPULATION


def is_joint(name: str) -> bool:
    """Whether the rule picks for a whole cohort at once, and not for one person at a time."""
    return name == POPULATION or plugins.is_plugin(name)


def get_rule(name: str) -> Method:
    """A built-in rule, or a `Policy` or `Method` named as `module:name`, without any learner."""
    rule = plugins.load(name) if plugins.is_plugin(name) else _RULES.get(name)
    if not isinstance(rule, Method | Policy):
        raise ValueError(
            f"unknown rule {name!r}: choose from {', '.join(_RULES)}, or name as module:name an "
            "instance of Policy or Method"
        )
    return Method.of(rule).without_learner()


def selects(method: Method) -> bool:
    """Whether the rule can ask nothing but the candidates that it is given."""
    return isinstance(method.chooser, ScoreAndSelect) and not method.chooser.searches
