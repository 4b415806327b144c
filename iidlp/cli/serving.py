"""The commands that put a study in the field."""

import dataclasses
import sys
from collections.abc import Sequence
from pathlib import Path

from iidlp import study as library
from iidlp.cli import runtime
from iidlp.cli.outputs import claim, emit
from iidlp.study.live.storage.study_file import StudyFile


def study_serve(
    study: str,
    *,
    spec: str | None = None,
    pilot: str | None = None,
    people: str | None = None,
    questions: str | None = None,
    port: int = 8000,
    host: str = "127.0.0.1",
    names: Sequence[str] = (),
    origins: Sequence[str] = (),
    invited_only: bool = False,
    most_respondents: int = 100_000,
    refit: bool = True,
    trust: Sequence[str] = (),
) -> None:
    """Serves a study to respondents in their browsers, with a page for the researcher.

    The researcher's secret is IIDLP_SECRET in the environment, or else a new one that is printed.

    Args:
        study: The study's file. If there is none, it is made as by `iidlp study init`.
        spec: For a new study, its model. For any study, its wording from now on.
        pilot: For a new study, a model.npz from `iidlp fit`.
        people: For a new study, the people who are known beforehand.
        questions: For a new study, the candidates, unless the attributes' levels make them.
        port: 0 takes a free one.
        host: The address to listen on. Any but loopback lets other machines connect.
        names: The public host names to answer to, as behind a proxy for HTTPS.
        origins: Other sites whose pages may call the API, such as https://survey.example.org.
        invited_only: Whether only those with a link from the researcher may answer.
        most_respondents: How many may enrol.
        refit: Whether to refit the population in the background.
        trust: Modules that the study may import, for a behaviour or rule of your own.
    """
    runtime.configure()
    from iidlp.study.data.spec import load_spec

    try:
        from iidlp.study.serve.fieldwork import Fieldwork
        from iidlp.study.serve.server import Server
        from iidlp.study.serve.wording import require_same_model
    except ModuleNotFoundError as error:
        raise ValueError(
            f'{error}: install the serve extra, as in pip install ".[serve]"'
        ) from None
    server, given = Server(host, port, names, origins), load_spec(spec) if spec else None
    trusted = [*trust, *([given.behaviour] if given else [])]
    if not Path(study).expanduser().exists() and (given or pilot):
        fitted = library.load_model(pilot, trust=trusted) if pilot else None
        if fitted and given:
            require_same_model(given, fitted.spec, str(pilot), is_pilot=True)
            fitted = dataclasses.replace(fitted, spec=given)
        library.Study.create(
            study, spec=None if fitted else given, pilot=fitted, people=people, questions=questions
        )
    elif pilot or people or questions:
        runtime.complain(f"{study} exists, so it keeps its own pilot, people and questions")
    fieldwork = Fieldwork(
        study,
        spec=given,
        trust=trusted,
        invited_only=invited_only,
        most_respondents=most_respondents,
    )
    command = [sys.executable, "-P", "-m", "iidlp.cli.refitter", str(fieldwork.file.path), *trusted]
    server.run(fieldwork, command if refit else None)


def study_respondents(
    study: str, *, out: str | None = None, overwrite: bool = False, trust: Sequence[str] = ()
) -> None:
    """Lists each person's progress, and flags those who answer too fast or at random.

    Args:
        study: The study's file.
        out: The file to write. By default, standard output.
        overwrite: Whether to replace the file.
        trust: Modules that the study may import, for a behaviour of your own.
    """
    claim([out], overwrite, study)
    runtime.configure()
    emit(library.Study(study, trust=trust).respondents(), out)


def study_exclude(
    study: str,
    *,
    person: list[str] = [],  # noqa: B006
    undo: bool = False,
    trust: Sequence[str] = (),
) -> None:
    """Leaves people out of later fits, estimates, proposals and exports. Nothing is deleted.

    Args:
        study: The study's file.
        person: A person's key. Repeat it for several.
        undo: Whether to take them back instead.
        trust: Modules that the study may import, for a behaviour of your own.
    """
    from iidlp.study.live.logbook import Logbook

    if not person:
        raise ValueError("name someone with --person")
    Logbook.of(file := StudyFile(study), trust).exclude(person, not undo)
    print(f"excluded: {file.status()['excluded']}")
