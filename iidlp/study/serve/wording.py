"""What a later spec may change in a study: its survey, and how its attributes read."""

import msgspec

from iidlp.study.data.spec import Spec
from iidlp.study.live.storage import respondents
from iidlp.study.live.storage.study_file import StudyFile

_FREE = ("survey", "effort", "inference", "attributes")


def require_same_model(given: Spec, stored: Spec, name: str, *, is_pilot: bool = False) -> None:
    """Raises unless a spec differs from that in the file `name` only in its wording and its fits.

    Beside a pilot it may also say anew which questions are allowed.
    """

    def essence(spec: Spec) -> dict[str, object]:
        blank: dict[str, object] = {"title": None, "texts": [], "format": None}
        blank |= {"better": None} if is_pilot else {}
        levelled = spec.levelled()
        plain = {key: msgspec.structs.replace(one.given, **blank) for key, one in levelled.items()}
        fields = {key: getattr(spec, key) for key in Spec.__struct_fields__ if key not in _FREE}
        fields |= {"forbidden": None} if is_pilot else {}
        attributes = list((spec.attributes | plain).items())
        return fields | {"person": spec.person or "person", "attributes": attributes}

    ours, theirs = essence(given), essence(stored)
    if changed := [field for field in ours if ours[field] != theirs[field]]:
        raise ValueError(f"the spec differs from {name} in {changed[0]}: only wording may change")


def in_force(file: StudyFile, first: Spec, given: Spec | None) -> Spec:
    """The study's `first` spec, with the wording that is `given` now or was given last."""
    if given is None:
        with file.reading() as connection:
            saved = respondents.wording(connection)
        given = msgspec.json.decode(saved, type=Spec) if saved else first
    require_same_model(given, first, str(file.path))
    return msgspec.structs.replace(first, survey=given.survey, attributes=given.attributes)


def keep(file: StudyFile, spec: Spec) -> None:
    """Stores a wording for later starts."""
    with file.writing() as connection:
        respondents.set_wording(connection, msgspec.json.encode(spec).decode())
