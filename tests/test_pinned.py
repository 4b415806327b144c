"""Seeded outputs of release 0.1.0, so that rearranging the code is seen to change no result.

The fits are a few steps long, since a long one amplifies rounding. `python -m tests.test_pinned`,
run against a release, prints the file of values.
"""

import json
from pathlib import Path

import jax
import numpy as np
import pytest

import iidlp
from tests.helpers import KEY, Linear, random_designs

SHORT_CHAINS = iidlp.Bayes(chains=2, draws=4, leapfrog_steps=2, warmup=1, max_attempts=1)
MIXED = iidlp.Model(
    iidlp.with_lapse(iidlp.mean_variance).with_priors(rationality=(0.2, 3.0)),
    iidlp.Structure(rationality="network", risk_aversion="linear", lapse="shared"),
    individual=["rationality", "risk_aversion"],
)
PAPER = iidlp.Model(iidlp.mean_variance.unconstrained())
BRIEF = iidlp.MaximumLikelihood(restarts=2, max_epochs=3)
CASES = {
    "default prior": (iidlp.Model(), SHORT_CHAINS),
    "own network": (iidlp.Model(network=Linear(2)), SHORT_CHAINS),
    "random effects": (MIXED, SHORT_CHAINS),
    "integrated random effects": (MIXED, iidlp.Newton(draws=4, max_steps=1)),
    "variational": (PAPER, iidlp.Variational(max_epochs=3, prior=iidlp.LearntPrior(BRIEF))),
}


def outputs(case):
    random, (model, learner) = np.random.default_rng(0), CASES[case]
    people = np.arange(5).repeat(2)
    contexts = random.normal(size=(5, 3))[people]
    history = iidlp.make_history(
        contexts, random_designs(0, 10), random.integers(2, size=10), people=people
    )
    fit, info = iidlp.fit(KEY, model, learner, history)
    if case == "variational":
        return {"loss": info.loss, **model.hidden(fit.posterior.mean, contexts[:4:2])}
    if case == "integrated random effects":  # The signs of eigenvectors depend on rounding.
        draws = iidlp.draw_hidden(KEY, model, fit.posterior.population, contexts[:4:2], 4)
        return {"loss": info.loss, "risk_aversion": draws["risk_aversion"].mean(0)}
    return {"loss": info.loss, **iidlp.draw_hidden(KEY, model, fit.posterior, contexts[:4:2], 3)}


@pytest.mark.filterwarnings("ignore::iidlp.SamplingWarning")
@pytest.mark.parametrize("case", CASES)
def test_a_seeded_fit_is_that_of_the_release(case):
    expected = json.loads(Path(__file__).with_name("pinned.json").read_bytes())[case]
    for name, values in outputs(case).items():
        np.testing.assert_allclose(values, expected[name], rtol=2e-3, atol=2e-4, err_msg=name)


if __name__ == "__main__":
    values = {case: outputs(case) for case in CASES}
    print(json.dumps(jax.tree.map(lambda leaf: np.asarray(leaf, float).round(6).tolist(), values)))
