"""The commands of a live study."""

import sys
from collections.abc import Sequence
from pathlib import Path

from iidlp import study as library
from iidlp.cli import runtime
from iidlp.cli.outputs import claim, emit, verdict_as_error
from iidlp.study.estimation.verdict import require_reliable
from iidlp.study.live.storage.study_file import StudyFile


def study_init(
    study: str,
    *,
    spec: str | None = None,
    pilot: str | None = None,
    people: str | None = None,
    questions: str | None = None,
    answers: list[str] = [],  # noqa: B006
    new_answers: list[str] = [],  # noqa: B006
    rule: str | None = None,
    seed: int = 0,
    trust: Sequence[str] = (),
    allow_unreliable: bool = False,
) -> None:
    """Starts a live study from a spec's priors or from a pilot's fitted model.

    Args:
        study: The new SQLite file.
        spec: The model and its priors. Covariates need --people, or their values in its survey.
        pilot: A model.npz from `iidlp fit`.
        people: The first people.
        questions: The candidates of every proposal that is given none, unless levels make them.
        answers: Earlier answers, as `iidlp fit` reads them or `iidlp study export` wrote them.
            Repeat it to merge studies. A pilot is taken to have been fitted to them, unless a
            study that started from that pilot collected them.
        new_answers: The same, for answers that the pilot was not fitted to.
        rule: adaptive, population, random or module:name. The default follows the model.
        seed: Of every proposal and fit.
        trust: The module of the pilot's behaviour, if that is your own.
        allow_unreliable: Whether the pilot may be a fit that failed its checks.
    """
    runtime.configure()
    library.Study.create(
        study,
        spec=spec,
        pilot=pilot,
        people=people,
        questions=questions,
        answers=answers,
        new_answers=new_answers,
        rule=rule,
        seed=seed,
        trust=trust,
        allow_unreliable=allow_unreliable,
    )
    study_status(study)


def study_propose(
    study: str,
    *,
    people: str | None = None,
    questions: str | None = None,
    count: int = 1,
    rule: str | None = None,
    repeat: bool = False,
    refit: bool = True,
    out: str | None = None,
    overwrite: bool = False,
    trust: Sequence[str] = (),
) -> None:
    """Chooses who is asked what, and writes it with an empty answer column.

    Args:
        study: The study's file.
        people: This period's people. By default, everyone so far.
        questions: This period's candidates. By default, those given to init.
        count: Questions per person.
        rule: In place of the study's.
        repeat: Whether someone may get a design that they have been asked.
        refit: Whether to refit the population first, if there are new answers.
        out: The file to write. By default, standard output.
        overwrite: Whether to replace the file.
        trust: Modules that the study may import, for a behaviour or rule of your own.
    """
    claim([out], overwrite, study, people, questions)
    asks = _opened(study, trust).propose(
        people, questions, count=count, rule=rule, repeat=repeat, refit=refit
    )
    emit(asks, out)
    print(f"Proposed {asks['ask'].nunique()} questions.", file=sys.stderr)


def study_record(
    study: str, answers: str, *, replace: bool = False, trust: Sequence[str] = ()
) -> None:
    """Stores answers: all of the table or, after an error, none of it.

    Args:
        study: The study's file.
        answers: A proposal with answers filled in, or any table of ask and answer.
        replace: Whether an answer may replace a different earlier one.
        trust: Modules that the study may import, for a behaviour or rule of your own.
    """
    from iidlp.study.live.logbook import Logbook

    counts = Logbook.of(StudyFile(study), trust).record(answers, replace)
    print(", ".join(f"{name}: {count}" for name, count in counts._asdict().items()))


def study_refit(study: str, *, effort: int = 0, trust: Sequence[str] = ()) -> None:
    """Fits the population to every answer so far.

    If the fit fails its checks the exit status is 1, and the last good fit still chooses questions.

    Args:
        study: The study's file.
        effort: Multiplies the work that the fit may do. 0 takes the spec's.
        trust: Modules that the study may import, for a behaviour or rule of your own.
    """
    with verdict_as_error():
        verdict = _opened(study, trust).refit(effort=effort or None).verdict
    study_status(study)
    if verdict and not verdict.reliable:
        raise library.UnreliableFitError(verdict.problem)


def study_status(study: str) -> None:
    """Counts a study's people, questions and answers.

    Args:
        study: The study's file.
    """
    for name, value in StudyFile(study).status().items():
        print(f"{name.replace('_', ' ')}: {value}")


def study_export(
    study: str,
    *,
    out: str | None = None,
    estimates: str | None = None,
    model: str | None = None,
    report: str | None = None,
    excluded: bool = False,
    allow_unreliable: bool = False,
    overwrite: bool = False,
    trust: Sequence[str] = (),
) -> None:
    """Writes every question asked, with its answer and the rule and fit that chose it.

    Args:
        study: The study's file.
        out: The file to write. If no file at all is named, standard output.
        estimates: A file for each person's parameters. It refits if there are new answers.
        model: A file for the fitted model, for `iidlp predict`. It refits too.
        report: A folder for the population's estimates, draws and figures. It refits too.
        excluded: Whether the answers are to hold those of excluded people, with a column for it.
        allow_unreliable: Whether to write those three even if the fit failed its checks.
        overwrite: Whether to replace the files.
        trust: Modules that the study may import, for a behaviour or rule of your own.
    """
    from iidlp.study.live.logbook import Logbook

    reported = [Path(report, name) for name in library.Report.FILES] if report else []
    claim([out, estimates, model, *reported], overwrite, study)
    if out or not (estimates or model or report):
        emit(Logbook.of(StudyFile(study), trust).export(excluded), out)
    if not (estimates or model or report):
        return
    opened = _opened(study, trust)
    with verdict_as_error(allow_unreliable):
        require_reliable(opened.refit().verdict, allow_unreliable)
    if estimates:
        emit(opened.estimates(allow_unreliable=allow_unreliable), estimates)
    if model:
        opened.refit().save(model)
    if report:
        opened.report(allow_unreliable=allow_unreliable).save(report)


def _opened(study: str, trust: Sequence[str]) -> "library.Study":
    runtime.configure()
    return library.Study(study, trust=trust)
