"""Newton's method and maximum likelihood, against likelihoods written in NumPy."""

import distrax
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import iidlp
from benchmarks import integrals
from tests.helpers import KEY, central_difference, measurement

MAXIMUM = iidlp.Newton(prior_weight=0.0)


def maximise(terms, start):
    """The maximum of the sum of `terms`, with its classical and its sandwich standard errors."""

    def total(point):
        return terms(point).sum()

    best = optimize.minimize(lambda point: -total(point), start, method="BFGS")
    steps = 1e-3 * np.eye(len(start))
    slopes = [[central_difference(total, best.x + s * step) for step in steps] for s in (1, -1)]
    covariance = np.linalg.inv(np.subtract(*slopes[::-1]) / 2e-3)
    scores = np.array([terms(best.x + step) - terms(best.x - step) for step in steps]) / 2e-3
    clustered = np.linalg.norm(covariance @ scores, axis=1)
    return best.x, -best.fun, np.diag(covariance) ** 0.5, clustered


LOGIT = iidlp.Model(
    iidlp.multinomial_logit(price=iidlp.real, constants=iidlp.Parameter(iidlp.real, 2)),
    iidlp.Structure(price="linear", constants="shared"),
)
PEOPLE = np.arange(100).repeat(6)


class Survey:
    """People differ, which the logit ignores. Its coefficients are price, its slope, constants."""

    def __init__(self, seed, constants=(3.0, -0.5)):
        random = np.random.default_rng(seed)
        self.contexts = (random.random((100, 1)) < 0.3)[PEOPLE] * 1.0
        self.options = np.zeros((600, 3, 3))
        self.options[..., 0] = random.uniform(0, 4, (600, 3)) + np.array([0, 2, 0])
        self.options[:, 1:, 1:] = np.eye(2)
        self.available = np.c_[np.ones((600, 2), bool), random.random(600) < 0.8]
        tastes = random.normal(size=(100, 3))[PEOPLE] + random.gumbel(size=(600, 3))
        self.chosen = np.argmax(self.utilities([-1.5, 0.5, *constants]) + tastes, 1)

    def utilities(self, point):
        price = (point[0] + point[1] * self.contexts) * self.options[..., 0]
        return np.where(self.available, price + self.options[..., 1:] @ point[2:], -np.inf)

    def terms(self, point):
        logs = special.log_softmax(self.utilities(point), 1)[np.arange(600), self.chosen]
        return np.bincount(PEOPLE, logs)

    @property
    def history(self):
        menus = iidlp.Menu(self.options, self.available)
        return iidlp.make_history(self.contexts, menus, self.chosen, people=PEOPLE)

    def profile_limit(self, index, level, bracket):
        """Where the profile of one coefficient falls to the end of its interval."""

        def loss(value):
            def held(rest):
                return -self.terms(np.insert(rest, index, value)).sum()

            return optimize.minimize(held, np.zeros(3)).fun

        least = loss(bracket[0])
        return optimize.brentq(lambda x: 2 * (loss(x) - least) - stats.chi2.ppf(level, 1), *bracket)


def coefficients(posterior):
    draws = iidlp.draw_hidden(KEY, LOGIT, posterior, [[0.0], [1.0]], 1000)
    return np.c_[draws["price"][:, 0], np.diff(draws["price"]), draws["constants"][:, 0]]


@pytest.mark.parametrize("weight", [0.0, 1e-4])
def test_a_logit_s_maximum_and_standard_errors_are_those_of_numpy(weight):
    survey = Survey(0)
    point, value, classical, clustered = maximise(survey.terms, np.zeros(4))
    fit, info = iidlp.fit(KEY, LOGIT, iidlp.Newton(prior_weight=weight), survey.history)
    found = fit.likelihood
    assert info.converged
    assert (found.parameters, found.answers, found.people, found.limits) == (4, 600, 100, ())
    assert (found.log_likelihood, found.error) == (pytest.approx(value, abs=1e-3), 0)
    assert found.null_log_likelihood == pytest.approx(-np.log(survey.available.sum(1)).sum())
    assert found.aic == pytest.approx(8 - 2 * value, abs=0.01)
    assert found.bic == pytest.approx(4 * np.log(600) - 2 * value, abs=0.01)
    np.testing.assert_allclose(coefficients(found.estimate), [point], atol=1e-3)
    np.testing.assert_allclose(coefficients(fit.posterior).std(0), classical, rtol=0.005)
    np.testing.assert_allclose(coefficients(found.clustered).std(0), clustered, rtol=0.005)
    assert (clustered / classical).max() > 1.2


