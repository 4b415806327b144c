"""Random effects, against posteriors computed on grids."""

import distrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import iidlp
from iidlp.models.panel import Layout, arrange
from tests.helpers import KEY, Linear, measurement, threshold

LEVELS = iidlp.Model(
    threshold.with_units(lambda _: {"level": 1.0}),
    iidlp.Structure(level="shared"),
    individual=["level"],
)


@pytest.mark.parametrize("count", [1, 7, 60])
def test_a_person_s_draws_match_their_posterior_on_a_grid(count):
    random = np.random.default_rng(count)
    prices, behaviour = (
        random.uniform(0, 4, 64),
        iidlp.with_lapse(iidlp.posted_price).fix(lapse=0.1),
    )
    bought = random.random(64) < 0.05 + 0.9 * special.expit(5 * (2.6 - prices))
    history = iidlp.make_history(
        np.zeros((64, 1)), prices, bought, people=1 * (np.arange(64) < count)
    )
    model = iidlp.Model(behaviour, iidlp.Structure(valuation="shared", sharpness="shared"))
    centre = iidlp.Point({"levels": {"valuation": 0.5, "sharpness": 1.0}})
    population = iidlp.Individuals(centre, {"valuation": 0.7, "sharpness": 0.5})
    draws = iidlp.draw_people(KEY, model, population, np.zeros((3, 1)), [1, 1, 5], history, 2000)

    first, second = np.meshgrid(*[np.linspace(-5, 5, 301)] * 2)
    grid = {
        "valuation": np.exp(0.5 + 0.7 * first),
        "sharpness": np.exp(1 + 0.5 * second),
    }
    buys = 0.05 + 0.9 * special.expit(
        grid["sharpness"] * (grid["valuation"] - prices[:count, None, None])
    )
    prior = np.exp(-(first**2 + second**2) / 2)
    posterior = prior * np.where(bought[:count, None, None], buys, 1 - buys).prod(0)
    for name, values in grid.items():
        np.testing.assert_array_equal(draws[name][:, 0], draws[name][:, 1])
        for column, weights in ((0, posterior), (2, prior)):
            mean = np.average(values, weights=weights)
            spread = np.average((values - mean) ** 2, weights=weights) ** 0.5
            assert draws[name][:, column].mean() == pytest.approx(mean, abs=0.1 * spread)
            assert draws[name][:, column].std() == pytest.approx(spread, rel=0.12)


def test_each_answer_is_read_in_its_own_context():
    history = iidlp.make_history([[0.0], [4.0]], [1.0, 1.0], [1.0, 7.0], people=[3, 3])
    population = iidlp.Individuals(iidlp.Point(jnp.ones((1, 1))), {"level": 1.0})
    model = iidlp.Model(measurement, Linear())
    draws = iidlp.draw_people(KEY, model, population, [[10.0]], [3], history, 4000)["level"]
    assert draws.mean() == pytest.approx(10 + (1 + 3) / 3, abs=0.04)  # the conjugate update
    assert draws.var() == pytest.approx(1 / 3, rel=0.1)


@pytest.mark.parametrize(("seed", "block_rows"), [(0, None), (1, 40), (2, 10)])
def test_a_panel_holds_each_answer_once_in_its_person_s_chunk(seed, block_rows):
    random = np.random.default_rng(seed)
    people, mask = random.zipf(1.3, 300) % 1000 - 7, random.random(300) < 0.8
    contexts = np.c_[people, random.random(300) < 0.1]
    history = iidlp.make_history(contexts, np.arange(300.0), mask * 1, mask=mask, people=people)
    layout = Layout.of(history, block_rows)
    panel = jax.device_get(jax.jit(arrange, static_argnums=1)(history, layout))
    block, _, chunk = np.nonzero(panel.live)
    rows = panel.design[panel.live].astype(int)
    np.testing.assert_array_equal(np.sort(rows), np.flatnonzero(mask))
    np.testing.assert_array_equal(panel.context[block, chunk], contexts[rows])
    arrivals, seats = (
        list(dict.fromkeys(people[mask])),
        block * layout.people + panel.seat[block, chunk],
    )
    assert list(np.unique(seats, return_inverse=True)[1]) == [
        arrivals.index(p) for p in people[rows]
    ]
    assert panel.seat.max() < layout.people
    assert panel.share.sum() == pytest.approx(len(arrivals))


