import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import iidlp
from tests.helpers import (
    KEY,
    SMALL_MODEL,
    Linear,
    brute_force_gain,
    choice_probabilities,
    measurement,
    random_designs,
    small_recipe,
    small_world,
    threshold,
)

TABLE_1 = (
    *("ID", "ID-LP", "I-ID-LP", "ID-LP-minEIG", "ID-LP-medEIG", "PreEntropy", "MinMaxPro"),
    *("LaplaceInfer", "Random", "MaxMean", "MaxVar", "MaxMean+Var", "MaxMean-Var"),
)
MODEL = iidlp.Model(network=Linear(2))
CONTEXTS = np.random.default_rng(0).uniform(0, 1, (5, 2))
CANDIDATES = random_designs(1, 10, options=3)
WEIGHTS = np.random.default_rng(2).normal(0.4, 0.3, (40, 2, 2))


def pick(name, posterior=None, key=KEY):
    """What a method's criterion and selection rule choose under a given posterior."""
    method = iidlp.get_method(name)
    period = iidlp.Period(MODEL, None, iidlp.Fit(posterior), None, CONTEXTS, jnp.array(CANDIDATES))
    scores = method.criterion(key, period)
    return method.selection(key, period, getattr(scores, "value", scores))[0][0]


def chances(weights):
    raw = CONTEXTS @ weights
    return [choice_probabilities(np.logaddexp(0, raw[..., 0]), raw[..., 1], d) for d in CANDIDATES]


def test_the_rules_of_table_1():
    eig = [sum(brute_force_gain(p[:, [n]]).mean() for n in range(5)) for p in chances(WEIGHTS)]
    for name, place in {"ID": 9, "ID-LP": 9, "ID-LP-minEIG": 0, "ID-LP-medEIG": 5}.items():
        assert pick(name, iidlp.Samples(WEIGHTS)) == np.argsort(eig)[place]
    point, fitted = iidlp.Point(WEIGHTS[0]), np.array(chances(WEIGHTS[0]))
    assert pick("PreEntropy", point) == stats.entropy(fitted, axis=-1).sum(1).argmax()
    assert pick("MinMaxPro", point) == np.log(fitted.max(-1)).sum(1).argmin()
    mean, variance = CANDIDATES.sum(1).T
    sums = {"Mean": mean, "Var": variance, "Mean+Var": mean + variance, "Mean-Var": mean - variance}
    for name, scores in sums.items():
        assert pick(f"max{name}") == scores.argmax()
    picks = jax.vmap(lambda key: pick("Random", key=key))(jax.random.split(KEY, 2000))
    assert stats.chisquare(np.bincount(picks, minlength=10)).pvalue > 0.01


@pytest.mark.parametrize("name", TABLE_1)
def test_every_method_runs_an_experiment(name):
    world = small_world(options=3)
    run = iidlp.run_experiment(KEY, SMALL_MODEL, iidlp.get_method(name, small_recipe()), world)
    assert run.history.mask.all()
    np.testing.assert_array_equal(run.history.context, world.contexts.reshape(24, 3))
    assert np.all(run.candidates == run.candidates[:, :1])
    shown = world.candidates[np.arange(3)[:, None], run.candidates]
    np.testing.assert_array_equal(run.history.design, shown.reshape(24, 3, 2))


def test_under_the_published_recipe_only_id_chooses_its_first_design():
    table = iidlp.methods(iidlp.published_recipe())
    assert {name: table[name].opening for name in TABLE_1} == dict.fromkeys(TABLE_1, 0) | {
        "ID": None
    }
    world = small_world(2)
    best = world.candidates[..., 1].sum(-1).argmax(1)
    assert best[0] != 0
    run = iidlp.run_experiment(KEY, SMALL_MODEL, table["MaxVar"], world)
    assert run.candidates[:, 0].tolist() == [0, *best[1:].tolist()]


@pytest.mark.parametrize(
    ("parts", "reason"),
    [
        ((None, iidlp.get_method("PreEntropy").criterion), "an estimate"),
        ((iidlp.MaximumLikelihood(), iidlp.InformationGain("nested")), "fresh"),
        ((iidlp.Laplace(), iidlp.InformationGain(), iidlp.Alternation()), "variational"),
    ],
)
def test_parts_that_cannot_work_together_fail_when_built(parts, reason):
    with pytest.raises(ValueError, match=reason):
        iidlp.Method(*parts)


@pytest.mark.parametrize("estimator", ["shared", "nested"])
def test_continuous_answers_need_a_nested_estimator(estimator):
    model = iidlp.Model(measurement, Linear())
    history = iidlp.empty_history(model, np.ones(2), 0.0, capacity=8)
    with pytest.raises(ValueError, match="cannot be enumerated"):
        iidlp.init(KEY, model, iidlp.get_method("ID"), history)
    method = iidlp.Method(iidlp.Variational(), iidlp.InformationGain(estimator, 300, 100))
    state = iidlp.init(KEY, model, method, history)
    _, questions, _ = iidlp.propose(KEY, state, CONTEXTS, np.array([0.1, -3.0, 1.0]))
    assert questions.candidate.tolist() == [1] * 5


def alternate(**options):
    """I-ID-LP on a one-weight model, with a fit that is run to convergence."""
    model, rng = iidlp.Model(threshold, Linear()), np.random.default_rng(0)
    contexts, designs = rng.uniform(0.5, 1.5, (6, 1)), rng.normal(size=6)
    history = iidlp.make_history(contexts, designs, rng.random(6) < special.expit(1 - designs))
    prior = iidlp.FixedPrior(iidlp.MeanField.around(jnp.zeros((1, 1)), 1.5))
    inference = iidlp.Variational(prior=prior, draws=256, max_epochs=400, patience=400)
    selection = iidlp.Alternation(step_draws=512, draws=4000, max_rounds=4, **options)
    state = iidlp.init(
        KEY, model, iidlp.Method(inference, iidlp.InformationGain(), selection), history
    )
    state, questions, diagnostics = iidlp.propose(KEY, state, contexts[:2], np.linspace(-4, 6, 21))
    return state, questions, diagnostics


@pytest.mark.parametrize("joint", [False, True])
def test_the_alternation_raises_the_bound_and_leaves_the_fit_untilted(joint):
    state, questions, diagnostics = alternate(stop="rise", threshold=0.05, joint=joint)
    rounds = diagnostics.selection
    assert rounds.candidate[0] == diagnostics.scores.argmax()
    assert rounds.count == 3  # The second round gains much, and the third nothing.
    assert rounds.bound[1] > rounds.bound[0] + 0.1
    assert np.isnan(rounds.bound[3])
    assert questions.candidate[0] == rounds.candidate[2]
    design = -4 + 0.5 * rounds.candidate[0]
    fit, cohort = state.fit, questions.context
    arguments = state.model, fit.posterior, fit.prior, state.history, cohort, design
    untilted = iidlp.lower_bound(KEY, *arguments, draws=20_000, joint=joint)
    assert rounds.bound[0] == pytest.approx(float(untilted), abs=0.25)


def test_the_alternation_stops_at_a_repeated_design_or_its_last_round():
    rounds = alternate(stop="repeat")[2].selection
    designs = rounds.candidate[: rounds.count].tolist()
    assert designs[-1] == designs[-2]
    assert np.all(np.diff(designs[:-1]) != 0)
    assert alternate(stop="rise", threshold=-np.inf, joint=False)[2].selection.count == 4
