"""The methods for any model: `auto`, its baselines and the rules of a study."""

from iidlp.design import criteria
from iidlp.design.criteria import PredictiveGain
from iidlp.design.method import Method
from iidlp.design.selection.complementary import Complementary
from iidlp.design.selection.rank import best_per_person
from iidlp.inference.base import Learner
from iidlp.inference.mcmc.bayes import Bayes

_JOINTLY = 300  # target answers that `auto` predicts together: a few cohorts' worth
_STUDY_RULES = {"adaptive": "adaptive", "population": "population", "random": "Random-per-person"}


def recommended_methods(learner: Learner, epig: PredictiveGain) -> dict[str, Method]:
    """The methods by name, with this learner and this criterion for the population."""
    joint = epig if epig.jointly > 1 else epig.replace(jointly=_JOINTLY)
    auto = Method(learner, joint, Complementary())
    return {
        "auto": auto,
        "auto-one-for-all": Method(learner, epig),
        "Random-per-person": Method(None, criteria.random_scores_per_person, best_per_person),
        "adaptive": Method(learner, criteria.own_information, Complementary()),
        "population": auto,
    }


def study_rules() -> dict[str, Method]:
    """The rules of a study or a replay by name. They have no learners: it brings the fit."""
    table = recommended_methods(Bayes(), PredictiveGain())
    return {rule: table[name].without_learner() for rule, name in _STUDY_RULES.items()}
