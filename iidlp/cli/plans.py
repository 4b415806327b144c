"""The commands for planning a study."""

from collections.abc import Sequence

from iidlp import study as library
from iidlp.cli import runtime
from iidlp.cli.outputs import claim, emit


def design(
    spec_or_model: str,
    *,
    count: int = 12,
    versions: int = 10,
    criterion: str = "D",
    people: str | None = None,
    seed: int = 0,
    out: str | None = None,
    overwrite: bool = False,
) -> None:
    """Makes a fixed, Bayesian efficient design from the levels of a spec's attributes.

    Args:
        spec_or_model: A spec, whose priors are used, or a pilot's model.npz.
        count: Questions in each version.
        versions: How many. Give each respondent one at random.
        criterion: D for the determinant of the information, or A for the part-worths' variance.
        people: People like those to come, if the model has covariates and its survey no values.
        seed: Seeds the search.
        out: The file to write. By default, standard output.
        overwrite: Whether to replace the file.
    """
    runtime.configure()
    claim([out], overwrite, spec_or_model, people)
    emit(
        library.efficient_design(
            spec_or_model,
            count=count,
            versions=versions,
            criterion=criterion,
            people=people,
            seed=seed,
        ),
        out,
    )


def precision(
    spec_or_model: str,
    *,
    respondents: Sequence[str] = ("200",),
    count: Sequence[str] = ("12",),
    rule: str = "adaptive",
    people: str | None = None,
    questions: str | None = None,
    repeats: int = 3,
    level: float = 0.9,
    seed: int = 0,
    trust: Sequence[str] = (),
    out: str | None = None,
    overwrite: bool = False,
) -> None:
    """Simulates a study, and says how precise its estimates are at each size.

    It gives each quantity's true size, half the width of its interval, and its error.

    Args:
        spec_or_model: A spec, whose priors give the populations, or a pilot's model.npz.
        respondents: How many people answer, as in 100,300.
        count: How many questions each of them gets, as in 8,12.
        rule: adaptive, random, or fixed for an efficient design or the one in --questions.
        people: People like those to come, if the model has covariates and its survey no values.
        questions: The candidates, unless the attributes' levels make them.
        repeats: How many studies of each size. The table has their medians.
        level: The probability that a credible interval holds.
        seed: Seeds everything.
        trust: Modules that the model may import, if its behaviour is your own module:name.
        out: A file for the table, which is printed too.
        overwrite: Whether to replace the file.
    """
    if not all(one.isdecimal() for one in (*respondents, *count)):
        raise ValueError("--respondents and --count take whole numbers, as in 100,300")
    runtime.configure()
    claim([out], overwrite, spec_or_model, people, questions)
    found = library.precision(
        spec_or_model,
        respondents=list(map(int, respondents)),
        count=list(map(int, count)),
        rule=rule,
        people=people,
        questions=questions,
        repeats=repeats,
        level=level,
        seed=seed,
        trust=trust,
    ).reset_index()
    if out:
        emit(found, out)
    print(found.to_markdown(index=False, floatfmt=".3g"))
