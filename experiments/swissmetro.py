"""The textbook logit on the Swissmetro survey, and what covariates and random effects add.

python -m experiments.swissmetro SWISSMETRO.dat [--workdir=DIR] [--splits=5]
"""

import numpy as np
import pandas as pd
from absl import app, flags

from experiments import launch
from iidlp import study
from iidlp.cli import runtime
from iidlp.study.report.table_fit import clustered_error

_SPLITS = flags.DEFINE_integer("splits", 5, "Disjoint fifths of the people to test on.", 1, 5)

LOGIT = {
    "behaviour": "multinomial_logit",
    "answer": "CHOICE",
    "options": {
        "train": {
            "label": 1,
            "available": "TRAIN_AV",
            "train": 1,
            "time": "TRAIN_TT",
            "cost": "TRAIN_CO",
        },
        "swissmetro": {"label": 2, "available": "SM_AV", "time": "SM_TT", "cost": "SM_CO"},
        "car": {"label": 3, "available": "CAR_AV", "car": 1, "time": "CAR_TT", "cost": "CAR_CO"},
    },
    "derived": {"francs_per_hour": "60 * time / cost"},
    "inference": "maximum_likelihood",
}
_CATEGORIES = ["AGE", "INCOME", "PURPOSE", "WHO", "LUGGAGE"]
MIXED = LOGIT | {
    "person": "ID",
    "context": [*_CATEGORIES, "MALE", "GA", "FIRST", "SURVEY"],
    "categories": _CATEGORIES,
    "inference": "newton",
}
_MODELS = {
    "logit": LOGIT,
    "random effects": MIXED | {"context": [], "categories": []},
    "covariates and random effects": MIXED,
}


def textbook_rows(path: str) -> pd.DataFrame:
    """Commuters and business travellers, in hundreds of minutes and francs. A GA rides free."""
    rows = pd.read_csv(path, sep="\t").query("PURPOSE in (1, 3) and CHOICE != 0")
    rows.loc[rows["GA"] == 1, ["TRAIN_CO", "SM_CO"]] = 0
    return rows.assign(**rows.filter(regex="_(TT|CO)$") / 100)


def _nll(model: study.FittedModel, rows: pd.DataFrame) -> np.ndarray:
    """Of each answer on its own: nothing is learnt from the person's other answers."""
    chances = model.predict(rows).filter(regex="^p_").to_numpy()
    return -np.log(chances[np.arange(len(rows)), rows["CHOICE"] - 1])


def main(argv: list[str]) -> None:
    """Fits the textbook logit to everyone, then each model with some people held out."""
    runtime.configure()
    folder, rows = launch.workdir("swissmetro"), textbook_rows(launch.data_path(argv))
    report = study.fit(LOGIT, rows, held_out=0, level=0.95)
    report.save(folder)
    people = rows["ID"].unique()
    fold = rows["ID"].map(pd.Series(np.random.default_rng(0).permutation(len(people)) % 5, people))
    tested = [rows[fold == number] for number in range(_SPLITS.value)]
    nll = {
        name: np.concatenate(
            [
                _nll(study.fit(spec, rows.drop(part.index), held_out=0).model, part)
                for part in tested
            ]
        )
        for name, spec in _MODELS.items()
    }
    clusters = pd.concat(tested)["ID"].to_numpy()

    def cell(values: np.ndarray) -> str:
        return f"{values.mean():.4f} ± {clustered_error(values, clusters):.4f}"

    table = {n: {"NLL": cell(v), "minus the logit": cell(v - nll["logit"])} for n, v in nll.items()}
    parts = [
        f"Log-likelihood of {len(rows)} answers: {report.facts['log_likelihood']:.3f}",
        report.table.xs("typical", level="quantity").to_markdown(floatfmt=".5f"),
        f"NLL per answer of {len(set(clusters))} held-out people, ± clustered standard error:",
        pd.DataFrame(table).T.to_markdown(),
    ]
    launch.publish(folder, "swissmetro.md", "\n\n".join(parts))


if __name__ == "__main__":
    app.run(main)
