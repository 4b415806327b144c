"""A question in words, as respondents expect to see it."""

import math
import random
import re
import string
from collections.abc import Mapping

import numpy as np

from iidlp.models.behaviours.catalogue import BIDS, LOTTERY, PRICE
from iidlp.study.arrays import Floats
from iidlp.study.data.designs import TableFormat
from iidlp.study.data.tables.columns import label_of, text_of
from iidlp.study.live.storage.cells import loads
from iidlp.study.live.storage.ledger import Ask
from iidlp.study.serve.messages import Kind, Line, Option, Outcome, Question

WORDS = {
    "start": "Start",
    "next": "Next",
    "progress": "Question {number} of {total}",
    "option": "Option {}",
    "none": "None of these",
    "yes": "Yes",
    "no": "No",
    "choose": "Which would you choose?",
    "prefer": "Which would you rather have?",
    "pay": "Would you pay {}?",
    "number": "What is your answer?",
    "today": "today",
    "day": "in {} day",
    "days": "in {} days",
    "week": "in {} week",
    "weeks": "in {} weeks",
    "month": "in {} month",
    "months": "in {} months",
    "year": "in {} year",
    "years": "in {} years",
    "certain": "For certain",
    "chance": "{}% chance",
    "optional": "optional",
    "code": "Your completion code",
    "continue": "Continue",
    "offline": "The connection was lost. Trying again…",
    "taken": "This id has already begun the survey. Go on in the browser where you began, or ask "
    "the researcher for a new link.",
    "link": "This link is incomplete or no longer valid. Please use the one that you were sent.",
}
"""All the text of a respondent's page that is not the study's own."""
_DAYS = {"days": 1.0, "weeks": 7.0, "months": 365.25 / 12, "years": 365.25}


