"""The spec: which columns hold what, and which model to fit. docs/spec.md describes each field."""

import dataclasses
import json
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Literal, cast

import msgspec

from iidlp.host import plugins
from iidlp.models.behaviours.catalogue import BIDS, LOGIT, WTP_LOGIT
from iidlp.study.data import keys
from iidlp.study.data.attributes import Attribute, AttributeSpec
from iidlp.study.data.survey import Survey
from iidlp.study.data.tables.columns import header_of, label_of

type Label = str | float | bool
type Cell = str | float
"""A column's name, or a constant."""
type FunctionalForm = Literal["shared", "linear", "network"]
"""How a parameter depends on the covariates: not at all, linearly or by a neural network."""
type Transform = Literal["log", "sqrt", "none"]
"""The scale on which a numeric covariate enters the model."""

MOST_EFFORT = 64
MOST_OPTIONS = 100
"""That a spec may give as a count."""
NONE = "none"
"""The name of the option to choose nothing, and of its constant."""
_KEYS = ("person", "question", "people_key", "questions_key")
BID_ANSWERS = {"nn": ("no", "no"), "ny": ("no", "yes"), "yn": ("yes", "no"), "yy": ("yes", "yes")}
"""The options of a bid with one follow-up, in the behaviour's order, and the replies in each."""


