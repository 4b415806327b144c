"""The spec: which columns hold what, and which model to fit. docs/spec.md describes each field."""

import dataclasses
import json
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Literal, TypeAlias, TypeVar, cast

import msgspec

from iidlp.host import plugins
from iidlp.models.behaviours.catalogue import BIDS
from iidlp.study.data.tables.columns import header_of, label_of

_T = TypeVar("_T")

Label: TypeAlias = str | float | bool
Cell: TypeAlias = str | float
"""A column's name, or a constant."""
FunctionalForm: TypeAlias = Literal["shared", "linear", "network"]
"""How a parameter depends on the covariates: not at all, linearly or by a neural network."""
Transform: TypeAlias = Literal["log", "sqrt", "none"]
"""The scale on which a numeric covariate enters the model."""

MOST_EFFORT = 64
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
    options: list[Label] | dict[str, Label | dict[str, Label | list[Label]]] = []
    attributes: dict[str, Cell | list[Cell]] = {}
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

    def __post_init__(self) -> None:
        try:
            "".encode(self.encoding or "utf-8")
        except LookupError:
            raise ValueError(f'unknown encoding {self.encoding!r}: try "cp1252"') from None
        labels = [label for option in self.listed() for label in option.labels]
        labels += map(label_of, self.no_answer)
        context = list(map(header_of, self.context))
        for kind, names in {"label": labels, "context column": context}.items():
            if repeated := [name for name in names if names.count(name) > 1]:
                raise ValueError(f"the {kind} {repeated[0]!r} is given twice")
        for field, listed in {
            "categories": self.categories,
            "transform": [*self.transform],
        }.items():
            if unknown := [name for name in listed if header_of(name) not in context]:
                raise ValueError(f"{unknown[0]!r} is in {field}, but not in context")
        if self.follow_up != FollowUp():
            if self.behaviour != BIDS or not isinstance(self.answer, str):
                raise ValueError(f"follow_up is for {BIDS}, with a row per answer")
            if self.follow_up.bid and not isinstance(self.design, str):
                raise ValueError("with follow_up.bid, design is the column of the first bid")
        if len(self.options) == 1:
            raise ValueError("a choice needs at least two options")
        if self.option and not (self.question and self.options):
            raise ValueError("with one row per option, give the question column and the options")
        if self.individual and not self.person:
            raise ValueError("random effects need a person column")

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
            given = {one if isinstance(one, str) else label_of(one): one for one in self.options}
        options = []
        for name, entry in given.items():
            own = entry if isinstance(entry, dict) else {"label": entry}
            fields = cast(dict[str, Cell | list[Cell]], {**self.attributes, **own})
            labels, available = _listed(fields.pop("label", name)), fields.pop("available", None)
            attributes = {key: cast(list[Cell], _listed(cells)) for key, cells in fields.items()}
            if not isinstance(available, str | None):
                raise ValueError(f"available must name a column, but is {available!r} for {name}")
            options.append(Option(name, tuple(map(label_of, labels)), attributes, available))
        if self.behaviour == BIDS and {option.name for option in options} == set(BID_ANSWERS):
            options.sort(key=lambda option: option.name)
        return options

    def attribute_names(self) -> tuple[str, ...]:
        """The attributes that the options have, in order of first mention."""
        return tuple(dict.fromkeys(name for option in self.listed() for name in option.attributes))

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
        keys = self.person, self.question, self.option, self.people_key, self.questions_key
        single = filter(None, [*keys, self.follow_up.answer, self.follow_up.bid])
        return [*single, *_listed(self.answer), *self.context, *self.question_columns()]


SpecSource: TypeAlias = Spec | Mapping[str, object] | str | Path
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
        return msgspec.convert(msgspec.to_builtins(fields, str_keys=True), Spec)
    except OSError as error:
        raise ValueError(f"cannot read {name}: {error.strerror}") from error
    except (ValueError, TypeError, msgspec.ValidationError) as error:
        raise ValueError(f"{name}: {error}") from error


def _listed(value: _T | list[_T]) -> list[_T]:
    return list(value) if isinstance(value, list) else [value]
