"""When a respondent's parameters are known well enough."""

import jax
import numpy as np

from iidlp.study.data.spec_model import by_coefficient
from iidlp.study.data.survey import Survey
from iidlp.study.estimation.interviewer import Interviewer, Person
from iidlp.study.estimation.spec_fit import SpecFit


def limits(survey: Survey, fitted: SpecFit) -> dict[str, float]:
    """The posterior standard deviation that each parameter must come under, if any."""
    if survey.stop_sd is None:
        return {}
    model = fitted.model
    if not (model.individual and fitted.table_format.options):
        raise ValueError("stop_sd needs a model with random effects, whose answers are choices")
    if not isinstance(survey.stop_sd, dict):
        return dict.fromkeys(model.individual, survey.stop_sd)
    named = by_coefficient(fitted.spec, survey.stop_sd)
    model.behaviour.require_parameters(named)
    return named


def is_known(interviewer: Interviewer, person: Person, most: dict[str, float]) -> bool:
    """Whether each sd is within its limit. That of a parameter of one sign is of its logarithm."""
    draws = interviewer.parameters(interviewer.posterior(jax.random.key(0), person).outputs)
    for name, limit in most.items():
        low, high = interviewer.fitted.model.behaviour.range_of(name)
        values = draws[name] if low < 0 < high else np.log(abs(draws[name]) + 1e-30)
        if not (values.std(0) <= limit).all():
            return False
    return True
