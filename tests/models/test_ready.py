import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import iidlp
from experiments.simulated import CASES, LAPSE
from iidlp.models import answers
from iidlp.study.data import layouts
from iidlp.study.data.spec import load_spec
from iidlp.study.report import table_fit
from tests.helpers import KEY, measurement, small_recipe

PROSPECT = {"curvature": 0.6, "loss_aversion": 2.0, "weighting": 0.5, "sharpness": 1.0}
MONEY = ("price", "sooner", "later", "sure", "gain", "loss", "cost_a", "cost_b", "cost_c")


def simulated(name, currency=1, people=30):
    case = CASES[name]
    table = case.table(0, people, 2)
    table[table.columns.intersection(MONEY)] *= currency
    model, form = table_fit.prepare(load_spec(case.spec))
    rows, _ = layouts.read_answers(form, table, None, None)
    history = iidlp.make_history(
        table[["x"]].values, form.shape(rows.designs), rows.answers.astype(int)
    )
    return table, model, history


def chances(behaviour, hidden, designs):
    return jax.jit(jax.vmap(lambda h, d: answers.probabilities(behaviour(h, d))))(hidden, designs)


@pytest.mark.parametrize("name", CASES)
def test_probabilities_match_formulas_written_apart(name):
    table, model, history = simulated(name)
    hidden = {n: table[n].values for n in CASES[name].truth} | {"lapse": np.full(60, LAPSE)}
    attentive = special.softmax(np.stack(np.broadcast_arrays(*CASES[name].utilities(table)), 1), 1)
    expected = (1 - LAPSE) * attentive + LAPSE / attentive.shape[1]
    np.testing.assert_allclose(
        chances(model.behaviour, hidden, history.design), expected, atol=2e-5
    )


@pytest.mark.parametrize("name", CASES)
def test_default_priors_do_not_depend_on_the_currency(name):
    @jax.jit
    def predictions(model, history):
        learnt = iidlp.Bayes(chains=1).init(KEY, iidlp.Target.of(model, history)).posterior
        return iidlp.predict(KEY, model, learnt, history.context, history.design, draws=32)

    (_, model, dollars), (_, _, cents) = simulated(name), simulated(name, 100)
    np.testing.assert_allclose(predictions(model, dollars), predictions(model, cents), atol=1e-4)
    assert predictions(model, dollars).std() > 0.01
    raw = dict.fromkeys(model.behaviour.parameters, jnp.full(60, 0.3))
    scaled = [(model.behaviour.scaled_to(h.design), h.design) for h in (dollars, cents)]
    np.testing.assert_allclose(*(chances(b, b.constrain(raw), d) for b, d in scaled), atol=1e-4)


@pytest.mark.parametrize(
    ("name", "method"),
    [
        *zip(
            CASES, ["ID", "LaplaceInfer", "PreEntropy", "MinMaxPro", "ID", "MinMaxPro"], strict=True
        )
    ],
)
def test_the_paper_s_methods_take_every_form_and_behaviour(name, method):
    _, model, history = simulated(name)
    model = iidlp.Model(model.behaviour.scaled_to(history.design), model.network)
    state = iidlp.init(KEY, model, iidlp.get_method(method, small_recipe()), history)
    candidates = jax.tree.map(lambda leaf: leaf[:5], history.design)
    _, asked, diagnostics = iidlp.propose(KEY, state, history.context[:3], candidates)
    assert asked.candidate[0] == diagnostics.scores.reshape(5, -1).sum(1).argmax()
    assert np.ptp(diagnostics.scores) > 0


@pytest.mark.parametrize("padding", [0, 4])
def test_prospect_theory_weights_outcomes_by_rank(padding):
    def w(p):
        return np.exp(-((-np.log(p)) ** 0.5))

    lottery = [[10, 0.3], [-20, 0.1], [40, 0.2], [-5, 0.25], [10, 0.15]] + [[7, 0]] * padding
    value = w(0.2) * 40**0.6 + (w(0.65) - w(0.2)) * 10**0.6
    value -= 2 * (w(0.1) * 20**0.6 + (w(0.35) - w(0.1)) * 5**0.6)
    nothing = [[0, 1]] + [[999, 0]] * (4 + padding)
    odds = iidlp.prospect_theory(PROSPECT, jnp.array([nothing, lottery])).logits
    assert odds == pytest.approx(value ** (1 / 0.6), rel=1e-4)


