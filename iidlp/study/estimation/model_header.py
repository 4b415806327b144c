"""The start of a saved model's record, which can be read without JAX."""

import msgspec

from iidlp.study.data.spec import Spec

FORMAT = 2


class _Version(msgspec.Struct):
    model_format: int


class Header(_Version):
    """The fields that every format has first."""

    library: str
    spec: Spec


def decode[H: Header](record: object, kind: type[H], name: str) -> H:
    """The array `record` of a file, which is called `name` in errors."""
    try:
        if (version := msgspec.json.decode(str(record), type=_Version).model_format) > FORMAT:
            raise ValueError(f"{name} has format {version}, which needs a newer iidlp")
        return msgspec.json.decode(str(record), type=kind)
    except msgspec.MsgspecError as error:
        raise unreadable(name) from error


def unreadable(name: str) -> ValueError:
    """The error for a file that is no model."""
    return ValueError(f"{name} is not a saved iidlp model")
