"""The commands for tables of answers, and those of the tutorial."""

from collections.abc import Sequence
from pathlib import Path

from iidlp import study as library
from iidlp.cli import runtime
from iidlp.cli.outputs import claim, emit, verdict_as_error
from iidlp.study.estimation.verdict import require_reliable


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
    effort: int = 0,
    person_estimates: bool = True,
    allow_unreliable: bool = False,
    overwrite: bool = False,
) -> None:
    """Fits a model to a table of choices, and saves it with a report, draws and figures.

    A fit that fails its checks is saved with its diagnostics alone, and the exit status is 1.

    Args:
        spec: A TOML file that names the columns and the model.
        answers: A CSV, TSV, workbook or Parquet file with a row per answer, option or person.
        people: A table of covariates, joined on the person column.
        questions: A table of designs, joined on the question column.
        workdir: The folder to write to.
        held_out: The share of people to test on. 0 skips the test.
        level: The probability that a credible interval holds.
        seed: Seeds the split and both fits.
        effort: Multiplies the work that the fit may do. 0 takes the spec's.
        person_estimates: Whether to estimate each respondent, which takes a while with many random
            effects.
        allow_unreliable: Whether to give estimates even if the fit fails its checks.
        overwrite: Whether to replace an earlier fit in the folder.
    """
    runtime.configure()
    outputs = [Path(workdir, name) for name in library.Report.FILES]
    claim(outputs, overwrite, spec, answers, people, questions)
    with verdict_as_error(allow_unreliable):
        report = library.fit(
            spec,
            answers,
            people=people,
            questions=questions,
            held_out=held_out,
            level=level,
            seed=seed,
            effort=effort or None,
            allow_unreliable=allow_unreliable,
        )
    report.save(workdir, person_estimates=person_estimates)
    print(report)
    try:
        require_reliable(report.model.verdict, allow_unreliable)
    except library.UnreliableFitError as error:
        raise ValueError(f"{error} A new fit in {workdir} also needs --overwrite.") from error
    print(f"The model, its draws and the figures are in {workdir}")


def predict(
    model: str,
    people: str,
    *,
    questions: str | None = None,
    answers: str | None = None,
    out: str | None = None,
    trust: Sequence[str] = (),
    level: float = 0.9,
    seed: int = 0,
    allow_unreliable: bool = False,
    overwrite: bool = False,
) -> None:
    """Gives respondents' parameters with credible intervals, and their chance of each answer.

    Args:
        model: A model.npz from `iidlp fit`.
        people: A row per person. If its rows hold designs too, each row is predicted.
        questions: Questions to put to everyone.
        answers: These people's earlier answers, to infer their random effects from.
        out: The file to write. By default, standard output.
        trust: Modules that the model may import, if its behaviour is your own module:name.
        level: The probability that a credible interval holds.
        seed: Seeds the posterior draws.
        allow_unreliable: Whether to predict from a fit that failed its checks.
        overwrite: Whether to replace the file.
    """
    runtime.configure()
    claim([out], overwrite, model, people, questions, answers)
    fitted = library.load_model(model, trust=trust)
    predicted = fitted.predict(
        people,
        questions,
        answers=answers,
        level=level,
        seed=seed,
        allow_unreliable=allow_unreliable,
    )
    emit(predicted, out)


def shares(
    model: str,
    products: str,
    *,
    people: str | None = None,
    none: bool = True,
    out: str | None = None,
    level: float = 0.9,
    allow_unreliable: bool = False,
    overwrite: bool = False,
) -> None:
    """Predicts the share of people who would choose each of some products.

    Args:
        model: A model.npz from `iidlp fit`, of a logit.
        products: A row per product, with a column per attribute, and perhaps product and market.
        people: Those who make up the market, if the model has covariates.
        none: Whether people may choose nothing, if the spec has that option.
        out: The file to write. By default, standard output.
        level: The probability that a credible interval holds.
        allow_unreliable: Whether to predict from a fit that failed its checks.
        overwrite: Whether to replace the file.
    """
    runtime.configure()
    claim([out], overwrite, model, products, people)
    fitted = library.load_model(model)
    emit(
        fitted.shares(products, people, none=none, level=level, allow_unreliable=allow_unreliable),
        out,
    )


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
        seed: Seeds the first split. Each later one takes the next number.
        overwrite: Whether to replace an earlier replay in the folder.
    """
    runtime.configure()
    outputs = [Path(workdir, name) for name in library.Replay.FILES]
    claim(outputs, overwrite, spec, answers, people, questions)
    result = library.replay(
        spec,
        answers,
        people=people,
        questions=questions,
        rules=rules,
        most=most,
        splits=splits,
        held_out=held_out,
        seed=seed,
    )
    result.save(workdir)
    print(
        "NLL of held-out answers and paired differences, ± standard error clustered by person:\n",
        result,
        sep="\n",
    )
    print(f"The results and the figure are in {workdir}")


def example(folder: str) -> None:
    """Writes a small simulated study for the tutorial.

    Args:
        folder: A new or empty folder.
    """
    runtime.configure()
    library.write_example(folder)


def respond(asks: str) -> None:
    """Prints a proposal of the example study with its simulated people's choices filled in.

    Args:
        asks: The file that `iidlp study propose` wrote.
    """
    runtime.configure()
    emit(library.respond(asks), None)
