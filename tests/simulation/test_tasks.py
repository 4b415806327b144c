"""The standard tasks against their definitions, and the scorer against closed forms."""

import subprocess
import sys
from pathlib import Path

import distrax
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import iidlp
from iidlp.base import compiling
from iidlp.models.likelihood import row_log_probability
from tests.helpers import KEY, measurement


def location(hidden, x, y):
    squares = np.sum((x[:, None] - hidden["sources"]) ** 2, 2)
    levels = stats.norm.cdf(hidden["sources"].reshape(-1, 4)), stats.norm.cdf(x)
    return stats.norm.logpdf(y, np.log(0.1 + np.sum(1 / (1e-4 + squares), 1)), 0.5), levels


def ces(hidden, x, y):
    rho, alpha, u = hidden["rho"], hidden["alpha"], hidden["u"]
    utility = np.sum(alpha[:, None] * x ** rho[:, None, None], 2) ** (1 / rho[:, None])
    noise = 0.005 * u * (1 + np.linalg.norm(x[:, 0] - x[:, 1], axis=1))
    normal = stats.norm(u * (utility[:, 0] - utility[:, 1]), noise)
    logs = np.select(
        [y < -15.249, y > 15.249], [normal.logcdf(y), normal.logsf(y)], normal.logpdf(y)
    )
    shares = stats.beta(1, 2).cdf(alpha)
    return logs, ((rho - 0.01) / 0.99, shares, stats.norm(1, 3).cdf(np.log(u)), x[:, 1] / 100)


def discounting(hidden, x, y):
    now = 0.01 + 0.98 * stats.norm.cdf(
        (x[:, 0] - 100 / (1 + hidden["k"] * x[:, 1])) / hidden["alpha"]
    )
    scores = (
        (np.log(hidden["k"]) + 4.25) / 1.5,
        special.logit(x[:, 0] / 100),
        np.log(x[:, 1]) - 3.125,
    )
    levels = *stats.norm.cdf(scores), stats.halfnorm(0.001, 2).cdf(hidden["alpha"])
    return stats.bernoulli.logpmf(y, now), levels


@pytest.mark.parametrize("definition", [location, ces, discounting])
def test_a_task_s_likelihood_prior_and_random_designs(definition):
    task = iidlp.standard_task(definition.__name__)

    @compiling.jit
    def rows(keys):
        hidden = jax.vmap(lambda key: task.world(key, 1).respondents.hidden)(keys)
        hidden, designs = (
            jax.tree.map(lambda x: x[:, 0, 0], hidden),
            task.space.sample(KEY, len(keys)),
        )
        behaviour = task.model.behaviour
        answers = jax.vmap(lambda key, *row: behaviour(*row).sample(seed=key))(
            keys, hidden, designs
        )
        return hidden, designs, answers, row_log_probability(behaviour, hidden, designs, answers)

    *given, logs = jax.tree.map(np.float64, rows(jax.random.split(jax.random.key(5), 2000)))
    expected, levels = definition(*given)
    np.testing.assert_allclose(logs, expected, atol=0.01)
    assert stats.kstest(np.column_stack(levels), "uniform").pvalue.min() > 1e-3


def test_fitted_proposals_bound_far_more_than_the_prior_s_ceiling_and_pair_policies():
    """Readings at d bring the precision to 1 + t d². A first one past the limit is a fault."""
    model = iidlp.Model(measurement, prior={"level": distrax.Normal(0.0, 1.0)})

    class Fixed(iidlp.Policy):
        design: float
        limit: float = np.inf

        def decide(self, key, period, state):
            sound = period.history.answer[0] < self.limit
            return iidlp.Decision(jnp.full(period.shape, jnp.where(sound, self.design, jnp.nan)))

    def score(*settings, key=KEY):
        sizes = {"periods": 2, "rollouts": 150, "contrastive": 100}
        return iidlp.score_policy(key, model, Fixed(*settings), space=iidlp.Space(0, 1), **sizes)

    sharp, blunt = score(1e4), score(1e3)
    for bound in sharp:
        assert np.all(abs(bound.value - np.log1p([1e8, 2e8]) / 2) < 3.5 * bound.standard_error)
        assert not bound.saturated.any()
    assert np.all(sharp.upper.value - sharp.lower.value < 0.03)
    difference = sharp.minus(blunt)
    np.testing.assert_allclose(difference.value, np.log(10), atol=0.03)
    assert np.all(difference.standard_error < sharp.lower.standard_error / 5)
    rollouts = sharp.rollouts
    assert abs(rollouts.history.answer - 1e4 * rollouts.truth["level"][..., 0]).max() < 5
    with pytest.raises(ValueError, match="same key"):
        sharp.minus(score(1e4, key=jax.random.key(99)))

    with pytest.warns(RuntimeWarning, match="of 150 rollouts, .*the policy returned a design"):
        rollouts = score(1e4, 1.0).rollouts
    faulty = rollouts.history.answer[:, 0] >= 1
    np.testing.assert_array_equal(rollouts.status != 0, faulty)
    assert abs(np.diff(rollouts.lower[faulty]).mean()) < 0.03


def test_the_experiment_writes_its_table_and_auto_beats_random_designs(tmp_path):
    flags = "--tasks=discounting", "--rollouts=20", f"--workdir={tmp_path}"
    command = [sys.executable, "-m", "experiments.standard_tasks", *flags]
    subprocess.run(command, cwd=Path(__file__).parents[2], check=True)
    table = pd.read_csv(tmp_path / "results.csv", index_col="method")
    assert list(table) == ["task", "lower", "upper", "standard_error", "seconds_per_design"]
    assert table["lower"]["auto"] > table["lower"]["random"] + 1.5

    saved, scores = np.load(tmp_path / "discounting.npz"), (np.arange(300) + 0.5) / 300
    grid = np.meshgrid(
        np.exp(stats.norm.ppf((np.arange(1500) + 0.5) / 1500, -4.25, 1.5)),
        stats.halfnorm.ppf(scores[2::5], 0.001, 2),
    )
    terms = []
    for truth, designs, answers in zip(
        saved["truth"], saved["designs"], saved["answers"], strict=True
    ):
        k, alpha = (np.append(part, own)[:, None] for part, own in zip(grid, truth, strict=True))
        now = 0.01 + 0.98 * special.ndtr((designs[:, 0] - 100 / (1 + k * designs[:, 1])) / alpha)
        logs = np.log(np.where(answers, now, 1 - now)).sum(1)
        terms.append(logs[-1] - special.logsumexp(logs[:-1], b=1 / (len(logs) - 1)))
    assert table["lower"]["auto"] == pytest.approx(np.mean(terms), abs=0.1)
