"""The questions about a respondent's context, and the checks of their replies."""

from collections.abc import Mapping

from iidlp.study.data.encoding import Category, Encoding
from iidlp.study.data.survey import Survey
from iidlp.study.data.tables.columns import header_of, label_of, text_of
from iidlp.study.live.storage.cells import dumps
from iidlp.study.serve.messages import Choice, ContextField, RefusalError, Value

_LARGEST = 1e18


def fields(survey: Survey, encoding: Encoding) -> list[ContextField]:
    """A category without choices of its own offers the levels that the model knows."""
    asked, found = {header_of(name): survey.asking_for(name) for name in survey.context}, []
    for covariate in encoding:
        own = asked.get(header_of(covariate.name)) or survey.asking_for(covariate.name)
        known = sorted(filter(None, covariate.levels)) if isinstance(covariate, Category) else []
        texts = list(map(text_of, own.choices)) or [level.capitalize() for level in known]
        found.append(
            ContextField(
                name=covariate.name,
                text=own.text or covariate.name.replace("_", " ").capitalize(),
                numeric=not isinstance(covariate, Category),
                choices=[Choice(value=label_of(text), text=text) for text in texts],
                range=own.range,
                optional=own.optional,
            )
        )
    return found


def stored_context(
    survey: Survey, asked: list[ContextField], given: Mapping[str, Value | None]
) -> str:
    """A reply to every one of the fields, as a study stores it."""
    replies = {header_of(name): value for name, value in given.items()}
    names = [header_of(field.name) for field in asked]
    if unknown := [name for name in given if header_of(name) not in names]:
        raise RefusalError(422, f"context has {unknown[0][:60]!r}, which is no covariate")
    if missing := [field.name for field in asked if header_of(field.name) not in replies]:
        raise RefusalError(422, f"context lacks {', '.join(missing)}: give each a value, or null")
    closed = {header_of(name) for name in survey.context if survey.asking_for(name).choices}
    pairs = zip(asked, names, strict=True)
    return dumps({one.name: _cell(one, replies[name], name in closed) for one, name in pairs})


def _cell(field: ContextField, value: Value | None, closed: bool) -> str | float | None:
    label = "" if value is None else label_of(value)
    if label and closed and label not in (choice.value for choice in field.choices):
        listed = ", ".join(choice.text for choice in field.choices)
        raise RefusalError(422, f"context: {field.name} must be one of {listed}")
    if not field.numeric:
        return label
    if not label:
        return None
    try:
        number = float(value or 0)
    except ValueError:
        raise RefusalError(422, f"context: {field.name} must be a number") from None
    low, high = field.range or (-_LARGEST, _LARGEST)
    if not low <= number <= high:
        raise RefusalError(422, f"context: {field.name} must be from {low:g} to {high:g}")
    return number
