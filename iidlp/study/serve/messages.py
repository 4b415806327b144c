"""The bodies of requests and responses. Their docstrings are the OpenAPI description's."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field, StrictBool, StrictInt, StrictStr

MOST_CHARACTERS = 200
"""In a key, a label or a category."""

type _Text = Annotated[StrictStr, Field(max_length=MOST_CHARACTERS)]
type _Number = Annotated[float, Field(strict=True, gt=-1e18, lt=1e18)]
type _Whole = Annotated[StrictInt, Field(gt=-(10**18), lt=10**18)]
type Value = _Text | StrictBool | _Whole | _Number
type Context = dict[str, Value | None]
type Kind = Literal["table", "money", "lottery", "buttons", "bids", "number"]


class RefusalError(Exception):
    """A request that cannot be granted, with its HTTP status and the reason."""

    def __init__(self, status: int, reason: str) -> None:
        super().__init__(reason)
        self.status = status


class _Request(BaseModel):
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)


class _Response(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)


class Start(_Request):
    """What a respondent says of themselves."""

    context: Context = {}
    """Each of the spec's covariates, or null. Someone whom the study knows keeps their own."""


class Invitation(Start):
    """Someone for whom the researcher wants a link."""

    person: _Text | _Whole
    """The respondent's key, such as their Prolific id."""


class Enrolment(Invitation):
    """A new respondent."""

    nonce: Annotated[str, Field(min_length=22, max_length=MOST_CHARACTERS)] | None = None
    """Random text, with which the same request may be sent again if its reply was lost."""


class Enrolled(_Response):
    """What lets one respondent answer."""

    token: str


class Answer(_Request):
    """A respondent's answer."""

    ask: _Text | _Whole
    """The question's id."""
    answer: Value
    """An option's label, a number, or one of the spec's `no_answer` labels."""
    seconds: Annotated[float, Field(ge=0, lt=1e9)] | None = None
    """How long it was on the screen. By default, the time since the server first gave it."""
    order: Annotated[list[Value], Field(max_length=1000)] | None = None
    """The options' labels as they were shown. By default, in the order that the server gave."""


class Recorded(_Response):
    """The answer is on disk."""

    new: bool
    """False if the study had this answer already."""


class Line(_Response):
    """One line of a description."""

    title: str
    text: str


class Outcome(Line):
    """One of a lottery's outcomes, whose title is its chance as text."""

    chance: float


class Option(_Response):
    """One answer to choose. All text is plain, and must be escaped where it goes into HTML."""

    label: str
    """What to send as the answer."""
    title: str
    """Its heading, such as "Option A"."""
    text: str
    """All of it in a line."""
    values: dict[str, str | float | list[float] | None] = {}
    """Each attribute's level or amount."""
    lines: list[Line] = []
    """Each attribute as text. All options that have any have the same titles."""
    outcomes: list[Outcome] = []
    days: float | None = None
    """Until it is paid."""


class Question(_Response):
    """The respondent's current question. It stays the same until it is answered."""

    done: Literal[False] = False
    ask: str
    """Its id."""
    number: int
    """Its place, from 1."""
    total: int
    """The most questions that they get."""
    kind: Kind
    """How iidlp's own page shows it."""
    prompt: str
    lines: list[Line] = []
    """The design, where the options have no attributes."""
    values: dict[str, float] = {}
    """The same as numbers."""
    prompts: list[str] = []
    """For bids, the prompt of each in rising order. Ask the middle one first."""
    options: list[Option]
    """In the order to show. There are none if the answer is a number."""


class Done(_Response):
    """The respondent has finished."""

    done: Literal[True] = True
    text: str
    code: str
    """Their completion code."""
    redirect: str | None


class Choice(_Response):
    """One level of a category."""

    value: str
    text: str


class ContextField(_Response):
    """How to ask for one covariate."""

    name: str
    text: str
    numeric: bool
    choices: list[Choice]
    range: tuple[float, float] | None
    optional: bool


class Welcome(_Response):
    """What a page needs before anyone has enrolled."""

    study: str
    """Tells this study from another at the same address."""
    title: str
    intro: str
    language: str
    link_keys: list[str]
    """The parameters of the link that may hold the respondent's key, in order of preference."""
    link_key_needed: bool
    invited_only: bool
    context: list[ContextField]
    words: dict[str, str]


class Exclusion(_Request):
    """Whether some people's answers are left out of fits and exports."""

    people: list[_Text]
    excluded: bool = True