class ParameterSpec(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """How one of the behaviour's parameters is modelled. A field left as None has its default.

    Attributes:
        form: How it depends on the covariates.
        individual: Whether it has a random effect.
        prior: A 90% prior interval for the typical respondent, in the parameter's own units.
        sign: Of a logit's coefficient, which is then lognormal.
    """

    form: FunctionalForm | None = None
    individual: bool | None = None
    prior: tuple[float, float] | None = None
    sign: Literal["positive", "negative"] | None = None


class FollowUp(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """The columns in which a table holds the follow-up to a first bid.

    Attributes:
        answer: Yes or no to the follow-up. The spec's `answer` is then yes or no to the first bid.
        bid: The follow-up that was asked. The spec's `design` is then the first bid alone.
    """

    answer: str | None = None
    bid: str | None = None


@dataclasses.dataclass(frozen=True)
class Option:
    """One option, with the spec's shorthands resolved."""

    name: str
    labels: tuple[str, ...]
    attributes: dict[str, list[Cell]]
    available: str | None


class Spec(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A spec's fields, checked for their types."""

    behaviour: str
    answer: str | list[str] = "answer"
    person: str | None = None
    question: str | None = None
    option: str | None = None
    people_key: str | None = None
    questions_key: str | None = None
    context: list[str] = []
    categories: list[str] = []
    options: (
        Annotated[int, msgspec.Meta(ge=1, le=MOST_OPTIONS)]
        | list[Label]
        | dict[str, Label | dict[str, Label | list[Label]]]
    ) = []
    attributes: dict[str, Cell | list[Cell] | AttributeSpec] = {}
    design: str | list[str] | dict[str, str] | None = None
    no_answer: list[Label] = []
    decimal: Literal[".", ","] | None = None
    lapse: bool = False
    form: FunctionalForm = "linear"
    individual: bool | None = None
    parameters: dict[str, FunctionalForm | float | ParameterSpec] = {}
    derived: dict[str, str] = {}
    inference: Literal["auto", "sampling", "newton", "maximum_likelihood"] = "auto"
    effort: Annotated[int, msgspec.Meta(ge=1, le=MOST_EFFORT)] = 1
    encoding: str | None = None
    transform: dict[str, Transform] = {}
    correlated: bool = True
    price: str | None = None
    follow_up: FollowUp = FollowUp()
    none: Label | list[Label] = False
    forbidden: list[dict[str, Cell | list[Cell]]] = []
    survey: Survey = Survey()
    joined: dict[str, list[str]] = {}  # the columns of each key that `load_spec` made of several

    def __post_init__(self) -> None:
        try:
            "".encode(self.encoding or "utf-8")
        except LookupError:
            raise ValueError(f'unknown encoding {self.encoding!r}: try "cp1252"') from None
        if reserved := {"label", "available"} & self.levelled().keys():
            raise ValueError(f"an attribute cannot be named {reserved.pop()}: make that its title")
        labels = [label for option in self.listed() for label in option.labels]
        labels += map(label_of, self.no_answer)
        context = list(map(header_of, self.context))
        for kind, names in {"label": labels, "context column": context}.items():
            if repeated := [name for name in names if names.count(name) > 1]:
                raise ValueError(f"the {kind} {repeated[0]!r} is given twice")
        for field, listed in {
            "categories": self.categories,
            "transform": [*self.transform],
            "survey.context": [*self.survey.context],
        }.items():
            if unknown := [name for name in listed if header_of(name) not in context]:
                raise ValueError(f"{unknown[0]!r} is in {field}, but not in context")
        if self.follow_up != FollowUp():
            if self.behaviour != BIDS or not isinstance(self.answer, str):
                raise ValueError(f"follow_up is for {BIDS}, with a row per answer")
            if self.follow_up.bid and not isinstance(self.design, str):
                raise ValueError("with follow_up.bid, design is the column of the first bid")
        if len(self.listed()) == 1:
            raise ValueError("a choice needs at least two options")
        if self.option and not (self.question and self.options):
            raise ValueError("with one row per option, give the question column and the options")
        if self.individual and not self.person:
            raise ValueError("random effects need a person column")
        if self.levelled() and not self.options:
            raise ValueError("say how many options a question has, as in options = 3")
        if (self.levelled() or self.has_none) and not self._is_logit:
            raise ValueError(f"levels, ranges and none are for {LOGIT} and {WTP_LOGIT}")
        self.forbidden_levels()

    def levelled(self) -> dict[str, Attribute]:
        """The attributes that have levels or a range. A spec with any is of a conjoint study."""
        found = {}
        for name, given in self.attributes.items():
            if self._is_logit and isinstance(given, list) and len(given) > 1:
                given = AttributeSpec(given)
            if isinstance(given, AttributeSpec):
                found[name] = Attribute(name, given)
        return found

    def forbidden_levels(self) -> list[dict[str, list[int]]]:
        """Each forbidden combination, as the places of the levels that it names."""
        levelled, rules = self.levelled(), []
        for rule in self.forbidden:
            if not rule or not rule.keys() <= levelled.keys():
                raise ValueError(f"forbidden has {rule}, which must name attributes with levels")
            places = {}
            for name, levels in rule.items():
                known = list(map(label_of, levelled[name].levels))
                if unknown := [one for one in _listed(levels) if label_of(one) not in known]:
                    raise ValueError(f"forbidden has {unknown[0]!r}, which is no level of {name}")
                places[name] = [known.index(label_of(one)) for one in _listed(levels)]
            rules.append(places)
        return rules

    def listed(self) -> list[Option]:
        """The options, in order."""
        given: Mapping[str, Label | dict[str, Label | list[Label]]]
        if self.behaviour == BIDS and not self.options:
            given = {
                name: {"label": [name, *(mark.join(replies) for mark in ("-", " ", ",", "/", ""))]}
                for name, replies in BID_ANSWERS.items()
            }
        elif isinstance(self.options, dict):
            given = self.options
        else:
            listed = range(1, self.options + 1) if isinstance(self.options, int) else self.options
            given = {one if isinstance(one, str) else label_of(one): one for one in listed}
        options, levelled = [], self.levelled()
        for name, entry in given.items():
            own = entry if isinstance(entry, dict) else {"label": entry}
            columns = {
                attribute: (one.given.column or attribute) + ("" if self.option else f"_{name}")
                for attribute, one in levelled.items()
            }
            fields = cast(dict[str, Cell | list[Cell]], {**self.attributes, **columns, **own})
            if held := [one for one in levelled if not isinstance(fields[one], str)]:
                raise ValueError(f"{held[0]} has levels, so for {name} it must name a column")
            labels, available = _listed(fields.pop("label", name)), fields.pop("available", None)
            attributes = {key: cast(list[Cell], _listed(cells)) for key, cells in fields.items()}
            if not isinstance(available, str | None):
                raise ValueError(f"available must name a column, but is {available!r} for {name}")
            options.append(Option(name, tuple(map(label_of, labels)), attributes, available))
        if self.behaviour == BIDS and {option.name for option in options} == set(BID_ANSWERS):
            options.sort(key=lambda option: option.name)
        if self.has_none:
            if NONE in [name for one in options for name in (one.name, *one.attributes)]:
                raise ValueError(f"with none, no other option or attribute may be named {NONE}")
            # Survey tools number it after the other options.
            numbered = [len(options) + 1] if isinstance(self.options, int) else []
            names = [NONE, *numbered] if self.none is True else _listed(self.none)
            options.append(Option(NONE, tuple(map(label_of, names)), {NONE: [1.0]}, None))
        return options

    def attribute_names(self) -> tuple[str, ...]:
        """The attributes that the options have, in order of first mention."""
        return tuple(dict.fromkeys(name for option in self.listed() for name in option.attributes))

    def coefficients(self) -> dict[str, list[str]]:
        """The names of the numbers that each attribute becomes. Only a categorical has several."""
        own = {name: one.coefficients for name, one in self.levelled().items()}
        return {name: own.get(name, [name]) for name in self.attribute_names()}

    def design_cells(self) -> list[str]:
        """The columns of a design that is not a menu of options."""
        design = self.design or []
        if second := self.follow_up.bid:
            return [f"{second}_lower", str(design), f"{second}_higher"]
        return _listed(list(design.values()) if isinstance(design, dict) else design)

    def design_columns(self) -> list[str]:
        """The columns that hold any design's numbers."""
        cells: list[Cell] = [*self.design_cells()]
        for option in self.listed():
            cells += [cell for group in option.attributes.values() for cell in group]
        return list(dict.fromkeys(cell for cell in cells if isinstance(cell, str)))

    def question_columns(self) -> list[str]:
        """Those, and the columns that say what is on offer."""
        return self.design_columns() + [one.available for one in self.listed() if one.available]

    def columns(self) -> list[str]:
        """Every column that the spec names."""
        named = [getattr(self, key) for key in _KEYS] + [self.option]
        named += [part for parts in self.joined.values() for part in parts]
        single = filter(None, [*named, self.follow_up.answer, self.follow_up.bid])
        return [*single, *_listed(self.answer), *self.context, *self.question_columns()]

    def parts(self, key: str) -> list[str]:
        """The columns of a key."""
        return self.joined.get(key, [key])

    def price_attribute(self) -> Attribute | None:
        """The attribute that `price` names, or else one with numbers that is so called."""
        named = {name.lower(): one for name, one in self.levelled().items() if one.has_numbers}
        return named.get((self.price or "price").lower())

    @property
    def has_none(self) -> bool:
        """Whether the last option is to choose nothing. Its label may be 0."""
        return self.none is not False

    @property
    def _is_logit(self) -> bool:
        return self.behaviour in (LOGIT, WTP_LOGIT)


type SpecSource = Spec | Mapping[str, object] | str | Path
"""A TOML or JSON file's name, or its content as a dictionary."""


def with_effort(spec: Spec, effort: int | None) -> Spec:
    """The spec with another `effort`, if one is given."""
    if effort is not None and effort not in range(1, MOST_EFFORT + 1):
        raise ValueError(f"effort must be a whole number from 1 to {MOST_EFFORT}, not {effort}")
    return msgspec.structs.replace(spec, effort=int(effort or spec.effort))


def load_spec(source: SpecSource) -> Spec:
    """Reads and checks a spec. In a dictionary, `behaviour` may be the `Behaviour` itself."""
    if isinstance(source, Spec):
        return source
    name = "the spec" if isinstance(source, Mapping) else str(source)
    try:
        if not isinstance(source, Mapping):
            parse = json.loads if name.endswith(".json") else tomllib.loads
            source = dict(parse(Path(source).expanduser().read_text("utf-8-sig")))
        fields = dict(source)
        if hasattr(behaviour := fields.get("behaviour", ""), "function"):
            fields["behaviour"] = plugins.name_of(behaviour, behaviour.function)
        for key in (key for key in _KEYS if isinstance(fields.get(key), list | tuple)):
            parts = msgspec.convert(fields[key], list[str])
            fields[key] = keys.join(parts) if len(parts) != 1 else parts[0]
            if len(parts) > 1:
                fields["joined"] = cast(dict, fields.get("joined", {})) | {fields[key]: parts}
        return msgspec.convert(msgspec.to_builtins(fields, str_keys=True), Spec)
    except OSError as error:
        raise ValueError(f"cannot read {name}: {error.strerror}") from error
    except (ValueError, TypeError, msgspec.ValidationError) as error:
        raise ValueError(f"{name}: {error}") from error


def _listed[T](value: T | list[T]) -> list[T]:
    return list(value) if isinstance(value, list) else [value]
