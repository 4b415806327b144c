"""The camera study: its fit beside the reference, and adaptive questions beside a fixed design.

python -m experiments.conjoint DATA_FOLDER [--workdir=DIR] [--people=1000] [--seed=0]
"""

from pathlib import Path

import jax
import numpy as np
import pandas as pd
from absl import app, flags

import iidlp
from experiments import launch
from iidlp import study
from iidlp.cli import runtime
from iidlp.study.live import interviewing, quality
from iidlp.study.live.storage import stored
from iidlp.study.live.storage.ledger import Ask
from iidlp.study.planning.outset import Outset
from iidlp.study.planning.rehearsal import rehearse

_PEOPLE = flags.DEFINE_integer("people", 1000, "Simulated respondents.", lower_bound=10)
_SEED = flags.DEFINE_integer("seed", 0, "Of the fit and the simulation.")

SPEC = Path(__file__).parent / "specs" / "camera.toml"
REFERENCE = [1.45, 1.15, 1.22, 0.91, 0.90, 1.09, 0.86, 0.51, 0.81, -2.03]
"""Mean part-worths from a Gibbs sampler, with none as zero and prices from zero."""
_NAMES = [
    *(f"brand {n}" for n in range(1, 5)),
    "pixels",
    "zoom",
    "video",
    "swivel",
    "wifi",
    "price",
]
_MIDDLE_PRICE, _PRICE_STEPS = 1.79, np.linspace(-1, 1, 5)
_FIXED_COUNT, _COUNTS = 12, (6, 7, 8, 9, 10, 12)
_FIXED = "D-efficient", "A-efficient", "random"
_DRAWS, _RESAMPLES = 256, 1000


def in_reference_terms(parameters: np.ndarray) -> np.ndarray:
    """The fit's parameters [..., 10] as the reference's, whose four brands take up the constant."""
    first = -parameters[..., 9:] - _MIDDLE_PRICE * parameters[..., 8:9]
    return np.concatenate([first, first + parameters[..., :3], parameters[..., 3:9]], -1)


def _centred(parameters: np.ndarray) -> np.ndarray:
    """The worths [..., 19] of all levels, each from its attribute's mean. None is left out."""
    brands = np.concatenate([0 * parameters[..., :1], parameters[..., :3]], -1)
    halves, prices = parameters[..., 3:8] / 2, parameters[..., 8:9] * _PRICE_STEPS
    return np.concatenate([brands - brands.mean(-1, keepdims=True), halves, -halves, prices], -1)


_MEASURES = {
    "The model's ten parameters": lambda errors: errors,
    "The reference's ten": in_reference_terms,
    "Centred levels, without none": _centred,
}


def fit(data: Path) -> study.Report:
    """The two files as they are."""
    questions = data / "camera_design.csv"
    return study.fit(
        SPEC, data / "camera_answers.csv", questions=questions, held_out=0, seed=_SEED.value
    )


def beside_reference(report: study.Report) -> pd.DataFrame:
    """The posterior mean and sd of the population's mean part-worths."""
    draws = in_reference_terms(report.draws.xs("typical", axis=1, level="quantity").to_numpy())
    columns = {"iidlp": draws.mean(0), "posterior sd": draws.std(0), "reference": REFERENCE}
    return pd.DataFrame(columns, _NAMES).round(2).T


