"""The commands for real answers."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from iidlp import study as library
from iidlp.study import Study, tables


def fit(
    spec: str,
    answers: str,
    *,
    people: str | None = None,
    questions: str | None = None,
    workdir: str = "fit",
    held_out: float = 0.2,
    level: float = 0.9,
    seed: int = 0,
    overwrite: bool = False,
) -> None:
    """Fits a model to a table of choices, and saves it with a report, draws and figures.

    Args:
        spec: A TOML file that names the columns and the model.
        answers: A CSV, TSV or Parquet file with a row per answer, per option or per person.
        people: A table of contexts, joined on the person column.
        questions: A table of designs, joined on the question column.
        workdir: The folder to write to.
        held_out: The share of people to test on. 0 skips the test.
        level: Of the intervals.
        seed: Of the split and the fits.
        overwrite: Whether to replace an earlier fit in the folder.
    """
    _claim(
        [Path(workdir, name) for name in library.Report.FILES],
        overwrite,
        spec,
        answers,
        people,
        questions,
    )
    options = {"held_out": held_out, "level": level, "seed": seed}
    report = library.fit(spec, answers, people=people, questions=questions, **options)  # type: ignore[arg-type]
    report.save(workdir)
    print(report, f"The model, its draws and the figures are in {workdir}", sep="\n")


def predict(
    model: str,
    people: str,
    *,
    questions: str | None = None,
    answers: str | None = None,
    out: str | None = None,
    level: float = 0.9,
    seed: int = 0,
    overwrite: bool = False,
) -> None:
    """Gives new people's hidden parameters, and their chance of each answer.

    Args:
        model: A model.npz from `iidlp fit`.
        people: A row per person. If its rows hold designs too, each row is predicted.
        questions: Questions to put to everyone.
        answers: These people's earlier answers, to learn their own deviations from.
        out: The file to write. By default, standard output.
        level: Of the intervals.
        seed: Of the draws.
        overwrite: Whether to replace the file.
    """
    _claim([out], overwrite, model, people, questions, answers)
    fitted = library.load_model(model)
    _emit(fitted.predict(people, questions, answers=answers, level=level, seed=seed), out)


def replay(
    spec: str,
    answers: str,
    *,
    people: str | None = None,
    questions: str | None = None,
    workdir: str = "replay",
    rules: Sequence[str] = ("adaptive", "random"),
    most: int = 10,
    splits: int = 2,
    held_out: float = 1 / 3,
    seed: int = 0,
    overwrite: bool = False,
) -> None:
    """Compares design rules offline, on people who have answered many questions.

    Args:
        spec: As for `iidlp fit`.
        answers: As for `iidlp fit`.
        people: As for `iidlp fit`.
        questions: As for `iidlp fit`.
        workdir: The folder to write to.
        rules: adaptive, random or module:name.
        most: How many questions each person is asked.
        splits: How many times to split the people and their answers afresh.
        held_out: The share of people who are tested, and of their answers that are predicted.
        seed: That of the first split.
        overwrite: Whether to replace an earlier replay in the folder.
    """
    _claim(
        [Path(workdir, name) for name in library.Replay.FILES],
        overwrite,
        spec,
        answers,
        people,
        questions,
    )
    options = {"rules": rules, "most": most, "splits": splits, "held_out": held_out, "seed": seed}
    result = library.replay(spec, answers, people=people, questions=questions, **options)  # type: ignore[arg-type]
    result.save(workdir)
    print("NLL of held-out answers ± standard error, clustered by person:\n", result, sep="\n")
    print(f"The results and the figure are in {workdir}")


def example(folder: str) -> None:
    """Writes a small simulated study for the tutorial.

    Args:
        folder: A new or empty folder.
    """
    library.write_example(folder)


def respond(asks: str) -> None:
    """Prints a proposal of the example study with its simulated people's choices filled in.

    Args:
        asks: The file that `iidlp study propose` wrote.
    """
    _emit(library.respond(asks), None)


def study_init(
    study: str,
    *,
    spec: str | None = None,
    pilot: str | None = None,
    people: str | None = None,
    questions: str | None = None,
    rule: str | None = None,
    seed: int = 0,
) -> None:
    """Starts a live study from a spec's priors or from a pilot's fitted model.

    Args:
        study: The new SQLite file.
        spec: The model and its priors. It needs --people and --questions.
        pilot: A model.npz from `iidlp fit`.
        people: The first people.
        questions: The candidates of every proposal that is given none.
        rule: adaptive, population, random or module:name. The default follows the model.
        seed: Of every proposal and fit.
    """
    Study.create(
        study, spec=spec, pilot=pilot, people=people, questions=questions, rule=rule, seed=seed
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
) -> None:
    """Chooses who is asked what, and writes it with an empty answer column.

    Args:
        study: The study's file.
        people: This period's people. By default, everyone so far.
        questions: This period's candidates. By default, those given to init.
        count: Questions per person.
        rule: In place of the study's.
        repeat: Whether someone may get a question that they have been asked.
        refit: Whether to refit the population first, if there are new answers.
        out: The file to write. By default, standard output.
        overwrite: Whether to replace the file.
    """
    _claim([out], overwrite, study, people, questions)
    asks = Study(study).propose(
        people, questions, count=count, rule=rule, repeat=repeat, refit=refit
    )
    _emit(asks, out)
    print(f"Proposed {len(asks)} questions.", file=sys.stderr)


def study_record(study: str, answers: str, *, replace: bool = False) -> None:
    """Stores answers: all of the table or, after an error, none of it.

    Args:
        study: The study's file.
        answers: A proposal with answers filled in, or any table of ask and answer.
        replace: Whether an answer may replace a different earlier one.
    """
    counts = Study(study).record(answers, replace=replace)
    print(", ".join(f"{name}: {count}" for name, count in counts._asdict().items()))


def study_refit(study: str) -> None:
    """Fits the population to every answer so far.

    Args:
        study: The study's file.
    """
    Study(study).refit()
    study_status(study)


def study_status(study: str) -> None:
    """Counts a study's people, questions and answers.

    Args:
        study: The study's file.
    """
    for name, value in Study(study).status().items():
        print(f"{name.replace('_', ' ')}: {value}")


def study_export(
    study: str,
    *,
    out: str | None = None,
    estimates: str | None = None,
    model: str | None = None,
    report: str | None = None,
    overwrite: bool = False,
) -> None:
    """Writes every question asked, with its answer and the rule and fit that chose it.

    Args:
        study: The study's file.
        out: The file to write. If no file at all is named, standard output.
        estimates: A file for each person's hidden parameters. It refits if there are new answers.
        model: A file for the fitted model, for `iidlp predict`. It refits too.
        report: A folder for the population's estimates, draws and figure. It refits too.
        overwrite: Whether to replace the files.
    """
    reported = [Path(report, name) for name in library.Report.FILES] if report else []
    _claim([out, estimates, model, *reported], overwrite, study)
    opened = Study(study)
    if out or not (estimates or model or report):
        _emit(opened.export(), out)
    if estimates:
        _emit(opened.estimates(), estimates)
    if model:
        opened.refit().save(model)
    if report:
        opened.report().save(report)


def _claim(outputs: Sequence[str | Path | None], overwrite: bool, *inputs: str | None) -> None:
    """Refuses, before any work is done, to write where that would lose something or must fail."""
    taken = {Path(name).expanduser().resolve() for name in inputs if name}
    for name in filter(None, outputs):
        tables.is_parquet(path := Path(name).expanduser().resolve())
        if path in taken:
            raise ValueError(f"{name} is another of this command's files: choose another name")
        if path.exists() and not overwrite:
            raise ValueError(f"{name} exists: choose another name, or pass --overwrite")
        folder = next(folder for folder in path.parents if folder.exists())
        if path.is_dir() or not folder.is_dir() or not os.access(folder, os.W_OK):
            raise ValueError(
                f"cannot write {name}: it is not a file in a folder that can be written"
            )
        taken.add(path)


def _emit(frame: pd.DataFrame, out: str | None) -> None:
    if out:
        tables.write(frame, out)
    else:
        sys.stdout.write(tables.as_csv(frame))
