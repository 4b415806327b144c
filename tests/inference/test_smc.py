"""Particles against closed forms and grids."""

import distrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import iidlp
from iidlp.base import compiling
from iidlp.inference.automatic import suits_particles
from tests.helpers import KEY

NOISE = 0.002
LINEAR = iidlp.behaviour(w=iidlp.Parameter(iidlp.real, 3))(
    lambda x, *, w: distrax.Normal(x @ w, NOISE)
)
REGRESSION = iidlp.Model(LINEAR, prior={"w": distrax.Normal(0.0, 1.0)})
DESIGNS = np.random.default_rng(0).normal(size=(6, 3))
ANSWERS = DESIGNS @ [0.5, -1.0, 2.0] + np.random.default_rng(1).normal(0, NOISE, 6)
HISTORY = iidlp.make_history(None, DESIGNS, ANSWERS)


@compiling.jit
def update(key, history, fit):
    fit, info = iidlp.SMC().update(key, iidlp.Target.of(REGRESSION, history), fit)
    return fit, info, iidlp.draw_hidden(key, REGRESSION, fit.posterior)["w"][:, 0]


def follow(*histories):
    """Checks each update's evidence, and its draws in units of the exact posterior."""
    fit = iidlp.SMC().init(KEY, iidlp.Target.of(REGRESSION, HISTORY))
    for number, history in enumerate(histories):
        fit, info, draws = update(jax.random.key(number), history, fit)
        x, y = (np.asarray(part, float)[history.mask] for part in (history.design, history.answer))
        evidence = stats.multivariate_normal(cov=x @ x.T + NOISE**2 * np.eye(len(x))).logpdf(y)
        assert info.reliable
        assert abs(info.tempering.log_evidence - evidence) < 0.3
        precision = np.eye(3) + x.T @ x / NOISE**2
        mean = np.linalg.solve(precision, x.T @ y / NOISE**2)
        scores = (np.asarray(draws, float) - mean) @ np.linalg.cholesky(precision)
        np.testing.assert_allclose(scores.mean(0), 0, atol=0.2)
        np.testing.assert_allclose(np.cov(scores.T), np.eye(3), atol=0.3)


def test_a_plane_and_a_line_five_hundred_times_thinner_than_the_prior():
    follow(*(HISTORY.prefix(size) for size in (1, 2, 2, 3, 6)))


def test_a_history_whose_old_rows_have_changed():
    follow(HISTORY.prefix(4), HISTORY.replace(answer=-HISTORY.answer), HISTORY.prefix(2))


def test_an_answer_far_from_every_particle():
    follow(HISTORY.prefix(5), HISTORY.replace(answer=HISTORY.answer.at[5].add(8 * NOISE)))


def test_modes_keep_their_weights_on_a_curved_ridge():
    """The answers put θ on two arcs of a thin ring, of which the prior favours one."""

    @iidlp.behaviour(place=iidlp.Parameter(iidlp.real, 2))
    def rings(axes, *, place):
        return distrax.Normal(axes[:2] @ place**2, axes[2])

    centre, designs = np.array([0.3, 0.0]), np.array([[1, 1, 0.01], [1, 0, 0.3]])
    model = iidlp.Model(rings, prior={"place": distrax.Normal(jnp.asarray(centre), 1.0)})
    fit, info = iidlp.fit(KEY, model, iidlp.SMC(), iidlp.make_history(None, designs, [2.0, 1.8]))
    draws = iidlp.draw_hidden(KEY, model, fit.posterior)["place"][:, 0]

    grid = np.stack(np.meshgrid(*[np.arange(-1.5, 1.5, 0.002)] * 2), -1).reshape(-1, 2)
    logs = stats.norm.logpdf([2.0, 1.8], grid**2 @ designs[:, :2].T, designs[:, 2]).sum(1)
    logs += stats.norm.logpdf(grid, centre).sum(1)
    assert info.tempering.log_evidence == pytest.approx(special.logsumexp(logs, b=4e-6), abs=0.25)
    weights = special.softmax(logs)
    assert np.mean(draws[:, 0] > 0) == pytest.approx(weights @ (grid[:, 0] > 0), abs=0.06)
    assert draws[:, 1].std() == pytest.approx((weights @ grid[:, 1] ** 2) ** 0.5, rel=0.1)


def test_random_effects_are_integrated_out():
    """Each person's two readings are jointly normal, given the level and the effect's size."""
    reading = iidlp.behaviour(level=iidlp.real)(lambda _, *, level: distrax.Normal(level, 0.7))
    model = iidlp.Model(reading, individual=["level"], prior={"level": distrax.Normal(0.0, 1.0)})
    answers = np.array([[2.0, 1.5], [-1.0, -0.5], [0.6, 1.4], [3.0, 2.2]])
    history = iidlp.make_history(None, np.zeros(8), answers.T.ravel(), people=[5, 1, 9, 2] * 2)
    fit, info = iidlp.fit(KEY, model, iidlp.SMC(), history)

    constraint, scores = model.behaviour.declared["level"].constraint, np.linspace(-5, 5, 81)
    unit = float(constraint(1.0) - constraint(0.0))  # of the outputs, to which effects are added
    level, sd = np.meshgrid(scores, unit * np.exp(1.8 * scores - 0.5))
    means, gaps = answers.mean(1)[:, None, None], answers[:, 0] - answers[:, 1]
    logs = stats.norm.logpdf(means, level, np.sqrt(sd**2 + 0.49 / 2)).sum(0)
    logs += stats.norm.logpdf(gaps, 0, 0.7 * 2**0.5).sum()
    logs += stats.norm.logpdf(scores) + stats.norm.logpdf(scores)[:, None]
    evidence = special.logsumexp(logs, b=0.125**2)
    assert info.tempering.log_evidence == pytest.approx(evidence, abs=0.3)
    expected = np.sum(special.softmax(logs) * np.log(sd / unit))
    assert np.log(fit.posterior.spread["level"]).mean() == pytest.approx(expected, abs=0.1)


def test_particles_that_cannot_move_say_that_they_are_lost():
    wide = iidlp.behaviour(w=iidlp.Parameter(iidlp.real, 40))(
        lambda x, *, w: distrax.Normal(x @ w, 0.05)
    )
    model = iidlp.Model(wide, prior={"w": distrax.Normal(0.0, 1.0)})
    history = iidlp.make_history(None, np.eye(40), np.ones(40))
    with pytest.warns(iidlp.SamplingWarning, match="lost the posterior.*raise SMC.particles"):
        _, info = iidlp.fit(KEY, model, iidlp.SMC(64, max_moves=1, max_attempts=1), history)
    assert not info.reliable


def test_auto_has_particles_only_where_a_few_latents_hold_for_everyone():
    assert suits_particles(REGRESSION, HISTORY)
    assert not suits_particles(iidlp.Model(LINEAR, individual=["w"]), HISTORY)
    assert not suits_particles(iidlp.Model(LINEAR), HISTORY.replace(context=jnp.ones((6, 1))))
    many = iidlp.multinomial_logit(w=iidlp.Parameter(iidlp.real, 25))
    assert not suits_particles(
        iidlp.Model(many), iidlp.make_history(None, np.ones((2, 2, 25)), [0, 1])
    )
