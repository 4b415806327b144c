"""The bounds that do not saturate, against closed forms and quadrature."""

import distrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import iidlp
from iidlp.information.bounds import simulation
from tests import helpers
from tests.information import answer_kinds

STANDARD = distrax.Normal(0.0, 1.0)


def of_level(behaviour, **options):
    model = iidlp.Model(behaviour, prior={"level": STANDARD}, **options)
    return model, iidlp.prior_of(model)


def assert_below(estimate, truth, slack):
    assert np.all(estimate.value < truth + 4 * estimate.standard_error), (estimate, truth)
    assert np.all(estimate.value > truth - slack - 4 * estimate.standard_error), (estimate, truth)
    assert np.all(estimate.standard_error < 0.03 * np.maximum(truth, 2)), estimate


def assert_above(estimate, truth, slack):
    assert np.all(estimate.value > truth - 4 * estimate.standard_error), (estimate, truth)
    assert np.all(estimate.value < truth + slack + 4 * estimate.standard_error), (estimate, truth)
    assert np.all(estimate.standard_error < 0.03 * np.maximum(truth, 2)), estimate


class Simulator(distrax.Distribution):
    event_shape = ()

    def __init__(self, given):
        self.given = given

    def _sample_n(self, key, n):
        return self.given.sample(seed=key, sample_shape=n)

    def log_prob(self, value):
        raise NotImplementedError


def test_the_posterior_bound_needs_no_likelihood_and_finds_two_modes():
    folded, eig = answer_kinds.KINDS["folded"]
    simulator, _ = answer_kinds.kind(lambda d, a: Simulator(folded({"level": a}, d)), None)
    designs = [4.0, 30.0]
    found = iidlp.posterior_eig(jax.random.key(1), *of_level(simulator), None, designs)
    assert_below(found, np.array([eig(design) for design in designs]), 0.05)


def mixed(design, level):
    """Three readings of the level: censored, a count, and one on a lattice in small units."""
    lattice = distrax.Transformed(distrax.Bernoulli(logits=level, dtype=float), distrax.Shift(0.25))
    return distrax.Joint(
        (
            distrax.ClippedNormal(1e-3 * design * level, 1e-3, 0.0, 2e-3),
            answer_kinds.Poisson(design * 4 * jax.nn.sigmoid(level)),
            lattice,
        )
    )


def mixed_eig(design):
    levels = np.linspace(-5, 5, 201)[:, None]
    edges = np.concatenate([[-np.inf], np.linspace(0, 2, 21), [np.inf]])
    reading = np.diff(stats.norm.cdf(edges - design * levels))
    count = stats.poisson.pmf(np.arange(8 * design + 20), design * 4 * special.expit(levels))
    choice = special.expit(levels * [-1, 1])
    table = np.einsum("la,lb,lc->labc", reading, count, choice).reshape(len(levels), -1)
    masses = special.softmax(-(levels[:, 0] ** 2) / 2)
    return special.entr(masses @ table).sum() - masses @ special.entr(table).sum(1)


def test_the_marginal_bound_gives_atoms_and_counts_their_probabilities():
    behaviour, _ = answer_kinds.kind(mixed, None)
    found = iidlp.marginal_eig(jax.random.key(2), *of_level(behaviour), None, [0.5, 10.0])
    assert_above(found, np.array([mixed_eig(0.5), mixed_eig(10.0)]), 0.08)


def test_the_marginal_bound_takes_stored_draws_and_shares():
    shares, _ = answer_kinds.kind(lambda d, a: distrax.Dirichlet(jnp.array([d + a, d - a])), None)
    posterior = iidlp.ParameterDraws({"level": jnp.array([-1.0, 1.0])}, jnp.log(jnp.ones(2)))
    found = iidlp.marginal_eig(
        jax.random.key(3), iidlp.Model(shares), posterior, None, [4.0], draws=8192
    )
    grid = (np.arange(2000) + 0.5) / 2000
    one, other = stats.beta.pdf(grid, 5, 3), stats.beta.pdf(grid, 3, 5)
    assert_above(found, special.rel_entr(one, (one + other) / 2).mean(), 0.03)


def linear_eig(rows):
    return np.linalg.slogdet(np.eye(len(rows)) + rows @ rows.T)[1] / 2


def test_many_latents_and_a_gain_far_past_what_nested_draws_can_show():
    model = iidlp.Model(helpers.measurement, helpers.Linear())
    contexts = np.random.default_rng(4).normal(size=(6, 150))
    factor = np.tril(np.random.default_rng(5).normal(size=(150, 150))) / 10
    posterior = iidlp.Gaussian(jnp.ones((150, 1)), jnp.asarray(factor))
    bounds = iidlp.eig_bounds(jax.random.key(4), model, posterior, contexts, [0.1, 30.0])
    truth = np.array([linear_eig(design * contexts @ factor) for design in (0.1, 30.0)])
    assert truth[1] > 30
    assert_below(bounds.lower, truth, 0.05)
    assert_above(bounds.upper, truth, 0.05)
    assert not bounds.lower.saturated.any()