def test_only_a_fit_without_a_prior_reports_a_likelihood():
    assert iidlp.fit(KEY, LOGIT, iidlp.Newton(), Survey(1).history)[0].likelihood is None
    with pytest.raises(ValueError, match="prior_weight must be finite and at least 0"):
        iidlp.Newton(prior_weight=-1.0)


def test_an_option_that_nobody_chose_has_only_an_upper_limit():
    survey = Survey(2, constants=(3.0, -50.0))
    point, value, classical, clustered = maximise(
        lambda rest: survey.terms(np.r_[rest, -50]), np.zeros(3)
    )
    fit, info = iidlp.fit(KEY, LOGIT, MAXIMUM, survey.history)
    (limit,) = fit.likelihood.limits
    assert info.converged
    assert (limit.parameter, limit.kind, limit.side) == ("constants[1]", "level", "below")
    assert fit.likelihood.log_likelihood == pytest.approx(value, abs=0.01)
    for level in (0.8, 0.95, 0.99):
        expected = survey.profile_limit(3, level, (-50, 0))
        assert coefficients(limit.at(level))[0, 3] == pytest.approx(expected, abs=0.03)
    draws = coefficients(fit.posterior)
    assert draws[:, 3].max() < -8
    np.testing.assert_allclose(draws[:, :3].mean(0), point, atol=2e-3)
    np.testing.assert_allclose(draws[:, :3].std(0), classical, rtol=0.01)
    errors = coefficients(fit.likelihood.clustered)[:, :3].std(0)
    np.testing.assert_allclose(errors, clustered, rtol=0.01)


def test_a_base_option_that_nobody_chose_leaves_the_others_difference():
    survey = Survey(3, constants=(53.0, 50.0))
    point, _, classical, _ = maximise(
        lambda rest: survey.terms(np.r_[rest, 0] + [0, 0, 50, 50]), np.zeros(3)
    )
    fit, _ = iidlp.fit(KEY, LOGIT, MAXIMUM, survey.history)
    sides = [(limit.parameter, limit.side) for limit in fit.likelihood.limits]
    assert sides == [("constants[0]", "above"), ("constants[1]", "above")]
    difference = coefficients(fit.posterior) @ [0, 0, 1, -1]
    assert difference.mean() == pytest.approx(point[2], abs=2e-3)
    assert difference.std() == pytest.approx(classical[2], rel=0.01)


def test_a_group_that_always_takes_the_cheapest_has_a_limit_on_its_slope():
    survey = Survey(4)
    cheapest = np.where(survey.available, survey.options[..., 0], np.inf).argmin(1)
    survey.chosen = np.where(survey.contexts[:, 0], cheapest, survey.chosen)
    fit, _ = iidlp.fit(KEY, LOGIT, MAXIMUM, survey.history)
    limits = {limit.kind: limit for limit in fit.likelihood.limits}
    assert {(limit.parameter, limit.side) for limit in limits.values()} == {("price", "below")}
    assert limits["slope"].feature == 0
    expected = survey.profile_limit(1, 0.9, (-1e5, 0))
    assert coefficients(limits["slope"].at(0.9))[0, 1] == pytest.approx(expected, rel=0.03)


def test_collinear_attributes_are_not_identified():
    survey = Survey(5)
    survey.options[..., 2] = 3 * survey.options[..., 1]
    with pytest.warns(iidlp.SamplingWarning):
        fit, info = iidlp.fit(KEY, LOGIT, MAXIMUM, survey.history)
    sides = [(limit.parameter, limit.side) for limit in fit.likelihood.limits]
    assert not info.converged
    assert sides == [("constants[0]", None), ("constants[1]", None)]
    with pytest.raises(ValueError, match="not identified"):
        fit.likelihood.limits[0].at(0.9)
    point, _, classical, _ = maximise(lambda rest: survey.terms(np.r_[rest, 0]), np.zeros(3))
    draws = coefficients(fit.posterior)[:, :2]
    np.testing.assert_allclose(draws.mean(0), point[:2], atol=2e-3)
    np.testing.assert_allclose(draws.std(0), classical[:2], rtol=0.01)


@iidlp.behaviour(first=iidlp.real, second=iidlp.real, noise=iidlp.positive)
def line(design, *, first, second, noise):
    return distrax.Normal(first + second * design, noise)


