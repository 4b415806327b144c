"""Each learner and each criterion on one small problem, to compare devices by.

A side gives numbers that two devices must agree on, and then how far a repeat of the call moved.
"""

from collections.abc import Callable

import jax
import numpy as np

import iidlp
from benchmarks.problem import Call
from iidlp.base import compiling
from iidlp.design import criteria
from iidlp.paper import baselines

_KEY = jax.random.key(0)
_PLAIN = iidlp.Model()
_LINEAR = iidlp.Model(network=iidlp.Structure(risk_aversion="linear", rationality="shared"))
_MIXED = iidlp.Model(network=_LINEAR.network, individual=["risk_aversion"])
_TEST_PEOPLE, _COHORT, _DRAWS = 100, 10, 256

LEARNERS = {
    "Bayes": (iidlp.Bayes(), _PLAIN),
    "Bayes, random effects": (iidlp.Bayes(), _MIXED),
    "Newton, random effects": (iidlp.Newton(), _MIXED),
    "SMC": (iidlp.SMC(), _LINEAR),
    "MaximumLikelihood": (iidlp.MaximumLikelihood(), _PLAIN),
    "Variational": (iidlp.Variational(), _PLAIN),
    "Laplace": (iidlp.Laplace(iidlp.RandomPrior(1.0)), _LINEAR),
}
CRITERIA = {
    **{
        f"InformationGain, {name}": iidlp.InformationGain(name, _DRAWS, _DRAWS)
        for name in criteria.ESTIMATORS
    },
    "PredictiveGain": iidlp.PredictiveGain(),
    "OwnInformation": iidlp.OwnInformation(),
    "PredictiveEntropy": baselines.PredictiveEntropy(),
    "LeastConfidence": baselines.LeastConfidence(),
}


def _problem() -> tuple[iidlp.World, iidlp.History]:
    """Five answers from each of 100 people, made on the CPU so that every device gets the same."""
    with jax.default_device(jax.local_devices(backend="cpu")[0]):
        world = iidlp.simulate_setting(_KEY, "A", periods=10, features=4, stay=5, random_effect=0.3)
        run = iidlp.run_experiment(_KEY, _PLAIN, iidlp.get_method("Random-per-person"), world)
        return jax.device_get((world.replace(respondents=None), run.history))


def _repeated(compute: Callable[[], jax.Array]) -> Call:
    first = np.asarray(compute())

    def call(_: int) -> object:
        again = np.asarray(compute())
        return np.append(again, abs(again - first).max())

    return call


def learner(name: str) -> Call:
    """A fit, and the probabilities that it gives to the test people's answers."""
    (world, history), (chosen, model) = _problem(), LEARNERS[name]
    test = world.test.contexts[:_TEST_PEOPLE], world.test.designs[:_TEST_PEOPLE]

    def compute() -> jax.Array:
        fit, _ = iidlp.fit(_KEY, model, chosen, history)
        return iidlp.predict(_KEY, model, fit.posterior, *test)[:, 0]

    return _repeated(compute)


def criterion(name: str) -> Call:
    """The candidates' scores under a given posterior, as shares of the largest."""
    world, history = _problem()
    weights = _LINEAR.init(_KEY, history.context)
    fit = iidlp.Fit(iidlp.MeanField.around(weights, 0.3))
    cohort = world.contexts[0, :_COHORT], world.candidates[0]
    period = jax.device_put(iidlp.Period(_LINEAR, None, fit, history, *cohort))

    @compiling.jit
    def score(key: jax.Array, period: iidlp.Period) -> jax.Array:
        scored = CRITERIA[name](key, period)
        scores = scored.value if isinstance(scored, iidlp.Estimate) else scored
        return scores.ravel() / abs(scores).max()

    return _repeated(lambda: score(_KEY, period))
