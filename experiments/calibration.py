"""Whether the credible intervals of the default prior and sampler cover as they say.

python -m experiments.calibration [--replications=200] [--seeds=20] [--parts=...] [--workdir=DIR]

`plain`, `mixed` and `brief` are simulation-based calibration (Talts et al., 2018): truths come from
the prior, so their ranks among the posterior's draws must be uniform. Any other part is one of
`experiments.worlds`, whose truth does not. Finished fits are kept, so the command resumes.
"""

import functools
import warnings
from collections.abc import Callable
from pathlib import Path

import jax
import numpy as np
import pandas as pd
from absl import app, flags
from scipy import stats

import iidlp
from experiments import launch
from experiments.worlds import WORLDS
from iidlp.base import compiling
from iidlp.base.types import Array, Hidden, Key
from iidlp.cli import runtime
from iidlp.host import files
from iidlp.inference.base import fit_once

_REPLICATIONS = flags.DEFINE_integer("replications", 200, "Of each model with a prior's truths.")
_PARTS = flags.DEFINE_list(
    "parts",
    ["plain", "mixed", "brief", *WORLDS],
    "The models and worlds to run.",
)

_LONG = flags.DEFINE_bool(
    "long", False, "Whether the worlds get long runs, of about a minute each."
)

_LOGIT = iidlp.multinomial_logit(quality=iidlp.real, cost=iidlp.negative)
_LINEAR = iidlp.Structure(quality="linear", cost="linear")
_MODELS = {  # with the people, and the answers of each
    "plain": (iidlp.Model(_LOGIT, _LINEAR), 150, 1),
    "mixed": (iidlp.Model(_LOGIT, _LINEAR, individual=_LOGIT.parameters), 30, 8),
    "brief": (iidlp.Model(_LOGIT, _LINEAR, individual=_LOGIT.parameters), 30, 4),
}
_TEST_PEOPLE = 500


def replication(name: str, seed: int) -> dict[str, float]:
    """The share of the posterior below each true quantity, and whether the fit was reliable."""
    model, people, each = _MODELS[name]
    random, numbers = np.random.default_rng(seed), np.arange(people).repeat(each)
    contexts, designs = random.normal(size=(people, 2)), random.normal(size=(len(numbers), 3, 2))
    blank = iidlp.make_history(contexts[numbers], designs, 0 * numbers, people=numbers)
    truth_key, fit_key = jax.random.split(jax.random.key(seed))
    history, truth = _simulate(truth_key, model, blank)
    fit, info = iidlp.fit(fit_key, model, iidlp.Bayes(), history)
    draws = _quantities(model, history, fit.posterior.latent_draws()[1])
    ranks = {key: float(np.mean(np.asarray(draws[key]) < np.asarray(truth[key]))) for key in truth}
    return ranks | {"reliable": float(info.reliable)}


@compiling.jit
def _simulate(key: Key, model: iidlp.Model, blank: iidlp.History) -> tuple[iidlp.History, Hidden]:
    population, keys = iidlp.Target.of(model, blank).population, jax.random.split(key, 3)
    latents = population.sample(keys[0], 1)
    scores = jax.random.normal(keys[1], (len(model.individual), blank.capacity))
    hidden = population.draw(latents[0])(blank.context, scores[:, blank.person])
    answers = jax.vmap(lambda key, *row: model.behaviour(*row).sample(seed=key))(
        jax.random.split(keys[2], blank.capacity), hidden, blank.design
    )
    return blank.replace(answer=answers), _quantities(model, blank, latents)


@compiling.jit
def _quantities(model: iidlp.Model, history: iidlp.History, latents: Array) -> Hidden:
    """Each parameter's level and first slope, and the effects' covariance, from latents [S, W]."""
    population = iidlp.Target.of(model, history).population

    def of(latents: Array) -> Hidden:
        draw, found = population.draw(latents), {}
        for name, (level, moved) in draw(jax.numpy.array([[0.0, 0.0], [1.0, 0.0]])).items():
            found |= {name: level, f"{name} slope": moved - level}
        if draw.effects is not None:
            root = draw.effects.root
            sd = jax.numpy.linalg.norm(root, axis=1)
            found |= {f"{name} sd": size for name, size in zip(model.individual, sd, strict=True)}
            found["correlation"] = root[1, 0] / sd[1]
        return found

    return jax.vmap(of)(latents)


def coverage(name: str, seed: int) -> dict[str, float]:
    """The share of new people whose 90% intervals hold their truth, after 750 random questions."""
    (world_key, key), model = jax.random.split(jax.random.key(seed)), iidlp.Model()
    world = WORLDS[name](world_key, 15)
    history = iidlp.run_experiment(key, model, iidlp.get_method("Random-per-person"), world).history
    fit, info = (iidlp.fit if _LONG.value else fit_once)(
        key, model, iidlp.Bayes(draws=100), history
    )
    found, contexts = {}, world.test.contexts[:_TEST_PEOPLE]
    for own, ends in iidlp.credible_intervals(key, model, fit.posterior, contexts).items():
        truth = world.test.hidden[own][:_TEST_PEOPLE]
        found[own] = float(np.mean((ends.lower < truth) & (truth < ends.upper)))
    return found | {"reliable": float(info.reliable)}


def _resumed(path: Path, run: Callable[[int], dict[str, float]], count: int) -> pd.DataFrame:
    rows = pd.read_csv(path).to_dict("records") if path.exists() else []
    for seed in range(len(rows), count):
        rows.append(run(seed))
        files.write_text(path, pd.DataFrame(rows).to_csv(index=False))
    return pd.DataFrame(rows[:count])


def main(argv: list[str]) -> None:
    """Prints each quantity's coverage, with its standard error over seeds."""
    runtime.configure()
    warnings.simplefilter("ignore", iidlp.SamplingWarning)  # The table counts those fits.
    folder, lines = launch.workdir("calibration"), []
    for part in _PARTS.value:
        run, count = (replication, _REPLICATIONS) if part in _MODELS else (coverage, launch.SEEDS)
        rows = _resumed(
            folder / f"{part}{'.long' * _LONG.value}.csv", functools.partial(run, part), count.value
        )
        reliable = f"{rows.pop('reliable').sum():.0f} of {len(rows)}"
        for name, values in rows.items():
            covered = values.between(0.05, 0.95) if part in _MODELS else values
            uniform = f"{stats.kstest(values, 'uniform').pvalue:.2f}" if part in _MODELS else ""
            lines.append(
                (part, name, f"{covered.mean():.3f} ± {covered.sem():.3f}", uniform, reliable)
            )
    columns = ["part", "quantity", "coverage", "p of uniform ranks", "reliable fits"]
    launch.publish(
        folder, "calibration.md", pd.DataFrame(lines, columns=columns).to_markdown(index=False)
    )


if __name__ == "__main__":
    app.run(main)