MIXED = iidlp.Model(
    line.with_units(lambda _: {"first": 1.0, "second": 1.0, "noise": 1.0}),
    iidlp.Structure(first="linear", second="shared", noise="shared"),
    individual=["first", "second"],
)
COUNTS = np.resize([1, 3, 3, 3, 12], 150)


class Lines:
    """A linear mixed model, whose likelihood is normal. People's contexts change between answers.

    Its coefficients are `first`, its slope, `second`, `noise`, both effects' sds and correlation.
    """

    def __init__(self, seed, sds):
        random, self.people = np.random.default_rng(seed), np.arange(150).repeat(COUNTS)
        self.designs, changes, noise = random.normal(size=(3, len(self.people)))
        self.contexts = random.normal(size=150)[self.people] + changes
        effects = sds * random.multivariate_normal([0, 0], [[1, 0.5], [0.5, 1]], 150)
        first, second = (effects[self.people] + [1, -1]).T
        self.answers = first + 0.5 * self.contexts + second * self.designs + 0.7 * noise
        self.history = iidlp.make_history(
            self.contexts[:, None], self.designs, self.answers, people=self.people
        )

    def terms(self, point):
        first, slope, second, noise, *sds, correlation = point
        effects = np.outer(sds, sds) * [[1, correlation], [correlation, 1]]
        residuals = self.answers - first - slope * self.contexts - second * self.designs
        values = []
        for count in np.unique(COUNTS):
            rows = np.flatnonzero(COUNTS[self.people] == count).reshape(-1, count)
            basis, own = self.designs[rows][..., None] ** [0, 1], residuals[rows][..., None]
            covariance = basis @ effects @ basis.mT + noise**2 * np.eye(count)
            squares = (own.mT @ np.linalg.solve(covariance, own)).ravel()
            values.append(-(squares + np.linalg.slogdet(2 * np.pi * covariance)[1]) / 2)
        return np.concatenate(values)


def mixed_coefficients(posterior):
    draws = iidlp.draw_hidden(KEY, MIXED, posterior.population, [[0.0], [1.0]], 1000)
    first, second, noise = (draws[name] for name in line.parameters)
    sds = np.c_[posterior.spread["first"], posterior.spread["second"]]
    correlation = np.sum(posterior.mixing[:, 0] * posterior.mixing[:, 1], 1)
    return np.c_[first[:, 0], np.diff(first), second[:, 0], noise[:, 0], sds, correlation]


def test_a_mixed_model_s_maximum_is_that_of_its_closed_form():
    lines = Lines(0, [1.5, 0.8])
    point, value, classical, clustered = maximise(lines.terms, [1, 0.5, -1, 0.7, 1.5, 0.8, 0.5])
    fit, info = iidlp.fit(KEY, MIXED, MAXIMUM, lines.history)
    found = fit.likelihood
    assert info.converged
    assert (found.parameters, found.null_log_likelihood, found.limits) == (7, None, ())
    assert 0 < found.error <= 0.1
    assert found.log_likelihood == pytest.approx(value, abs=4 * found.error)
    assert (abs(mixed_coefficients(found.estimate)[0] - point) < 0.15 * classical).all()
    np.testing.assert_allclose(mixed_coefficients(fit.posterior).std(0), classical, rtol=0.03)
    np.testing.assert_allclose(mixed_coefficients(found.clustered).std(0), clustered, rtol=0.05)


def test_the_measured_error_is_the_spread_over_seeds():
    lines = Lines(1, [1.5, 0.8])
    scores = []
    for seed in range(8):
        found = iidlp.fit(jax.random.key(seed), MIXED, MAXIMUM, lines.history)[0].likelihood
        exact = lines.terms(mixed_coefficients(found.estimate)[0].astype(float)).sum()
        scores.append((found.log_likelihood - exact) / found.error)
    assert 0.4 < np.sqrt(np.mean(np.square(scores))) < 1.8


@pytest.mark.parametrize(("seed", "sds"), [(2, [1.5, 0.0]), (3, [0.0, 0.8]), (4, [0.0, 0.0])])
def test_a_variance_of_zero_is_no_failure(seed, sds):
    lines = Lines(seed, sds)
    start, bounds = [1, 0.5, -1, 0.7, 0.5, 0.5, 0], [(None, None)] * 6 + [(-1, 1)]
    best = optimize.minimize(lambda point: -lines.terms(point).sum(), start, bounds=bounds)
    fit, info = iidlp.fit(KEY, MIXED, MAXIMUM, lines.history)
    assert info.converged
    assert fit.likelihood.limits == ()
    assert fit.likelihood.log_likelihood == pytest.approx(-best.fun, abs=0.3)
    spreads = mixed_coefficients(fit.posterior)[:, 4:6]
    assert (abs(np.quantile(spreads, [0.05, 0.95], axis=0) - sds) < 0.45).all()


