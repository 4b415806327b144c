"""Adaptive questions on real people's answers to Kirby's 27 questions.

python -m experiments.discounting DISCOUNTING.csv [--workdir=DIR] [--seeds=20]
"""

import dataclasses
import functools
from pathlib import Path

import jax
import jax.numpy as jnp
import pandas as pd
from absl import app

import iidlp
from experiments import launch
from iidlp import study
from iidlp.cli import runtime
from iidlp.study import tables

SPEC = {
    "behaviour": "hyperbolic_discounting",
    "person": "person",
    "answer": "choice",
    "context": ["age", "sex", "education", "income", "retirement_account"],
    "lapse": True,
    "options": {
        "now": {"amount": "amount_now"},
        "later": {"amount": "amount_later", "delay": "delay_days"},
    },
}
FLAT_RANGES = {"rate": (1e-4, 1.0), "sharpness": (0.1, 3.0)}
"""The best of twelve flat priors on this very data, which favours the baseline."""
FLAT_LAPSE = 0.02
_COMPARISONS = [
    *((("adaptive", n), rival) for n in (4, 3) for rival in (("random", 10), ("flat", 8))),
    *((("adaptive", n), ("adaptive without context", n)) for n in (0, 1, 2, 4, 10)),
]


def _log_uniform(low: float, high: float, raw: jax.Array) -> jax.Array:
    return low * (high / low) ** jax.scipy.special.ndtr(raw)


def flat_population() -> tuple[iidlp.Model, iidlp.Individuals]:
    """People whose parameters are uniform in their logarithms, whatever their context."""
    ranges = tuple((n, functools.partial(_log_uniform, *ends)) for n, ends in FLAT_RANGES.items())
    careless = iidlp.with_lapse(iidlp.hyperbolic_discounting).fix(lapse=FLAT_LAPSE)
    structure = iidlp.Structure(**dict.fromkeys(FLAT_RANGES, "shared"))
    model = iidlp.Model(dataclasses.replace(careless, constraints=ranges), structure)
    zeros = iidlp.Point(model.init(jax.random.key(0), jnp.zeros((1, 1))))
    return model, iidlp.Individuals(zeros, dict.fromkeys(FLAT_RANGES, 1.0))


def _arm(folder: Path, data: str, name: str, seed: int) -> pd.DataFrame:
    """Two splits of one arm, kept in the folder so that a rerun resumes."""
    if not (path := folder / "splits" / f"{name}.{seed}.parquet").exists():
        run = functools.partial(study.replay, answers=data, splits=2, seed=seed)
        if name == "flat":
            rows = run(SPEC, rules=["adaptive"], population=flat_population()).people.assign(
                rule=name
            )
        elif name == "context":
            rows = run(SPEC).people
        else:
            rows = run(SPEC | {"context": []}, rules=["adaptive"]).people
            rows["rule"] += " without context"
        tables.write(rows, path)
    return pd.read_parquet(path)


def main(argv: list[str]) -> None:
    """Every rule meets the same people and the same held-out questions in each split."""
    runtime.configure()
    folder, data, splits = launch.workdir("discounting"), launch.data_path(argv), launch.SEEDS.value
    arms = ("context", "flat", "no_context")
    rows = pd.concat(_arm(folder, data, arm, seed) for seed in range(0, splits, 2) for arm in arms)
    rows = rows[rows["split"] < splits]
    everything = study.Replay(rows)
    study.Replay(rows[rows["rule"].isin(["adaptive", "random", "flat"])]).save(folder)
    lines = [
        f"Test NLL over {splits} splits ± standard error, clustered by person.\n",
        str(everything),
    ]
    for first, second in _COMPARISONS:
        mean, error = everything.difference(first, second)
        lines.append(
            f"- {first[1]} {first[0]} minus {second[1]} {second[0]}: {mean:+.4f} ± {error:.4f}"
        )
    launch.publish(folder, "discounting.md", "\n".join(lines))


if __name__ == "__main__":
    app.run(main)