@pytest.fixture(scope="module")
def unbalanced():
    """People with 1 to 40 answers, and the posterior of their mean and log-spread on a grid."""
    random = np.random.default_rng(0)
    people = np.arange(120).repeat(random.choice([1, 3, 40], 120, p=[0.3, 0.5, 0.2]))
    designs = random.normal(0.7, 1.5, len(people))
    yes = random.random(len(people)) < special.expit(random.normal(0.7, 1.4, 120)[people] - designs)
    own = np.linspace(-9, 10, 400)
    logs = special.log_expit(np.where(yes, 1, -1)[:, None] * (own - designs[:, None]))
    likelihood = np.exp([logs[people == person].sum(0) for person in range(120)])
    mean, log_spread = np.meshgrid(np.linspace(-0.5, 2, 90), np.linspace(-0.7, 1.3, 90))
    density = stats.norm.pdf(own, mean[..., None], np.exp(log_spread)[..., None])
    prior = -(np.arcsinh(mean) ** 2) / 2 - np.log1p(mean**2) / 2 - (log_spread + 0.5) ** 2 / 2
    weights = special.softmax(np.log(density @ likelihood.T).sum(-1) + prior)
    moments = [
        (m := np.sum(weights * x), np.sum(weights * (x - m) ** 2) ** 0.5)
        for x in (mean, log_spread)
    ]
    return iidlp.make_history(np.zeros((len(people), 1)), designs, yes, people=people), moments


@pytest.mark.parametrize("learner", [iidlp.Bayes(draws=128, max_r_hat=1.1), iidlp.Newton()])
def test_the_population_matches_its_posterior_on_a_grid(unbalanced, learner):
    history, moments = unbalanced
    fit, _ = iidlp.fit(KEY, LEVELS, learner, history)
    means = iidlp.draw_hidden(KEY, LEVELS, fit.posterior.population, [[0.0]], 1000)["level"]
    for draws, (mean, spread) in zip(
        (means, np.log(fit.posterior.spread["level"])), moments, strict=True
    ):
        assert draws.mean() == pytest.approx(mean, abs=0.5 * spread)
        assert draws.std() == pytest.approx(spread, rel=0.15)


def test_the_loop_follows_each_person_and_repeats_nothing():
    candidates, truth, seen = jnp.linspace(-4, 4, 9), np.array([-2.5, 2.5]), np.zeros((9, 2), bool)
    fit = iidlp.Fit(iidlp.Individuals(iidlp.Point({"levels": {"level": 0.0}}), {"level": 3.0}))
    history = iidlp.empty_history(LEVELS, [0.0], 0.0, capacity=32)
    state = iidlp.init(
        KEY,
        LEVELS,
        iidlp.Method(
            iidlp.Bayes(), iidlp.InformationGain("per_person", 500), iidlp.best_per_person
        ),
        history,
        fit=fit,
    )
    for period in range(10):
        state, asked, _ = iidlp.propose(
            jax.random.key(period),
            state,
            [[0.0]] * 2,
            candidates,
            people=[7, 9],
            allowed=~seen,
            refit=False,
        )
        assert list(asked.wanted) == [period < 9] * 2
        seen[asked.candidate, [0, 1]] = True
        state = iidlp.observe(state, asked, truth > asked.design, mask=asked.wanted)
    assert seen.all()
    assert not state.stopped
    assert (state.history.design[2:8].reshape(3, 2) * truth > 0).all()


@pytest.mark.parametrize(
    "learner", [iidlp.MaximumLikelihood(), iidlp.Variational(), iidlp.Laplace()]
)
def test_learners_that_would_ignore_random_effects_refuse_them(learner):
    with pytest.raises(ValueError, match="cannot fit random effects"):
        iidlp.fit(KEY, LEVELS, learner, iidlp.make_history([[0.0]], [0.0], [1]))


@pytest.mark.parametrize("learner", [iidlp.Bayes(), iidlp.Newton()])
def test_correlated_random_effects_are_recovered(learner):
    @iidlp.behaviour(first=iidlp.real, second=iidlp.real)
    def either(which, *, first, second):
        return distrax.Normal(jnp.where(which, second, first), 0.5)

    random, people, which = np.random.default_rng(0), np.arange(300).repeat(4), np.arange(1200) % 2
    truth = random.multivariate_normal([0, 1], [[1, -1.4], [-1.4, 4]], 300)
    answers = random.normal(truth[people, which], 0.5)
    history = iidlp.make_history(np.zeros((1200, 1)), which, answers, people=people)
    structure = iidlp.Structure(first="shared", second="shared")
    model = iidlp.Model(either, structure, individual=either.parameters)
    fit, _ = iidlp.fit(KEY, model, learner, history)
    strangers = iidlp.draw_hidden(KEY, model, fit.posterior, np.zeros((100, 1)), 200)
    found = np.cov(strangers["first"].ravel(), strangers["second"].ravel())
    np.testing.assert_allclose(found, np.cov(truth.T), rtol=0.1)


def test_very_unequal_people_need_little_padding():
    people = np.arange(2020).repeat(np.where(np.arange(2020) < 20, 500, 5))
    layout = Layout.of(iidlp.make_history(0 * people[:, None], people, people, people=people), 256)
    assert layout.blocks * layout.chunks * layout.width < 2.5 * len(people)
