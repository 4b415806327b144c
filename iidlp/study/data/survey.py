"""The spec's `survey` table: what respondents see, and when they have finished."""

import urllib.parse
from typing import Annotated, Literal

import msgspec

MOST_QUESTIONS = 1000
type DelayUnit = Literal["days", "weeks", "months", "years"]
type _Count = Annotated[int, msgspec.Meta(ge=1, le=MOST_QUESTIONS)]
type _Positive = Annotated[float, msgspec.Meta(gt=0)]


class ContextQuestion(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """How a respondent is asked for one covariate.

    Attributes:
        text: The question. By default it is the column's name.
        choices: The levels of a category.
        range: The least and the greatest value of a number.
        optional: Whether the page lets it be left blank.
    """

    text: str | None = None
    choices: list[str | float] = []
    range: tuple[float, float] | None = None
    optional: bool = False

    def __post_init__(self) -> None:
        if self.choices and self.range:
            raise ValueError("a context question has either choices or a range")
        if self.range and not -1e18 < self.range[0] < self.range[1] < 1e18:
            raise ValueError("a range is [lowest, highest]")


class Survey(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """The settings of `iidlp study serve`. docs/serving.md describes each field."""

    questions: _Count = 12
    least_questions: _Count = 4
    stop_sd: _Positive | dict[str, _Positive] | None = None
    title: str = "Survey"
    intro: str = ""
    prompt: str | None = None
    thanks: str = "Thank you for taking part."
    completion_code: str | None = None
    redirect: str | None = None
    link_key: str | None = None
    shuffle: bool = True
    money: str = "{}"
    delay_unit: DelayUnit | None = None
    language: str = "en"
    options: dict[str, str] = {}
    words: dict[str, str] = {}
    context: dict[str, str | ContextQuestion] = {}

    def __post_init__(self) -> None:
        if "{}" not in self.money:
            raise ValueError('money needs {} for the amount, as in "${}"')
        if self.redirect is not None:
            parts = urllib.parse.urlsplit(self.redirect)
            if parts.scheme not in ("http", "https") or not parts.netloc:
                raise ValueError("redirect must begin with https:// or http://")

    def asking_for(self, covariate: str) -> ContextQuestion:
        """A covariate's question, with the shorthand of a text alone resolved."""
        given = self.context.get(covariate, ContextQuestion())
        return ContextQuestion(given) if isinstance(given, str) else given