class Display:
    """How one study's questions read."""

    def __init__(self, table_format: TableFormat) -> None:
        survey = table_format.spec.survey
        if unknown := survey.words.keys() - WORDS.keys():
            raise ValueError(f"survey.words has {unknown.pop()!r}: choose from {', '.join(WORDS)}")
        if unknown := survey.options.keys() - {option.name for option in table_format.options}:
            raise ValueError(f"survey.options has {unknown.pop()!r}, which is not an option")
        self._format, self._survey, self.words = table_format, survey, WORDS | survey.words
        self._kind, self._price = _kind_of(table_format), table_format.spec.price_attribute()
        self._unit = survey.delay_unit or self._unit_in_headers()
        self.shuffles = survey.shuffle and bool(table_format.attributes)
        listed = [cell for option in table_format.options for cell in option.attributes.items()]
        # An attribute that no column gives is an option's constant, which its title stands for.
        self._shown = list(dict.fromkeys(name for name, (cell, *_) in listed if type(cell) is str))

    def order(self, ask: Ask) -> list[int]:
        """The places of the options on offer, as they are shown. It follows from the ask's id."""
        offered = self._format.offered(np.array(loads([ask.design])))[0]
        places = np.flatnonzero(offered).tolist()
        if self._format.ready == PRICE:
            return places[::-1]
        last = [place for place in places if self._is_none(place)]
        places = [place for place in places if place not in last]
        if self.shuffles:
            random.Random(ask.id).shuffle(places)
        return places + last

    def question(self, ask: Ask, number: int) -> Question:
        """The ask as the question with this `number`."""
        design, cells = loads([ask.design, ask.cells])
        row, values, lines, prompts = np.array([design]), {}, [], []
        if not self._format.attributes:
            values = dict(zip(self._format.names, design, strict=True))
            lines = [Line(title=_title(name), text=_figure(one)) for name, one in values.items()]
        kinds = {"table": "choose", "money": "prefer", "lottery": "prefer", "number": "number"}
        prompt = self._survey.prompt or self.words[kinds.get(self._kind, "choose")]
        if self._format.ready in (PRICE, BIDS):
            prompt, lines = self._survey.prompt or self.words["pay"], []
            prompt += "" if "{}" in prompt else " {}"
            prompts = [_filled(prompt.replace("{}", self._money(one)), cells) for one in design]
        return Question(
            ask=ask.id,
            number=number,
            total=self._survey.questions,
            kind=self._kind,
            prompt=prompts[len(prompts) // 2] if prompts else _filled(prompt, cells),
            lines=lines,
            values=values,
            prompts=prompts if self._kind == "bids" else [],
            options=[self._option(row, *pair) for pair in enumerate(self.order(ask))],
        )

    def _option(self, row: Floats, position: int, place: int) -> Option:
        option, title = self._format.options[place], self._heading(position, place)
        shown = Option(label=option.labels[0], title=title, text=title)
        if not self._format.attributes or self._is_none(place):
            return shown
        numbers = self._format.by_option(row)[0, place]
        if self._kind == "lottery":
            shown.values = dict(zip(LOTTERY, numbers.T.tolist(), strict=True))
            shown.outcomes = [self._outcome(*pair) for pair in numbers.tolist() if pair[1] > 0]
            shown.text = "; ".join(f"{one.title}: {one.text}" for one in shown.outcomes)
        elif self._kind == "money":
            amount, delay = numbers.tolist()
            shown.values, shown.days = {"amount": amount, "delay": delay}, delay * _DAYS[self._unit]
            when = self.words["today" if not delay else self._unit[: -1 if delay == 1 else None]]
            shown.lines = [Line(title=self._money(amount), text=when.replace("{}", _figure(delay)))]
            shown.text = f"{shown.lines[0].title} {shown.lines[0].text}"
        elif option.attributes.keys() & self._shown:
            for name in self._shown:
                own = numbers[self._format.places[name]] if name in option.attributes else None
                shown.values[name], line = self._line(name, own)
                shown.lines.append(line)
            shown.text = "; ".join(f"{line.title}: {line.text}" for line in shown.lines)
        return shown

    def _heading(self, position: int, place: int) -> str:
        name = self._format.options[place].name
        if name in self._survey.options:
            return self._survey.options[name]
        if self._is_none(place):
            return self.words["none"]
        if self._format.ready == PRICE:
            return self.words["yes" if name == "buy" else "no"]
        # A name such as "risky" or "later" would steer the choice.
        nameless = self._format.ready or len(name) == 1 or name.isdigit()
        if self._format.attributes and nameless:
            letters = string.ascii_uppercase
            mark = letters[position] if len(self._format.options) <= len(letters) else position + 1
            return self.words["option"].replace("{}", str(mark))
        return _title(name)

    def _line(self, name: str, numbers: Floats | None) -> tuple[str | float | None, Line]:
        attribute = self._format.levelled.get(name)
        title = (attribute and attribute.given.title) or _title(name)
        if numbers is None:
            return None, Line(title=title, text="–")
        value = attribute.values(numbers[None])[0] if attribute else float(numbers[0])
        text = value if isinstance(value, str) else _figure(value)
        if attribute and attribute.given.texts:
            text = attribute.given.texts[
                list(map(label_of, attribute.levels)).index(label_of(value))
            ]
        elif attribute and attribute.given.format:
            text = attribute.given.format.replace("{}", text)
        elif not isinstance(value, str) and (
            attribute == self._price
            if attribute
            else name.lower() in (("mean",) if self._format.ready else ("price", "cost"))
        ):
            text = self._money(value)
        return value, Line(title=title, text=text)

    def _outcome(self, amount: float, chance: float) -> Outcome:
        title = self.words["chance"].replace("{}", _figure(100 * chance, digits=4))
        title = self.words["certain"] if chance >= 1 else title
        return Outcome(title=title, text=self._money(amount), chance=chance)

    def _money(self, amount: float) -> str:
        text = _figure(abs(amount))
        text += "0" * bool(re.search(r"\.\d$", text))
        return "−" * (amount < 0) + self._survey.money.replace("{}", text)

    def _is_none(self, place: int) -> bool:
        return self._format.spec.has_none and place == len(self._format.options) - 1

    def _unit_in_headers(self) -> str:
        """The unit that the columns of delays are named after, or else days."""
        delays = " ".join(str(one.attributes.get("delay", "")) for one in self._format.options)
        return next(
            (unit for unit in _DAYS if unit[:-1] in delays.lower().replace("today", "")), "days"
        )


def _kind_of(table_format: TableFormat) -> Kind:
    if table_format.ready == BIDS:
        return "bids"
    if not table_format.attributes:
        return "buttons" if table_format.options else "number"
    if table_format.ready and table_format.attributes == LOTTERY:
        return "lottery"
    return "money" if table_format.ready and "delay" in table_format.attributes else "table"


def _title(name: str) -> str:
    return name[:1].upper() + name[1:].replace("_", " ")


def _figure(number: float, digits: int = 7) -> str:
    """To so many significant `digits`, without an exponent. A year has no separator."""
    decimals = max(digits - 1 - math.floor(math.log10(abs(number) or 1)), 0)
    text = f"{abs(number):{',' * (abs(number) >= 10_000)}.{decimals}f}"
    return "−" * (number < 0) + (text.rstrip("0").rstrip(".") if decimals else text)


def _filled(prompt: str, cells: Mapping[str, object]) -> str:
    """The prompt with each `{COLUMN}` of the question's own row."""
    return re.sub(
        r"\{([^{}]+)\}",
        lambda name: text_of(cells[name[1]]) if name[1] in cells else name[0],
        prompt,
    )