def test_narrow_posteriors_far_from_the_start_are_found():
    lines = Lines(6, [30.0, 20.0])
    _, value, *_ = maximise(lines.terms, [1, 0.5, -1, 0.7, 30, 20, 0.5])
    fit, info = iidlp.fit(KEY, MIXED, MAXIMUM, lines.history)
    assert info.converged
    assert fit.likelihood.log_likelihood == pytest.approx(value, abs=0.4)


def test_a_search_that_is_cut_short_has_not_converged():
    with pytest.warns(iidlp.SamplingWarning):
        _, info = iidlp.fit(KEY, MIXED, iidlp.Newton(max_steps=2), Lines(5, [1.5, 0.8]).history)
    assert (info.converged, info.iterations) == (False, 2)


def test_the_swiss_mixed_logit_has_one_maximum_for_every_seed(human_data):
    table, names = pd.read_csv(human_data / "swiss_route.csv"), ["ch", "hw", "tc", "tt"]
    options = -np.stack([table[[name + k for name in names]] for k in "12"], 1).astype(float)
    chosen = table["choice"].to_numpy() - 1
    history = iidlp.make_history(None, options, chosen, people=table["ID"].to_numpy())
    logit = iidlp.multinomial_logit(**dict.fromkeys(names, iidlp.positive))
    model = iidlp.Model(logit, individual=names)
    fits = [iidlp.fit(jax.random.key(s), model, MAXIMUM, history)[0].likelihood for s in range(3)]
    assert np.ptp([found.log_likelihood for found in fits]) < 0.5

    draw = fits[0].estimate.population_draw(model, KEY, jnp.int32(0))
    mean = np.log([draw(np.zeros((1, 0)))[name][0] for name in names])
    available = np.ones((388, 9, 2), bool)
    choices = integrals.Choices(options.reshape(388, 9, 2, 4), available, chosen.reshape(388, 9))
    value, error = integrals.log_likelihood(choices, mean, np.array(draw.effects.root), True, 2**11)
    assert value > -1409.5
    assert value == pytest.approx(fits[0].log_likelihood, abs=4 * np.hypot(error, fits[0].error))


def test_a_pilot_and_later_answers_give_what_all_the_answers_do():
    random, model = (
        np.random.default_rng(0),
        iidlp.Model(measurement, iidlp.Structure(level="linear")),
    )
    x = random.normal(size=(400, 1)) + np.arange(400)[:, None] / 200
    y = 1 + 0.5 * x[:, 0] + random.normal(size=400)
    pilot, _ = iidlp.fit(
        KEY, model, iidlp.Newton(), iidlp.make_history(x[:200], np.ones(200), y[:200])
    )
    later = iidlp.make_history(x[200:], np.ones(200), y[200:])
    fit, _ = iidlp.fit(KEY, model, iidlp.Newton(pilot=iidlp.Pilot.of(pilot)), later)
    draws = iidlp.draw_hidden(KEY, model, fit.posterior, [[-1.0], [2.0]], 1000)["level"]
    rows, probes = np.c_[np.ones(400), x], np.array([[1, -1], [1, 2]])
    np.testing.assert_allclose(draws.mean(0), probes @ np.linalg.lstsq(rows, y)[0], atol=0.03)
    spread = np.diag(probes @ np.linalg.inv(rows.T @ rows) @ probes.T) ** 0.5
    np.testing.assert_allclose(draws.std(0), spread, rtol=0.1)


def test_newton_learns_a_network_s_bend():
    random = np.random.default_rng(0)
    x = random.uniform(-2, 2, (3000, 2))
    history = iidlp.make_history(x, np.ones(3000), abs(x[:, 0]) + random.normal(size=3000))
    model, probes = iidlp.Model(measurement), np.c_[[-1.5, -0.7, 0, 0.7, 1.5], np.zeros(5)]
    fit, _ = iidlp.fit(KEY, model, iidlp.Newton(), history)
    median, lower, upper = iidlp.credible_intervals(KEY, model, fit.posterior, probes)["level"]
    np.testing.assert_allclose(median, abs(probes[:, 0]), atol=0.2)
    assert (upper - lower < 0.4).all()