@pytest.mark.parametrize("behaviour", [iidlp.power_utility, iidlp.prospect_theory])
@pytest.mark.parametrize("curvature", [0.3, 1.0, 2.5])
def test_lotteries_have_finite_gradients_at_the_edges(behaviour, curvature):
    design = jnp.array(
        [[[0, 1], [0, 0]], [[-8, 1], [5, 0]], [[0, 0.5], [9, 0.5]], [[3, 0], [4, 1.0]]]
    )
    hidden = PROSPECT | {"curvature": curvature}

    def logs(hidden, design):
        return answers.log_probabilities(behaviour(hidden, design))

    assert all(
        np.isfinite(x).all()
        for x in jax.tree.leaves(jax.jit(jax.jacrev(logs, (0, 1)))(hidden, design))
    )
    values = logs(hidden, design)
    np.testing.assert_allclose((values - values[0])[1::2], [-8, 4], rtol=1e-5)  # sure amounts


def test_probabilities_that_are_no_distribution_are_refused():
    history = iidlp.make_history([[0.0]], [[[[5, 0.5], [1, 0.2]], [[2, 1.0], [0, 0]]]], [0])
    with pytest.raises(iidlp.StatusError, match="not finite"):
        iidlp.init(KEY, iidlp.Model(iidlp.power_utility), iidlp.get_method("Random"), history)


@pytest.mark.parametrize("options", [2, 3, 9])
def test_a_lapse_never_picks_what_is_not_on_offer(options):
    careless = iidlp.with_lapse(iidlp.multinomial_logit(size=iidlp.real))
    menu = iidlp.Menu(jnp.arange(options, dtype=float)[:, None], jnp.arange(options) > 0)
    hidden = {"size": 50.0, "lapse": 0.3}
    expected = np.r_[0, np.full(options - 1, 0.3 / (options - 1))] + 0.7 * np.eye(options)[-1]
    np.testing.assert_allclose(answers.probabilities(careless(hidden, menu)), expected, atol=1e-6)
    slopes = jax.grad(lambda h: answers.log_probability(careless(h, menu), 1))(hidden)
    assert np.isfinite(list(slopes.values())).all()


def test_a_prior_in_natural_units_is_the_typical_person_s_interval():
    ends = {"valuation": (8.0, 50.0), "lapse": (0.01, 0.2)}
    behaviour = iidlp.with_lapse(iidlp.posted_price).with_priors(**ends)
    model = iidlp.Model(behaviour, iidlp.Structure(**dict.fromkeys(behaviour.parameters, "shared")))
    history = iidlp.make_history([[0.0]], [1000.0], [0], mask=[False])
    prior = jax.jit(iidlp.Bayes(draws=1000).init)(KEY, iidlp.Target.of(model, history)).posterior
    found = iidlp.credible_intervals(KEY, model, prior, [[0.0]], draws=4000)
    for name, interval in ends.items():
        np.testing.assert_allclose(np.ravel(found[name][1:]), interval, rtol=0.1)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: iidlp.posted_price.fix(sharpness=-1), "between 0 and inf"),
        (lambda: iidlp.posted_price.fix(value=1), "unknown parameter 'value'"),
        (lambda: iidlp.posted_price.fix(valuation=1, sharpness=1), "nothing to learn"),
        (lambda: iidlp.posted_price.with_priors(valuation=(0, 5)), "cannot be 0"),
        (lambda: iidlp.posted_price.with_priors(valuation=(6, 5)), r"\(low, high\)"),
        (lambda: iidlp.Structure(valuation="cubic"), "must be one of"),
        (lambda: iidlp.Model(iidlp.posted_price, iidlp.Structure(valuation="linear")), "forms"),
        (lambda: iidlp.with_lapse(measurement)({"level": 0.0, "lapse": 0.1}, 1.0), "enumerated"),
    ],
)
def test_impossible_models_are_refused(build, message):
    with pytest.raises(ValueError, match=message):
        build()


def test_follow_up_bids_give_the_logistic_chance_of_each_interval_far_into_its_tails():
    bids = np.array([3.0, 6.0, 18.0])
    for location, scale in [(7.0, 4.0), (-300.0, 5.0), (400.0, 5.0)]:
        answer = iidlp.follow_up_bids({"location": location, "scale": scale}, bids)
        valuation, ends = stats.logistic(location, scale), np.r_[-np.inf, bids, np.inf]
        chances = np.diff(valuation.cdf(ends)) if location > 0 else -np.diff(valuation.sf(ends))
        np.testing.assert_allclose(answer.logits, np.log(chances), rtol=1e-4, atol=1e-5)


def test_willingness_to_pay_is_the_ratio_of_a_logit_s_coefficients():
    options = np.random.default_rng(0).normal(size=(3, 3))
    logit = iidlp.wtp_logit("cost", extras=iidlp.Parameter(iidlp.real, 2), cost=iidlp.negative)
    answer = logit({"extras": np.array([4.0, -1.0]), "cost": -0.5}, options)
    np.testing.assert_allclose(answer.probs, special.softmax(options @ [2, -0.5, -0.5]), rtol=1e-5)
    in_cents = logit.units_of(options[None] * [1, 1, 100])
    np.testing.assert_allclose(
        in_cents["extras"], 100 * logit.units_of(options[None])["extras"], 1e-5
    )