def compare(model: study.FittedModel) -> list[pd.DataFrame]:
    """Each rule asks the same people, and `draw_people` estimates them under the same fit."""
    truth_key, ask_key, draw_key = jax.random.split(jax.random.key(_SEED.value), 3)
    outset, names = Outset.of(ask_key, model, None, None, ()), model.model.behaviour.parameters
    contexts, features = ["{}"] * _PEOPLE.value, np.zeros((_PEOPLE.value, 1), np.float32)
    draws = iidlp.draw_hidden(truth_key, model.model, model.fit.posterior, features, _DRAWS)
    truth = {
        name: draws[name][np.arange(len(features)) % _DRAWS, np.arange(len(features))]
        for name in names
    }
    asks = {
        rule: rehearse(ask_key, outset, contexts, truth, rule, _FIXED_COUNT)
        for rule in ("adaptive", "random")
    }
    for criterion in "DA":
        design = study.efficient_design(model, criterion=criterion, seed=_SEED.value)
        listed = Outset.of(ask_key, model, None, design, ())
        asks[f"{criterion}-efficient"] = rehearse(
            ask_key, listed, contexts, truth, "fixed", _FIXED_COUNT
        )

    def errors(rule: str, count: int) -> np.ndarray:  # [N, 10]
        answers = stored.answers_of(
            model.encoding, [one for one in asks[rule] if one.period <= count]
        )
        history = answers.history(model.table_format, len(asks[rule]))
        given = model.model, model.fit.posterior, features, np.arange(len(features)), history
        found = iidlp.draw_people(draw_key, *given, _DRAWS)
        return np.stack([found[name].mean(0) - truth[name] for name in names], 1)

    runs = [(one, _FIXED_COUNT) for one in _FIXED] + [("adaptive", n) for n in _COUNTS]
    found = np.stack([errors(*run) for run in runs])
    rows = {name: _summary(runs, (of(found) ** 2).mean(2)) for name, of in _MEASURES.items()}
    return [pd.DataFrame(rows), _flagged(outset, asks["adaptive"], ask_key)]


def _summary(runs: list[tuple[str, int]], squares: np.ndarray) -> dict[str, str]:
    """From each run's squared errors [runs, N]. Errors are from resampling the people."""
    people = squares.shape[1]
    weights = np.random.default_rng(0).multinomial(people, np.ones(people) / people, _RESAMPLES)
    roots = np.sqrt(np.vstack([np.ones(people), weights]) @ squares.T / people)
    curves = np.minimum.accumulate(roots[:, len(_FIXED) :], 1)
    cells = {
        f"{rule}, {count}": f"{own[0]:.3f} ± {own[1:].std():.3f}"
        for (rule, count), own in zip(runs, roots.T, strict=True)
    }
    for place, name in enumerate(_FIXED):
        pairs = zip(roots[:, place], curves, strict=True)
        counts = [np.interp(-level, -curve, _COUNTS) for level, curve in pairs]
        cells[f"adaptive questions to match {name}"] = f"{counts[0]:.1f} ± {np.std(counts[1:]):.1f}"
    return cells


def _flagged(outset: Outset, careful: list[Ask], key: jax.Array) -> pd.DataFrame:
    """The share flagged as random, of those people and of as many who are indifferent."""
    count, parameters = _PEOPLE.value, outset.interviewer.fitted.model.behaviour.parameters
    indifferent = dict.fromkeys(parameters, np.zeros(count, np.float32))
    careless = rehearse(key, outset, ["{}"] * count, indifferent, "adaptive", _FIXED_COUNT)
    shares = {}
    for name, asks in {"careful": careful, "at random": careless}.items():
        own = (asks[first : first + _FIXED_COUNT] for first in range(0, len(asks), _FIXED_COUNT))
        people = (interviewing.person_of(outset.interviewer, "{}", theirs) for theirs in own)
        share = np.mean([quality.chance_of_random(outset.interviewer, one) > 0.5 for one in people])
        shares[name] = f"{share:.3f} ± {np.sqrt(share * (1 - share) / count):.3f}"
    return pd.DataFrame(shares, ["flagged as random"])


def main(argv: list[str]) -> None:
    """Fits, simulates and tables."""
    runtime.configure()
    report, folder = fit(Path(launch.data_path(argv))), launch.workdir("conjoint")
    report.save(folder, person_estimates=False)
    tables = [beside_reference(report), *compare(report.model)]
    launch.publish(folder, "conjoint.md", "\n\n".join(one.to_markdown() for one in tables))


if __name__ == "__main__":
    app.run(main)
