"""The ids of studies and asks, such as `ask-kqzmxwptbcdf`.

An ask's id is a hash of its study and of the question as it was shown, so no other study or
question has it. It is written in consonants, which no spreadsheet takes for a number or a date.
Its prefix names the pilot that the study started from, and which therefore has not seen the answer.
"""

import hashlib
import re

import msgspec

PLAIN_PREFIX = "ask"
"""The prefix that says nothing about a pilot."""

_ALPHABET = "bcdfghjklmnpqrstvwxz"
_ID_LENGTH = 12  # 4e15 ids, among which a million asks clash once in 8,000 studies
_SHORT_LENGTH = 6
_CODE_LENGTH = 8
ASK_PATTERN = f"[a-z]+-[{_ALPHABET}]{{{_ID_LENGTH}}}"


def ask_id(prefix: str, *parts: object) -> str:
    """The id of the ask that `parts` describe."""
    return f"{prefix}-{_letters(_ID_LENGTH, parts)}"


def is_ask_id(text: str) -> bool:
    """Whether some study gave this id."""
    return re.fullmatch(ASK_PATTERN, text) is not None


def identity_from(*parts: object) -> str:
    """The identity of the study that `parts` describe."""
    return _letters(2 * _ID_LENGTH, parts)


def short_name(*parts: object) -> str:
    """A name for a pilot, or for a question that was given none."""
    return _letters(_SHORT_LENGTH, parts)


def completion_code(*parts: object) -> str:
    """What shows that a respondent finished."""
    return _letters(_CODE_LENGTH, parts).upper()


def _letters(count: int, parts: object) -> str:
    digest = hashlib.sha256(msgspec.json.encode(parts)).digest()
    return "".join(_ALPHABET[byte % len(_ALPHABET)] for byte in digest[:count])
