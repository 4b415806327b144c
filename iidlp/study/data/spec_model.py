"""From a spec to its `Model`."""

from iidlp.host import plugins
from iidlp.models.behaviour import Behaviour
from iidlp.models.behaviours import logit
from iidlp.models.behaviours.lapse import attentive, with_lapse
from iidlp.models.behaviours.ready import READY
from iidlp.models.constraints import negative, positive, real
from iidlp.population.model import Model
from iidlp.population.networks.structure import Structure
from iidlp.study.data.spec import ParameterSpec, Spec

LOGIT, PRICE = "multinomial_logit", "posted_price"
LOTTERY = ("outcomes", "probabilities")
_ATTRIBUTES: dict[str, tuple[str, ...]] = {
    "exponential_discounting": ("amount", "delay"),
    "hyperbolic_discounting": ("amount", "delay"),
    "mean_variance": ("mean", "variance"),
    "power_utility": LOTTERY,
    "prospect_theory": LOTTERY,
    "follow_up_bids": (),
    PRICE: (),
}
"""What a spec calls the attributes of a ready behaviour's options. A logit's are the user's."""
_SIGNS = {None: real, "positive": positive, "negative": negative}


def ready_name(behaviour: Behaviour) -> str | None:
    """The ready behaviour that this one is, whatever has been fixed in it or added to it."""
    function = attentive(behaviour)
    return next((name for name, ready in READY.items() if ready.function == function), None)


def attributes_of(spec: Spec, behaviour: Behaviour | None = None) -> tuple[str, ...]:
    """The attributes of an option, in the order that the behaviour takes them."""
    named = tuple(dict.fromkeys(name for option in spec.listed() for name in option.attributes))
    if behaviour is None:
        return named
    function = attentive(behaviour)
    known = function.coefficients.names if isinstance(function, logit.Linear) else named
    if ready := ready_name(behaviour):
        known = _ATTRIBUTES[ready]
    if unknown := [name for name in named if name not in known]:
        advice = f"its options have {' and '.join(known)}" if known else "name the price as design"
        raise ValueError(f"{spec.behaviour} has no attribute {unknown[0]!r}: {advice}")
    return known


def build_model(spec: Spec) -> Model:
    """The behaviour, each parameter's form, and which parameters have random effects."""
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
        if given.sign and spec.behaviour != LOGIT:
            raise ValueError(f"{name} has a sign, which only a logit's coefficients can be given")
    if individual and not spec.person:
        raise ValueError("random effects need a person column")
    structure = Structure(**(forms if spec.context else dict.fromkeys(forms, "shared")))
    return Model(behaviour, structure, individual=individual)


def _parameter(spec: Spec, name: str) -> ParameterSpec:
    given = spec.parameters.get(name)
    if isinstance(given, str):
        return ParameterSpec(form=given)
    return given if isinstance(given, ParameterSpec) else ParameterSpec()


def _behaviour(spec: Spec) -> Behaviour:
    if spec.behaviour in READY:
        return READY[spec.behaviour]
    if spec.behaviour == LOGIT:
        if not (names := attributes_of(spec)):
            raise ValueError("a multinomial logit needs options with attributes")
        return logit.multinomial_logit(**{n: _SIGNS[_parameter(spec, n).sign] for n in names})
    if not plugins.is_plugin(spec.behaviour):
        known = ", ".join(sorted([LOGIT, *READY]))
        raise ValueError(
            f"unknown behaviour {spec.behaviour!r}: choose from {known} or module:name"
        )
    if not isinstance(behaviour := plugins.load(spec.behaviour), Behaviour):
        raise ValueError(f"{spec.behaviour} is not a behaviour: use iidlp.behaviour")
    return behaviour
