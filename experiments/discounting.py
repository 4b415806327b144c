"""Adaptive questions on real people's answers to Kirby's 27 questions.

python -m experiments.discounting DISCOUNTING.csv [--workdir=DIR] [--seeds=20] [--relative]
"""

import dataclasses
import functools
from pathlib import Path

import distrax
import jax
import jax.numpy as jnp
import pandas as pd
from absl import app, flags

import iidlp
from experiments import launch
from iidlp import study
from iidlp.cli import runtime
from iidlp.models.parameters import Parameters
from iidlp.study.data.tables import table_files

_RELATIVE = flags.DEFINE_bool("relative", False, "Use the behaviour below, not the ready one.")
_MEDIUM = 55.0  # dollars, the middle of Kirby's three sizes of reward


@iidlp.behaviour(rate=iidlp.positive, sharpness=iidlp.positive, magnitude=iidlp.real)
def relative(
    design: jax.Array, *, rate: jax.Array, sharpness: jax.Array, magnitude: jax.Array
) -> distrax.Distribution:
    """Hyperbolic discounting in which values compare as ratios, and large amounts lose less."""
    now, (later, delay) = design[0, 0], design[1]
    wait = rate * delay * jnp.exp(-magnitude * jnp.log(later / _MEDIUM))
    return distrax.Bernoulli(logits=sharpness * (jnp.log(later / now) - jnp.log1p(wait)))


SPEC = {
    "behaviour": iidlp.hyperbolic_discounting,
    "person": "person",
    "answer": "choice",
    "context": ["age", "sex", "education", "income", "retirement_account"],
    "lapse": True,
    "options": {
        "now": {"amount": "amount_now"},
        "later": {"amount": "amount_later", "delay": "delay_days"},
    },
}
RELATIVE_SPEC = SPEC | {
    "behaviour": relative,
    "parameters": {
        "rate": {"prior": [0.001, 0.1]},
        "sharpness": {"prior": [1, 100]},
        "magnitude": {"form": "shared", "prior": [-1.5, 1.5]},
    },
}
FLAT_RANGES = {
    relative: {"rate": (1e-4, 1.0), "sharpness": (2.0, 100.0), "magnitude": (0.0, 1.5)},
    iidlp.hyperbolic_discounting: {"rate": (1e-4, 1.0), "sharpness": (0.1, 3.0)},
}
"""Each is the best of several flat priors on this very data, which favours the baseline."""
FLAT_LAPSE = 0.02
_COMPARISONS = [
    *((("adaptive", n), rival) for n in (5, 4, 3) for rival in (("random", 10), ("flat", 8))),
    *((("adaptive", n), ("adaptive without context", n)) for n in (0, 1, 2, 4, 10)),
]


def _uniform(low: float, high: float, raw: jax.Array) -> jax.Array:
    """In the logarithm, if there is one."""
    share = jax.scipy.special.ndtr(raw)
    return low * (high / low) ** share if low > 0 else low + (high - low) * share


def flat_population(behaviour: iidlp.Behaviour) -> tuple[iidlp.Model, iidlp.Individuals]:
    """People whose parameters are uniform on their ranges, whatever their context."""
    ranges = FLAT_RANGES[behaviour]
    declared = Parameters.of({n: functools.partial(_uniform, *ends) for n, ends in ranges.items()})
    careless = iidlp.with_lapse(behaviour).fix(lapse=FLAT_LAPSE)
    structure = iidlp.Structure(**dict.fromkeys(ranges, "shared"))
    model = iidlp.Model(dataclasses.replace(careless, declared=declared), structure)
    zeros = iidlp.Point(model.init(jax.random.key(0), jnp.zeros((1, 1))))
    return model, iidlp.Individuals(zeros, dict.fromkeys(ranges, 1.0))


def _arm(folder: Path, data: str, name: str, seed: int) -> pd.DataFrame:
    """Two splits of one arm, kept in the folder so that a rerun resumes."""
    spec, kind = (RELATIVE_SPEC, "relative") if _RELATIVE.value else (SPEC, "ready")
    if not (path := folder / kind / f"{name}.{seed}.parquet").exists():
        run = functools.partial(study.replay, answers=data, splits=2, seed=seed)
        if name == "flat":
            flat = flat_population(spec["behaviour"])
            rows = run(spec, rules=["adaptive"], population=flat).people.assign(rule=name)
        elif name == "context":
            rows = run(spec).people
        else:
            rows = run(spec | {"context": []}, rules=["adaptive"]).people
            rows["rule"] += " without context"
        table_files.write(rows, path)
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