def test_annealing_closes_the_gap_that_a_guide_leaves():
    """Each latent's sign is unknown, which makes more modes than the guide has components."""

    @iidlp.behaviour(level=iidlp.Parameter(iidlp.real, 6))
    def folded(design, *, level):
        return distrax.Independent(distrax.Normal(design * abs(level), 1.0), 1)

    truth = 6 * answer_kinds.of_location(30 * abs(answer_kinds.LEVELS))
    given = jax.random.key(6), *of_level(folded), None, [30.0]
    plain = iidlp.eig_bounds(*given, tolerance=0.01, max_steps=0, draws=8192)
    assert plain.upper.value - plain.lower.value > 1
    assert plain.lower.saturated.all()
    lower, upper = iidlp.eig_bounds(*given, tolerance=0.02, draws=8192)
    assert upper.value - lower.value < 0.6
    assert lower.value - 4 * lower.standard_error < truth < upper.value + 4 * upper.standard_error


@pytest.mark.parametrize(
    ("scale", "max_steps", "slack"), [(1, 4096, 0.2), (300, 4096, 0.5), (300, 2, 9)]
)
def test_a_cohort_s_choices_are_bounded_however_the_chains_mix(scale, max_steps, slack):
    """Eight groups of five people each share one direction among 40 weights."""
    directions = np.linalg.qr(np.random.default_rng(7).normal(size=(40, 8)))[0].T
    offers = np.linspace(-1, 1, 5)
    chances = special.expit(scale * (answer_kinds.LEVELS[:, None] - offers))
    outcomes = (np.arange(32)[:, None] >> np.arange(5)) % 2
    table = np.where(outcomes, chances[:, None], 1 - chances[:, None]).prod(2)
    truth = 8 * answer_kinds.of_table(table)

    model = iidlp.Model(helpers.threshold, helpers.Linear())
    posterior = iidlp.MeanField.around(jnp.zeros((40, 1)), scale)
    designs = iidlp.PerPerson(scale * np.tile(offers, 8)[None])
    lower, upper = iidlp.eig_bounds(
        jax.random.key(7), model, posterior, directions.repeat(5, 0), designs, max_steps=max_steps
    )
    assert_above(upper, truth, 0.2)
    assert truth - slack < lower.value + 3 * lower.standard_error
    assert lower.value - 3 * lower.standard_error < truth
    assert lower.saturated == (max_steps == 2)


def test_parameters_too_large_to_keep_give_the_same_answers(monkeypatch):
    def answers():
        levels, designs = jnp.arange(4.0), jnp.full(3, 100.0)
        pool = simulation.Pool.of(
            jax.random.key(13), helpers.measurement, levels, lambda a: {"level": jnp.full(3, a)}
        )
        return pool.sources, pool.simulate(designs)

    _, kept = answers()
    monkeypatch.setattr(simulation, "_KEPT_BYTES", 0)
    sources, found_again = answers()
    assert sources.shape == (4,)
    np.testing.assert_array_equal(found_again, kept)
    np.testing.assert_allclose(kept.mean(1), [0, 100, 200, 300], atol=3)


def test_random_effects_are_among_the_latents():
    model, prior = of_level(helpers.measurement, individual=["level"])
    given = jax.random.key(8), model, prior, np.zeros((3, 0)), [5.0]
    lower = iidlp.posterior_eig(*given)
    shared = linear_eig(np.full((3, 1), 5.0))
    hidden = np.array(iidlp.draw_hidden(jax.random.key(9), model, prior, given[3], 20_000)["level"])
    as_normal = np.linalg.slogdet(np.eye(3) + 25 * np.cov(hidden.T))[1] / 2
    assert shared + 0.5 < lower.value < as_normal


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"posterior": iidlp.ParameterDraws({"level": np.ones(9)})}, "needs a density"),
        ({"draws": 100}, "at least 2048 draws"),
        ({"tolerance": 0.0}, "tolerance must be positive"),
        ({"max_steps": -1}, "cannot be negative"),
        ({"designs": []}, "non-empty"),
        ({"designs": iidlp.PerPerson(np.ones((1, 3))), "contexts": np.ones((2, 0))}, "3 people"),
    ],
)
def test_bad_input_is_refused(change, message):
    model, prior = of_level(helpers.measurement)
    given = {"posterior": prior, "contexts": None, "designs": [1.0]} | change
    with pytest.raises(ValueError, match=message):
        iidlp.eig_bounds(jax.random.key(10), model, **given)


@pytest.mark.parametrize("estimator", ["bounded", "marginal"])
def test_a_method_scores_candidates_by_them(estimator):
    prior = iidlp.MeanField.around(jnp.zeros((2, 1)), 1.0)
    model = iidlp.Model(helpers.measurement, helpers.Linear(), prior=prior)
    history = iidlp.empty_history(model, jnp.zeros(2), 0.0)
    method = iidlp.Method(iidlp.Variational(max_epochs=2), iidlp.InformationGain(estimator))
    state = iidlp.init(jax.random.key(11), model, method, history)
    contexts, candidates = np.array([[1.0, 0.0], [1.0, 1.0], [0.0, 2.0]]), [1.0, 1000.0, 300.0]
    _, questions, found = iidlp.propose(jax.random.key(12), state, contexts, candidates)
    assert (questions.candidate == 1).all()
    np.testing.assert_allclose(
        found.scores, [linear_eig(d * contexts) for d in candidates], atol=0.1
    )
