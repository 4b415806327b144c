"""Seeded outputs of release 0.1.0, so that rearranging the code is seen to change no result.

The fit is a few steps long, since a long one amplifies rounding. `python -m tests.test_pinned`,
run against a release, prints the file of values.
"""

import json
from pathlib import Path

import jax
import numpy as np

import iidlp
from tests.helpers import KEY, random_designs

PAPER = iidlp.Model(iidlp.mean_variance.unconstrained())
BRIEF = iidlp.MaximumLikelihood(restarts=2, max_epochs=3)
LEARNER = iidlp.Variational(max_epochs=3, prior=iidlp.LearntPrior(BRIEF))


def outputs():
    random = np.random.default_rng(0)
    contexts = random.normal(size=(5, 3)).repeat(2, 0)
    history = iidlp.make_history(contexts, random_designs(0, 10), random.integers(2, size=10))
    fit, info = iidlp.fit(KEY, PAPER, LEARNER, history)
    return {"loss": info.loss, **PAPER.hidden(fit.posterior.mean, contexts[:4:2])}


def test_a_seeded_fit_of_the_paper_s_learner_is_that_of_the_release():
    expected = json.loads(Path(__file__).with_name("pinned.json").read_bytes())
    for name, values in outputs().items():
        np.testing.assert_allclose(values, expected[name], rtol=2e-3, atol=2e-4, err_msg=name)


if __name__ == "__main__":
    print(json.dumps(jax.tree.map(lambda x: np.asarray(x, float).round(6).tolist(), outputs())))
