"""The Policy contract, over every built-in method and some that a user might write."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import iidlp
from iidlp.cli.main import main
from iidlp.design.recommended import study_rules
from iidlp.simulation.replay import replay_person
from tests.helpers import SMALL_MODEL, Linear, measurement, small_stream, small_world, threshold

KEY = jax.random.key(3)
MODEL = iidlp.Model(threshold, Linear())
PRIOR = iidlp.MeanField.around(np.zeros((1, 1), np.float32), 1.0)
LEVELS = np.linspace(-2.0, 2.0, 5)


class Staircase(iidlp.Policy):
    """One design for all, which rises by a step in each period."""

    step: float = 1.0

    def init(self, key, model, history):
        return jax.tree.map(lambda leaf: jnp.zeros(leaf.shape[1:]), history.design)

    def decide(self, key, period, level):
        level += self.step
        return iidlp.Decision(jnp.broadcast_to(level, period.shape + level.shape), state=level)


class Thompson(iidlp.Policy):
    needs = iidlp.Feature.UNCERTAINTY

    def decide(self, key, period, state):
        return iidlp.Decision(period.draw(key, period.questions)["level"].T)


def last_candidates(key, period):
    shown = period.candidates[-period.questions :]
    return jnp.broadcast_to(shown, (len(period.contexts), *shown.shape))


STAIRCASE = Staircase()
METHODS = iidlp.methods() | {
    "search": iidlp.get_method("auto").replace(
        search=iidlp.Search(iidlp.portfolio_space((1, 9), (2, 9)))
    ),
    "state": iidlp.Method(policy=STAIRCASE),
    "function": iidlp.Method(iidlp.Variational(), policy=last_candidates),
}


@pytest.mark.parametrize("name", METHODS)
def test_a_decision_has_the_promised_shapes_and_a_state_that_can_be_carried(name):
    method, contexts, candidates = METHODS[name], np.ones((4, 3)), np.ones((5, 2, 2), np.float32)

    def decide(key):
        history = iidlp.empty_history(SMALL_MODEL, contexts[0], candidates[0], capacity=8)
        state = iidlp.init(key, SMALL_MODEL, method, history)
        known = SMALL_MODEL, method.inference, state.fit, history
        period = iidlp.Period(*known, jnp.array(contexts), jnp.array(candidates), 2, jnp.arange(4))
        return state.policy_state, method.chooser.decide(key, period, state.policy_state)

    before, decision = jax.eval_shape(decide, KEY)
    assert decision.designs.shape == (4, 2, 2, 2)
    assert decision.candidate is None or decision.candidate.shape == (4, 2)
    chex.assert_trees_all_equal_shapes_and_dtypes(before, decision.state)


def start(method, **options):
    return iidlp.init(
        KEY, MODEL, method, iidlp.empty_history(MODEL, [0.0], 0.0, capacity=8), **options
    )


def test_a_policy_carries_its_state_and_needs_no_candidates_or_learner():
    state = start(Staircase(0.5))
    for level in (0.5, 1.0, 1.5):
        state, asked, diagnostics = iidlp.propose(KEY, state, np.ones((2, 1)))
        assert (asked.design.tolist(), diagnostics.scores) == ([level] * 2, None)
        state = iidlp.observe(state, asked, [0, 1])
    assert state.history.design[:6].tolist() == [0.5, 0.5, 1, 1, 1.5, 1.5]
    with pytest.raises(ValueError, match="none were given"):
        iidlp.propose(KEY, start(iidlp.get_method("Random")), np.ones((2, 1)))


def test_a_policy_runs_against_a_learner_or_a_given_posterior():
    given = iidlp.Fit(iidlp.Samples(np.full((4, 1, 1), 3.0)))
    assert iidlp.propose(KEY, start(Thompson(), fit=given), [[2.0]])[1].design.tolist() == [6]
    learner = iidlp.Laplace(iidlp.FixedPrior(iidlp.MeanField.around(jnp.full((1, 1), 3.0), 1e-3)))
    state = start(iidlp.Method(learner, policy=Thompson()))
    assert iidlp.propose(KEY, state, [[2.0]])[1].design == pytest.approx(6, abs=0.02)
    for fit in (None, iidlp.Fit(iidlp.Point(np.ones((1, 1))))):
        with pytest.raises(ValueError, match="Thompson needs a posterior"):
            start(Thompson(), fit=fit)
    rule = study_rules()["adaptive"]
    assert rule.inference is None
    _, asked, _ = iidlp.propose(KEY, start(rule, fit=iidlp.Fit(PRIOR)), [[1.0]], LEVELS)
    assert asked.design.tolist() == [0]


def test_a_policy_s_designs_are_looked_up_among_the_candidates():
    state, allowed = start(Staircase()), np.arange(10).reshape(5, 2) != 7
    _, asked, _ = iidlp.propose(KEY, state, np.ones((2, 1)), LEVELS, allowed=allowed)
    assert (asked.candidate.tolist(), asked.wanted.tolist()) == ([3, 3], [True, False])
    _, asked, _ = iidlp.propose(KEY, state, np.ones((2, 1)), LEVELS + 0.5, allowed=allowed)
    assert (asked.candidate.tolist(), asked.wanted.tolist()) == ([-2, -2], [True, True])


def test_a_policy_chooses_whom_to_ask_and_a_budget_counts_only_those():
    class Picky(iidlp.Policy):
        def decide(self, key, period, state):
            return iidlp.Decision(
                period.contexts, wanted=period.contexts > 0, stop=period.asked > 2
            )

    contexts = [[-1.0], [1.0], [-1.0], [1.0]]
    for budget, second in ((3, [False, True, False, False]), (9, [False, True, False, True])):
        state = start(iidlp.Method(policy=Picky(), stopping=iidlp.Stopping(budget=budget)))
        for expected in ([False, True, False, True], second, [False] * 4):
            state, asked, _ = iidlp.propose(KEY, state, contexts)
            assert asked.wanted.tolist() == expected
        assert state.stopped


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: iidlp.Method(), "a criterion or a policy"),
        (lambda: iidlp.Method(None, Staircase()), "instance of Criterion"),
        (lambda: iidlp.Method(policy=Staircase), "instance of Policy"),
        (lambda: iidlp.get_method("auto").replace(policy=Staircase()), "takes the place"),
        (lambda: iidlp.Method(iidlp.MaximumLikelihood(), policy=Thompson()), "needs a posterior"),
        (lambda: iidlp.Method(policy=lambda *_: jnp.ones(2)), r"shape \(2, 1\), not \(2,\)"),
        (lambda: Staircase(np.nan), "design that is not finite"),
    ],
)
def test_mistakes_are_named(build, message):
    with pytest.raises(ValueError, match=message):
        iidlp.propose(KEY, start(build()), np.ones((2, 1)))


def test_a_policy_in_an_experiment_and_in_the_sequential_bounds():
    run = iidlp.run_experiment(
        KEY, SMALL_MODEL, Staircase(), small_world().replace(candidates=None)
    )
    assert run.history.design[:, 0, 0].tolist() == [1] * 8 + [2] * 8 + [3] * 8
    model, space = iidlp.Model(measurement, Linear()), iidlp.Space(0.0, 3.0)
    lower, _ = iidlp.score_policy(
        KEY, model, Staircase(), PRIOR, np.ones((3, 1, 1)), space=space, rollouts=500
    )
    assert np.all(abs(lower.value - np.log([2, 6, 15]) / 2) < 3.5 * lower.standard_error)


def test_recorded_people_answer_only_their_candidates():
    stream = small_stream()
    world = iidlp.stream_world(stream)
    run = iidlp.run_experiment(KEY, SMALL_MODEL, iidlp.Method(policy=last_candidates), world)
    np.testing.assert_array_equal(run.history.answer, stream["choices"][..., -1].ravel())
    with pytest.raises(iidlp.StatusError, match="no answer is on record"):
        iidlp.run_experiment(KEY, SMALL_MODEL, Staircase(), world)


def test_a_replay_carries_a_policy_s_state():
    """Yes at 1 and then at 2 each make a yes at 3 likelier. There is no question at 3 to replay."""
    model = iidlp.Model(threshold, iidlp.Structure(level="shared"))
    population = iidlp.Individuals(iidlp.Point({"levels": {"level": 0.0}}), {"level": 2.0})
    pool = iidlp.make_history(np.zeros((5, 1)), LEVELS, np.ones(5, int), people=np.zeros(5, int))
    held_out = iidlp.make_history(np.zeros((1, 1)), [3.0], [1])
    nll, status = replay_person(KEY, model, population, Staircase(), pool, held_out, 2, 4000)
    grid = np.linspace(-12, 12, 2001)
    yes = 1 / (1 + np.exp(np.array([[1], [2], [3]]) - grid))
    weights = np.cumprod([np.exp(-(grid**2) / 8), yes[0], yes[1]], 0)
    np.testing.assert_allclose(nll, -np.log(weights @ yes[2] / weights.sum(1)), atol=0.08)
    assert status == iidlp.Status.UNRECORDED


def test_a_policy_in_a_sweep(tmp_path):
    flags = "seeds=1 periods=2 evaluator=mle world.people=8 world.test_size=20 world.features=3"
    flags += " methods=tests.design.test_policies:STAIRCASE"
    assert main(["run", f"--workdir={tmp_path}", *(f"--config.{f}" for f in flags.split())]) == 0
    assert pd.read_csv(tmp_path / "results.csv")["answers"].tolist() == [8, 16]
