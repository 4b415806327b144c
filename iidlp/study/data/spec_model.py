"""From a spec to its `Model`."""

import dataclasses
from collections.abc import Mapping

import msgspec

from iidlp.host import plugins
from iidlp.models.behaviour import Behaviour
from iidlp.models.behaviours import logit
from iidlp.models.behaviours.catalogue import LOGIT, WTP_LOGIT
from iidlp.models.behaviours.lapse import with_lapse
from iidlp.models.behaviours.ready import READY
from iidlp.models.constraints import negative, positive, real
from iidlp.population.hierarchical import Hierarchical
from iidlp.population.model import Model
from iidlp.population.networks.structure import Structure
from iidlp.study.data.spec import ParameterSpec, Spec

_SIGNS = {None: real, "positive": positive, "negative": negative}


def default_prior(spec: Spec) -> Hierarchical:
    """The settings of a new model's prior."""
    prior = Hierarchical()
    independent = dataclasses.replace(prior.effects, correlation_scale=0.0)
    return prior if spec.correlated else dataclasses.replace(prior, effects=independent)


def build_model(spec: Spec, prior: Hierarchical | None = None) -> Model:
    """The behaviour, each parameter's form, and which parameters have random effects.

    A saved model gives the `prior` that it was fitted under, in place of today's default.
    """
    spec = msgspec.structs.replace(spec, parameters=by_coefficient(spec, spec.parameters))
    behaviour = _behaviour(spec)
    if spec.lapse or ("lapse" in spec.parameters and "lapse" not in behaviour.parameters):
        behaviour = with_lapse(behaviour)
    behaviour.require_parameters(spec.parameters)
    fixed = {name: v for name, v in spec.parameters.items() if isinstance(v, float)}
    behaviour = behaviour.fix(**fixed)
    forms, individual = {}, []
    for name in behaviour.parameters:
        given = _parameter(spec, name)
        forms[name] = given.form or ("shared" if name == "lapse" else spec.form)
        # A parameter that is shared by name is the same for everyone.
        varies = given.form != "shared" and name != "lapse"
        by_default = varies and bool(spec.person) and spec.individual is not False
        if by_default if given.individual is None else given.individual:
            individual.append(name)
        if given.prior:
            behaviour = behaviour.with_priors(**{name: given.prior})
        if given.sign and spec.behaviour not in (LOGIT, WTP_LOGIT):
            raise ValueError(f"{name} has a sign, which only a logit's coefficients can be given")
    if individual and not spec.person:
        raise ValueError("random effects need a person column")
    structure = Structure(**(forms if spec.context else dict.fromkeys(forms, "shared")))
    return Model(behaviour, structure, individual=individual, prior=prior or default_prior(spec))


def by_coefficient[T](spec: Spec, settings: Mapping[str, T]) -> dict[str, T]:
    """Settings by parameter. A categorical attribute's hold for those levels that have none."""
    names = spec.coefficients()
    spread = {one: given for name, given in settings.items() for one in names.get(name, [name])}
    return spread | {name: given for name, given in settings.items() if name in spread}


def _parameter(spec: Spec, name: str) -> ParameterSpec:
    given = spec.parameters.get(name)
    if isinstance(given, str):
        return ParameterSpec(form=given)
    return given if isinstance(given, ParameterSpec) else ParameterSpec()


def _logit(spec: Spec) -> Behaviour:
    if not (names := [name for own in spec.coefficients().values() for name in own]):
        raise ValueError("a multinomial logit needs options with attributes")
    signs = {name: _parameter(spec, name).sign for name in names}
    if spec.behaviour == LOGIT:
        return logit.multinomial_logit(**{name: _SIGNS[sign] for name, sign in signs.items()})
    levelled = spec.price_attribute()
    if levelled and not levelled.numeric:
        raise ValueError(f"under {WTP_LOGIT} the price cannot be categorical")
    if (price := levelled.name if levelled else spec.price or "") not in names:
        raise ValueError(f"{WTP_LOGIT} needs price to name one of {', '.join(names)}")
    signs[price] = signs[price] or "negative"
    return logit.wtp_logit(price, **{name: _SIGNS[sign] for name, sign in signs.items()})


def _behaviour(spec: Spec) -> Behaviour:
    levelled = spec.levelled()
    if spec.price and spec.behaviour != WTP_LOGIT:
        if not levelled:
            raise ValueError(f'price is for behaviour = "{WTP_LOGIT}", or attributes with levels')
        if spec.price not in levelled or not levelled[spec.price].has_numbers:
            raise ValueError("price must name an attribute whose levels are numbers")
    if spec.behaviour in READY:
        return READY[spec.behaviour]
    if spec.behaviour in (LOGIT, WTP_LOGIT):
        return _logit(spec)
    if not plugins.is_plugin(spec.behaviour):
        known = ", ".join(sorted([LOGIT, WTP_LOGIT, *READY]))
        raise ValueError(
            f"unknown behaviour {spec.behaviour!r}: choose from {known} or module:name"
        )
    if not isinstance(behaviour := plugins.load(spec.behaviour), Behaviour):
        raise ValueError(f"{spec.behaviour} is not a behaviour: use iidlp.behaviour")
    return behaviour
