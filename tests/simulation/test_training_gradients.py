"""The gradients that train a policy, against enumeration and quadrature."""

import functools
import itertools

import distrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import iidlp
from iidlp.base.streams import Stream
from iidlp.design.trained import network
from iidlp.design.trained.coordinates import Coordinates, Standard
from iidlp.design.trained.policy import Signature, TrainedPolicy
from iidlp.models import answers
from iidlp.simulation import truths
from iidlp.simulation.training import gradients, objective
from iidlp.simulation.training.rivals import Rivals
from iidlp.simulation.training.rollouts import roll_out

KEY = jax.random.key(5)
LEVELS = np.array([-1.5, -0.4, 0.3, 1.6], np.float32)  # the whole prior, and so the contrasts
PERIODS, BATCHES, ROLLOUTS = 3, 40, 1024
LINE = iidlp.Space(-np.inf, np.inf)
UNIT = Standard(np.zeros(1, np.float32), np.ones(1, np.float32))


def choice(design, *, level):
    return distrax.Bernoulli(logits=3 * (level - design))


def opaque_choice(design, *, level):
    """The same answer, in a form that the library cannot list."""
    return distrax.Independent(distrax.Bernoulli(logits=3 * (level - design)[None]), 1)


MODELS = {
    one: iidlp.Model(iidlp.behaviour(level=iidlp.real)(one)) for one in (choice, opaque_choice)
}
SIZES = network.Sizes(PERIODS, 1, 1, 1, 0, 2, 8, False)


def policy_at(shift, model):
    """A random network that depends strongly on the answers, moved by `shift` [4]."""
    rng = np.random.default_rng(0)
    layers = {name: 0.4 * rng.normal(size=shape) for name, shape in SIZES.shapes.items()}
    layers["plan"] += shift[:PERIODS, None, None]
    layers["row"] *= 1 + shift[PERIODS]
    ends = np.full(1, np.inf, np.float32)
    coordinates = Coordinates(-ends, ends, np.zeros(1, bool), UNIT)
    signature = Signature.of(model, iidlp.empty_history(model, design=0.0, capacity=1))
    nothing = Standard(np.zeros(0), np.ones(0))
    layers = jax.tree.map(jnp.asarray, layers)
    return TrainedPolicy(layers, coordinates, UNIT, nothing, SIZES, signature)


@functools.cache
def enumerated():
    """The information and its finite differences, over all 8 histories that the loop can give."""
    model, answers = MODELS[choice], np.array([*itertools.product((0, 1), repeat=PERIODS)])

    def designs(shift, answers):
        def period(state, answer):
            state, asked, _ = iidlp.propose(KEY, state)
            return iidlp.observe(state, asked, answer[None]), asked.design[0]

        history = iidlp.empty_history(model, design=0.0, capacity=PERIODS)
        start = iidlp.init(KEY, model, policy_at(shift, model), history)
        return jax.lax.scan(period, start, answers)[1]

    step = 0.003
    shifts = step * np.vstack([np.zeros(4), np.eye(4), -np.eye(4)])
    asked = jax.jit(jax.vmap(jax.vmap(designs, (None, 0)), (0, None)))(shifts, answers)
    odds = 3 * (LEVELS[:, None, None, None] - np.asarray(asked, float))
    chances = special.expit(odds * (2 * answers - 1)).prod(-1)
    values = special.entr(chances.mean(0)).sum(-1) - special.entr(chances).sum(-1).mean(0)
    return values[0], (values[1:5] - values[5:]) / (2 * step)


@functools.cache
def estimated(likelihood):
    model = MODELS[likelihood]
    world = truths.one_participant(model, PERIODS, None, LINE)
    rivals = Rivals({"level": jnp.array(LEVELS)[None, :, None]}, jnp.full((4, 1), -np.log(4)))

    def value(shift, key):
        truth = {"level": jnp.array(LEVELS)[(4 * Stream.of(key).uniform(1, ROLLOUTS)).astype(int)]}
        rows = roll_out(key, policy_at(shift, model), model.behaviour, world, truth, np.inf)
        return objective.terms(model.behaviour, rivals, rows).information.mean()

    one = functools.partial(jax.value_and_grad(value), jnp.zeros(4))
    return jax.device_get(jax.lax.map(one, jax.random.split(KEY, BATCHES)))


