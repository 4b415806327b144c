"""A sweep's models, methods and worlds: the user's own, and those with people who return."""

import distrax
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest
from flax import nnx

import iidlp
from iidlp.cli import configuration
from iidlp.cli.main import main
from iidlp.sweep.plan import Plan
from tests.design.test_own_parts import Doubling, OneNewtonStep
from tests.helpers import measurement

pytestmark = pytest.mark.usefixtures("drawn")

HERE = "tests.sweep.test_parts"
STATED = iidlp.Model(measurement, prior={"level": distrax.Normal(0.0, 1.0)})
POLICY, OWN = Doubling(), iidlp.Method(OneNewtonStep(), policy=Doubling())
EVALUATOR = iidlp.BayesEvaluator(STATED, OneNewtonStep())
OWN_LEARNER = iidlp.Method(OneNewtonStep(), iidlp.InformationGain())
NETWORK = nnx.Linear(2, 2, rngs=nnx.Rngs(0))


def network(parameters):
    return nnx.Linear(2, len(parameters), rngs=nnx.Rngs(0))


def policy(recipe):
    return Doubling()


def with_sgd(recipe):
    return iidlp.Method(recipe.variational.replace(optimiser=optax.sgd(0.01)), recipe.eig)


def laboratory(key, periods):
    return iidlp.simulate_world(
        key,
        measurement,
        truth=lambda key, contexts: {"level": jnp.full(len(contexts), 0.5)},
        arrivals=lambda key, count, period: jnp.zeros((count, 0)),
        offers=lambda key, count, period: jnp.ones(count),
        periods=periods,
        people=1,
        test_size=5,
    )


def overrides(text):
    return dict(field.split("=") for field in text.replace("@", f"{HERE}:").split())


def planned(text, *sweeps):
    small = "seeds=1 periods=3 world.people=8 world.test_size=50 "
    return Plan(*configuration.resolve("default", overrides(small + text), sweeps)).runs


def results(folder, text, *more):
    flags = [f"--config.{name}={value}" for name, value in overrides(text).items()]
    assert main(["run", f"--workdir={folder}", *flags, *more]) == 0
    return pd.read_csv(folder / "results.csv")


def test_only_the_paper_s_learners_get_the_paper_s_model():
    text = "individual=risk_aversion constrained=false width=5 depth=1 evaluator=mle"
    runs = planned(f"{text} methods=adaptive,population,@OWN_LEARNER,ID,LaplaceInfer,PreEntropy")
    default = iidlp.Model(individual=["risk_aversion"])
    mlp = iidlp.MLP(iidlp.mean_variance.parameters, (5,))
    paper = iidlp.Model(iidlp.mean_variance.unconstrained(), mlp)
    assert [run.model for run in runs] == [default] * 3 + [paper] * 3
    assert runs[0].scoring.evaluator.model == iidlp.Model(network=mlp)


def test_a_policy_gets_a_learner_only_if_it_needs_one():
    text = "methods=@POLICY,@policy,tests.design.test_policies:STAIRCASE bayes.chains=2"
    runs = planned(f"{text} optimise=true")
    assert [run.method.inference for run in runs] == [iidlp.Bayes(chains=2)] * 2 + [None]


@pytest.mark.parametrize("name", ["NETWORK", "network"])
def test_runs_with_one_nnx_network_can_share_a_batch(name):
    text = f"network=@{name} world.features=2 methods=ID evaluator=mle"
    runs = planned(text, "world.random_effect=0,0.5")
    first, second = (
        jax.tree.structure((run.model, run.scoring, run.world(jax.random.key(0)))) for run in runs
    )
    assert first == second
    assert runs[0].model.init(jax.random.key(0), jnp.ones((1, 2)))["kernel"].shape == (2, 2)


def test_an_nnx_network_trained_by_an_optax_optimiser(tmp_path):
    text = "network=@NETWORK methods=@with_sgd evaluator=mle mle.learning_rate=0.03 seeds=1"
    table = results(tmp_path, f"{text} periods=2 world.features=2 world.test_size=500")
    nll, excess = table[["nll", "excess_nll"]].iloc[-1]
    assert excess < (np.log(2) - (nll - excess)) / 2  # It is nearer the truth than a coin is.


def test_a_stated_prior_with_the_user_s_learner_and_policy(tmp_path):
    text = "model=@STATED settings=@laboratory methods=@OWN evaluator=@EVALUATOR periods=4 seeds=1"
    widths = results(tmp_path, text)["width_level"]
    np.testing.assert_allclose(widths, 2 * 1.645 / np.sqrt([2, 4, 8, 16]), rtol=0.1)


def test_an_adaptive_study_of_people_who_return(tmp_path):
    """The sizes are those of the manual's example, so the two share their compiled programs."""
    text = "methods=adaptive,Random-per-person individual=risk_aversion seeds=1 periods=6"
    text += " world.stay=6 world.fixed_candidates=true world.random_effect=1"
    text += " world.people=30 world.features=2 world.test_size=200"
    table = results(tmp_path, text).set_index(["method", "period"])
    own, new = (table[f"{kind}_risk_aversion"]["adaptive"] for kind in ("person_mse", "mse"))
    assert new[6] > 0.8  # Nothing tells a new respondent's effect, whose variance is 1.
    assert own[6] < 0.7 * new[6]
    assert "respondents' own risk_aversion" in (tmp_path / "table.md").read_text("utf-8")
    with np.load(tmp_path / "histories/A.adaptive.0.npz") as run:
        assert len(set(zip(run["person"], run["candidate"], strict=True))) == 180
        assert len(set(run["person"])) == 30
