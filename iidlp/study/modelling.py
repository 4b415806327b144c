"""From a spec to its `Model`."""

from iidlp.host import plugins
from iidlp.models import behaviour as constraints
from iidlp.models import choice, discounting, logit, lotteries
from iidlp.models.behaviour import Behaviour
from iidlp.models.lapse import attentive, with_lapse
from iidlp.models.model import Model
from iidlp.models.structure import Structure
from iidlp.study.spec import Parameter, Spec

LOGIT, PRICE = "multinomial_logit", "posted_price"
LOTTERY = ("outcomes", "probabilities")
READY: dict[str, tuple[Behaviour, tuple[str, ...]]] = {
    "exponential_discounting": (discounting.exponential_discounting, ("amount", "delay")),
    "hyperbolic_discounting": (discounting.hyperbolic_discounting, ("amount", "delay")),
    "mean_variance": (choice.mean_variance, ("mean", "variance")),
    "power_utility": (lotteries.power_utility, LOTTERY),
    "prospect_theory": (lotteries.prospect_theory, LOTTERY),
    PRICE: (logit.posted_price, ()),
}
"""Each ready behaviour with its options' attributes. A logit's are the user's to name."""


def ready_name(behaviour: Behaviour) -> str | None:
    """The ready behaviour that this one is, whatever has been fixed in it or added to it."""
    function = attentive(behaviour)
    return next((name for name, (ready, _) in READY.items() if ready.function == function), None)


def attributes_of(spec: Spec, behaviour: Behaviour | None = None) -> tuple[str, ...]:
    """The attributes of an option, in the order that the behaviour takes them."""
    named = tuple(dict.fromkeys(name for option in spec.listed() for name in option.attributes))
    if behaviour is None:
        return named
    function = attentive(behaviour)
    known = function.names if isinstance(function, logit.Linear) else named
    if ready := ready_name(behaviour):
        known = READY[ready][1]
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


def _parameter(spec: Spec, name: str) -> Parameter:
    given = spec.parameters.get(name)
    if isinstance(given, str):
        return Parameter(form=given)
    return given if isinstance(given, Parameter) else Parameter()


def _behaviour(spec: Spec) -> Behaviour:
    if spec.behaviour in READY:
        return READY[spec.behaviour][0]
    if spec.behaviour == LOGIT:
        if not (names := attributes_of(spec)):
            raise ValueError("a multinomial logit needs options with attributes")
        signs = {name: _parameter(spec, name).sign or "real" for name in names}
        return logit.multinomial_logit(**{n: getattr(constraints, s) for n, s in signs.items()})
    if not plugins.is_plugin(spec.behaviour):
        known = ", ".join(sorted([LOGIT, *READY]))
        raise ValueError(
            f"unknown behaviour {spec.behaviour!r}: choose from {known} or module:name"
        )
    if not isinstance(behaviour := plugins.load(spec.behaviour), Behaviour):
        raise ValueError(f"{spec.behaviour} is not a behaviour: use iidlp.behaviour")
    return behaviour