@pytest.mark.parametrize("likelihood", MODELS, ids=lambda one: one.__name__)
def test_the_gradient_for_discrete_answers_is_that_of_exact_enumeration(likelihood):
    (value, slopes), (values, sampled) = enumerated(), estimated(likelihood)
    assert abs(values.mean() - value) < 4 * stats.sem(values)
    assert np.all(abs(sampled.mean(0) - slopes) < 4 * stats.sem(sampled) + 2e-4)
    assert np.all(stats.sem(sampled) < 0.05 * abs(slopes).max())


def test_listing_the_answers_removes_most_of_the_variance():
    listed, sampled = (estimated(one)[1].var(0).sum() for one in MODELS)
    assert listed < sampled / 4


@pytest.mark.parametrize(
    ("kind", "base"),
    [(distrax.ClippedNormal, stats.norm), (distrax.ClippedLogistic, stats.logistic)],
)
def test_a_censored_answer_s_gradient_counts_the_jump_at_its_ends(kind, base):
    def exact(centre, scale, low, high):
        inside = base.expect(lambda y: y**2, loc=centre, scale=scale, lb=low, ub=high)
        return inside + (5 + low) * base.cdf(low, centre, scale) - base.sf(high, centre, scale)

    def sampled(settings, key):
        answer, score = gradients.sample(key, kind(*settings))
        reward = jnp.where(answer == settings[2], 5 + answer, answer**2)
        reward = jnp.where(answer == settings[3], -1, reward)
        return reward + jax.lax.stop_gradient(reward) * score

    settings, steps = np.array([0.3, 0.8, -0.5, 1.2]), 1e-4 * np.eye(4)
    expected = [(exact(*settings + step) - exact(*settings - step)) / 2e-4 for step in steps]
    each = jax.jit(jax.vmap(jax.grad(sampled), (None, 0)))
    slopes = np.asarray(each(settings, jax.random.split(KEY, 100_000)))
    assert np.all(abs(slopes.mean(0) - expected) < 4 * stats.sem(slopes))


def test_censored_parts_of_a_longer_answer_take_the_score_function():
    plain, censored = distrax.Normal(0.0, 1.0), distrax.ClippedNormal(0.0, 1.0, 0.0, 1.0)
    assert answers.is_smooth(distrax.Joint((plain, plain)))
    assert not answers.is_smooth(distrax.Joint((plain, censored)))


def test_a_scored_policy_s_gradient_counts_the_jump_too():
    @iidlp.behaviour(level=iidlp.real)
    def floored(shift, *, level):
        return distrax.ClippedNormal(level + shift, 0.5, 0.0, 50.0)

    def exact(shift):
        """The entropy of the answer less its mean entropy given the level, each with its atom."""

        def entropy(mean, sd):
            atom, edge = stats.norm.cdf(0, mean, sd), -mean / sd
            above = (1 - atom) * (np.log(2 * np.pi * sd**2) + 1) + edge * stats.norm.pdf(edge)
            return above / 2 + special.entr(atom)

        levels, weights = np.polynomial.hermite_e.hermegauss(80)
        return entropy(shift, 1.25**0.5) - weights @ entropy(levels + shift, 0.5) / weights.sum()

    model = iidlp.Model(floored, prior={"level": distrax.Normal(0.0, 1.0)})
    sizes = {"periods": 1, "rollouts": 20_000, "contrastive": 200, "adaptive": False}

    def gain(shift):
        method = iidlp.Method(None, lambda key, period: period.candidates)
        return iidlp.score_policy(KEY, model, method, candidates=shift[None], **sizes).lower.value[
            0
        ]

    value, slope = jax.value_and_grad(gain)(jnp.zeros(()))
    assert value == pytest.approx(exact(0.0), abs=0.03)
    assert slope == pytest.approx((exact(1e-3) - exact(-1e-3)) / 2e-3, abs=0.04)
